"""The task of CoMBO: from a patch with the trace so far, predict the next boundary pixels."""

import functools

import jax
import jax.numpy as jnp
import optax

from siamjax.augment.pipeline import Augmentation, random_intensity, random_matrix
from siamjax.tracing.walk import WalkMethod, patch_grid, with_overlay
from siamjax.training.cell_data import CellData, pick
from siamjax.training.step import Example, Task

_CLICKS = 0.15  # The share of examples that start at a click, with no trace
_SHORT = 0.2  # The share of traces that have only just begun


def _draw(
    data: CellData,
    key: jax.Array,
    index: jax.Array,
    *,
    method: WalkMethod,
    settings: Augmentation,
    jitter: float,
    copies: int,
) -> Example:
    copy_key, key = jax.random.split(key)
    draw_key, slip_key, own_key = jax.random.split(jax.random.fold_in(key, index), 3)
    draws, horizon = jax.random.uniform(draw_key, (7,)), method.module.horizon
    # Each boundary pixel is equally likely.
    pixel = pick(draws[0], len(data.outlines))
    cell = jnp.searchsorted(data.start, pixel, side="right", method="compare_all") - 1
    clicked, point = draws[1] < _CLICKS, pick(draws[2], data.clicks.shape[1])
    slip = jax.random.normal(slip_key, (2,)) * jitter * draws[3]
    end = jnp.where(clicked, data.clicks[cell, point], data.outlines[pixel] + slip)
    cell = jnp.where(clicked, data.clicked[cell, point], cell)
    frame, start, length = data.frame[cell], data.start[cell], data.length[cell]

    if copies:
        own_key = jax.random.fold_in(copy_key, frame * copies + pick(draws[4], copies))
    matrix_key, intensity_key = jax.random.split(own_key)
    matrix = random_matrix(matrix_key, settings)
    (a, b), (c, d) = matrix
    inverse = jnp.array([[d, -b], [-c, a]]) / (a * d - b * c)
    way = jnp.sign(a * d - b * c).astype(int)  # A mirror image runs the other way round.

    def along(places: jax.Array) -> jax.Array:
        """Pixels of the outline, as offsets in the patch."""
        return ((data.outlines[start + places % length] - end)[:, None] * inverse).sum(axis=-1)

    # A trace carries on along its own stretch of the edge; a click takes the nearest.
    everywhere = jnp.arange(method.scale.longest)
    places = jnp.where(clicked, everywhere, pixel - start + everywhere % 13 - 6)
    here = places[(along(places) ** 2).sum(axis=1).argmin()]

    # The warped outline is resampled at whole steps, as if it were found in the warped mask.
    ahead = along(here + way * jnp.arange(3 * horizon))
    walked = jnp.pad(jnp.abs(jnp.diff(ahead, axis=0)).max(axis=1).cumsum(), (1, 0))
    steps = jnp.arange(1.0, horizon + 1)
    target = jax.vmap(lambda values: jnp.interp(steps, walked, values), 1, 1)(ahead)

    # The trace so far drifts from the edge to where it ends. Half steps leave no gaps in it.
    back = jnp.arange(2 * method.scale.longest)
    behind = (along(here - way * (back // 2)) + along(here - way * ((back + 1) // 2))) / 2
    behind -= ahead[0] * jnp.exp(-back / 20)[:, None]
    traced = draws[5] * jnp.where(draws[6] < _SHORT, jnp.minimum(horizon, length), length)

    canvas, grid = data.canvas(frame), patch_grid(method.side, end, matrix)
    pixels = random_intensity(intensity_key, canvas.read(grid), settings)
    pixels *= canvas.covers(grid)[..., None]
    return Example((with_overlay(pixels, behind, ~clicked & (back < 2 * traced)),), target)


def offset_loss(offsets: jax.Array, targets: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The Huber loss in pixels, summed over a batch's offsets, and their number."""
    return optax.huber_loss(offsets, targets).sum(), jnp.float32(targets.size)


def walk_task(method: WalkMethod, settings: Augmentation, *, jitter: float, copies: int) -> Task:
    """Train CoMBO on patches along the labelled outlines.

    Args:
        method: The network and its patch size.
        settings: The augmentation.
        jitter: Largest standard deviation, in pixels, of a trace's end from the edge.
        copies: Each frame has this many fixed augmentations; with 0 each example has its own.
    """
    draw = functools.partial(_draw, method=method, settings=settings, jitter=jitter, copies=copies)
    return Task(method.module, draw, offset_loss)
