"""The exact outlines of objects, along the corners of their pixels."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from siamjax.exports.runs import Runs, band_runs, bands, group_starts
from siamjax.io.polygons import Part, ranges

_BATCH = 2**16  # Runs traced at once


def _runs_by_object(plane: np.ndarray) -> Runs:
    found = []
    for rows in bands(plane):
        runs, _ = band_runs(plane, rows)
        label, *places = runs.take(runs.label > 0)
        found.append([label, *(place.astype(np.int32) for place in places)])
    runs = Runs(*map(np.concatenate, zip(*found, strict=True)))
    del found
    return runs.take(np.argsort(runs.label, kind="stable"))


def _parts_of(runs: Runs, height: int, width: int) -> np.ndarray:
    """For each run, the index of the first run of its 4-connected part."""
    rank = np.unique(runs.label, return_inverse=True)[1]
    row = (rank * (height + 1) + runs.y) * (width + 1)
    starts, stops = row + runs.start, row + runs.stop
    first = stops.searchsorted(starts + width + 1, "right")
    upper, lower = ranges(first, starts.searchsorted(stops + width + 1) - first)
    graph = sparse.coo_matrix((np.ones(len(upper), bool), (upper, lower)), (len(row),) * 2)
    part = connected_components(graph, directed=False)[1]
    return np.asarray(np.unique(part, return_index=True)[1][part])


def _cycles(following: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """A permutation's elements cycle by cycle, and the index at which each cycle begins."""
    order: list[int] = []
    begins = []
    for edge in range(len(following)):
        if following[edge] >= 0:
            begins.append(len(order))
            while (after := following[edge]) >= 0:
                order.append(edge)
                following[edge], edge = -1, after
    return np.array(order), np.array(begins)


def _trace(runs: Runs, height: int, width: int) -> Iterator[tuple[int, list[Part]]]:
    # Each run has an edge that goes up its left end and one that goes down its right end.
    part = np.repeat(_parts_of(runs, height, width), 2)
    x = np.stack([runs.start, runs.stop], axis=1).ravel()
    y, down = np.repeat(runs.y, 2), np.arange(len(x)) % 2
    head, tail = y + down, y + 1 - down

    def along_grid_lines(level: np.ndarray) -> np.ndarray:
        # Where a part touches itself at a corner, left ends come first. That yields two rings
        # that touch, which is valid geometry, rather than one that touches itself, which is not.
        return np.argsort(((part * (height + 1) + level) * (width + 1) + x) * 2 + down)

    # On each line between two rows, the n-th edge to arrive leads on to the n-th to leave.
    following = np.empty(len(x), int)
    following[along_grid_lines(head)] = along_grid_lines(tail)
    order, begins = _cycles(following.tolist())
    turns = x[order] != x[following[order]]
    edges = order[turns]
    corners = np.stack([x[edges], head[edges], x[following[edges]], head[edges]], 1).reshape(-1, 2)
    ends = 2 * np.cumsum(np.add.reduceat(turns, begins))
    # A part's first edge is the left end of its top run, so its outer ring precedes its holes.
    objects: dict[int, dict[int, Part]] = {}
    for label, own, (start, stop) in zip(
        runs.label[order[begins] // 2].tolist(),
        part[order[begins]].tolist(),
        itertools.pairwise([0, *ends.tolist()]),
        strict=True,
    ):
        objects.setdefault(int(label), {}).setdefault(own, []).append(corners[start:stop])
    return ((label, list(parts.values())) for label, parts in objects.items())


def contours(frame: np.ndarray) -> Iterator[tuple[int, list[Part]]]:
    """Each id of a `(height, width, 1)` frame, in order, with its 4-connected parts.

    A part is its outer ring and then its holes, as whole (x, y) with no vertex repeated.
    Outer rings have a positive signed area, and holes a negative one.
    """
    runs = _runs_by_object(frame[..., 0])
    firsts = group_starts(runs.label)
    cuts = firsts[group_starts(firsts // _BATCH)].tolist()
    for start, stop in itertools.pairwise([*cuts, len(runs.label)]):
        yield from _trace(runs.take(slice(start, stop)), *frame.shape[:2])


def rings_by_id(labels: np.ndarray, left: int = 0, top: int = 0) -> dict[int, list[list[int]]]:
    """The rings of each id, as x0, y0, x1, ..., for a 2-D label image that starts at a corner."""
    return {
        id: [np.add(ring, (left, top)).ravel().tolist() for part in parts for ring in part]
        for id, parts in contours(labels[..., None])
    }


def bounds(parts: list[Part]) -> list[int]:
    """An object's left, top, right and bottom."""
    corners = np.concatenate([part[0] for part in parts])
    return [*corners.min(axis=0).tolist(), *corners.max(axis=0).tolist()]
