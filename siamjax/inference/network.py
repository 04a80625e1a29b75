"""A segmentation network compiled for inference, and run over frames of any size tile by tile."""

import dataclasses
import functools
import itertools
import math
import threading
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from siamjax import runtime
from siamjax.inference.tiling import Span, spans
from siamjax.models import UNet
from siamjax.scaling import Levelled
from siamjax.streams import ahead

_BATCH_PIXELS = 2**20  # Batches of large tiles shrink to this, to bound the memory.
_LARGEST_TILE, _FEATURES = 2048, 2**24  # A tile's first level has about this many values at most.
_DEVICE = threading.Lock()  # Two threads would compile the same program twice.


def _enlarge(x: jax.Array, factor: int, axis: int) -> jax.Array:
    """Linear interpolation. `jax.image.resize` multiplies by a dense matrix, which costs more."""
    last = x.shape[axis] - 1
    places = ((np.arange(x.shape[axis] * factor) - (factor - 1) / 2) / factor).clip(0, last)
    low = places.astype(int)
    share = np.expand_dims(places - low, tuple(range(1, x.ndim - axis))).astype(np.float32)
    return x.take(low, axis) * (1 - share) + x.take(np.minimum(low + 1, last), axis) * share


@functools.cache
def _compiled(module: UNet, binning: int) -> Any:
    def shrink(x: jax.Array) -> jax.Array:
        count, height, _, channels = x.shape
        x = x.reshape(count, height // binning, binning, -1, binning, channels).mean(axis=(2, 4))
        # An unpadded network gets the context beyond the edge from a mirror image.
        return jnp.pad(x, ((0, 0), *[(module.margin, module.margin)] * 2, (0, 0)), "reflect")

    def forward(variables: dict[str, Any], *frames: jax.Array) -> jax.Array:
        logits: Any = module.apply(variables, *map(shrink, frames))
        if binning > 1:
            logits = _enlarge(_enlarge(logits, binning, 2), binning, 1)
        return jax.nn.softmax(logits)

    return runtime.jit(forward)


class Piece(NamedTuple):
    """The class probabilities of the part `box` of a frame."""

    frame: int
    box: tuple[slice, slice]
    probabilities: np.ndarray
    source: Levelled
    last: bool  # Of its frame


@dataclasses.dataclass(frozen=True, eq=False)
class Network:
    """A module with its weights, and how to run it.

    Attributes:
        binning: The module sees the mean of this many pixels each way; its logits are interpolated.
        tta: Average over all eight flips and quarter turns.
        batch_size: The most tiles in one call.
        tile: The longest side of a tile, or 0 for one that suits the module's width.
    """

    module: UNet
    variables: dict[str, Any]
    binning: int = 1
    tta: bool = False
    batch_size: int = 1
    tile: int = 0

    def _spans(self, size: int) -> list[Span]:
        module, binning = self.module, self.binning
        suited = binning * module.stem * math.isqrt(_FEATURES // module.widths[0])
        most = self.tile or min(suited, _LARGEST_TILE)
        return spans(size, most=most, halo=module.reach * binning, unit=module.stride * binning)

    def _probabilities(self, inputs: list[np.ndarray]) -> np.ndarray:
        forward = functools.partial(_compiled(self.module, self.binning), self.variables)
        if not self.tta:
            return np.asarray(forward(*inputs))
        total = np.zeros((*inputs[0].shape[:3], self.module.classes), np.float32)
        for flipped, across in itertools.product([(), (1,), (2,), (1, 2)], [1, 2]):
            view = np.flip(total, flipped).swapaxes(1, across)
            view += np.asarray(forward(*(np.flip(x, flipped).swapaxes(1, across) for x in inputs)))
        return total / 8

    def pieces(
        self, pairs: Iterable[tuple[Levelled, Levelled]], shape: tuple[int, ...]
    ) -> Iterator[Piece]:
        """Run on each frame with the one before it. `shape` is `(frames, height, width, ...)`.

        One thread reads and another computes, from this call on, while the caller uses the pieces.
        """
        tiles = list(itertools.product(*map(self._spans, shape[1:3])))
        sides = [span.side for span in tiles[0]]
        size = min(self.batch_size, shape[0] * len(tiles), _BATCH_PIXELS // math.prod(sides)) or 1

        def cut(source: Levelled, rows: Span, cols: Span) -> np.ndarray:
            part = source.scaled((rows.read, cols.read))
            extra = np.subtract(sides, part.shape[:2])
            return np.pad(part, ((0, extra[0]), (0, extra[1]), (0, 0)), "reflect")

        def batches() -> Iterator[tuple[list[Any], list[np.ndarray]]]:
            jobs = ((index, pair, tile) for index, pair in enumerate(pairs) for tile in tiles)
            while batch := list(itertools.islice(jobs, size)):
                # The last batch is filled up, so that one compiled program serves all.
                full = batch + batch[-1:] * (size - len(batch))
                inputs = range(self.module.frames)
                yield batch, [np.stack([cut(p[n], *tile) for _, p, tile in full]) for n in inputs]

        def results(source: Iterator[Any]) -> Iterator[list[Piece]]:
            for batch, inputs in source:
                with _DEVICE:
                    outputs = self._probabilities(inputs)
                yield [
                    Piece(n, (r.kept, c.kept), out[r.inner, c.inner], pair[0], (r, c) == tiles[-1])
                    for (n, pair, (r, c)), out in zip(batch, outputs, strict=False)
                ]

        return itertools.chain.from_iterable(ahead(results(ahead(batches()))))

    def whole(self, frame: Levelled, previous: Levelled) -> np.ndarray:
        """`(height, width, classes)` for one frame."""
        result = np.empty((*frame.pixels.shape[:2], self.module.classes), np.float32)
        for piece in self.pieces([(frame, previous)], (1, *result.shape)):
            result[piece.box] = piece.probabilities
        return result
