"""Tracing as in CoMBO: a network looks at the trace's end and says where the edge goes next."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import ndimage
from skimage import draw

from siamjax import runtime
from siamjax.augment.warp import linear_grid
from siamjax.data.cells import CellScale
from siamjax.imaging.geometry import fill, tangled_share
from siamjax.models import CoMBO
from siamjax.tracing.canvas import LANES, Canvas, Tiling, advance_together
from siamjax.tracing.memo import Memo, recall
from siamjax.tracing.verdicts import Candidate, Seed

_APPROACH = 2  # Passes that only lead from the click to the edge, and leave no trace
_NEAR = 4.0  # Pixels from its start at which a trace closes
_MOST_TANGLED = 0.05  # Smaller loops are roughness of the edge.


def patch_grid(side: int, end: jax.Array, matrix: jax.Array) -> jax.Array:
    """The grid of a patch whose pixel `(side // 2, side // 2)` reads the trace's `end`."""
    return linear_grid((side, side), end + matrix.sum(1) * ((side - 1) / 2 - side // 2), matrix)


def with_overlay(pixels: jax.Array, offsets: jax.Array, drawn: jax.Array) -> jax.Array:
    """A patch with one more channel: 1 at the `drawn` of `(n, 2)` offsets from its centre."""
    side = len(pixels)
    places = jnp.round(offsets).astype(int) + side // 2
    rows, cols = jnp.where(drawn[:, None] & (places >= 0), places, side).T
    overlay = jnp.zeros((side, side, 1)).at[rows, cols].set(1, mode="drop")
    return jnp.concatenate([pixels, overlay], axis=-1)


def bresenham(corners: jax.Array, room: int) -> tuple[jax.Array, jax.Array]:
    """The first `room` pixels of the lines through `(n, 2)` corners, and how many there are.

    The first corner is left out.
    """
    moves = jnp.diff(corners, axis=0)
    lengths = jnp.abs(moves).max(axis=1)
    ends, number = lengths.cumsum(), jnp.arange(1, room + 1)
    line = jnp.minimum((ends < number[:, None]).sum(axis=1), len(moves) - 1)
    along, length = (number - (ends - lengths)[line])[:, None], jnp.maximum(lengths, 1)[line, None]
    shift = (2 * along * jnp.abs(moves[line]) + length) // (2 * length)
    return corners[line] + jnp.sign(moves[line]) * shift, jnp.minimum(ends[-1], room)


class _Lane(NamedTuple):
    passes: jax.Array
    done: jax.Array
    end: jax.Array
    path: jax.Array  # (room, 2), of which `length` are traced
    length: jax.Array
    joins: jax.Array  # The place in `path` where it closed, or -1
    expected: jax.Array  # The pixels predicted beyond `end`
    agreement: jax.Array  # Between that and the next pass, summed over passes


@dataclasses.dataclass(frozen=True)
class WalkMethod:
    """Traces the cells at clicks with a trained CoMBO network.

    Attributes:
        module: The network.
        scale: The size of the training cells, which sets the shortest and the longest trace.
        side: Of a patch.
        steps: Predicted pixels that each pass advances; fewer than the module's `horizon`.
        batch: Clicks per call of the network.
    """

    module: CoMBO
    scale: CellScale
    side: int
    steps: int
    batch: int

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return self.side, self.side, self.scale.channels + 1

    @property
    def tiling(self) -> Tiling:
        return Tiling.for_cells(self.scale)

    @property
    def _room(self) -> int:
        """The most pixels that one pass adds."""
        return 2 * self.module.horizon

    @property
    def _longest(self) -> int:
        return 3 * self.scale.longest + self._room

    def _look(self, canvas: Canvas, lane: _Lane) -> jax.Array:
        grid = patch_grid(self.side, lane.end, jnp.eye(2))
        pixels = canvas.read(grid) * canvas.covers(grid)[..., None]
        return with_overlay(pixels, lane.path - lane.end, jnp.arange(len(lane.path)) < lane.length)

    def _move(self, steps: jax.Array, canvas: Canvas, lane: _Lane, offsets: jax.Array) -> _Lane:
        ahead = lane.end + offsets
        pixels = jnp.clip(jnp.round(ahead).astype(int), 0, canvas.size - 1)
        taken = pixels[jnp.minimum(jnp.arange(len(pixels)), steps - 1)]
        new, count = bresenham(jnp.concatenate([lane.end[None], taken]), self._room)

        # It closes where it comes nearest to its first pixels, once it is long enough.
        least = max(self.scale.shortest // 2, 4 * int(_NEAR))
        gaps = jnp.hypot(*(new[:, None] - lane.path[: least // 2]).transpose(2, 0, 1))
        number = jnp.arange(self._room)
        usable = (number < count) & (lane.length + number >= least) & (lane.length > 0)
        known = jnp.arange(least // 2) < lane.length
        gaps = jnp.where(usable[:, None] & known, gaps, jnp.inf)
        last, joins = jnp.unravel_index(gaps.argmin(), gaps.shape)
        closed = gaps.min() <= _NEAR

        tracing = lane.passes >= _APPROACH
        length = lane.length + tracing * jnp.where(closed, last + 1, count)
        overlap = jnp.arange(len(ahead)) < jnp.minimum(len(ahead) - steps, 5)
        surprise = jnp.mean(jnp.hypot(*(ahead - lane.expected).T), where=overlap)
        spent = (length >= self._longest) | (lane.passes * steps > 2 * self._longest)
        return lane._replace(
            done=closed | spent,
            end=jnp.where(tracing & (count > 0), new[count - 1], pixels[jnp.minimum(steps - 1, 4)]),
            path=jax.lax.dynamic_update_slice(lane.path, new, (lane.length, 0)),
            length=length,
            joins=jnp.where(closed, joins, -1),
            expected=jnp.roll(ahead, -steps, axis=0),
            agreement=lane.agreement + (lane.passes > _APPROACH) * jnp.exp(-((surprise / 6) ** 2)),
        )

    def _loop(
        self, variables: Any, steps: jax.Array, canvas: Canvas, at: jax.Array, count: jax.Array
    ) -> _Lane:
        def step(lanes: _Lane) -> _Lane:
            patches = jax.vmap(functools.partial(self._look, canvas))(lanes)
            offsets: Any = self.module.apply(variables, patches)
            return jax.vmap(functools.partial(self._move, steps, canvas))(lanes, offsets)

        zeros = jnp.zeros(LANES, jnp.int32)
        lanes = _Lane(
            passes=zeros,
            done=zeros > 0,
            end=jnp.clip(jnp.round(at).astype(int), 0, canvas.size - 1),
            path=jnp.zeros((LANES, self._longest + self._room, 2), int),
            length=zeros,
            joins=zeros - 1,
            expected=jnp.zeros((LANES, self.module.horizon, 2)),
            agreement=jnp.zeros(LANES),
        )
        return advance_together(step, lanes, count, self.batch)

    def _candidate(self, lane: Any, corner: np.ndarray, click: np.ndarray) -> Candidate:
        outline = lane.path[: lane.length] + corner
        if lane.joins < 0:
            return Candidate(outline, "open")
        outline = outline[lane.joins :]
        gap = np.transpose(draw.line(*outline[-1], *outline[0]))[1:-1]
        outline = np.concatenate([outline, gap])
        if np.abs(outline - click).max() > self.tiling.reach - self.side / 2:
            return Candidate(outline, "leaking")
        if tangled_share(outline) > _MOST_TANGLED:
            return Candidate(outline, "crossing")
        corner, mask = fill(outline)
        if mask.sum() > 20 * self.scale.largest**2:  # Four times the largest cell, if it is round
            return Candidate(outline, "leaking")
        depth = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1].astype(np.float32)
        confidence = lane.agreement / max(lane.passes - _APPROACH - 1, 1)
        return Candidate(outline, "", float(confidence), corner, depth)

    def candidates(
        self, variables: Any, frame: np.ndarray, clicks: np.ndarray, memo: Memo | None = None
    ) -> list[list[Candidate]]:
        """For each click (row, column), the cell whose edge the trace follows from there."""
        # The step count is an argument of the program, so that trying several compiles once.
        compiled = _compiled(dataclasses.replace(self, steps=0))
        loop = functools.partial(compiled, variables, jax.device_put(np.int32(self.steps)))

        def cells(rows: list[int]) -> Iterator[Candidate]:
            lanes = self.tiling.run(loop, frame, clicks[rows])
            for (corner, lane), click in zip(lanes, clicks[rows], strict=True):
                yield self._candidate(lane, corner, click)

        return [[dataclasses.replace(c)] for c in recall(memo, cells, clicks, range(len(clicks)))]

    def seeded(self, variables: Any, frame: np.ndarray, seeds: Sequence[Seed]) -> list[Candidate]:
        """The cell at each seed's edge, which serves as a click."""
        points = np.reshape([seed.edge for seed in seeds], (-1, 2))
        return [found for (found,) in self.candidates(variables, frame, points)]


@functools.cache
def _compiled(method: WalkMethod) -> Any:
    return runtime.jit(method._loop)
