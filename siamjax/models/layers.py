"""Building blocks. Their names and parameter shapes are part of the checkpoint format."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from siamjax.models import winograd

# Flax's `he_normal` is truncated; the thesis draws from a plain Gaussian.
he_gaussian = nn.initializers.variance_scaling(2.0, "fan_in", "normal")

_PAD_MODES = {"reflect": "reflect", "zero": "constant"}
_WINOGRAD_CHANNELS, _WINOGRAD_PIXELS = 16, 512  # With fewer, its transforms cost what it saves.


def _blocks(x: jax.Array, size: int) -> jax.Array:
    batch, height, width, channels = x.shape
    return x.reshape(batch, height // size, size, width // size, size, channels)


def max_pool(x: jax.Array) -> jax.Array:
    """2x2 max pool of stride 2. A reshape has a far cheaper gradient than a windowed max."""
    return _blocks(x, 2).max(axis=(2, 4))


def space_to_depth(x: jax.Array, size: int) -> jax.Array:
    """Move each `size` x `size` block of pixels into the channels."""
    blocks = _blocks(x, size).swapaxes(2, 3)
    return blocks.reshape(*blocks.shape[:3], -1)


def depth_to_space(x: jax.Array, size: int) -> jax.Array:
    """The inverse of `space_to_depth`."""
    batch, height, width, _ = x.shape
    blocks = x.reshape(batch, height, width, size, size, -1).swapaxes(2, 3)
    return blocks.reshape(batch, height * size, width * size, -1)


def centre_crop(x: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Cut the height and width of a batch down to `shape`, equally on both sides."""
    top, left = (x.shape[1] - shape[0]) // 2, (x.shape[2] - shape[1]) // 2
    return x[:, top : top + shape[0], left : left + shape[1]]


class UpConv(nn.Module):
    """A transposed convolution whose stride equals its size, computed as one matrix product.

    `kernel[i, j]`, of shape `(in, out)`, writes pixel `(i, j)` of each output block.
    """

    features: int
    size: int = 2

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", he_gaussian, shape)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        matrix = jnp.moveaxis(kernel, 2, 0).reshape(x.shape[-1], -1)
        # With more than two axes, the gradient would transpose the features first.
        blocks = (x.reshape(-1, x.shape[-1]) @ matrix.astype(x.dtype)).reshape(*x.shape[:3], -1)
        return depth_to_space(blocks, self.size) + bias.astype(x.dtype)


def _winograd(x: jax.Array, kernel: jax.Array, bias: jax.Array | None, padding: str) -> jax.Array:
    """Each device convolves its own images. XLA cannot divide the loop over strips by itself."""
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.axis_names != ("batch",) or not mesh.are_all_axes_auto:
        return winograd.convolve(x, kernel, bias, padding)
    split, whole = jax.P("batch"), jax.P()
    each = jax.shard_map(
        lambda *arrays: winograd.convolve(*arrays, padding),
        in_specs=(split, whole, whole),
        out_specs=split,
        check_vma=False,
    )
    return each(jnp.pad(x, [(0, -len(x) % mesh.size), *[(0, 0)] * 3]), kernel, bias)[: len(x)]


def convolve(x: jax.Array, kernel: jax.Array, bias: jax.Array | None, padding: str) -> jax.Array:
    """A 3x3 convolution in the type of `x`. With a bias, that and a ReLU follow."""
    if (
        jax.default_backend() == "cpu"
        and x.dtype == jnp.float32
        and min(kernel.shape[2:]) >= _WINOGRAD_CHANNELS
        and x.size // x.shape[-1] >= _WINOGRAD_PIXELS
        and min(x.shape[1:3]) >= 4
    ):
        return _winograd(x, kernel, bias, padding)
    edges = "SAME" if padding == "zero" and jax.default_backend() != "cpu" else "VALID"
    # On a CPU, the weight gradient of a convolution that pads for itself is three times slower.
    if padding != "valid" and edges == "VALID":
        x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), _PAD_MODES[padding])
    y = jax.lax.conv_general_dilated(
        x, kernel.astype(x.dtype), (1, 1), edges, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    return y if bias is None else nn.relu(y + bias.astype(x.dtype))


def _ended(x: jax.Array, filled: jax.Array, padding: str) -> jax.Array:
    """`x` with the padding that it would get if it ended after these shares of its sides."""
    for axis in (1, 2):
        size = jnp.round(filled[axis - 1] * x.shape[axis]).astype(int)
        mirrored = jax.lax.dynamic_slice_in_dim(x, jnp.maximum(size - 2, 0), 1, axis)
        within = jax.lax.broadcasted_iota(int, x.shape, axis) < size
        x = jnp.where(within, x, mirrored if padding == "reflect" else 0)
    return x


class _Weights(nn.Module):
    """A 3x3 convolution's kernel, and its bias if it has one."""

    @nn.compact
    def __call__(self, inputs: int, outputs: int, biased: bool) -> tuple[jax.Array, Any]:
        kernel = self.param("kernel", he_gaussian, (3, 3, inputs, outputs))
        return kernel, self.param("bias", nn.initializers.zeros, (outputs,)) if biased else None


class ConvBlock(nn.Module):
    """3x3 convolutions, each followed by an optional batch norm and a ReLU."""

    features: int
    padding: str = "reflect"
    batch_norm: bool = False
    depth: int = 2

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool, filled: jax.Array | None = None) -> jax.Array:
        for index in range(self.depth):
            x = x if filled is None else _ended(x, filled, self.padding)
            weights = _Weights(name=f"conv{index}")
            kernel, bias = weights(x.shape[-1], self.features, not self.batch_norm)
            if self.batch_norm:
                norm = nn.BatchNorm(not train, momentum=0.9, name=f"norm{index}")
                if train:
                    x = nn.relu(norm(convolve(x, kernel, None, self.padding))).astype(x.dtype)
                    continue
                # With fixed statistics the norm is a straight line, which joins the weights.
                bias, at_one = norm(jnp.outer(jnp.arange(2.0), jnp.ones(self.features)))
                kernel *= at_one - bias
            x = convolve(x, kernel, bias, self.padding)
        return x
