"""The ways in which masks mark objects, brought to the one that the object metrics take."""

import logging
import statistics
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


def _is_inverted(predicted: Stack, high: np.ndarray, low: np.ndarray) -> bool:
    """Whether the higher of a truth's two values is its background, or marks its membranes.

    Its shapes alone cannot tell: a sheet of cells looks like a background, and an object with a
    hole like a membrane. So the predicted background must mostly lie on that value too.
    """
    empty = predicted.frames[..., 0] == 0
    if np.count_nonzero(empty & high) < np.count_nonzero(empty & low):
        return False
    return foreground_is_membrane(high, low) or usual_background(high.view(np.uint8), None) == 1


def _background(
    predicted: Stack, truth: Stack, values: frozenset[int], ignore: int | None, membrane: str
) -> int:
    """That of a truth with these values, of which there are two or more."""
    frames, low, high = truth.frames[..., 0], min(values), max(values)
    if ignore == 0 or (len(values) > 2 and 0 in values) or (low and all(map(_is_halved, frames))):
        return 0
    if len(values) > 2:
        return usual_background(frames, ignore) or 0
    if membrane == "background" or not holds_ids(predicted):
        return low
    inverted = membrane == "foreground" or _is_inverted(predicted, frames == high, frames == low)
    return high if inverted else low


def _swapped(stack: Stack, value: int) -> Stack:
    def swap(frame: np.ndarray) -> np.ndarray:
        return np.where(frame == 0, value, frame * (frame != value)).astype(frame.dtype)

    return stack.mapped(swap, channels=1, dtype=stack.dtype)


def on_zero(
    predictions: Sequence[Stack], truths: Sequence[Stack], ignore: int | None, membrane: str
) -> tuple[list[Stack], list[Stack]]:
    """Both with the background 0. Truths of the same values have the same background."""
    values = [frozenset(_values(truth) - {ignore}) for truth in truths]
    votes: dict[frozenset[int], list[int]] = {}
    for predicted, truth, own in zip(predictions, truths, values, strict=True):
        if len(own) > 1:
            votes.setdefault(own, []).append(_background(predicted, truth, own, ignore, membrane))
    chosen = {own: statistics.mode(found) for own, found in votes.items()}
    if seen := set(chosen.values()) - {0}:
        log.info("The truth's background is %s, not 0.", " or ".join(map(str, sorted(seen))))
    chosen |= {frozenset([value]): value for value in seen}  # Blank files
    found, true = list(predictions), list(truths)
    for index, (predicted, own) in enumerate(zip(predictions, values, strict=True)):
        if value := chosen.get(own):
            true[index] = _swapped(truths[index], value)
            if not is_probability(predicted) and predicted.frames.all() and 0 not in own:
                found[index] = _swapped(predicted, value)  # It marks them as the truth does.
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
