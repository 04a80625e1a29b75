"""Sharing the frames of one stack among processes, of which the first writes the results."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from siamjax import cluster
from siamjax.io.rasters import Box

ROLES = ("prob", "classes", "labels")


class Part(NamedTuple):
    """Some pixels of a frame of the result image that has this role."""

    role: str
    frame: int
    box: Box
    pixels: np.ndarray


def own_frames(count: int) -> range:
    """This process's share. It is in one piece, so that few neighbouring frames are read twice."""
    index, processes = jax.process_index(), jax.process_count()
    return range(count * index // processes, count * (index + 1) // processes)


def _read(path: Path) -> Iterator[Part]:
    with path.open("rb") as file:
        while file.peek(1):
            role, frame, top, left = np.load(file).tolist()
            pixels = np.load(file)
            box = slice(top, top + pixels.shape[0]), slice(left, left + pixels.shape[1])
            yield Part(ROLES[role], frame, box, pixels)


def collect(
    make: Callable[[], Iterable[Part]], write: Callable[[Iterable[Part]], None], beside: Path
) -> None:
    """Each process makes its parts, which wait in a file until the first process writes all."""
    # Named as drafts of that result are, so that the next command clears up after a killed one.
    paths = [beside.with_name(f".0{n}-{beside.name}") for n in range(jax.process_count())]
    own = paths[jax.process_index()]

    def spool() -> None:
        own.parent.mkdir(parents=True, exist_ok=True)
        with own.open("wb") as file:
            for role, frame, (rows, cols), pixels in make():
                np.save(file, [ROLES.index(role), frame, rows.start, cols.start])
                np.save(file, pixels)

    try:
        cluster.on_each(spool)
        cluster.on_first(lambda: write(part for path in paths for part in _read(path)))
    finally:
        with contextlib.suppress(OSError):
            own.unlink()
