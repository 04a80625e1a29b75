"""Resident memory over 10,000 training steps, and over 1,000 calls of the Python API.

python benchmarks/flat_memory.py
"""

import itertools
import logging
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import tifffile

import siamjax
from siamjax.checkpoints import Run

STORED = Path(__file__).resolve().parents[1] / "tests/stored/format-1"
IMAGES, IDS = (tifffile.imread(STORED / f"{name}.tif") for name in ("images", "ids"))


def megabytes() -> int:
    return round(psutil.Process().memory_info().rss / 1e6)


def steps(run: Path) -> dict[int, int]:
    """A tiny `cells`, whose data changes in turns. It validates and saves 20 times."""
    config, found = siamjax.load_config("cells"), dict[int, int]()
    config.model.widths, config.objects.diameter, config.data.val_frames = (4, 4), 16.0, (2,)
    config.train.update(steps=10_000, validate_every=500, patch_size=16, batch_size=2)

    def watch() -> None:
        while not ended:
            found.setdefault(max(Run(run).saved(), default=0), megabytes())
            time.sleep(0.02)

    with ThreadPoolExecutor(1) as pool:
        ended = False
        pool.submit(watch)
        try:
            siamjax.train(config, run, images=IMAGES, labels=IDS, progress=False)
        finally:
            ended = True
    return {step: size for step, size in found.items() if step and step % 1000 == 0}


def calls(run: Path, folder: Path) -> dict[int, int]:
    shutil.unpack_archive(STORED / "tracer.zip", folder / "tracer")
    model, tracer, rng = (
        siamjax.load(run),
        siamjax.load(folder / "tracer"),
        np.random.default_rng(0),
    )

    def to_files() -> None:
        siamjax.predict(model, STORED / "images.tif", folder / "out", progress=False)
        shutil.rmtree(folder / "out")

    kinds = [
        lambda: model.predict(rng.random(rng.integers(20, 200, 2))),
        lambda: model.segment(IMAGES),
        lambda: tracer.trace(IMAGES[2], rng.uniform(5, 35, (3, 2))),
        lambda: siamjax.evaluate(IDS[::-1], IDS, "jaccard"),
        to_files,
    ]
    kinds = [*kinds, *kinds[:-1], lambda: siamjax.load(run).predict(IMAGES)]
    found = {}
    for count, call in zip(range(1, 1001), itertools.cycle(kinds)):
        call()
        if count % 100 == 0:
            found[count] = megabytes()
    return found


if __name__ == "__main__":
    logging.getLogger("siamjax").setLevel(logging.ERROR)  # Random clicks are often flagged.
    with tempfile.TemporaryDirectory() as name:
        print("MB after steps:", steps(Path(name, "run")), flush=True)
        print("MB after calls:", calls(Path(name, "run"), Path(name)))
