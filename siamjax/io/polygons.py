"""Outlines and the pixels inside them. Coordinates are (x, y) from the top left pixel's corner."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from siamjax.errors import InputError

MAX_BYTES = 10**9  # Of one file, unpacked
MAX_OUTLINES = 2 * 10**6
MAX_VERTICES = 10**8
_MAX_CROSSINGS = 2 * 10**7  # Of one outline with the rows of pixels

Part = list[np.ndarray]  # Rings of shape (n, 2), which fill by the even-odd rule


class Outline(NamedTuple):
    """One object of an outline file.

    Attributes:
        what: Names the file and the object in messages.
        name: Its name in the file.
        frame: The index of its frame.
        parts: It is their union.
        may_be_region: Whether it is no object if it encloses another.
    """

    what: str
    name: str
    frame: int
    parts: list[Part]
    may_be_region: bool = False

    def box(self) -> np.ndarray:
        """Left, top, right and bottom."""
        points = np.concatenate([ring for part in self.parts for ring in part])
        return np.concatenate([points.min(axis=0), points.max(axis=0)], dtype=float)


def require_within(name: object, count: int, limit: int, unit: str) -> None:
    """Refuse a file that is past one of the limits."""
    if count > limit:
        raise InputError(
            f"{name} is over the limit of {limit:,} {unit}. If it is not damaged, split the image "
            "and its outlines, or save them as a label image."
        )


def require_file(path: Path) -> None:
    """Refuse a file that is absent, empty or too large."""
    if not path.is_file():
        raise InputError(f"{path} does not exist, or is not a file. Check the path.")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty. Save it again.")
    require_within(path, path.stat().st_size, MAX_BYTES, "bytes")


def ranges(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of many ranges one after another: the index of each one's range, and itself."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) + (starts - np.cumsum(counts) + counts)[owner]


def _crossings(part: Part, height: int, width: int, what: str) -> np.ndarray:
    """In order, the flat index of the first pixel after each crossing of a row's centre line."""
    x0, y0 = np.concatenate(part, dtype=float).T
    x1, y1 = np.concatenate([piece for ring in part for piece in (ring[1:], ring[:1])]).T
    first, last = np.floor([y0 + 0.5, y1 + 0.5]).clip(0, height).astype(np.int64)
    counts = abs(last - first)
    require_within(what, counts.sum(), _MAX_CROSSINGS, "pixels of outline")
    edge, row = ranges(np.minimum(first, last), counts)
    x = x0[edge] + (row + 0.5 - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
    # As in ImageJ, a centre on the outline goes to the left of it, whatever the rounding error.
    return np.sort(row * width + (x + (0.5 + 1e-8)).clip(0, width).astype(np.int64))


def spans(outline: Outline, height: int, width: int) -> np.ndarray:
    """The pixels whose centres lie inside, as ordered, disjoint (start, stop) in the flat frame."""
    found = [_crossings(part, height, width, outline.what).reshape(-1, 2) for part in outline.parts]
    if len(found) == 1:
        return found[0]
    union = np.sort(np.concatenate(found), axis=0)
    union[1:, 0] = np.maximum(union[1:, 0], union[:-1, 1])
    return union


def covered_share(inner: np.ndarray, outer: np.ndarray) -> float:
    """The share of the pixels of some spans that others cover; 0 if either has none."""
    if not (area := np.diff(inner).sum()) or not len(outer):
        return 0
    lengths = np.diff(outer)
    before = np.cumsum(lengths)[:, None] - lengths * [1, 0]
    return float(np.diff(np.interp(inner, outer.ravel(), before.ravel())).sum() / area)


def paint(frame: np.ndarray, objects: Iterable[tuple[int, Outline]]) -> np.ndarray:
    """Fill each outline with its id, later ones over earlier ones."""
    flat = frame.reshape(-1)
    for label, outline in objects:
        for start, stop in spans(outline, *frame.shape[:2]).tolist():
            flat[start:stop] = label
    return frame
