"""A segmentation network compiled for inference, and run over frames of any size tile by tile."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from siamjax.imaging import alignment
from siamjax.imaging.scaling import Levelled
from siamjax.inference.programs import programs_of
from siamjax.inference.tiling import Span, spans
from siamjax.models import UNet
from siamjax.streams import ahead

_LARGEST_TILE, _FEATURES = 2048, 2**24  # A tile's first level has about this many values at most.
# The same for a batch of tiles. On a CPU, a thread keeps the memory for that much between calls.
_CPU_BATCH, _GPU_BATCH = 3 * 2**20, 2**26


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
        batch_size: The most tiles in one call, on each device.
        tile: The longest side of a tile, or 0 for one that suits the module's width.
        align: Shift each tile's neighbours onto it.
    """

    module: UNet
    variables: dict[str, Any]
    binning: int = 1
    tta: bool = False
    batch_size: int = 1
    tile: int = 0
    align: bool = False

    @property
    def _longest(self) -> int:
        suited = self.binning * self.module.stem * math.isqrt(_FEATURES // self.module.widths[0])
        return self.tile or min(suited, _LARGEST_TILE)

    def _spans(self, size: int) -> list[Span]:
        halo, unit = (self.binning * n for n in (self.module.reach, self.module.stride))
        return spans(size, most=self._longest, halo=halo, unit=unit)

    def _probabilities(self, inputs: list[np.ndarray]) -> np.ndarray:
        def forward(frames: list[np.ndarray]) -> np.ndarray:
            return programs_of(self.module, self.binning)(self.variables, frames, self._longest)

        if not self.tta:
            return forward(inputs)
        total = np.zeros((*inputs[0].shape[:3], self.module.classes), np.float32)
        for flipped, across in itertools.product([(), (1,), (2,), (1, 2)], [1, 2]):
            view = np.flip(total, flipped).swapaxes(1, across)
            view += forward([np.flip(x, flipped).swapaxes(1, across) for x in inputs])
        return total / 8

    def pieces(
        self, groups: Iterable[Sequence[Levelled]], shape: tuple[int, ...]
    ) -> Iterator[Piece]:
        """Run on each frame with its neighbours. `shape` is `(frames, height, width, ...)`.

        One thread reads and another computes, from this call on, while the caller uses the pieces.
        Large tiles are computed in the caller's thread: only the main one keeps that much memory.
        """
        tiles = list(itertools.product(*map(self._spans, shape[1:3])))
        sides = [span.side for span in tiles[0]]
        values = math.prod(sides) * self.module.widths[0] // (self.binning * self.module.stem) ** 2
        fit = (_CPU_BATCH if jax.default_backend() == "cpu" else _GPU_BATCH) // values
        size = (min(self.batch_size, fit) or 1) * jax.local_device_count()
        size = min(size, shape[0] * len(tiles)) or 1

        def cut(group: Sequence[Levelled], rows: Span, cols: Span) -> list[np.ndarray]:
            own, *others = (x.scaled((rows.read, cols.read)) for x in group[: self.module.frames])
            parts = own, *(alignment.align(x, own) if self.align else x for x in others)
            extra = np.subtract(sides, own.shape[:2])
            return [np.pad(x, ((0, extra[0]), (0, extra[1]), (0, 0)), "reflect") for x in parts]

        def batches() -> Iterator[tuple[list[Any], list[np.ndarray]]]:
            jobs = ((index, group, tile) for index, group in enumerate(groups) for tile in tiles)
            while batch := list(itertools.islice(jobs, size)):
                parts = [cut(group, *tile) for _, group, tile in batch]
                # The last batch is filled up, so that one compiled program serves all.
                parts += parts[-1:] * (size - len(batch))
                yield batch, list(map(np.stack, zip(*parts, strict=True)))

        def results(source: Iterator[Any]) -> Iterator[list[Piece]]:
            for batch, inputs in source:
                outputs = self._probabilities(inputs)
                yield [
                    Piece(n, (r.kept, c.kept), out[r.inner, c.inner], own, (r, c) == tiles[-1])
                    for (n, (own, *_), (r, c)), out in zip(batch, outputs, strict=False)
                ]

        found = results(ahead(batches()))
        return itertools.chain.from_iterable(ahead(found) if fit else found)

    def whole(self, *frames: Levelled) -> np.ndarray:
        """`(height, width, classes)` for the first of these frames."""
        result = np.empty((*frames[0].pixels.shape[:2], self.module.classes), np.float32)
        for piece in self.pieces([frames], (1, *result.shape)):
            result[piece.box] = piece.probabilities
        return result
