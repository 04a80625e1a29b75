"""Time and peak memory of each command, and time of each Python call, on small and large inputs.

    python benchmarks/commands.py --out=scratch

All inputs are synthetic, with seeds that no tuning used. Commands start with an empty compilation
cache and are timed from start to end. `--out` needs 5 GB for a while.
"""

import argparse
import multiprocessing
import os
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import tifffile
from command import measured

import siamjax

SIDE = 512
# Name: side, frames
INPUTS = {"small": (256, 1), "large": (5120, 1), "huge": (16_384, 1), "long": (SIDE, 2000)}


def write_inputs(folder: Path) -> None:
    from siamjax.data.cells import find_cells
    from siamjax.synthetic import loose_cells

    image, ids = loose_cells(size=SIDE, count=40, diameter=32, seed=9001)
    centres = np.array([cell.centre[::-1] for cell in find_cells(ids)])

    def stack(name: str, side: int, count: int, source: np.ndarray = image) -> None:
        frame = np.tile(source, [-(-side // SIDE)] * 2)[:side, :side]
        frames = (np.roll(frame, shift, 1) for shift in range(count))
        options = {"imagej": True, "metadata": {"axes": "TYX"}, "dtype": frame.dtype}
        tifffile.imwrite(folder / f"{name}.tif", frames, shape=(count, side, side), **options)

    def clicks(name: str, points: np.ndarray) -> None:
        rows = np.column_stack([points, np.zeros(len(points))])
        np.savetxt(folder / f"{name}.csv", rows, "%g", ",", header="x,y,frame", comments="")

    for name, size in (
        INPUTS | {"image": (SIDE, 1), "movie": (SIDE, 50), "wide": (2048, 20)}
    ).items():
        stack(name, *size)
    stack("mask", SIDE, 1, ids)
    stack("first", SIDE, 1, first := np.uint8(ids == 1))
    tifffile.imwrite(folder / "wide-first.tif", np.pad(first, (0, 2048 - SIDE)))
    corners = SIDE * np.indices((5, 5)).reshape(2, -1, 1).transpose(1, 2, 0)
    clicks("one", centres[(centres < 240).all(axis=1)][:1])
    clicks("all", centres)
    clicks("many", (corners + centres).reshape(-1, 2))
    (folder / "sizes").mkdir()
    for index, size in enumerate(np.random.default_rng(9001).integers(100, 1000, (50, 2))):
        tifffile.imwrite(
            folder / f"sizes/{index}.tif", np.tile(image, (2, 2))[: size[0], : size[1]]
        )
    (folder / "pairs").mkdir()
    for index in range(3000):  # Links cost no disk.
        os.link(folder / "image.tif", folder / f"pairs/{index}.tif")
        os.link(folder / "mask.tif", folder / f"pairs/{index}_mask.tif")


COMMANDS = """
--help
predict --mistyped
inspect small.tif
inspect long.tif
inspect pairs
demo --workdir=demo
train --config=cells --images=image.tif --labels=mask.tif --workdir=cells --config.train.steps=300
train --config=cells --images=pairs --labels=pairs --workdir=cells3000 --config.train.steps=300
train --config=tracer --images=image.tif --labels=mask.tif --workdir=tracer --config.train.steps=300
train --config=cells --images=image.tif --tracer=tracer --clicks=all.csv --workdir=self --config.train.steps=300
predict cells small.tif --out=first
predict cells small.tif --out=again
predict cells sizes --out=sized
predict cells large.tif --out=results
predict cells large.tif --out=results --export=rois,geojson,coco,overlay
predict cells huge.tif --out=results
predict cells movie.tif --out=results
predict cells long.tif --out=results
trace tracer small.tif --clicks=one.csv --out=traced
trace tracer small.tif --clicks=one.csv --out=retraced
trace tracer large.tif --clicks=many.csv --out=traced
trace tracer movie.tif --clicks=all.csv --out=traced --follow
propagate movie.tif --labels=first.tif --out=propagated
propagate wide.tif --labels=wide-first.tif --out=propagated
export cells --out=model.onnx
evaluate first/small_labels.tif again/small_labels.tif --metrics=jaccard,instance_f1
evaluate results/large_labels.tif traced/large_labels.tif --metrics=jaccard,instance_f1
"""  # noqa: E501

CALLS = """
siamjax.load("cells")
siamjax.load("tracer")
siamjax.inspect("small.tif")
siamjax.inspect("long.tif")
model.predict(small)
model.predict(large)
model.segment(small)
model.segment(large)
model.segment(movie)
tracer.trace(small, one)
tracer.trace(large, many)
tracer.follow(movie, every)
siamjax.evaluate("first/small_labels.tif", "again/small_labels.tif", ["instance_f1"])
siamjax.evaluate("results/large_labels.tif", "traced/large_labels.tif", ["instance_f1"])
"""


def time_calls() -> None:
    names = {name: tifffile.imread(f"{name}.tif") for name in ("small", "large", "movie")}
    for name, file in {"one": "one", "every": "all", "many": "many"}.items():
        names[name] = np.loadtxt(f"{file}.csv", delimiter=",", skiprows=1, ndmin=2)
    names |= {"siamjax": siamjax, "model": siamjax.load("cells"), "tracer": siamjax.load("tracer")}
    for call in CALLS.strip().splitlines():
        times = [time.perf_counter()]
        for _ in range(2):
            eval(call, names)
            times.append(time.perf_counter())
        print("{:7.3f} s, then {:7.3f} s  {}".format(*np.diff(times), call), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    (out := parser.parse_args().out.resolve()).mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=out))
    os.chdir(folder)
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    try:
        # A command would inherit this process's peak memory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
            other.submit(write_inputs, folder).result()
        for command in COMMANDS.strip().splitlines():
            _, seconds, peak = measured(*command.split(), check="mistyped" not in command)
            print(f"{seconds:7.2f} s{peak:6.2f} GB  {command}", flush=True)
        time_calls()
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
