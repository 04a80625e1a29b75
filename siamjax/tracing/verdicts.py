"""From each click's candidate outlines to one label image, and a status for every click."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from siamjax.imaging.geometry import cut_at_neck, outline_of

# A second click on a cell counts as this likely, against a click meant for the neighbour.
_DOUBLE_CLICK = 0.02
_LONGEST_CHAIN = 4


@dataclasses.dataclass(frozen=True, eq=False)
class Candidate:
    """A cell that a click may mean. Places are (row, column) in the frame.

    Attributes:
        outline: The pixels traced.
        fault: Why it cannot be filled, or "".
        confidence: From 0 to 1, that the outline is right for this cell.
        corner: Where `claim` lies.
        claim: Above 0 in the cell. Of two cells on one pixel, the higher claim wins.
        odds: Up to 1, how well the click fits this cell.
    """

    outline: np.ndarray
    fault: str = ""
    confidence: float = 0.0
    corner: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(2, int))
    claim: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 0)))
    odds: float = 1.0

    @property
    def box(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.corner, self.corner + self.claim.shape))


class Seed(NamedTuple):
    """Where a cell is expected: points well inside it and on its edge, its centre and radius."""

    point: np.ndarray
    edge: np.ndarray
    centre: np.ndarray
    radius: float


class Trace(NamedTuple):
    """What came of one click.

    Attributes:
        status: `ok` or `uncertain` for a cell that was filled; otherwise `duplicate`, `missed`,
            `leaking`, `open` or `crossing`.
        confidence: From 0 to 1.
        label: The cell's id in the label image, or 0 if it was not filled.
        area: Its number of pixels there.
        outline: `(n, 2)` pixels (x, y), counter-clockwise on screen, also of a failed trace.
    """

    status: str
    confidence: float
    label: int
    area: int
    outline: np.ndarray


def group_cells(
    candidates: list[Candidate], shape: tuple[int, ...]
) -> tuple[list[Candidate], dict[Candidate, int]]:
    """The distinct cells, each by its most confident candidate, and each candidate's cell."""
    cells: list[Candidate] = []
    owners, cell_of = np.zeros(shape, np.int32), {}
    for candidate in sorted(candidates, key=lambda candidate: -candidate.confidence):
        below, mask = owners[candidate.box], candidate.claim > 0
        taken = below[mask & (below > 0)]
        if taken.size > mask.sum() / 2:
            numbers, counts = np.unique(taken, return_counts=True)
            cell_of[candidate] = int(numbers[counts.argmax()]) - 1
        else:
            cell_of[candidate] = len(cells)
            cells.append(candidate)
            below[mask & (below == 0)] = len(cells)
    return cells, cell_of


def _assign(odds: list[dict[int, float]], cells: int) -> list[int]:
    """The likeliest way to give each cell to at most one click; from `cells` up means none."""
    entries = []
    for click, options in enumerate(odds):
        # Of two clicks on one cell, the earlier keeps it unless the later fits clearly better.
        best, late = max(options.values(), default=1), 1 + 0.01 * click / len(odds)
        alone = {cells + click: _DOUBLE_CLICK * max(best, (0.25 * best) ** 0.5) * late}
        entries += [(click, cell, 1 - np.log(value)) for cell, value in (options | alone).items()]
    rows, columns, costs = zip(*entries, strict=True)
    graph = sparse.csr_matrix((costs, (rows, columns)), shape=(len(odds), cells + len(odds)))
    return list(min_weight_full_bipartite_matching(graph)[1])


def _sureness(cell: int, holders: dict[int, dict[int, float]]) -> float:
    """The chance that the click which holds `cell` means it.

    It might mean another, whose own click means a third, and so on, until the chain comes to a
    free cell or back to this one. `holders` has the odds of each held cell's click.
    """

    def chains(path: list[int]) -> float:
        odds, total = holders[path[-1]], 0.0
        for other, value in odds.items():
            if other not in holders or other == cell != path[-1]:
                total += value
            elif other not in path and len(path) < _LONGEST_CHAIN:
                total += value * chains([*path, other])
        return total / odds[path[-1]]

    return 1 / (1 + chains([cell]))


def _halves(cell: Candidate, clicks: np.ndarray) -> list[Candidate]:
    """A cell's part at each of two clicks, if it has a neck between them."""
    mask = cell.claim > 0
    second = cut_at_neck(mask, clicks - cell.corner)
    return [
        dataclasses.replace(cell, outline=outline_of(part) + cell.corner, claim=cell.claim * part)
        for part in (mask & ~second, second)
        if second.any()
    ]


def resolve(
    options: Sequence[Sequence[Candidate]],
    clicks: np.ndarray,
    labels: np.ndarray,
    *,
    min_confidence: float,
) -> list[Trace]:
    """Each click's trace. The cell of click `i` is filled with `i + 1` in the blank `labels`.

    A click gets its first candidate, unless another click needs that cell more.
    """
    shape = labels.shape
    cells, cell_of = group_cells([c for found in options for c in found if not c.fault], shape)
    odds = [
        {cell_of[c]: c.odds for c in sorted(found, key=lambda c: c.odds) if not c.fault}
        for found in options
    ]
    chosen = _assign(odds, len(cells))
    holders = dict(zip(chosen, odds, strict=True))
    held = {click: cells[cell] for click, cell in enumerate(chosen) if cell < len(cells)}
    holder = {chosen[click]: click for click in held}
    sides = {click: _sureness(chosen[click], holders) for click in held}

    # Two clicks far apart on one cell may well mean two cells that were seen as one.
    contested = set()
    for click, (first, *_) in enumerate(options):
        other = None if click in held else holder.get(cell_of.get(first, -1))
        if (
            other is None
            or np.hypot(*(clicks[click] - clicks[other])) <= min(first.claim.shape) / 4
        ):
            continue
        contested |= {click, other}
        if halves := _halves(held[other], clicks[[other, click]]):
            held[other], held[click] = halves

    strongest = np.zeros(shape, np.float32)
    for click, found in sorted(held.items()):
        box, claim = found.box, found.claim
        labels[box][claim > strongest[box]] = click + 1
        strongest[box] = np.maximum(strongest[box], claim)

    traces = []
    for click, (first, *_) in enumerate(options):
        if click not in held:
            traces.append(Trace(first.fault or "duplicate", 0.0, 0, 0, first.outline[:, ::-1]))
            continue
        found = held[click]
        area = np.count_nonzero(labels[found.box] == click + 1)
        side = sides.get(click, 1) * (0.5 if click in contested else 1)
        confidence = float(found.confidence * side * area / np.count_nonzero(found.claim))
        status = "ok" if confidence >= min_confidence else "uncertain"
        traces.append(Trace(status, confidence, click + 1, int(area), found.outline[:, ::-1]))
    return traces
