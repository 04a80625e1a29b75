"""The objects that the automatic model finds, frame by frame as the user looks at them."""

import functools
import threading
from pathlib import Path

import numpy as np

from siamjax.annotate.library import Library
from siamjax.api.loading import load
from siamjax.data.collection import successors
from siamjax.errors import InputError
from siamjax.exports.contours import rings_by_id
from siamjax.inference.segmenter import Segmenter


class Automatic:
    """A run of `cells`, which is loaded when it is first needed."""

    def __init__(self, run: Path, library: Library) -> None:
        self.run, self._library, self._lock = run, library, threading.Lock()
        self._found = functools.lru_cache(maxsize=32)(self._find)

    @functools.cached_property
    def _model(self) -> Segmenter:
        if not isinstance(model := load(self.run), Segmenter):
            raise InputError(f"{self.run} is a tracer, not an automatic model. Move it away.")
        return model

    def _find(self, index: int) -> dict[int, list[list[int]]]:
        previous, near = self._library.previous, {index}
        if self._model.takes_pairs:
            near |= {previous[index], successors(previous)[index]}
        places = map(self._library.locate, order := sorted(near))
        frames = np.stack([self._model.fitted(stack).frame(frame) for stack, frame in places])
        return rings_by_id(self._model.segment(frames, axes="TYXC")[order.index(index)])

    def objects(self, index: int) -> dict[int, list[list[int]]]:
        """The rings of a frame's objects, by id."""
        with self._lock:
            return self._found(index)
