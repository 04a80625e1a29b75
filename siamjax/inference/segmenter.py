"""A trained model: arrays as users have them in, probability maps and objects out."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from siamjax.data.collection import successors
from siamjax.data.dataset import Meaning
from siamjax.errors import InputError
from siamjax.imaging.objects import Cuts, mark, number
from siamjax.imaging.resizing import Framing, resize
from siamjax.imaging.scaling import Levelled, blank_border, level
from siamjax.inference.network import Network, Piece
from siamjax.io.channels import array_stack, model_stack
from siamjax.io.stack import Stack
from siamjax.models import UNet


@dataclasses.dataclass(frozen=True, eq=False)
class Segmenter:
    """What `siamjax.train` and `siamjax.load` return.

    Attributes:
        module: The Linen module.
        variables: Its weights.
        meaning: The channels and label values that it was trained on.
        step: The training step of the weights.
        percentiles: Those of each frame that are scaled to 0 and 1.
        channel: The one channel of the training images that was used, if one was chosen.
        tta: Whether `predict` averages over flips and turns unless told otherwise.
        batch_size: The most tiles in one call of the network.
        tile: The longest side of a tile, or 0 for one that suits the network.
        cuts: The thresholds and the smallest object, as tuned in training.
        align: Whether a frame's neighbours are shifted onto it.
        framing: What is done to frames first. Results have the input's size all the same.
    """

    module: UNet
    variables: dict[str, Any] = dataclasses.field(repr=False)
    meaning: Meaning
    step: int
    percentiles: tuple[float, float]
    channel: int | None = None
    tta: bool = False
    batch_size: int = 4
    tile: int = 0
    cuts: Cuts = dataclasses.field(default_factory=Cuts)
    align: bool = False
    framing: Framing = dataclasses.field(default_factory=Framing)

    def predict(
        self,
        images: ArrayLike,
        *,
        axes: str = "",
        channel: int | None = None,
        tta: bool | None = None,
    ) -> np.ndarray:
        """Segment one image or a stack of consecutive frames, of any size and pixel type.

        Args:
            images: `(height, width)` or `(frames, height, width)`, with a last axis of channels
                if the model takes several.
            axes: One letter per axis, such as `CYX`, for any other order.
            channel: Use only this channel.
            tta: Average over the eight flips and turns; by default as the run's config says.

        Returns:
            Float32, with the input's frames, height and width. For objects, the probability of
            lying in one. For two classes, that of the higher label value; for more, a last axis
            in the order of `meaning.values`.
        """
        stack, maps = self._stack(images, axes, channel), self.meaning.maps
        result = np.empty((*stack.shape[:3], maps), np.float32)
        for piece in self.pieces(stack, tta=tta):
            result[piece.frame][piece.box] = self.meaning.shown(piece.probabilities)
        return result.reshape(*stack.sizes.values(), *stack.shape[1:3], *[maps] * (maps > 1))

    def segment(
        self,
        images: ArrayLike,
        *,
        axes: str = "",
        channel: int | None = None,
        tta: bool | None = None,
    ) -> np.ndarray:
        """The separate objects of what `predict` takes, as uint32 ids from 1 in each frame."""
        if not self.meaning.has_objects:
            raise InputError(
                "This model labels classes, not objects. Use `predict`, or train the preset cells."
            )
        stack = self._stack(images, axes, channel)
        result = np.empty(stack.shape[:3], np.uint32)
        for piece, ids in self.with_objects(self.pieces(stack, tta=tta)):
            if ids is not None:
                result[piece.frame] = ids
        return result.reshape(*stack.sizes.values(), *stack.shape[1:3])

    def _stack(self, images: ArrayLike, axes: str, channel: int | None) -> Stack:
        return array_stack(images, axes, channel, takes=self.meaning.channels, chosen=self.channel)

    def fitted(self, stack: Stack) -> Stack:
        """A stack with the channels that the model takes."""
        if self.channel is None or stack.shape[-1] == 1:
            stack = Framing(self.framing.grey).images(stack)
        return model_stack(stack, takes=self.meaning.channels, chosen=self.channel)

    @property
    def takes_pairs(self) -> bool:
        """Whether neighbouring frames make a difference."""
        return self.meaning.paired and self.module.frames > 1

    def pieces(
        self,
        stack: Stack,
        *,
        before: Stack | None = None,
        after: Stack | None = None,
        tta: bool | None = None,
        only: range | None = None,
    ) -> Iterator[Piece]:
        """Start on a stack, and give its class probabilities tile by tile.

        `before` and `after` are the stacks that it carries on from and into. `only` takes some of
        the frames.
        """
        own, size = self.fitted(stack), self.framing.size
        stacks = [own, self.fitted(after or stack), self.fitted(before or stack)]
        seen = [(s, n) for s in map(Framing(size=size).images, stacks) for n in range(len(s))]

        @functools.lru_cache(maxsize=self.module.frames)
        def frame(index: int) -> Levelled:  # A negative index counts from the end of `before`.
            return level(seen[index][0].frame(seen[index][1]), self.percentiles)

        count = len(stack)
        only = range(count) if only is None else only
        previous = stack.predecessors(before).tolist() if self.takes_pairs else [*range(count)]
        later = after.predecessors(stack) + count if after and self.takes_pairs else []
        around = previous, range(count), successors([*previous, *later])

        def group(index: int) -> list[Levelled]:
            # In rising order, so that each frame is read once.
            first, middle, *last = (frame(n[index]) for n in around[: max(self.module.frames, 2)])
            return [middle, first, *last]

        network = Network(
            self.module,
            self.variables,
            self.meaning.binning,
            self.tta if tta is None else tta,
            self.batch_size,
            self.tile,
            self.align,
        )
        found = network.pieces(map(group, only), (len(only), *(size or stack.shape[1:3])))
        found = (piece._replace(frame=only[piece.frame]) for piece in found)
        return self._enlarged(found, stack.shape[1:3]) if size else found

    def _enlarged(self, pieces: Iterator[Piece], size: tuple[int, ...]) -> Iterator[Piece]:
        """Whole frames of the input's size, from the pieces of resized ones."""
        small = np.empty((*self.framing.size, self.module.classes), np.float32)
        for piece in pieces:
            small[piece.box] = piece.probabilities
            if piece.last:
                source = piece.source._replace(pixels=resize(piece.source.pixels, size))
                box = slice(0, size[0]), slice(0, size[1])
                yield Piece(piece.frame, box, resize(small, size), source, True)

    def with_objects(self, pieces: Iterator[Piece]) -> Iterator[tuple[Piece, np.ndarray | None]]:
        """Each piece and, with a frame's last, the ids of the whole frame if the model has any."""
        marks = None
        for piece in pieces:
            if self.meaning.has_objects:
                if marks is None:
                    marks = np.empty(piece.source.pixels.shape[:2], np.uint8)
                marks[piece.box] = mark(
                    *self.meaning.inside_and_core(piece.probabilities), self.cuts
                )
            if marks is None or not piece.last:
                yield piece, None
                continue
            for strip in blank_border(piece.source.pixels):
                marks[strip] = 0
            yield piece, number(marks, self.cuts.min_size, self.cuts.margin)
