"""The displacement fields of the thesis: RNT, RST and EGT. `sigma` and `alpha` may be traced.

With `stride` above 1 a field is evaluated on every `stride`-th row and column only, up to the
first at or past the image's edge. `warp.displace` interpolates between them.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def _blur_matrix(size: int, sigma: ArrayLike, stride: int) -> jax.Array:
    """The 1-D Gaussian with a mirror border, as a matrix: a traced sigma cannot set a length."""
    period = max(2 * (size - 1), 1)
    sigma = jnp.maximum(jnp.asarray(sigma, jnp.float32), 1e-3)
    radius = jnp.floor(3 * sigma + 0.5).astype(jnp.int32)

    def add_period(turn: jax.Array, taps: jax.Array) -> jax.Array:
        offsets = jnp.arange(period) + turn * period
        return taps + jnp.exp(-0.5 * (offsets / sigma) ** 2) * (jnp.abs(offsets) <= radius)

    # A mirrored signal is periodic, so a kernel of any length folds into one period.
    turns = radius // period + 1
    taps = jax.lax.fori_loop(-turns, turns, add_period, jnp.zeros(period, jnp.float32))
    taps /= taps.sum()
    outputs, inputs = jnp.arange(0, size - 1 + stride, stride)[:, None], jnp.arange(size)
    has_mirror_image = (inputs > 0) & (inputs < size - 1)
    return taps[(inputs - outputs) % period] + has_mirror_image * taps[(-inputs - outputs) % period]


def gaussian_blur(planes: ArrayLike, sigma: ArrayLike, *, stride: int = 1) -> jax.Array:
    """Blur the last two axes with `2 * round(3 * sigma) + 1` taps and a mirror border."""
    planes = jnp.asarray(planes, jnp.float32)
    rows, cols = (_blur_matrix(size, sigma, stride) for size in planes.shape[-2:])
    across = jnp.matmul(planes, cols.T, precision="highest")
    return jnp.einsum("ih,...hj->...ij", rows, across, precision="highest")


def _divide(values: jax.Array, size: jax.Array) -> jax.Array:
    """Scale by a norm, leaving zeros where that norm is zero."""
    return values / jnp.where(size > 0, size, 1)


def rnt_field(
    key: jax.Array, shape: tuple[int, ...], *, sigma: ArrayLike, alpha: ArrayLike, stride: int = 1
) -> jax.Array:
    """Random Normalized Transformation: blurred uniform noise, each vector `alpha` pixels long."""
    noise = jax.random.uniform(key, (2, *shape), minval=-1.0, maxval=1.0)
    field = gaussian_blur(noise, sigma, stride=stride)
    return _divide(field, jnp.hypot(*field)) * alpha


def rst_field(
    key: jax.Array, shape: tuple[int, ...], *, sigma: ArrayLike, alpha: ArrayLike, stride: int = 1
) -> jax.Array:
    """Random Scaled Transformation: blurred Gaussian noise times `alpha`."""
    return gaussian_blur(jax.random.normal(key, (2, *shape)), sigma, stride=stride) * alpha


def egt_field(
    image: ArrayLike, *, sigma: ArrayLike, alpha: ArrayLike, beta: ArrayLike, stride: int = 1
) -> jax.Array:
    """Elastic Gradient Transformation: the image's own gradient, scaled to -1..1 and blurred.

    `alpha` scales the displacement along x (columns) and `beta` along y (rows). The image is
    `(height, width)`, or has a last axis of channels, which are averaged.
    """
    grey = jnp.atleast_3d(jnp.asarray(image, jnp.float32)).mean(axis=-1)
    # Axis by axis: stacking the full-size gradients first costs more than all the rest.
    rows, cols = (
        _divide(gaussian_blur(slope, sigma, stride=stride), jnp.abs(slope).max())
        for slope in jnp.gradient(grey)
    )
    return jnp.stack([rows * beta, cols * alpha])


def rescale_field(field: jax.Array, strength: ArrayLike) -> jax.Array:
    """Scale a field so that the root mean square of its vectors' lengths is `strength` pixels."""
    return _divide(field, jnp.sqrt((field**2).sum(axis=0).mean())) * strength
