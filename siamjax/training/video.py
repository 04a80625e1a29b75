"""The task of finding one object again, given a rough mask: examples with made-up motion."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from siamjax.augment import Augmentation
from siamjax.augment.fields import gaussian_blur
from siamjax.augment.pipeline import random_field, random_intensity, random_matrix
from siamjax.augment.warp import displace, linear_grid, resample
from siamjax.models import UNet
from siamjax.training.segmentation import cross_entropy
from siamjax.training.step import Example, Task

_PASTED, _NO_MASK, _NO_MOTION = 0.5, 0.15, 0.3  # Shares of the examples
_MASK_ERROR = 0.05  # As a share of the patch's side


class Views(NamedTuple):
    """Square views of the object, twice as wide as a patch. The channels end with the motion."""

    objects: jax.Array  # (views, side, side, channels), then the mask and the loss weight
    backgrounds: jax.Array  # The same views without the object, and without those two
    odds: jax.Array  # The running sum of each view's share of the examples


def network_input(view: jax.Array, mask: jax.Array) -> jax.Array:
    """From a view's channels and motion, and a guess at the object's mask."""
    return jnp.concatenate([view[..., :-1] - 0.5, view[..., -1:], mask[..., None]], axis=-1)


def _rough(key: jax.Array, mask: jax.Array, coords: jax.Array) -> jax.Array:
    """The mask as the frame before might give it: moved, bent, with lumps and holes."""
    field_key, key = jax.random.split(key)
    side, draws = coords.shape[-1], jax.random.uniform(key, (7,), minval=-1)
    smooth = jax.image.resize(jax.random.normal(field_key, (4, 6, 6)), (4, side, side), "cubic")
    moves = draws[:2, None, None] * abs(draws[2]) + smooth[:2] * draws[3]
    moved = resample(mask, coords + side * _MASK_ERROR * moves)
    lumps, holes = jnp.clip(3 * smooth[2:] * draws[4:6, None, None] - 2, 0, 1)
    near = jnp.minimum(8 * gaussian_blur(moved, side / 12), 1)
    return jnp.clip(moved + lumps * near - holes, 0, 1) * (abs(draws[6]) > _NO_MASK)


def _draw(data: Views, key: jax.Array, index: jax.Array, *, settings: Augmentation) -> Example:
    size, channels = data.objects.shape[1:3], data.backgrounds.shape[-1] - 1
    side, keys = size[0] // 2, jax.random.split(jax.random.fold_in(key, index), 6)
    draws = jax.random.uniform(keys[0], (9 + channels,))
    signed, (own, other) = 2 * draws - 1, (draws[:2, None] > data.odds[:-1]).sum(axis=1)

    def grid(key: jax.Array, offset: jax.Array) -> jax.Array:
        centre = side - 0.5 + side * offset
        return linear_grid((side, side), centre, random_matrix(key, settings))

    view, coords = data.objects[own], grid(keys[1], 0.2 * signed[2:4])
    if settings.elastic != "none":
        field = random_field(keys[2], view[..., :channels], settings)
        coords = displace(coords, field, size, stride=settings.stride)
    seen = resample(view, coords)
    behind = resample(data.backgrounds[other], grid(keys[3], 0.6 * signed[4:6]))
    pasted, mask = draws[6] < _PASTED, seen[..., -2]
    cover = jnp.where(pasted, jnp.clip(2 * mask - 0.5, 0, 1), 1)[..., None]
    picture = behind + cover * (seen[..., :-2] - behind)
    pixels = random_intensity(keys[4], picture[..., :-1] * (1 + 0.05 * signed[9:]), settings)
    motion = picture[..., -1:] * (draws[7] > _NO_MOTION) * (1 + 0.3 * signed[8])
    inputs = network_input(
        jnp.concatenate([pixels, motion], axis=-1), _rough(keys[5], view[..., -2], coords)
    )
    weights = (pasted | (seen[..., -1] > 0.5)).astype(jnp.float32)
    return Example((inputs,), ((mask > 0.5).astype(int), weights))


def video_task(module: UNet, settings: Augmentation) -> Task:
    """Train `module` on the object in its own surroundings, and pasted over others."""
    return Task(module, functools.partial(_draw, settings=settings), cross_entropy)
