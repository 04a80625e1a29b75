"""Scoring predictions against the truth."""

import difflib
import logging
from collections.abc import Sequence

import numpy as np

from siamjax.errors import InputError
from siamjax.io.pairs import read_pairs
from siamjax.io.read import Source, as_map
from siamjax.io.stack import Stack
from siamjax.labels import foreground_is_membrane, label_values
from siamjax.metrics import Confusion, confusion, isbi, pixel_scores, pixels

log = logging.getLogger(__name__)

METRICS = (*pixels.NAMES, *isbi.NAMES)


def _names(metrics: str | Sequence[str]) -> list[str]:
    names = [name.strip() for name in (metrics.split(",") if isinstance(metrics, str) else metrics)]
    for name in names:
        if name not in METRICS:
            choices = difflib.get_close_matches(name, METRICS) or METRICS
            raise InputError(f"--metrics: '{name}' is no metric. Try {', '.join(choices)}.")
    return names


def _is_probability(stack: Stack) -> bool:
    frames = stack.frames
    if frames.dtype.kind != "f":
        return False
    if frames.min() >= 0 and frames.max() <= 1 + 1e-6:
        return True
    if (frames % 1).any():
        raise InputError(
            f"{stack.name} holds fractions from {frames.min():g} to {frames.max():g}. "
            "Give probabilities from 0 to 1, or whole-numbered labels."
        )
    return False


def _background(values: set[int]) -> int:
    return min(values) if len(values) == 2 else 0


def _chances(stacks: list[Stack], true_values: set[int], label: int | None) -> list[np.ndarray]:
    """For each predicted frame, the chance of `label` or, without one, of the foreground."""
    soft = [_is_probability(stack) for stack in stacks]
    masks = [stack for stack, is_soft in zip(stacks, soft, strict=True) if not is_soft]
    values = set().union(*map(label_values, masks))
    # A binary prediction need not use the truth's two values.
    background = _background(true_values if values <= true_values else values)
    by_value = label is not None and max(len(values), len(true_values)) > 2
    inverted = len(true_values) == 2 and label == min(true_values)
    chances: list[np.ndarray] = []
    for stack, is_soft in zip(stacks, soft, strict=True):
        frames = stack.frames[..., 0]
        if by_value and not is_soft:
            chances += list(frames == label)
        else:
            frames = frames if is_soft else frames != background
            chances += list(np.float32(1) - frames if inverted else frames)
    return chances


def evaluate(
    prediction: Source,
    truth: Source,
    metrics: str | Sequence[str] = pixels.NAMES,
    *,
    frames: Sequence[int] | None = None,
    label: int | None = None,
    ignore_label: int | None = None,
    membrane: str = "auto",
    axes: str = "",
) -> dict[str, float | list[float]]:
    """Score a prediction. Pixels of all frames are pooled; docs/metrics.md has the definitions.

    Args:
        prediction: A file, folder or array: floats are the foreground's probability, and whole
            numbers are labels.
        truth: The labels, of the same shape. Folders are paired by file name.
        metrics: Names from `METRICS`, as a sequence or separated by commas.
        frames: Score only these, counted from 0 through the stack or the folder.
        label: The value to score; by default the higher of two, or else all but 0.
        ignore_label: Leave out the pixels where the truth has this value.
        membrane: For V_rand and V_info, whether the membranes are the `background`, as in the
            ISBI challenge, or the `foreground`. With `auto` the truth's shapes decide.
        axes: Overrides the prediction's axes, as in `ZYX`.
    """
    names = _names(metrics)
    if membrane not in ("auto", "background", "foreground"):
        raise InputError(f"--membrane must be auto, background or foreground, not '{membrane}'.")
    pairs = read_pairs(prediction, truth, axes=axes, scoring=True)
    truths = [true for _, true in pairs if true]
    values = {value for true in truths for value in label_values(true, ignore_label)}
    if label is not None and label not in values:
        raise InputError(f"--label={label} does not occur in the truth.")
    chances = _chances([as_map(predicted) for predicted, _ in pairs], values, label)
    masks = [frame[..., 0] for true in truths for frame in true.frames]
    slices = list(zip(chances, masks, strict=True))
    if frames is not None:
        if not len(frames) or not all(0 <= index < len(slices) for index in frames):
            raise InputError(f"--frames must name frames from 0 to {len(slices) - 1}.")
        slices = [slices[index] for index in frames]
    slices = [(chance, mask) for chance, mask in slices if (mask != ignore_label).any()]
    if not slices:
        raise InputError(f"Nothing is left to score: the truth is {ignore_label} everywhere.")
    chances = [chance for chance, _ in slices]
    known = [mask != ignore_label for _, mask in slices]
    positive = [
        mask != _background(values) if label is None else mask == label for _, mask in slices
    ]

    counts = [confusion(c > 0.5, p, k) for c, p, k in zip(chances, positive, known, strict=True)]
    scores: dict[str, float | list[float]] = {
        name: float(value) for name, value in pixel_scores(Confusion(*np.sum(counts, 0))).items()
    }
    if set(names) & set(isbi.NAMES):
        inside = [p & k for p, k in zip(positive, known, strict=True)]
        outside = [~p & k for p, k in zip(positive, known, strict=True)]
        if membrane == "auto" and foreground_is_membrane(inside, outside):
            log.info("The truth's foreground marks the membranes; --membrane overrides this.")
            membrane = "foreground"
        if membrane == "foreground":
            chances, inside = [1 - chance.astype(np.float32) for chance in chances], outside
        scores |= isbi.isbi_scores(chances, inside)
    return {name: scores[name] for name in names}
