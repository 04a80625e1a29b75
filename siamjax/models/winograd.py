"""The 3x3 convolution by Winograd's F(4x4, 3x3) (Lavin and Gray 2016), and its gradients.

Each 4 x 4 tile of the output takes 36 products per pair of channels, not 144. Images go through
in strips small enough for every step in between to stay in the processor's cache.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# Pixels times channels. Cutting up a small batch costs more in waking threads than it saves.
_STRIP_VALUES, _UNCUT_VALUES = 2**19, 2**22
_STRIP_TILES = 256  # With fewer, reading the weights costs more than multiplying by them.


def _matrices() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The transforms of input, kernel and output, from five points and infinity.

    These points round several times less than the usual 0, 1, -1, 2 and -2.
    """
    points = np.array([0, 5 / 8, -5 / 8, 3 / 2, -3 / 2])

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    return np.linalg.inv(evaluation(6)).T, evaluation(3), evaluation(4).T


_INPUT, _KERNEL, _OUTPUT = _matrices()
_KERNEL_2D = np.kron(_KERNEL, _KERNEL)


def _mix(matrix: np.ndarray, x: jax.Array, axis: int, to: int, step: int = 0) -> jax.Array:
    """Multiply `axis` by a matrix, whose rows become the new axis `to`.

    With a `step`, the axis holds overlapping windows that far apart, and it stays to count them.
    """
    count = matrix.shape[1]
    total: Any = 0
    for k, column in enumerate(matrix.T.astype(x.dtype)):
        if step:
            part = jax.lax.slice_in_dim(x, k, x.shape[axis] - count + k + 1, step, axis)
        else:
            part = jax.lax.index_in_dim(x, k, axis, keepdims=False)
        term = column.reshape(-1, *[1] * (part.ndim - to)) * jax.lax.expand_dims(part, [to])
        total = total + term if k else term
    # Fused with the next transform, each value would be computed six times.
    return jax.lax.optimization_barrier(total)


def _to_points(matrix: np.ndarray, strip: jax.Array) -> jax.Array:
    """`(images, rows, columns, channels)` to `(36, tiles, channels)`."""
    return _mix(matrix, _mix(matrix, strip, 1, 0, 4), 3, 1, 4).reshape(36, -1, strip.shape[-1])


