"""A label frame as runs of equal pixels along its rows, which are far fewer than its pixels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

BAND = 2**19  # Pixels worked on at once


class Runs(NamedTuple):
    """For each run its id, row, first column, and the column after its last."""

    label: np.ndarray
    y: np.ndarray
    start: np.ndarray
    stop: np.ndarray

    def take(self, index: np.ndarray | slice) -> "Runs":
        return Runs(*(column[index] for column in self))


def bands(frame: np.ndarray) -> Iterator[slice]:
    """Slices of whole rows, small enough for temporaries of any type."""
    height, rows = len(frame), max(BAND // frame.shape[1], 1)
    return (slice(top, min(top + rows, height)) for top in range(0, height, rows))


def band_runs(plane: np.ndarray, rows: slice) -> tuple[Runs, np.ndarray]:
    """The runs of some rows, background included, and where each starts in the flat band."""
    band = plane[rows]
    begins = np.ones(band.shape, bool)
    np.not_equal(band[:, 1:], band[:, :-1], out=begins[:, 1:])
    offsets = np.flatnonzero(begins)
    y, start = np.divmod(offsets, band.shape[1])
    stop = start + np.diff(offsets, append=band.size)
    return Runs(band[y, start], y + rows.start, start, stop), offsets


def group_starts(keys: np.ndarray) -> np.ndarray:
    """The index at which each group of equal keys begins."""
    begins = np.ones(len(keys), bool)
    begins[1:] = keys[1:] != keys[:-1]
    return np.flatnonzero(begins)
