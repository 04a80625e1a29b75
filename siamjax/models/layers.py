"""Building blocks. Their names and parameter shapes are part of the checkpoint format."""

import flax.linen as nn
import jax
import jax.numpy as jnp

# Flax's `he_normal` is truncated; the thesis draws from a plain Gaussian.
he_gaussian = nn.initializers.variance_scaling(2.0, "fan_in", "normal")

_PAD_MODES = {"reflect": "reflect", "zero": "constant"}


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
        return depth_to_space(x @ matrix, self.size) + bias


class ConvBlock(nn.Module):
    """3x3 convolutions, each followed by an optional batch norm and a ReLU."""

    features: int
    padding: str = "reflect"
    batch_norm: bool = False
    depth: int = 2

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        for index in range(self.depth):
            # Even zeros are padded here: on a CPU, XLA's weight gradient of a convolution that
            # pads for itself is about three times slower at small batch sizes.
            if self.padding != "valid":
                x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), _PAD_MODES[self.padding])
            x = nn.Conv(
                self.features,
                (3, 3),
                padding="VALID",
                use_bias=not self.batch_norm,
                kernel_init=he_gaussian,
                name=f"conv{index}",
            )(x)
            if self.batch_norm:
                x = nn.BatchNorm(not train, momentum=0.9, name=f"norm{index}")(x)
            x = nn.relu(x)
        return x
