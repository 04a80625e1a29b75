"""Time and peak memory of the commands on small and large inputs, made by repeating one image.

python benchmarks/sizes.py RUN IMAGE MASK --out=scratch

RUN is a `cells` model, and IMAGE a grey TIFF that suits it. `--out` needs 5 GB for a while.
"""

import argparse
import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import tifffile
from command import measured


def write_input(path: Path, image: np.ndarray, side: int, count: int) -> None:
    more = [(0, max(side - length, 0)) for length in image.shape]
    frame = np.pad(image[:side, :side], more, "symmetric")
    frames = (np.roll(frame, shift, 1) for shift in range(count))
    options = {"imagej": True, "metadata": {"axes": "TYX"}}
    tifffile.imwrite(path, frames, shape=(count, side, side), dtype=frame.dtype, **options)


def report(job: str, *words: object) -> None:
    _, seconds, peak = measured(*words)
    print(f"{job:48}{seconds:7.1f} s{peak:6.2f} GB", flush=True)


def predict(run: Path, image: np.ndarray, folder: Path) -> None:
    path, out = folder / "input.tif", folder / "out"
    for side, count in ((256, 1), (5180, 1), (16_384, 1), (512, 200), (512, 2000)):
        with ProcessPoolExecutor(1) as other:  # A child would inherit this process's peak memory.
            other.submit(write_input, path, image, side, count).result()
        report(f"inspect {count} x {side} x {side}", "inspect", path)
        report(f"predict {count} x {side} x {side}", "predict", run, path, f"--out={out}")
        shutil.rmtree(out)


def train(image: Path, mask: Path, folder: Path) -> None:
    """Each file is a link to one image, so the folder's size costs no disk."""
    sources = {
        "": shutil.copy(image, folder / ".image"),
        "_mask": shutil.copy(mask, folder / ".mask"),
    }
    for count in (300, 3000):
        (data := folder / f"data{count}").mkdir()
        for index in range(count):
            for ending, source in sources.items():
                suffix = (mask if ending else image).suffix
                os.link(source, data / f"{index}{ending}{suffix}")
        size = count * 2 * tifffile.imread(image).nbytes / 1e9
        flags = [f"--images={data}", f"--labels={data}", f"--workdir={folder / f'run{count}'}"]
        job = f"train 300 steps on {count} pairs ({size:.1f} GB)"
        report(job, "train", "--config=cells", "--config.train.steps=300", *flags)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "image", "mask"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--jobs", default="predict,train")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.out) as scratch:
        if "predict" in args.jobs:
            predict(args.run, tifffile.imread(args.image), Path(scratch))
        if "train" in args.jobs:
            train(args.image, args.mask, Path(scratch))


if __name__ == "__main__":
    main()
