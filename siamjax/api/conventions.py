"""The ways in which masks mark objects, brought to the one that the object metrics take."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from skimage import measure, segmentation

from siamjax.data.labels import foreground_is_membrane, is_probability, usual_background
from siamjax.io.stack import Stack
from siamjax.io.stamps import MARK, stamp_of

_FULL = {1, 255, 65_535}  # What programs write for a binary mask's objects

log = logging.getLogger(__name__)


def _values(stack: Stack) -> set[int]:
    return set(np.unique(stack.frames).tolist())


def _is_own(stack: Stack) -> bool:
    """Whether it is a label image of siamjax's, which has ids on 0 however few they are."""
    return "_labels." in Path(stack.name).name and stamp_of(Path(stack.name)).startswith(MARK)


def holds_ids(prediction: Stack) -> bool:
    """Whether it marks objects, and not just the one or the other value of a binary truth."""
    return not is_probability(prediction) and (_is_own(prediction) or len(_values(prediction)) > 2)


def _is_halved(frame: np.ndarray) -> bool:
    """Whether it has two pieces at most, of which neither lies within the other."""
    pieces = measure.label(frame)
    return bool(pieces.max() <= 2 and not segmentation.clear_border(pieces).any())


def _background(truth: Stack, ignore: int | None, membrane: str) -> int:
    """That of the masks that `train` reads, or else the membranes between the objects."""
    values, frames = _values(truth) - {ignore}, truth.frames[..., 0]
    if len(values) < 2 or ignore == 0 or (len(values) > 2 and 0 in values):
        return 0
    low, high = min(values), max(values)
    if low and all(map(_is_halved, frames)):  # Two objects that fill the picture
        return 0
    if len(values) == 2 and membrane != "auto":
        return high if membrane == "foreground" else low
    if len(values) == 2 and foreground_is_membrane(frames == high, frames == low):
        return high
    return usual_background(frames, ignore) or 0


def _swapped(stack: Stack, value: int) -> Stack:
    def swap(frame: np.ndarray) -> np.ndarray:
        return np.where(frame == 0, value, frame * (frame != value)).astype(frame.dtype)

    return stack.mapped(swap, channels=1, dtype=stack.dtype)


def on_zero(
    predictions: Sequence[Stack], truths: Sequence[Stack], ignore: int | None, membrane: str
) -> tuple[list[Stack], list[Stack]]:
    """Both with the background 0. A prediction has its truth's if it is mostly of that value."""
    found, true, seen = list(predictions), list(truths), set[int]()
    for index, (predicted, truth) in enumerate(zip(predictions, truths, strict=True)):
        if value := _background(truth, ignore, membrane):
            seen.add(value)
            true[index] = _swapped(truth, value)
            alike = np.mean(predicted.frames == value), np.mean(truth.frames == value)
            if not (is_probability(predicted) or _is_own(predicted)) and alike[0] > alike[1] / 2:
                found[index] = _swapped(predicted, value)
    if seen:
        log.info("The truth's background is %s, not 0.", " or ".join(map(str, sorted(seen))))
    return found, true


def object_frames(
    stacks: Sequence[Stack], known: Sequence[np.ndarray], ignore: int | None
) -> list[np.ndarray]:
    """Each frame's ids, or its boolean mask if the input is binary or holds probabilities."""
    arrays = (s.frames[..., 0] > 0.5 if is_probability(s) else s.frames[..., 0] for s in stacks)
    frames = [frame for array in arrays for frame in array]
    if ignore is not None:
        frames = [f * (k | (f != ignore)) for f, k in zip(frames, known, strict=True)]
    highest = [frame.max() if frame.min() >= 0 else frame.min() for frame in frames]
    plain = all(((f == 0) | (f == top)).all() for f, top in zip(frames, highest, strict=True))
    used = set(map(int, highest)) - {0}
    binary = plain and (len(used) < 2 or used <= _FULL)
    return [frame != 0 for frame in frames] if binary else frames


def parted(ids: np.ndarray) -> np.ndarray:
    """The mask of a frame's objects, with a line of background wherever two of them touch."""
    framed = np.pad(ids, ((1, 0), (1, 0)))
    seams = ((other != ids) & (other != 0) for other in (framed[:-1, 1:], framed[1:, :-1]))
    return np.asarray((ids != 0) & ~np.logical_or(*seams))
