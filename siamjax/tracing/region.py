"""Tracing by region: a U-Net marks the one cell that a marker points to, and zooms to fit it."""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from scipy import ndimage, spatial

from siamjax import runtime
from siamjax.augment.fields import gaussian_blur
from siamjax.augment.warp import linear_grid
from siamjax.data.cells import CellScale
from siamjax.imaging.geometry import centre_and_radius, outline_of
from siamjax.models import UNet
from siamjax.tracing.canvas import LANES, Canvas, Tiling, advance_together
from siamjax.tracing.memo import Memo, recall
from siamjax.tracing.verdicts import Candidate, Seed, group_cells

FIELD = 4.2  # A crop's side in radii of its cell: 1.6 diameters of a round one
SMALLEST = 0.4  # A crop shows at least this share of a typical cell's field.
MARKERS = 2  # Channels beside the image's: one for a click, one for a seed

_MOST_ZOOMS = 4
# A click this many slacks outside its cell casts doubt on it, and has missed it.
_FAR, _FARTHEST = 4, 16
# A second cell is traced from these odds up: always, and if two clicks found the first.
_RIVAL, _RIVAL_IF_SHARED = 0.15, 0.01
_BESIDE = 0.4  # The odds of a cell beside the click, against the one that the network chose
_FAINT = 0.1  # A crop with no higher probability holds no cell.


def region_input(pixels: jax.Array, distance: jax.Array, clicked: ArrayLike) -> jax.Array:
    """The network's input, from a crop and each pixel's distance from the marker in crop pixels.

    A click may lie on or beside the cell's edge; a seed lies well inside. The crop is
    standardised by its middle, so that dim and bright cells look alike.
    """
    side = len(pixels)
    pixels = jax.lax.optimization_barrier(pixels)  # Fused into the sums, what made it runs slowly.
    bell = jnp.exp(-2 * jnp.linspace(-1, 1, side) ** 2)
    weights = (jnp.outer(bell, bell) / bell.sum() ** 2)[..., None]
    pixels -= (weights * pixels).sum(axis=(0, 1))
    pixels /= jnp.sqrt((weights * pixels**2).sum(axis=(0, 1))) + 0.003
    marker = 4 / (1 + distance[..., None] * 16 / side)
    kind = jnp.array([clicked, jnp.logical_not(clicked)])
    return jnp.concatenate([jnp.arcsinh(pixels), marker * kind], axis=-1)


class _Lane(NamedTuple):
    passes: jax.Array
    done: jax.Array
    clicked: jax.Array  # Whether `marker` is still the click
    marker: jax.Array
    centre: jax.Array
    radius: jax.Array
    views: jax.Array  # The number of flips and turns in `total`
    total: jax.Array  # The sum of their probabilities
    first: jax.Array  # The probabilities of the first pass, at half the size


def _turned(crop: jax.Array, view: jax.Array) -> jax.Array:
    """One of eight flips and turns. The first six undo themselves; 6 and 7 undo each other."""
    crop = jnp.where(view & 1, crop[::-1, ::-1], crop)
    crop = jnp.where(view & 4, crop[::-1], crop)
    return jnp.where(view & 2, crop.swapaxes(0, 1), crop)


