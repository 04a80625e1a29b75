"""Scoring predictions against the truth."""

import difflib
import logging
from collections.abc import Sequence

import numpy as np

from siamjax.errors import InputError
from siamjax.io.pairs import read_pairs
from siamjax.io.read import Source, as_map
from siamjax.io.stack import Stack
from siamjax.labels import foreground_is_membrane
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


def _is_whole(frames: np.ndarray) -> bool:
    return frames.dtype.kind != "f" or not (frames % 1).any()


def _probability(stack: Stack, label: int | None) -> np.ndarray:
    """The chance of the foreground: floats in 0..1 as they are, or 0 and 1 from labels."""
    frames = stack.frames[..., 0]
    if frames.dtype.kind == "f" and frames.min() >= 0 and frames.max() <= 1 + 1e-6:
        return frames
    if not _is_whole(frames):
        raise InputError(
            f"{stack.name} holds fractions from {frames.min():g} to {frames.max():g}. "
            "Give probabilities from 0 to 1, or whole-numbered labels."
        )
    return frames != 0 if label is None or frames.dtype == bool else frames == label


def _read(prediction: Source, truth: Source, axes: str) -> list[tuple[Stack, Stack]]:
    names = ("the predicted array", "the true array")
    pairs = []
    for predicted, true in read_pairs(prediction, truth, axes=axes, names=names, complete=True):
        assert true is not None
        if not _is_whole(true.frames):
            raise InputError(
                f"The truth, {true.name}, holds fractions. Give the prediction first, then labels."
            )
        pairs.append((as_map(predicted), true))
    return pairs


def _require_masks(pairs: list[tuple[Stack, Stack]]) -> None:
    """Refuse an 8-bit probability map, all of whose grey levels would count as foreground."""
    for predicted, true in pairs:
        frames = predicted.frames
        if frames.dtype == np.uint8 and len(np.unique(frames)) > 32:
            changes = (frames[:, 1:] != frames[:, :-1]).mean()
            if changes > 4 * (true.frames[:, 1:] != true.frames[:, :-1]).mean():
                raise InputError(
                    f"{predicted.name} looks like a grey picture, not like labels. If it holds "
                    "probabilities, divide it by 255 and save it as a 32-bit float TIFF."
                )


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
        label: The foreground's value; by default all but 0, or the higher of two nonzero values.
        ignore_label: Leave out the pixels where the truth has this value.
        membrane: For V_rand and V_info, whether the membranes are the `background`, as in the
            ISBI challenge, or the `foreground`. With `auto` the truth's shapes decide.
        axes: Overrides the prediction's axes, as in `ZYX`.
    """
    names = _names(metrics)
    if membrane not in ("auto", "background", "foreground"):
        raise InputError(f"--membrane must be auto, background or foreground, not '{membrane}'.")
    pairs = _read(prediction, truth, axes)
    _require_masks(pairs)
    values = {int(v) for _, true in pairs for v in np.unique(true.frames)} - {ignore_label}
    if label is None and len(values) == 2 and 0 not in values:
        label = max(values)
    elif label is not None and label not in values:
        raise InputError(f"--label={label} does not occur in the truth.")

    slices = [
        (chance, mask[..., 0])
        for predicted, true in pairs
        for chance, mask in zip(_probability(predicted, label), true.frames, strict=True)
    ]
    if frames is not None:
        if not len(frames) or not all(0 <= index < len(slices) for index in frames):
            raise InputError(f"--frames must name frames from 0 to {len(slices) - 1}.")
        slices = [slices[index] for index in frames]
    slices = [(chance, mask) for chance, mask in slices if (mask != ignore_label).any()]
    if not slices:
        raise InputError(f"Nothing is left to score: the truth is {ignore_label} everywhere.")
    chances = [chance for chance, _ in slices]
    known = [mask != ignore_label for _, mask in slices]
    positive = [mask != 0 if label is None else mask == label for _, mask in slices]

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
