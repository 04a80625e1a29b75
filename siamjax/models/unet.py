"""U-Net and SiamU-Net (Danner 2020). The defaults are the networks of the thesis."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from siamjax.models.layers import (
    ConvBlock,
    UpConv,
    centre_crop,
    max_pool,
    space_to_depth,
)


class UNet(nn.Module):
    """Maps images `(batch, height, width, channels)` of any size to logits for each pixel.

    With `filled`, the shares of the height and width that an image takes up in a larger array, the
    image's logits are those that it has alone. Its sides must be multiples of the stride.

    Attributes:
        classes: Number of logits per pixel.
        widths: Channels of each level; the last is the bottom.
        padding: `reflect`, `zero`, or `valid`, whose output is `2 * margin` pixels smaller.
        dropout: Rate before the last pool and the first up-sampling. With `train=True` it
            needs the `dropout` random stream.
        batch_norm: Normalise after each 3x3 convolution. With `train=True` it needs the
            `batch_stats` collection to be mutable.
        stem: Fold `stem` x `stem` pixels into channels first and unfold them last, which
            divides the work by `stem**2` and multiplies the field of view by `stem`.
        precision: The type that the layers compute in. Weights, statistics and logits are float32.
    """

    classes: int = 2
    widths: tuple[int, ...] = (64, 128, 256, 512, 1024)
    padding: str = "reflect"
    dropout: float = 0.5
    batch_norm: bool = False
    stem: int = 1
    precision: str = "float32"

    @property
    def frames(self) -> int:
        """How many images a call takes."""
        return 1

    @property
    def stride(self) -> int:
        """Input pixels per pixel of the bottom level."""
        return int(self.stem * 2 ** (len(self.widths) - 1))

    @property
    def margin(self) -> int:
        """Pixels by which the output is smaller than the input on each side."""
        return 6 * self.stride - 4 * self.stem if self.padding == "valid" else 0

    @property
    def reach(self) -> int:
        """How far beyond a block of the bottom level its outputs see, in whole such blocks.

        Each level's four convolutions add four of its pixels, and the bottom's two add two.
        """
        return 6 * self.stride

    @nn.compact
    def __call__(self, frame: jax.Array, *, train: bool = False, filled: Any = None) -> jax.Array:
        mode = {"train": train, "filled": filled}
        x, skips = self._encode(frame, self.widths[:-1], "down", mode)
        return self._decode(x, skips, frame.shape, mode)

    @nn.nowrap
    def _block(self, x: jax.Array, width: int, name: str, mode: dict) -> jax.Array:
        return ConvBlock(width, self.padding, self.batch_norm, name=name)(x, **mode)

    @nn.nowrap
    def _encode(
        self, x: jax.Array, widths: tuple[int, ...], name: str, mode: dict
    ) -> tuple[jax.Array, list[jax.Array]]:
        if x.ndim != 4 or min(x.shape[1:3]) <= 2 * self.margin:
            raise ValueError(
                "expected (batch, height, width, channels) with sides above "
                f"{2 * self.margin}, got {x.shape}"
            )
        # Every pool needs an even size, also after unpadded convolutions have trimmed it.
        rows, cols = ((self.margin - size) % self.stride for size in x.shape[1:3])
        x = space_to_depth(jnp.pad(x, ((0, 0), (0, rows), (0, cols), (0, 0)), "reflect"), self.stem)
        x, skips = x.astype(self.precision), []
        for level, width in enumerate(widths):
            x = self._block(x, width, f"{name}{level}", mode)
            skips.append(x)
            if level == len(widths) - 1:
                x = nn.Dropout(
                    self.dropout, deterministic=not mode["train"], name=f"{name}_dropout"
                )(x)
            x = max_pool(x)
        return x, skips

    @nn.nowrap
    def _decode(
        self, x: jax.Array, skips: list[jax.Array], shape: tuple[int, ...], mode: dict
    ) -> jax.Array:
        x = self._block(x, self.widths[-1], "bottom", mode)
        x = nn.Dropout(self.dropout, deterministic=not mode["train"], name="bottom_dropout")(x)
        for level, skip in reversed(list(enumerate(skips))):
            x = nn.relu(UpConv(self.widths[level], name=f"upconv{level}")(x))
            x = _joined([centre_crop(skip, x.shape[1:3]), x])
            x = self._block(x, self.widths[level], f"up{level}", mode)
        logits = UpConv(self.classes, self.stem, name="head")(x.astype(jnp.float32))
        return logits[:, : shape[1] - 2 * self.margin, : shape[2] - 2 * self.margin]


class SiamUNet(UNet):
    """A U-Net that also sees the frame before and, with two `neighbours`, the one after.

    It is called as `(frame, previous, following=None, train=False)`, all of one shape.

    Attributes:
        previous_width: Channels of the neighbours' encoder as a share of the first one's.
        neighbours: 1 or 2.
        fusion: Where the frames meet. `bottom`, as in the thesis: the neighbours have an encoder of
            their own, and skips come from the frame being segmented alone. `shared`: the same,
            with one encoder for all frames. `input`: the frames are channels of one image.
    """

    previous_width: float = 1.0
    neighbours: int = 1
    fusion: str = "bottom"

    @property
    def frames(self) -> int:
        return 1 + self.neighbours

    @nn.compact
    def __call__(  # type: ignore[override]
        self,
        frame: jax.Array,
        previous: jax.Array,
        following: jax.Array | None = None,
        *,
        train: bool = False,
        filled: Any = None,
    ) -> jax.Array:
        others = [previous] if following is None else [previous, following]
        if len(others) != self.neighbours:
            raise ValueError(f"expected {self.frames} frames, got {1 + len(others)}")
        mode, widths = {"train": train, "filled": filled}, self.widths[:-1]
        if self.fusion == "input":
            x, skips = self._encode(_joined([frame, *others]), widths, "down", mode)
        elif self.fusion == "shared":
            x, skips = self._encode(jnp.concatenate([frame, *others]), widths, "down", mode)
            x, skips = _joined(jnp.split(x, self.frames)), [skip[: len(frame)] for skip in skips]
        else:
            narrow = tuple(max(1, round(width * self.previous_width)) for width in widths)
            x, skips = self._encode(frame, widths, "down", mode)
            context, _ = self._encode(_joined(others), narrow, "previous", mode)
            x = _joined([x, context])
        return self._decode(x, skips, frame.shape, mode)


def _joined(parts: Sequence[jax.Array]) -> jax.Array:
    return jnp.concatenate(parts, axis=-1)
