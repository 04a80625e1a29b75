"""Coordinate grids and the resampler. Warps are backward: a grid says where each pixel reads."""

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates
from jax.typing import ArrayLike


def _mirror(coords: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Fold coordinates into the image, mirroring at the centres of its edge pixels."""
    last = jnp.array(shape, jnp.float32)[:, None, None] - 1
    return last - jnp.abs(coords % jnp.maximum(2 * last, 1) - last)


def resample(image: ArrayLike, coords: jax.Array, *, order: int = 1) -> jax.Array:
    """Read an image, with or without a channel axis, at `coords`, mirrored beyond its edges.

    Order 1 is bilinear and returns float32. Order 0 takes the nearest pixel, for instance ids.
    """
    image = jnp.asarray(image, jnp.float32 if order else None)
    # Folding once here is cheaper than `mode="mirror"`, which does it for each neighbour.
    rows, cols = _mirror(coords, image.shape[:2])

    def read(plane: jax.Array) -> jax.Array:
        return map_coordinates(plane, (rows, cols), order=order, mode="nearest")

    return read(image) if image.ndim == 2 else jax.vmap(read, in_axes=-1, out_axes=-1)(image)


def affine_grid(
    shape: tuple[int, ...],
    centre: ArrayLike,
    *,
    angle: ArrayLike = 0.0,
    zoom: ArrayLike = 1.0,
    flip: ArrayLike | tuple[bool, bool] = (False, False),
) -> jax.Array:
    """The grid of a `shape` crop around `centre` (row, column).

    The content is turned by `angle` radians counter-clockwise, enlarged by `zoom`, and then
    flipped upside down and left to right as `flip` says.
    """
    middle = (jnp.array(shape, jnp.float32)[:, None, None] - 1) / 2
    signs = jnp.where(jnp.asarray(flip), -1.0, 1.0)[:, None, None]
    rows, cols = (jnp.indices(shape, jnp.float32) - middle) * signs / zoom
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    turned = jnp.stack([cos * rows + sin * cols, cos * cols - sin * rows])
    return turned + jnp.asarray(centre)[:, None, None]


def displace(
    coords: jax.Array, field: jax.Array, shape: tuple[int, ...], *, stride: int = 1
) -> jax.Array:
    """Compose a grid with the field of an image of `shape`, given on every `stride`-th pixel.

    Reading the image at the result equals deforming it first and then reading at `coords`.
    """
    coords = _mirror(coords, shape)
    return coords + jnp.moveaxis(resample(jnp.moveaxis(field, 0, -1), coords / stride), -1, 0)


def deform(image: ArrayLike, field: jax.Array, *, order: int = 1) -> jax.Array:
    """The image in which pixel `p` holds the input's value at `p + field[:, p]`."""
    return resample(image, jnp.indices(field.shape[1:], jnp.float32) + field, order=order)
