"""Scoring predictions against the truth."""

import difflib
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from siamjax.api import conventions, shapes
from siamjax.api.video_scores import score_videos
from siamjax.data.labels import foreground_is_membrane, is_probability, label_values
from siamjax.errors import InputError
from siamjax.io.pairs import read_pairs
from siamjax.io.read import Source, as_map
from siamjax.io.stack import Stack
from siamjax.metrics import (
    Confusion,
    confusion,
    davis,
    isbi,
    objects,
    pixel_scores,
    pixels,
    surfaces,
)

log = logging.getLogger(__name__)

METRICS = (*pixels.NAMES, *isbi.NAMES, *objects.NAMES, *surfaces.NAMES, *davis.NAMES)


def _names(metrics: str | Sequence[str]) -> list[str]:
    names = [name.strip() for name in (metrics.split(",") if isinstance(metrics, str) else metrics)]
    names = [each for name in names for each in (davis.NUMBERS if name == "davis" else [name])]
    for name in names:
        if name not in METRICS:
            choices = difflib.get_close_matches(name, METRICS) or METRICS
            raise InputError(f"--metrics: '{name}' is no metric. Try {', '.join(choices)}.")
    return names


def _values(stack: Stack, ignore: int | None, *, expect_ids: bool) -> set[int]:
    return label_values(stack.frames[..., 0], stack.name, ignore, expect_ids=expect_ids)


def _background(values: set[int]) -> int:
    return min(values) if len(values) == 2 else 0


def _chances(
    stacks: list[Stack], true_values: set[int], label: int | None, *, expect_ids: bool
) -> list[np.ndarray]:
    """For each predicted frame, the chance of `label` or, without one, of the foreground."""
    soft = [is_probability(stack) for stack in stacks]
    masks = [stack for stack, is_soft in zip(stacks, soft, strict=True) if not is_soft]
    values = {value for mask in masks for value in _values(mask, None, expect_ids=expect_ids)}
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


def _isbi_scores(
    chances: list[np.ndarray], positive: list[np.ndarray], known: list[np.ndarray], membrane: str
) -> dict[str, float | list[float]]:
    inside = [p & k for p, k in zip(positive, known, strict=True)]
    outside = [~p & k for p, k in zip(positive, known, strict=True)]
    if membrane == "auto" and foreground_is_membrane(inside, outside):
        log.info("The truth's foreground marks the membranes; --membrane overrides this.")
        membrane = "foreground"
    if membrane == "foreground":
        chances, inside = [1 - chance.astype(np.float32) for chance in chances], outside
    return isbi.isbi_scores(chances, inside)


