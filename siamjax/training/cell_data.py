"""The labelled cells on the device, with simulated clicks on them, for both tracing tasks."""

from typing import NamedTuple

import jax
import numpy as np
from scipy import ndimage

from siamjax.data.cells import Cell, CellDataset
from siamjax.imaging.scaling import bin_frame, scale_frame
from siamjax.tracing.canvas import Canvas

_POINTS = 32_768  # Of each kind, shared evenly among the cells
_ON_EDGE, _NEAR_EDGE = 0.4, 0.35  # Shares of the clicks; the rest lie anywhere inside.
_BLANK_TRIALS = 2048


class CellData(NamedTuple):
    """Frames lie one below the other in `pixels` and `ids`. Places are (row, column) in a frame."""

    pixels: jax.Array  # Binned
    ids: jax.Array
    binning: jax.Array
    tops: jax.Array  # (frames,) rows of `pixels`
    id_tops: jax.Array  # (frames,) rows of `ids`
    sizes: jax.Array  # (frames, 2)

    frame: jax.Array  # (cells,), as are the next five
    id: jax.Array
    centre: jax.Array
    radius: jax.Array
    start: jax.Array  # Of the cell's outline in `outlines`
    length: jax.Array
    outlines: jax.Array

    pool: jax.Array  # Cells to draw from, with the hard ones repeated
    clicks: jax.Array  # (cells, n, 2) on, near and in each cell
    clicked: jax.Array  # (cells, n) the cell that each click means
    seeds: jax.Array  # (cells, n, 2) well inside each cell
    blanks: jax.Array  # (n, 3) frame, row and column of places without a cell; may be empty

    def canvas(self, frame: jax.Array) -> Canvas:
        return Canvas(self.pixels, self.tops[frame], self.sizes[frame], self.binning)


def _pile(arrays: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Arrays one below the other, and the row at which each starts."""
    tops = np.cumsum([0, *map(len, arrays)])
    width = max(array.shape[1] for array in arrays)
    pile = np.zeros((tops[-1], width, *arrays[0].shape[2:]), arrays[0].dtype)
    for top, array in zip(tops, arrays, strict=False):
        pile[top : top + len(array), : array.shape[1]] = array
    return pile, tops[:-1]


def _clicks(cell: Cell, shape: tuple[int, ...], count: int, rng: np.random.Generator) -> np.ndarray:
    kind = rng.random((count, 1))
    slip = rng.normal(0, max(0.1 * cell.radius, 2.5), (count, 2)) * (kind > _ON_EDGE)
    edge = rng.choice(cell.outline, count) + slip
    inside = rng.choice(np.argwhere(cell.mask), count) + cell.corner
    return np.where(kind < _ON_EDGE + _NEAR_EDGE, edge, inside).clip(0, np.array(shape) - 1)


def _seeds(cell: Cell, count: int, rng: np.random.Generator) -> np.ndarray:
    depth = ndimage.distance_transform_edt(np.pad(cell.mask, 1))[1:-1, 1:-1]
    return np.asarray(rng.choice(np.argwhere(depth > 0.25 * depth.max()), count) + cell.corner)


def _repeats(cell: Cell, dataset: CellDataset) -> int:
    """Cells that touch another or have an unusual size are few, and fail most often."""
    ids = dataset.ids[cell.frame]
    shifts = np.array([(0, 2), (2, 0), (0, -2), (-2, 0)])[:, None]
    around = ids[tuple((cell.outline + shifts).clip(0, np.array(ids.shape) - 1).T)]
    touches = ((around != 0) & (around != cell.id)).any()
    return 3 if touches or not 0.5 < cell.radius / dataset.meaning.radius < 2 else 1


def _blanks(
    frames: list[np.ndarray], dataset: CellDataset, rng: np.random.Generator
) -> list[tuple[int, ...]]:
    """Places that are much flatter than any labelled cell. Others may be unlabelled cells."""
    half = int(dataset.meaning.radius) + 1
    place = {index: position for position, index in enumerate(dataset.train)}

    def around(array: np.ndarray, row: int, col: int) -> np.ndarray:
        return array[max(row - half, 0) : row + half + 1, max(col - half, 0) : col + half + 1]

    def contrast(frame: int, row: int, col: int) -> float:
        thin = half // 16 + 1
        return float(around(frames[frame], row, col)[::thin, ::thin].std(axis=(0, 1)).sum())

    least = min(contrast(place[cell.frame], *cell.centre.astype(int)) for cell in dataset.cells)
    trials = [
        (frame, *rng.integers(frames[frame].shape[:2]))
        for frame in rng.integers(len(frames), size=_BLANK_TRIALS)
    ]
    return [
        (frame, row, col)
        for frame, row, col in trials
        if contrast(frame, row, col) < 0.6 * least
        and not around(dataset.ids[dataset.train[frame]], row, col).any()
    ]


def cells_to_device(
    dataset: CellDataset, *, percentiles: tuple[float, float], binning: int, seed: int
) -> CellData:
    """Gather what the step draws from. No validation label is among it."""
    rng, cells = np.random.default_rng(seed), dataset.cells
    frames = [scale_frame(dataset.frames[index], percentiles) for index in dataset.train]
    pixels, tops = _pile([bin_frame(frame, binning) for frame in frames])
    ids, id_tops = _pile([dataset.ids[index] for index in dataset.train])
    count = max(_POINTS // len(cells), 16)
    clicks = [_clicks(cell, dataset.ids[cell.frame].shape, count, rng) for cell in cells]
    # A click that slips into a labelled neighbour means that neighbour.
    number = {(cell.frame, cell.id): index for index, cell in enumerate(cells)}
    clicked = [
        [
            number[cell.frame, hit or cell.id]
            for hit in dataset.ids[cell.frame][tuple(points.round().astype(int).T)]
        ]
        for cell, points in zip(cells, clicks, strict=True)
    ]
    lengths = [len(cell.outline) for cell in cells]
    arrays = {
        "pixels": pixels,
        "ids": ids,
        "binning": binning,
        "tops": tops,
        "id_tops": id_tops,
        "sizes": [frame.shape[:2] for frame in frames],
        "frame": np.searchsorted(dataset.train, [cell.frame for cell in cells]),
        "id": [cell.id for cell in cells],
        "centre": [cell.centre for cell in cells],
        "radius": [cell.radius for cell in cells],
        "start": np.cumsum(lengths) - lengths,
        "length": lengths,
        "outlines": np.concatenate([cell.outline for cell in cells]),
        "pool": np.repeat(range(len(cells)), [_repeats(cell, dataset) for cell in cells]),
        "clicks": clicks,
        "clicked": clicked,
        "seeds": [_seeds(cell, count, rng) for cell in cells],
        "blanks": np.array(_blanks(frames, dataset, rng), int).reshape(-1, 3),
    }
    return CellData(**{name: jax.device_put(np.asarray(x)) for name, x in arrays.items()})


def pick(draw: jax.Array, count: int | jax.Array) -> jax.Array:
    """The index among `count` that a uniform draw from 0..1 stands for."""
    return (draw * count).astype(int)