@dataclasses.dataclass(frozen=True)
class RegionMethod:
    """Finds the cells at clicks with a trained region network.

    Attributes:
        module: A U-Net with one output.
        scale: The size of the training cells.
        side: Of a crop, in the network's pixels.
        views: Flips and turns to average once the crop fits the cell.
        batch: Clicks per call of the network.
    """

    module: UNet
    scale: CellScale
    side: int
    views: int
    batch: int

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return self.side, self.side, self.scale.channels + MARKERS

    @property
    def tiling(self) -> Tiling:
        """Frames are binned where a crop would skip most of their pixels."""
        return Tiling.for_cells(self.scale, max(int(self._pitch(self.scale.radius) + 0.25), 1))

    @property
    def _slack(self) -> float:
        """By how many pixels a click on an edge and the traced edge commonly differ."""
        return max(0.07 * self.scale.radius, 1.5)

    def _pitch(self, radius: Any) -> Any:
        """Frame pixels per crop pixel."""
        return FIELD * radius / self.side

    def _grid(self, lane: _Lane) -> jax.Array:
        matrix = jnp.eye(2) * self._pitch(lane.radius)
        return linear_grid((self.side, self.side), lane.centre, matrix)

    def _look(self, canvas: Canvas, lane: _Lane) -> jax.Array:
        grid = self._grid(lane)
        distance = jnp.hypot(*(grid - lane.marker[:, None, None])) / self._pitch(lane.radius)
        return _turned(region_input(canvas.read(grid), distance, lane.clicked), lane.views)

    def _move(self, canvas: Canvas, lane: _Lane, logits: jax.Array) -> _Lane:
        """Fit the crop to the cell seen in it or, once it fits, add one more view."""
        grid = self._grid(lane)
        chance = jax.nn.sigmoid(_turned(logits, lane.views ^ (lane.views >= 6)))
        seen = chance * canvas.covers(grid)
        mask = seen > seen.max() / 2
        centre, radius = centre_and_radius(mask, grid)
        spills = mask.sum() - mask[2:-2, 2:-2].sum() > 0.1 * self.side  # There is more to see.
        radius = jnp.where(
            spills, jnp.maximum(1.2 * radius, ~lane.clicked * 1.2 * lane.radius), radius
        )
        radius = jnp.clip(radius, SMALLEST * self.scale.radius, self.tiling.reach / 3.5)
        fits = (jnp.hypot(*(centre - lane.centre)) < 0.25 * radius) & (
            jnp.abs(jnp.log(radius / lane.radius)) < 0.12
        )
        keep = ~lane.clicked & (fits | (lane.views > 0) | (lane.passes >= _MOST_ZOOMS))
        deepest = (gaussian_blur(seen, self.side / 12) * seen).argmax()
        half = self.side // 2
        return lane._replace(
            done=jnp.where(keep, lane.views + 1 >= self.views, seen.max() < _FAINT),
            clicked=jnp.array(False),
            marker=jnp.where(keep, lane.marker, grid.reshape(2, -1)[:, deepest]),
            centre=jnp.where(keep, lane.centre, centre),
            radius=jnp.where(keep, lane.radius, radius),
            views=lane.views + keep,
            total=lane.total + keep * chance,
            first=jnp.where(lane.clicked, seen.reshape(half, 2, half, 2).mean((1, 3)), lane.first),
        )

    def _loop(
        self,
        variables: Any,
        clicked: jax.Array,
        canvas: Canvas,
        at: jax.Array,
        count: jax.Array,
        crops: jax.Array,
    ) -> _Lane:
        def step(lanes: _Lane) -> _Lane:
            inputs = jax.vmap(functools.partial(self._look, canvas))(lanes)
            logits: Any = self.module.apply(variables, inputs)
            return jax.vmap(functools.partial(self._move, canvas))(lanes, logits[..., 0])

        zeros = jnp.zeros(LANES, jnp.int32)
        lanes = _Lane(
            passes=zeros,
            done=zeros > 0,
            clicked=jnp.full(LANES, clicked),
            marker=at,
            centre=at + crops[:, :2],
            radius=crops[:, 2],
            views=zeros,
            total=jnp.zeros((LANES, self.side, self.side)),
            first=jnp.zeros((LANES, self.side // 2, self.side // 2)),
        )
        return advance_together(step, lanes, count, self.batch)

    def _run(
        self,
        variables: Any,
        frame: np.ndarray,
        points: np.ndarray,
        *,
        clicked: bool,
        crops: Any = (),
    ) -> list[Any]:
        """`crops` has each first crop's centre, measured from its point, and its radius."""
        crops = np.array(crops if len(crops) else [(0, 0, self.scale.radius)] * len(points))
        loop = functools.partial(_compiled(self), variables, jax.device_put(np.array(clicked)))
        return [
            lane._replace(marker=lane.marker + corner, centre=lane.centre + corner)
            for corner, lane in self.tiling.run(loop, frame, points, crops)
        ]

    def _candidate(self, lane: Any, click: np.ndarray, frame: np.ndarray) -> Candidate:
        """A lane's mean probabilities as one filled cell in the frame's pixels."""
        pitch, middle, shape = self._pitch(lane.radius), (self.side - 1) / 2, frame.shape[:2]
        crop = lane.total / max(lane.views, 1)
        corner = np.maximum(np.ceil(lane.centre - middle * pitch), 0).astype(int)
        end = np.minimum(np.floor(lane.centre + middle * pitch) + 1, shape).astype(int)
        nothing = Candidate(np.empty((0, 2), int), "missed")
        if crop.max() <= 0.5 or (end <= corner).any():
            return nothing
        if not np.ptp(frame[tuple(map(slice, corner, end))]):  # A blank frame or border
            return nothing
        offset = (corner - lane.centre) / pitch + middle
        chance = ndimage.affine_transform(
            crop, [1 / pitch] * 2, offset, tuple(end - corner), order=1, mode="nearest"
        )
        parts, count = ndimage.label(chance > 0.5, np.ones((3, 3)))
        if not count:
            return nothing
        mask = parts == 1 + np.bincount(parts.ravel())[1:].argmax()
        box = ndimage.find_objects(mask.view(np.uint8))[0]
        mask = ndimage.binary_fill_holes(mask[box])
        rims = [parts[0], parts[:, 0], parts[-1], parts[:, -1]]
        in_frame = [*(corner > 0), *(end < shape)]
        spill = sum(np.count_nonzero(rim) for rim, ok in zip(rims, in_frame, strict=True) if ok)
        corner += [side.start for side in box]
        outline = outline_of(mask) + corner
        if spill > 0.15 * self.side * pitch:
            return Candidate(outline, "leaking")
        # The Jaccard index that the mask would have if the probabilities were right
        held = chance[box][mask].sum()
        confidence = held / (mask.sum() + chance.sum() - held)
        cell = Candidate(outline, "", confidence, corner, np.maximum(chance[box], 0.5) * mask)
        return self._seen_from(click, cell)

    def _seen_from(self, click: np.ndarray, cell: Candidate, prior: float = 1) -> Candidate:
        """A cell with the odds and the confidence that its distance from a click allows."""
        gap = np.hypot(*(cell.outline - click).T).min() / self._slack
        gap *= -1 if _at(cell.claim, click - cell.corner) else 1
        if gap > _FARTHEST:
            return Candidate(cell.outline, "missed")
        odds = prior / (1 + max(gap + 1, 0) ** 2)
        return dataclasses.replace(
            cell, confidence=cell.confidence * _FAR / max(gap, _FAR), odds=odds
        )

    def _add_neighbours(
        self, options: list[list[Candidate]], clicks: np.ndarray, shape: tuple[int, ...]
    ) -> None:
        """Let each click also mean any cell that was found right beside it."""
        cells, cell_of = group_cells([c for found in options for c in found if not c.fault], shape)
        if len(cells) < 2:
            return
        owners = np.repeat(range(len(cells)), [len(cell.outline) for cell in cells])
        edges = spatial.KDTree(np.concatenate([cell.outline for cell in cells]))
        near = edges.query_ball_point(clicks, _FAR * self._slack)
        for found, click, points in zip(options, clicks, near, strict=True):
            if not found[0].fault:
                others = sorted(set(owners[points]) - {cell_of[found[0]]})
                found += [self._seen_from(click, cells[other], _BESIDE) for other in others]

    def _rival(self, lane: Any, click: np.ndarray, own: Candidate) -> tuple[np.ndarray, float]:
        """A seed in the cell that the first pass found likeliest beside `own`, and its odds."""
        offsets = np.indices(lane.first.shape) - (len(lane.first) - 1) / 2
        grid = click[:, None, None] + offsets * 2 * self._pitch(self.scale.radius)
        inside = _at(own.claim > 0, grid - own.corner[:, None, None])
        beside = ~ndimage.binary_dilation(inside, iterations=2)
        mine, other = (
            ndimage.gaussian_filter(lane.first * part, self.side / 32) for part in (inside, beside)
        )
        return grid.reshape(2, -1)[:, other.argmax()], min(other.max() / (mine.max() + 1e-6), 1)

    def candidates(
        self, variables: Any, frame: np.ndarray, clicks: np.ndarray, memo: Memo | None = None
    ) -> list[list[Candidate]]:
        """For each click (row, column) its cell and, on a shared edge, the one across it."""

        def own_cells(rows: list[int]) -> Iterator[tuple[Candidate, np.ndarray, float]]:
            lanes = self._run(variables, frame, clicks[rows], clicked=True)
            for lane, click in zip(lanes, clicks[rows], strict=True):
                own = self._candidate(lane, click, frame)
                yield (own, click, 0) if own.fault else (own, *self._rival(lane, click, own))

        def rival_cells(rows: list[int]) -> Iterator[Candidate]:
            seeds = np.reshape([first[row][1] for row in rows], (-1, 2))
            lanes = self._run(variables, frame, seeds, clicked=False)
            for lane, row in zip(lanes, rows, strict=True):
                found = self._candidate(lane, clicks[row], frame)
                yield dataclasses.replace(found, odds=found.odds * first[row][2])

        shape, first = frame.shape[:2], recall(memo, own_cells, clicks, range(len(clicks)))
        # Copies, since candidates are told apart by identity and two clicks may be equal
        options = [[dataclasses.replace(own)] for own, _, _ in first]
        _, cell_of = group_cells([own for (own,) in options if not own.fault], shape)
        finders = collections.Counter(cell_of.values())
        torn = [
            row
            for row, ((own,), (*_, odds)) in enumerate(zip(options, first, strict=True))
            if not own.fault and odds > (_RIVAL if finders[cell_of[own]] == 1 else _RIVAL_IF_SHARED)
        ]
        for row, found in zip(torn, recall(memo, rival_cells, clicks, torn), strict=True):
            options[row].append(dataclasses.replace(found))
        self._add_neighbours(options, clicks, shape)
        return options

    def seeded(self, variables: Any, frame: np.ndarray, seeds: Sequence[Seed]) -> list[Candidate]:
        """The cell around each seed."""
        limits = SMALLEST * self.scale.radius, self.tiling.reach / 3.5
        crops = [(*(s.centre - s.point), np.clip(s.radius, *limits)) for s in seeds]
        points = np.reshape([seed.point for seed in seeds], (-1, 2))
        lanes = self._run(variables, frame, points, clicked=False, crops=crops)
        return [self._candidate(*pair, frame) for pair in zip(lanes, points, strict=True)]


def _at(mask: np.ndarray, coords: np.ndarray) -> np.ndarray:
    """A mask's nearest pixels; false beyond its box."""
    flat = ndimage.map_coordinates(mask, coords.reshape(2, -1), order=0, mode="grid-constant")
    return np.asarray(flat).reshape(coords.shape[1:])


@functools.cache
def _compiled(method: RegionMethod) -> Any:
    return runtime.jit(method._loop)