class _Strips(NamedTuple):
    """How an output of `shape` (images, height, width) is cut: `images` by `rows` at a time."""

    shape: tuple[int, ...]
    images: int
    rows: int

    @classmethod
    def of(cls, shape: tuple[int, ...], channels: int) -> "_Strips":
        count, height, width = shape[0], math.ceil(shape[1] / 4), math.ceil(shape[2] / 4)
        if math.prod(shape) * channels <= _UNCUT_VALUES:
            return cls(shape, count, 4 * height)
        fit = math.ceil(max(_STRIP_VALUES / 16 / channels, _STRIP_TILES) / width)
        images = max(n for n in range(1, max(fit // height, 1) + 1) if count % n == 0)
        sizes = range(min(math.ceil(0.7 * fit), height), min(2 * fit, height) + 1)
        # The last strip is filled up with wasted work.
        rows = min(sizes, key=lambda n: (-height % n, abs(n - fit)))
        return cls(shape, images, 4 * rows)

    @property
    def grid(self) -> tuple[int, int]:
        return self.shape[0] // self.images, math.ceil(self.shape[1] / self.rows)

    @property
    def width(self) -> int:
        return 4 * math.ceil(self.shape[2] / 4)

    def read(self, x: jax.Array, index: Any, halo: int, pad: int, reflect: bool) -> jax.Array:
        """A strip with `halo` more rows and columns, of `x` with `pad` more on each side."""
        _, height, width, channels = x.shape

        def places(wanted: Any, size: int) -> tuple[Any, Any]:
            wanted = size - 1 - abs(size - 1 - abs(wanted)) if reflect else wanted
            return wanted.clip(0, size - 1), (wanted >= 0) & (wanted < size)

        group, band = divmod(index, self.grid[1])
        rows, has_row = places(band * self.rows + np.arange(self.rows + halo) - pad, height)
        cols, has_col = places(np.arange(self.width + halo) - pad, width)
        images = group * self.images + np.arange(self.images)
        pixels = jnp.asarray(images[:, None] * height + rows)[..., None] * width + cols
        strip = x.reshape(-1, channels).take(pixels, axis=0, mode="clip")
        if not reflect:
            strip = jnp.where(jnp.asarray(has_row)[:, None, None] & has_col[:, None], strip, 0)
        return jax.lax.optimization_barrier(strip)

    def scan(self, step: Callable[[Any, Any], Any], start: Any) -> Any:
        if (count := math.prod(self.grid)) == 1:
            return step(start, 0)
        return jax.lax.scan(step, start, np.arange(count))


@functools.partial(jax.jit, static_argnums=(3, 4), inline=True)
def _forward(
    x: jax.Array, kernel: jax.Array, bias: jax.Array | None, pad: int, reflect: bool
) -> jax.Array:
    count, height, width = len(x), x.shape[1] + 2 * pad - 2, x.shape[2] + 2 * pad - 2
    strips = _Strips.of((count, height, width), max(kernel.shape[2:]))
    weights = (_KERNEL_2D.astype(x.dtype) @ kernel.reshape(9, -1)).reshape(36, *kernel.shape[2:])

    def step(_: None, index: Any) -> tuple[None, jax.Array]:
        products = _to_points(_INPUT, strips.read(x, index, 2, pad, reflect)) @ weights
        tiles = products.reshape(6, 6, -1, strips.width // 4, kernel.shape[-1])
        y = _mix(_OUTPUT, _mix(_OUTPUT, tiles, 1, 3), 0, 1)
        return None, y if bias is None else jnp.maximum(y + bias, 0)

    y = strips.scan(step, None)[1]
    return y.reshape(count, -1, strips.width, kernel.shape[-1])[:, :height, :width]


@functools.partial(jax.jit, static_argnums=(2, 3), inline=True)
def _kernel_gradient(x: jax.Array, slope: jax.Array, pad: int, reflect: bool) -> jax.Array:
    channels = x.shape[-1], slope.shape[-1]
    strips = _Strips.of(slope.shape[:3], max(channels))

    def step(total: jax.Array, index: Any) -> tuple[jax.Array, None]:
        inputs = _to_points(_INPUT, strips.read(x, index, 2, pad, reflect))
        outputs = _to_points(_OUTPUT.T, strips.read(slope, index, 0, 0, False))
        return total + jnp.einsum("ptc,pto->pco", inputs, outputs), None

    total = strips.scan(step, jnp.zeros((36, *channels), x.dtype))[0]
    return (_KERNEL_2D.T.astype(x.dtype) @ total.reshape(36, -1)).reshape(3, 3, *channels)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def convolve(x: jax.Array, kernel: jax.Array, bias: jax.Array | None, padding: str) -> jax.Array:
    """As `layers.convolve`."""
    return _forward(x, kernel, bias, int(padding != "valid"), padding == "reflect")


def _keep(x: jax.Array, kernel: jax.Array, bias: jax.Array | None, padding: str) -> Any:
    y = convolve(x, kernel, bias, padding)
    return y, (x, kernel, None if bias is None else y)


def _backward(padding: str, kept: Any, slope: jax.Array) -> Any:
    x, kernel, y = kept
    slope = slope if y is None else jnp.where(y > 0, slope, 0)
    to_x = _forward(slope, kernel[::-1, ::-1].swapaxes(2, 3), None, 1 + (padding != "zero"), False)
    if padding == "reflect":  # Each mirrored pixel hands its share to its original.
        to_x = to_x.at[:, 2].add(to_x[:, 0]).at[:, -3].add(to_x[:, -1])
        to_x = to_x.at[:, :, 2].add(to_x[:, :, 0]).at[:, :, -3].add(to_x[:, :, -1])[:, 1:-1, 1:-1]
    to_kernel = _kernel_gradient(x, slope, int(padding != "valid"), padding == "reflect")
    return to_x, to_kernel, None if y is None else slope.sum(axis=(0, 1, 2))


convolve.defvjp(_keep, _backward)
