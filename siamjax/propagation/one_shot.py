"""The thesis's way through a video: a segmenter is fine-tuned on the first mask, and applied."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from siamjax import memory
from siamjax.data.collection import Collection
from siamjax.data.dataset import build_dataset
from siamjax.imaging.resizing import Framing
from siamjax.inference.segmenter import Segmenter
from siamjax.io.stack import as_stack
from siamjax.io.videos import Video
from siamjax.training.feed import make_feed
from siamjax.training.learner import Learner


@dataclasses.dataclass(frozen=True)
class OneShot:
    """A segmenter of two classes, with what trains it."""

    model: Segmenter
    learner: Learner
    patch_size: int

    def tuned(
        self, video: Video, mask: np.ndarray, steps: Sequence[int]
    ) -> Iterator[Iterator[np.ndarray]]:
        """Each frame's probabilities, after each of these rising numbers of steps on the first."""
        model, stack, framing = self.model, video.as_stack(), Framing(size=self.model.framing.size)
        image = dataclasses.replace(framing.images(model.fitted(stack)), sizes={})
        labels = framing.labels(as_stack(mask, "YX", name=f"the first mask of {video.path}"))
        source = Collection([(image, labels)])
        dataset = build_dataset(source, previous=[0], percentiles=model.percentiles)
        frames = model.module.frames
        data = make_feed(dataset, frames=frames, patch_size=self.patch_size, steps=1, seed=0)(0)
        state = self.learner.start(data, model.variables)
        for done, wanted in itertools.pairwise([0, *steps]):
            with memory.holding_all():
                state = self.learner.advance(state, data, wanted - done)
            yield self._apply(dataclasses.replace(model, variables=state.averaged), video, mask)

    @staticmethod
    def _apply(model: Segmenter, video: Video, mask: np.ndarray) -> Iterator[np.ndarray]:
        yield mask.astype(np.float32)
        found = np.empty(mask.shape, np.float32)
        for piece in model.pieces(video.as_stack(), only=range(1, len(video))):
            found[piece.box] = piece.probabilities[..., 1]
            if piece.last:
                yield found.copy()
