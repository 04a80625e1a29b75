"""Between masks and the rings of marks, in windows, so that a frame's size costs nothing."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import ndimage

from siamjax.errors import InputError
from siamjax.exports.contours import rings_by_id
from siamjax.io.annotations import Mark, paint_marks
from siamjax.io.polygons import Outline, paint

MOST_POINTS = 20_000  # Of one drawn outline
_FEWEST_PIXELS = 4

Box = tuple[int, int, int, int]  # Left, top, right, bottom
Rings = list[list[int]]


def meet(a: Box, b: Box, gap: float = 0) -> bool:
    """Whether two boxes overlap, or are less than `gap` apart."""
    return a[0] < b[2] + gap and b[0] < a[2] + gap and a[1] < b[3] + gap and b[1] < a[3] + gap


def _rings(mask: np.ndarray, left: int, top: int) -> Rings:
    return rings_by_id(mask.view(np.uint8), left, top).get(1, [])


def rings_within(labels: np.ndarray, id: int, outline: np.ndarray) -> Rings:
    """Those of an object of a label image, which lies within an outline of (x, y) pixels."""
    (left, top), (right, bottom) = outline.min(axis=0).clip(0), outline.max(axis=0) + 1
    return _rings(labels[top:bottom, left:right] == id, left, top)


def beside(mark: Mark, fixed: Iterable[Mark]) -> Mark:
    """What other marks leave of a filled one. If they take most, it is a `duplicate`."""
    left, top, right, bottom = box = mark.box
    if not (near := [other for other in fixed if meet(other.box, box) and other.filled]):
        return mark
    own, taken = (
        paint_marks(marks, bottom - top, right - left, left=left, top=top) > 0
        for marks in ([mark], near)
    )
    if 2 * (own & taken).sum() > own.sum():
        return dataclasses.replace(mark, rings=[], status="duplicate", confidence=0.0)
    return dataclasses.replace(mark, rings=_rings(own & ~taken, left, top))


def enclosed(points: np.ndarray, height: int, width: int) -> Rings:
    """What a closed line of (x, y) encloses in a frame, or nothing if that is only a speck.

    Loops that it makes are no holes, and slivers where its ends cross are left out.
    """
    left, top = np.floor(points.min(axis=0)).clip(0, (width, height)).astype(int)
    right, bottom = np.ceil(points.max(axis=0)).clip(0, (width, height)).astype(int)
    if right == left or bottom == top:
        return []
    mask = np.zeros((bottom - top, right - left), np.uint8)
    paint(mask, [(1, Outline("The outline", "", 0, [[points - (left, top)]]))])
    parts, _ = ndimage.label(ndimage.binary_fill_holes(mask), np.ones((3, 3)))
    areas = np.bincount(parts.ravel(), minlength=2)[1:]
    return _rings(parts == 1 + areas.argmax(), left, top) if areas.max() >= _FEWEST_PIXELS else []


def drawn(points: Any, height: int, width: int) -> Rings:
    """The rings of a user's outline."""
    wording = f"An outline needs 3 to {MOST_POINTS:,} points (x, y), in or near the image."
    try:
        line = np.array(points, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(wording) from error
    if line.shape[1:] != (2,) or not 3 <= len(line) <= MOST_POINTS or not abs(line).max() < 1e7:
        raise InputError(wording)
    if not (rings := enclosed(line, height, width)):
        raise InputError(
            f"That outline holds under {_FEWEST_PIXELS} pixels of the image. Draw around a cell."
        )
    return rings
