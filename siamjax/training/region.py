"""The task of marking the one cell that a click or a seed points to.

Every other pixel counts as "not this cell", so the other cells need no labels.
"""

import functools

import jax
import jax.numpy as jnp
import optax

from siamjax.augment.fields import gaussian_blur
from siamjax.augment.pipeline import Augmentation, random_field, random_intensity, random_matrix
from siamjax.augment.warp import affine_matrix, fill_field, linear_grid, resample
from siamjax.tracing.region import FIELD, SMALLEST, RegionMethod, region_input
from siamjax.training.cell_data import CellData, pick
from siamjax.training.step import Example, Task

_CLICKS, _BLANKS = 0.3, 0.04  # Shares of the examples; the rest have a seed.
_ROUGH = 0.25  # The share of seeded crops that fit their cell badly, as after the first pass


def _cut(data: CellData, frame: jax.Array, id: jax.Array, grid: jax.Array) -> tuple[jax.Array, ...]:
    """A frame's pixels on a grid, and the mask of one of its cells."""
    canvas = data.canvas(frame)
    ids = resample(data.ids, grid.at[0].add(data.id_tops[frame]), order=0)
    return canvas.read(grid), (ids == id) & canvas.covers(grid)


def _neighbour(
    data: CellData, key: jax.Array, cell: jax.Array, edge: jax.Array, grid: jax.Array
) -> tuple[jax.Array, ...]:
    """`_cut` of a random cell, turned and moved so that it presses on `cell` at `edge`."""
    draws = jax.random.uniform(key, (4,))
    other = data.pool[pick(draws[0], len(data.pool))]
    contact = data.outlines[data.start[other] + pick(draws[1], data.length[other])]
    outward, inward = edge - data.centre[cell], data.centre[other] - contact
    angle = jnp.arctan2(*inward) - jnp.arctan2(*outward) + (draws[2] - 0.5)
    matrix = affine_matrix(angle=angle)
    overlap = (0.7 * draws[3] - 0.15) * jnp.minimum(data.radius[cell], data.radius[other])
    offsets = grid - (edge - overlap * outward / (jnp.hypot(*outward) + 1e-3))[:, None, None]
    moved = (matrix[:, :, None, None] * offsets).sum(axis=1) + contact[:, None, None]
    return _cut(data, data.frame[other], data.id[other], moved)


def _draw(
    data: CellData,
    key: jax.Array,
    index: jax.Array,
    *,
    method: RegionMethod,
    settings: Augmentation,
    paste: float,
) -> Example:
    keys = jax.random.split(jax.random.fold_in(key, index), 5)
    draws = jax.random.uniform(keys[0], (10,))
    cell, point = data.pool[pick(draws[0], len(data.pool))], pick(draws[1], data.clicks.shape[1])
    clicked = draws[2] < _CLICKS + _BLANKS
    marker = jnp.where(clicked, data.clicks[cell, point], data.seeds[cell, point])
    cell = jnp.where(clicked, data.clicked[cell, point], cell)
    frame, wanted = data.frame[cell], data.id[cell]
    blank = flat = draws[2] < _BLANKS
    wanted = jnp.where(blank, -1, wanted)
    if len(data.blanks):  # Crowded images have no blank place, so theirs are all made up.
        place, flat = data.blanks[pick(draws[1], len(data.blanks))], draws[2] < _BLANKS / 3
        frame, marker = jnp.where(blank, place[0], frame), jnp.where(blank, place[1:], marker)

    typical, side = method.scale.radius, method.side
    radius = jnp.where(clicked, typical, jnp.maximum(data.radius[cell], SMALLEST * typical))
    rough, errors = draws[3] < _ROUGH, 2 * draws[4:7] - 1
    shift = errors[:2] * radius * jnp.where(rough, 0.9, 0.3)
    centre = jnp.where(clicked, marker, data.centre[cell] + shift)
    pitch = FIELD * radius / side * jnp.where(rough | clicked, 1.4 ** errors[2], 1)
    matrix = random_matrix(keys[1], settings) * pitch
    grid = linear_grid((side, side), centre, matrix)
    if settings.elastic != "none":
        field = random_field(keys[2], data.canvas(frame).read(grid), settings)
        moves = fill_field(field, (side, side), settings.stride)
        grid += (moves - moves[:, side // 2, side // 2, None, None]) * pitch
    distance = jnp.hypot(*(grid - marker[:, None, None])) / jnp.sqrt(abs(jnp.linalg.det(matrix)))

    pixels, mask = _cut(data, frame, wanted, grid)
    if paste:
        # Half of the neighbours touch near the marker, to teach the two sides of a shared edge.
        edges = data.outlines[data.start[cell] + pick(jnp.linspace(0, 0.99, 64), data.length[cell])]
        nearest = jnp.hypot(*(edges - marker).T).argmin()
        edge = edges[jnp.where(draws[7] < 0.5, nearest, pick(2 * draws[7] - 1, 64))]
        pasted, other = _neighbour(data, keys[4], cell, edge, grid)
        other &= (draws[8] < paste) & (wanted > 0) & ~(mask & (draws[9] < 0.6))
        cover = gaussian_blur(other, 0.8)[..., None]
        pixels = cover * pasted + (1 - cover) * pixels
        mask = jnp.where(other.ravel()[distance.argmin()], other, mask & ~other)
    pixels = random_intensity(keys[3], jnp.where(flat, pixels.mean(), pixels), settings)
    inputs = region_input(pixels, distance, clicked)
    return Example((inputs,), (mask, data.canvas(frame).covers(grid), clicked))


def region_loss(logits: jax.Array, targets: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
    """Cross entropy and a soft Jaccard loss, summed over a batch, and the batch's size.

    Clicks get the cross entropy alone, so that one on a shared edge gives each cell its odds.
    """
    mask, known, clicked = targets
    logits, mask = logits[..., 0], mask & known
    entropy = (optax.sigmoid_binary_cross_entropy(logits, mask) * known).mean(axis=(1, 2))
    chance = jax.nn.sigmoid(logits) * known
    shared = (chance * mask).sum(axis=(1, 2))
    jaccard = (shared + 1) / ((chance + mask).sum(axis=(1, 2)) - shared + 1)
    return (entropy + 0.5 * ~clicked * (1 - jaccard)).sum(), jnp.float32(len(logits))


def region_task(method: RegionMethod, settings: Augmentation, *, paste: float) -> Task:
    """Train a region network on crops like those that its tracing loop will cut.

    In the share `paste` of them another labelled cell is pasted against the cell, so that
    touching cells are told apart even if no labelled ones touch.
    """
    draw = functools.partial(_draw, method=method, settings=settings, paste=paste)
    return Task(method.module, draw, region_loss)
