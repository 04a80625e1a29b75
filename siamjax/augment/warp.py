"""Coordinate grids and the resampler. Warps are backward: a grid says where each pixel reads."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates
from jax.typing import ArrayLike


def mirror(coords: jax.Array, shape: ArrayLike | tuple[int, ...]) -> jax.Array:
    """Fold coordinates into the image, mirroring at the centres of its edge pixels."""
    last = jnp.array(shape, jnp.float32)[:, None, None] - 1
    period = jnp.maximum(2 * last, 1)
    # A remainder would be computed one value at a time.
    return jnp.minimum(jnp.abs(coords - period * jnp.floor(coords / period + 0.5)), last)


def resample(image: ArrayLike, coords: jax.Array, *, order: int = 1) -> jax.Array:
    """Read an image, with or without a channel axis, at `coords`, mirrored beyond its edges.

    Order 1 is bilinear and returns float32. Order 0 takes the nearest pixel, for instance ids.
    """
    image = jnp.asarray(image, jnp.float32 if order else None)
    # Folding once here is cheaper than `mode="mirror"`, which does it for each neighbour.
    planes, coords = jnp.moveaxis(jnp.atleast_3d(image), -1, 0), mirror(coords, image.shape[:2])
    # Kept apart from the work before and after, the lookups become one vectorised loop.
    planes, (rows, cols) = jax.lax.optimization_barrier((planes, tuple(coords)))
    read = jax.vmap(lambda plane: map_coordinates(plane, (rows, cols), order, mode="nearest"))
    result = jax.lax.optimization_barrier(read(planes))
    return result[0] if image.ndim == 2 else jnp.moveaxis(result, 0, -1)


def affine_matrix(
    *,
    angle: ArrayLike = 0.0,
    zoom: ArrayLike = 1.0,
    flip: ArrayLike | tuple[bool, bool] = (False, False),
    shear: ArrayLike = 0.0,
) -> jax.Array:
    """The 2 x 2 matrix from (row, column) offsets in a crop to those in its source.

    The content is turned by `angle` radians counter-clockwise, slanted by `shear` radians,
    enlarged by `zoom`, and then flipped upside down and left to right as `flip` says.
    """
    cos, sin, slant = jnp.cos(angle), jnp.sin(angle), jnp.tan(shear)
    matrix = jnp.array([[cos + slant * sin, sin], [slant * cos - sin, cos]])
    return matrix * jnp.where(jnp.asarray(flip), -1.0, 1.0) / zoom


def linear_grid(shape: tuple[int, ...], centre: ArrayLike, matrix: jax.Array) -> jax.Array:
    """The grid of a `shape` crop whose middle reads `centre`, with `matrix` applied to offsets."""
    middle = (jnp.array(shape, jnp.float32)[:, None, None] - 1) / 2
    rows, cols = jnp.indices(shape, jnp.float32) - middle
    # No matrix product, which a GPU would round too coarsely for coordinates.
    offsets = matrix[:, 0, None, None] * rows + matrix[:, 1, None, None] * cols
    return offsets + jnp.asarray(centre)[:, None, None]


def affine_grid(shape: tuple[int, ...], centre: ArrayLike, **options: Any) -> jax.Array:
    """The grid of a `shape` crop around `centre` (row, column). See `affine_matrix`."""
    return linear_grid(shape, centre, affine_matrix(**options))


def displace(
    coords: jax.Array, field: jax.Array, shape: tuple[int, ...], *, stride: int = 1
) -> jax.Array:
    """Compose a grid with the field of an image of `shape`, given on every `stride`-th pixel.

    Reading the image at the result equals deforming it first and then reading at `coords`.
    """
    coords = mirror(coords, shape)
    return coords + jnp.moveaxis(resample(jnp.moveaxis(field, 0, -1), coords / stride), -1, 0)


def fill_field(field: jax.Array, shape: tuple[int, ...], stride: int) -> jax.Array:
    """A field on every pixel of `shape`, from one on every `stride`-th."""
    if stride == 1:
        return field
    rows, cols = (
        jnp.maximum(1 - jnp.abs(jnp.arange(size)[:, None] / stride - jnp.arange(known)), 0)
        for size, known in zip(shape, field.shape[1:], strict=True)
    )
    return jnp.einsum("ih,chw,jw->cij", rows, field, cols, precision="highest")


def deform(image: ArrayLike, field: jax.Array, *, order: int = 1, stride: int = 1) -> jax.Array:
    """The image in which pixel `p` holds the input's value at `p + field[:, p]`.

    The field may be given on every `stride`-th pixel.
    """
    field = fill_field(field, jnp.shape(image)[:2], stride)
    return resample(image, jnp.indices(field.shape[1:], jnp.float32) + field, order=order)
