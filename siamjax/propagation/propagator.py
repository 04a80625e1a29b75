"""The model of the preset video: it finds the object in each frame, and then learns from that."""

import copy
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from siamjax import memory, runtime
from siamjax.errors import InputError
from siamjax.imaging.scaling import Levelled, level
from siamjax.io.channels import model_stack
from siamjax.io.videos import Video, array_video
from siamjax.models import UNet
from siamjax.propagation.first_mask import FirstMask
from siamjax.propagation.views import Memory, View, flow, motion, remember_first
from siamjax.training.learner import Learner
from siamjax.training.step import TrainState, copied
from siamjax.training.video import network_input

_SURE, _MARGIN = 0.7, 2  # Of the probabilities that are learnt from, and pixels around the object
_TOUCHING, _FARTHEST = 0.03, 0.09  # From the expected mask, as shares of the view's side
_FEWEST = 5  # Pixels of a mask that can place the view


def _near(probability: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Without what the object cannot have reached: a look-alike, or a leak."""
    if not expected.any():
        return probability
    distance = ndimage.distance_transform_edt(~expected) / len(expected)
    parts = ndimage.label(probability > 0.5)[0]
    reached = (parts == 0) | np.isin(parts, parts[distance < _TOUCHING])
    return np.asarray(probability * (reached & (distance <= _FARTHEST)))


@dataclasses.dataclass(frozen=True, eq=False)
class Propagator:
    """What `siamjax.train` and `siamjax.load` return for the preset video.

    Attributes:
        module: The Linen module.
        learner: Trains it.
        size: The side of a view, which is twice that of a training patch.
        percentiles: Those of the first frame that are scaled to 0 and 1, in all frames.
        steps_per_frame: Learnt from each frame's own result.
        threshold: The network's probability that counts as one half.
        channel: The one channel of the training images that was used, if one was chosen.
        variables: The weights to start from, if not random ones.
        meaning: The first mask that they were trained on.
        step: Their training step.
    """

    module: UNet
    learner: Learner = dataclasses.field(repr=False)
    size: int
    percentiles: tuple[float, float]
    steps_per_frame: int
    threshold: float
    channel: int | None = None
    variables: dict[str, Any] | None = dataclasses.field(default=None, repr=False)
    meaning: FirstMask | None = None
    step: int = 0

    def predict(
        self, images: ArrayLike, *, axes: str = "", channel: int | None = None
    ) -> np.ndarray:
        """The object's probability in each frame of the video whose first frame was trained on.

        Args:
            images: `(frames, height, width)`, with a last axis of channels if there are several.
            axes: One letter per axis, such as `TCYX`, for any other order.
            channel: Use only this channel.
        """
        return np.stack(list(self.own(array_video(np.asarray(images), axes=axes, channel=channel))))

    def segment(
        self, images: ArrayLike, *, axes: str = "", channel: int | None = None
    ) -> np.ndarray:
        """As `predict`, but the first mask's value on the object and 0 elsewhere."""
        assert self.meaning
        return (self.predict(images, axes=axes, channel=channel) > 0.5) * np.uint32(
            self.meaning.value
        )

    def _fitted(self, video: Video) -> Video:
        takes = self.meaning.channels if self.meaning else video.stacks[0].shape[-1]
        return Video([model_stack(s, takes=takes, chosen=self.channel) for s in video.stacks])

    def own(self, video: Video) -> Iterator[np.ndarray]:
        """Each frame's probabilities, in the video that the weights were trained on."""
        assert self.meaning
        mask = self.meaning.mask_of(next(iter(self._fitted(video))), str(video.path))
        return next(self.tuned(video, mask, [0]))

    def tuned(
        self, video: Video, mask: np.ndarray, steps: Sequence[int]
    ) -> Iterator[Iterator[np.ndarray]]:
        """Each frame's probabilities, after each of these rising numbers of steps on the first."""
        video = self._fitted(video)
        first, second = itertools.islice(video, 2)
        if (first == first[0, 0]).all():
            raise InputError(f"The first frame of {video.path} is blank. Start at a later one.")
        levels = level(first, self.percentiles)
        view, kept, data = remember_first(levels, second, mask, self.size)
        state = self.learner.start(data, self.variables)
        for done, wanted in itertools.pairwise([0, *steps]):
            with memory.holding_all():
                state = self.learner.advance(state, data, wanted - done)
            frames = (_like(levels, level(pixels, self.percentiles)) for pixels in video)
            yield self._follow(frames, mask, view, copy.deepcopy(kept), copied(state))

    @functools.cached_property
    def _forward(self) -> Any:
        def forward(variables: Any, picture: jax.Array, expected: jax.Array) -> jax.Array:
            rim = self.size // 6  # The network sees a third more than a patch.
            inputs = network_input(picture, expected)[None, rim:-rim, rim:-rim]
            logits: Any = self.module.apply(variables, inputs)
            bias = np.log(1 / self.threshold - 1)
            return jax.numpy.pad(jax.nn.sigmoid(logits[0, ..., 1] - logits[0, ..., 0] + bias), rim)

        return runtime.jit(forward)

    def _follow(
        self,
        frames: Iterator[Levelled],
        mask: np.ndarray,
        view: View,
        kept: Memory,
        state: TrainState,
    ) -> Iterator[np.ndarray]:
        found, shape, before = mask.astype(np.float32), mask.shape, next(frames)
        yield found
        for frame in frames:
            if (frame.pixels == frame.pixels[0, 0]).all():  # A dropped frame must not lose it.
                yield np.zeros_like(found)
                continue
            moves, before = flow(view, frame, before), frame
            origins = np.nan_to_num(np.indices(moves.shape[1:]) + moves, nan=-1)
            carried = ndimage.map_coordinates(view.cut(found), origins, order=1)
            planes = [view.paste(plane, shape) for plane in (carried, motion(moves, carried > 0.5))]
            if np.count_nonzero(moved := planes[0] > 0.5) >= _FEWEST:
                view = View.of(moved, self.size, view)
            expected, moving = map(view.cut, planes)
            picture, inside = np.dstack([view.cut(frame), moving]), np.zeros(moving.shape, bool)
            inside[view.within(shape)] = True
            seen = np.asarray(self._forward(state.averaged, picture, expected)) * inside
            seen = _near(seen, expected > 0.5)
            yield (found := view.paste(seen, shape))
            if self.steps_per_frame and (seen > 0.5).any():
                # What the flow did not bring along may be a leak, which must not be learnt.
                object_ = (seen > _SURE) & (expected > 0.5)
                ground = (seen < 1 - _SURE) & ~ndimage.maximum_filter(seen > 0.5, 2 * _MARGIN + 1)
                data = kept.add(picture, seen, (object_ | ground) & inside)
                state = self.learner.advance(state, data, self.steps_per_frame)


def _like(first: Levelled, own: Levelled) -> Levelled:
    """A frame with the first one's levels, for steady colours, unless its own are far off."""
    span, shift = (first.high - first.low).mean(), abs(own.low - first.low).mean()
    near = shift < span / 2 < (own.high - own.low).mean() < 2 * span
    return first._replace(pixels=own.pixels) if near else own
