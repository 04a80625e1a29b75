"""The network of CoMBO (Rutter et al. 2019). The defaults are those of the paper."""

import flax.linen as nn
import jax

from siamjax.models.layers import ConvBlock, max_pool


class CoMBO(nn.Module):
    """Maps patches around a trace's end to its next boundary pixels, `(batch, horizon, 2)`.

    A patch is `(size, size, channels + 1)`, with the trace so far as its last channel. The
    outputs are (row, column) offsets from the pixel `(size // 2, size // 2)`.

    Attributes:
        widths: Channels of each block of three convolutions and a max pool.
        horizon: Number of boundary pixels predicted.
        padding: `zero` or `reflect`.
        batch_norm, precision: As for `UNet`.
    """

    widths: tuple[int, ...] = (32, 64, 128)
    horizon: int = 30
    padding: str = "zero"
    batch_norm: bool = False
    precision: str = "float32"

    @nn.compact
    def __call__(self, patches: jax.Array, *, train: bool = False) -> jax.Array:
        x = patches.astype(self.precision)
        for level, width in enumerate(self.widths):
            block = ConvBlock(width, self.padding, self.batch_norm, depth=3, name=f"block{level}")
            x = max_pool(block(x, train=train))
        # The paper's last convolution is as large as its input, which makes it a dense layer.
        head = nn.Dense(2 * self.horizon, kernel_init=nn.initializers.zeros, name="head")
        return head(x.reshape(len(x), -1)).reshape(-1, self.horizon, 2)