def evaluate(
    prediction: Source,
    truth: Source,
    metrics: str | Sequence[str] = pixels.NAMES,
    *,
    frames: Sequence[int] | None = None,
    label: int | None = None,
    ignore_label: int | None = None,
    membrane: str = "auto",
    iou: float = 0.5,
    spacing: Sequence[float] | None = None,
    volume: bool = False,
    per_video: bool = False,
    axes: str = "",
) -> dict[str, Any]:
    """Score a prediction. docs/metrics.md has the definitions, and how frames are pooled.

    Args:
        prediction: A file, folder or array: floats are the foreground's probability, and whole
            numbers are labels.
        truth: The labels, of the same shape. Folders are paired by file name.
        metrics: Names from `METRICS`, as a sequence or separated by commas. `davis` stands for
            the benchmark's table and the thesis's other metrics.
        frames: Score only these, counted from 0 through the stack or the folder.
        label: The value to score; by default the higher of two, or else all but 0. With it,
            the objects are that value's connected parts.
        ignore_label: Leave out the pixels where the truth has this value.
        membrane: For V_rand and V_info, whether the membranes are the `background`, as in the
            ISBI challenge, or the `foreground`. With `auto` the truth's shapes decide.
        iou: The least intersection over union of a pair, for the `instance_` metrics.
        spacing: A pixel's size for the distances: (Y, X) or, with `volume`, (Z, Y, X). By
            default they are in pixel widths, with the proportions of the files' calibration.
        volume: Take objects and distances in 3-D, rather than frame by frame.
        per_video: Give each `davis_` and `video_` metric as a dictionary by video.
        axes: Overrides the prediction's axes, as in `ZYX`.
    """
    names = _names(metrics)
    if membrane not in ("auto", "background", "foreground"):
        raise InputError(f"--membrane must be auto, background or foreground, not '{membrane}'.")
    of_objects = bool(set(names) & set(objects.NAMES))
    of_videos = [name for name in names if name in davis.NAMES]
    if per_video and of_videos != names:
        raise InputError("--per-video is for the metrics of videos. Give --metrics=davis.")
    if of_videos and (frames is not None or ignore_label is not None or volume):
        raise InputError(
            f"{of_videos[0]} scores whole videos, as the benchmark does. Leave out --frames, "
            "--ignore-label and --volume."
        )
    pairs = read_pairs(
        prediction, truth, axes=axes, scoring=True, objects=of_objects or bool(of_videos)
    )
    truths = [true for _, true in pairs if true]
    predictions, scores = [as_map(predicted) for predicted, _ in pairs], {}
    if of_videos:
        both = list(zip(predictions, truths, strict=True))
        scores = score_videos(both, of_videos, label=label, apart=per_video)
        if of_videos == names:
            return scores
    # Ids are scored against the truth's objects. Anything else is scored value against value.
    as_objects = label is None and any(map(conventions.holds_ids, predictions))
    if as_objects:
        predictions, truths = conventions.on_zero(predictions, truths, ignore_label, membrane)
        membrane = "background"
    of_shapes = of_objects or bool(set(names) & set(surfaces.NAMES))
    values = {v for true in truths for v in _values(true, ignore_label, expect_ids=of_shapes)}
    if label is not None and label not in values:
        raise InputError(f"--label={label} does not occur in the truth.")
    chances = _chances(predictions, values, label, expect_ids=of_shapes)
    masks = [frame[..., 0] for true in truths for frame in true.frames]
    if frames is not None and not (len(frames) and all(0 <= i < len(masks) for i in frames)):
        raise InputError(f"--frames must name frames from 0 to {len(masks) - 1}.")
    known = [mask != ignore_label for mask in masks]
    chosen = [i for i in (range(len(masks)) if frames is None else frames) if known[i].any()]
    if not chosen:
        raise InputError(f"Nothing is left to score: the truth is {ignore_label} everywhere.")
    found = [chance > 0.5 for chance in chances]
    positive = [mask != _background(values) if label is None else mask == label for mask in masks]

    counts = [confusion(found[i], positive[i], known[i]) for i in chosen]
    scores |= {
        name: float(value) for name, value in pixel_scores(Confusion(*np.sum(counts, 0))).items()
    }
    if set(names) & set(isbi.NAMES):
        soft, cells, valid = ([every[i] for i in chosen] for every in (chances, positive, known))
        if as_objects:  # Touching objects have no membrane between them yet.
            ids, true = (
                conventions.object_frames(s, known, ignore_label) for s in (predictions, truths)
            )
            soft = [conventions.parted(ids[i] * found[i]) for i in chosen]
            cells = [conventions.parted(true[i] * positive[i]) for i in chosen]
        scores |= _isbi_scores(soft, cells, valid, membrane)
    if of_shapes:
        if volume:
            images = shapes.volume_images(predictions, truths, chosen)
        else:
            images = shapes.frame_images(truths, chosen)
        if set(names) & set(surfaces.NAMES):
            if spacing is None:
                spacing = shapes.proportions([*truths, *predictions], volume=volume)
            scores |= shapes.score_surfaces(images, found, positive, known, spacing)
        if of_objects:
            if label is None:
                sides = predictions, truths
                if not as_objects:
                    sides = conventions.on_zero(*sides, ignore_label, membrane)
                found, positive = (conventions.object_frames(s, known, ignore_label) for s in sides)
            scores |= shapes.score_objects(images, found, positive, known, iou)
    return {name: scores[name] for name in names}
