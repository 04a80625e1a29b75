"""Between masks and the rings of marks, in windows, so that a frame's size costs nothing."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from siamjax.errors import InputError
from siamjax.exports.contours import rings_by_id
from siamjax.io.annotations import Mark, paint_marks
from siamjax.io.polygons import Outline, paint

MOST_POINTS = 20_000  # Of one drawn outline
_FEWEST_PIXELS = 4

Box = tuple[int, int, int, int]  # Left, top, right, bottom


class Piece(NamedTuple):
    """A mask, and where it lies in its frame."""

    mask: np.ndarray
    left: int
    top: int

    def rings(self) -> list[list[int]]:
        return next(iter(rings_by_id(self.mask.view(np.uint8), self.left, self.top).values()), [])

    def beside(self, marks: Iterable[Mark]) -> "Piece | None":
        """What these marks leave of it, or None if they take most."""
        height, width = self.mask.shape
        box = self.left, self.top, self.left + width, self.top + height
        near = (mark for mark in marks if mark.filled and meet(mark.box, box))
        rest = self.mask & (paint_marks(near, height, width, left=self.left, top=self.top) == 0)
        return self._replace(mask=rest) if 2 * rest.sum() >= self.mask.sum() else None


def meet(a: Box, b: Box, gap: float = 0) -> bool:
    """Whether two boxes overlap, or are less than `gap` apart."""
    return a[0] < b[2] + gap and b[0] < a[2] + gap and a[1] < b[3] + gap and b[1] < a[3] + gap


def piece_of(labels: np.ndarray, id: int, outline: np.ndarray) -> Piece:
    """An object of a label image, which lies within an outline of (x, y) pixels."""
    (left, top), (right, bottom) = outline.min(axis=0).clip(0), outline.max(axis=0) + 1
    return Piece(labels[top:bottom, left:right] == id, int(left), int(top))


def enclosed(points: np.ndarray, height: int, width: int) -> Piece:
    """The pixels of a frame inside a closed line of (x, y). Loops that it makes are no holes."""
    left, top = np.floor(points.min(axis=0)).clip(0, (width, height)).astype(int)
    right, bottom = np.ceil(points.max(axis=0)).clip(0, (width, height)).astype(int)
    mask = np.zeros((max(bottom - top, 1), max(right - left, 1)), np.uint8)
    if right > left and bottom > top:
        paint(mask, [(1, Outline("The outline", "", 0, [[points - (left, top)]]))])
    return Piece(ndimage.binary_fill_holes(mask), int(left), int(top))


def drawn(points: Any, height: int, width: int) -> list[list[int]]:
    """The rings of a user's outline, without the slivers where its ends cross."""
    wording = f"An outline needs 3 to {MOST_POINTS:,} points (x, y), in or near the image."
    try:
        line = np.array(points, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(wording) from error
    if line.shape[1:] != (2,) or not 3 <= len(line) <= MOST_POINTS or not abs(line).max() < 1e7:
        raise InputError(wording)
    piece = enclosed(line, height, width)
    parts, _ = ndimage.label(piece.mask, np.ones((3, 3)))
    areas = np.bincount(parts.ravel(), minlength=2)[1:]
    if areas.max() < _FEWEST_PIXELS:
        raise InputError(
            f"That outline holds under {_FEWEST_PIXELS} pixels of the image. Draw around a cell."
        )
    return piece._replace(mask=parts == 1 + areas.argmax()).rings()
