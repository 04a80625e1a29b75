"""The object of a video's first labels, and what a run of the preset video keeps of it."""

import dataclasses
from typing import NamedTuple

import numpy as np

from siamjax.data.collection import fingerprint
from siamjax.data.labels import marked_objects
from siamjax.errors import InputError
from siamjax.io.names import some


def the_object(labels: np.ndarray, name: str, label: int | None) -> tuple[np.ndarray, int]:
    """Its mask, and the value that marks it in results, whose background is 0."""
    if not (values := marked_objects(labels, name)):
        state = "covers the whole frame" if labels.any() else "is empty"
        raise InputError(f"The first mask, {name}, {state}. Mark the object, and leave the rest 0.")
    if label is not None and label not in values:
        raise InputError(f"The first mask, {name}, has no object {label}, only {some(values)}.")
    if label is None and values[1:]:
        raise InputError(
            f"The first mask, {name}, has the objects {some(values)}. Choose one with "
            "--label=ID. To follow many cells at once, use `trace --follow`."
        )
    value = values[0] if label is None else label
    return labels == value, value if value > 0 else 255


@dataclasses.dataclass(frozen=True)
class FirstMask:
    """What a model of one video must know again to predict.

    Attributes:
        channels: Per frame.
        frame: The first frame's fingerprint.
        value: The object's, in the labels.
        edges: The places in the flattened mask at which it turns on and off, with spaces between.
        file: The mask's name. If it lies among the frames, it is none of them.
    """

    channels: int
    frame: str
    value: int
    edges: str = dataclasses.field(repr=False)
    file: str = ""

    @classmethod
    def of(cls, frame: np.ndarray, mask: np.ndarray, value: int, file: str = "") -> "FirstMask":
        edges = " ".join(map(str, np.flatnonzero(np.diff(mask.ravel(), prepend=False))))
        return cls(frame.shape[-1], fingerprint(frame.shape, [frame]), value, edges, file)

    def mask_of(self, frame: np.ndarray, name: str) -> np.ndarray:
        """The mask, if this is the frame that it belongs to."""
        if fingerprint(frame.shape, [frame]) != self.frame:
            raise InputError(
                f"{name} has no first mask: this run's belongs to another first frame. Give the "
                "video with its own to `propagate`, with --labels=FILE."
            )
        changes = np.zeros(frame.shape[:2], bool)
        changes.flat[list(map(int, self.edges.split()))] = True
        return np.logical_xor.accumulate(changes.ravel()).reshape(changes.shape)


class FirstFrame(NamedTuple):
    """The data of such a run."""

    meaning: FirstMask
    fingerprint: str
    train: tuple[int, ...] = (0,)
    validation: tuple[int, ...] = ()
