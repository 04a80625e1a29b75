"""A trained model: arrays as users have them in, probability maps out."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from siamjax.dataset import Meaning
from siamjax.inference.network import class_probabilities
from siamjax.io.channels import array_stack, model_frames
from siamjax.io.stack import Stack
from siamjax.models import UNet
from siamjax.scaling import require_finite, scale_frame

_BATCH_PIXELS = 2**20  # Batches of large frames shrink to this, to bound the memory.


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
        batch_size: The most frames in one call of the network.
    """

    module: UNet
    variables: dict[str, Any] = dataclasses.field(repr=False)
    meaning: Meaning
    step: int
    percentiles: tuple[float, float]
    channel: int | None = None
    tta: bool = False
    batch_size: int = 4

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
            Float32, with the input's frames, height and width. For two classes, the probability
            of the higher label value; for more, a last axis in the order of `meaning.values`.
        """
        stack = array_stack(images, axes, channel, takes=self.meaning.channels, chosen=self.channel)
        return self.predict_stack(stack, tta=tta)

    def predict_stack(
        self, stack: Stack, *, before: Stack | None = None, tta: bool | None = None
    ) -> np.ndarray:
        """`predict` for a stack that was read; its first frame follows the last of `before`."""
        frames = self._channels(stack)
        require_finite(stack)
        count, height, width, _ = frames.shape
        previous = stack.predecessors()
        sources = dict(enumerate(frames))
        if before is not None:
            previous[0], sources[-1] = -1, self._channels(before)[-1]
        if not self.meaning.paired or self.module.frames == 1:
            previous = np.arange(count)

        binary = self.module.classes == 2
        result = np.empty((count, height, width, 1 if binary else self.module.classes), np.float32)
        size = min(self.batch_size, count, max(_BATCH_PIXELS // (height * width), 1))
        for start in range(0, count, size):
            # The last batch is filled up, so that one compiled program serves all.
            batch = np.minimum(np.arange(start, start + size), count - 1)
            scaled = {
                i: scale_frame(sources[i], self.percentiles) for i in {*batch, *previous[batch]}
            }
            inputs = (np.stack([scaled[i] for i in which]) for which in (batch, previous[batch]))
            result[batch] = class_probabilities(
                self.module, self.variables, *inputs, tta=self.tta if tta is None else tta
            )[..., -result.shape[-1] :]
        result = result.reshape(*stack.sizes.values(), *result.shape[1:])
        return result[..., 0] if binary else result

    def _channels(self, stack: Stack) -> np.ndarray:
        return model_frames(stack, takes=self.meaning.channels, chosen=self.channel)
