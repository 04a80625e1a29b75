"""Cutting a frame into equal tiles whose results join without a seam."""

import math
from typing import NamedTuple


class Span(NamedTuple):
    """One tile along one axis. It reads `side` pixels from `start`, and its result serves `kept`.

    The last may read past the frame's end, up to the next multiple of the unit.
    """

    start: int
    side: int
    kept: slice

    @property
    def read(self) -> slice:
        return slice(self.start, self.start + self.side)

    @property
    def inner(self) -> slice:
        """`kept`, counted from the tile's start."""
        return slice(self.kept.start - self.start, self.kept.stop - self.start)


def spans(size: int, *, most: int, halo: int, unit: int) -> list[Span]:
    """The fewest equal tiles along an axis in which each kept pixel has its `halo` around it.

    Args:
        size: The frame's length.
        most: The longest tile. It is raised to four halos, below which most work is wasted.
        halo: How far the network sees; a multiple of `unit`.
        unit: Tiles start and end on its multiples, so that each pools the same pixels.
    """
    padded, most = math.ceil(size / unit) * unit, max(most // unit * unit, 4 * halo)
    if padded <= most:
        return [Span(0, padded, slice(0, size))]
    count = math.ceil((padded - 2 * halo) / (most - 2 * halo))
    step = math.ceil((padded - 2 * halo) / count / unit) * unit
    side, cuts = step + 2 * halo, [0, *(halo + n * step for n in range(1, count)), size]
    return [Span(min(n * step, padded - side), side, slice(*cuts[n : n + 2])) for n in range(count)]
