"""Scoring a segmenter on its held-out frames while it trains, and tuning its objects' cuts."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from siamjax import runtime
from siamjax.data.dataset import Dataset
from siamjax.data.instances import Census
from siamjax.imaging.objects import Beyond
from siamjax.imaging.scaling import Levelled, level
from siamjax.inference.network import Network
from siamjax.metrics import Confusion, confusion, isbi_scores, pixel_scores
from siamjax.reports.pictures import draw_overlay
from siamjax.training.feed import boxes
from siamjax.training.loop import Validate
from siamjax.training.step import Task
from siamjax.training.tuning import Case, starting_cuts, tune, with_margin

_MOST_OVERLAYS = 20
_MOST_FRAMES, _MOST_TUNED = 24, 6  # They bound the time and memory of a validation.


class _Held(NamedTuple):
    """The best labelled window of a frame, not binned."""

    frame: int
    frames: tuple[Levelled, ...]  # It and its neighbours
    labels: np.ndarray
    weights: np.ndarray
    ids: np.ndarray | None
    beyond: Beyond


def _spread(items: Sequence[Any], most: int) -> Sequence[Any]:
    return items[:: math.ceil(len(items) / most) or 1]


def _hold(
    dataset: Dataset,
    index: int,
    percentiles: tuple[float, float],
    objects: Callable[[int], np.ndarray] | None,
    *,
    frames: int,
    at_edge: bool = False,
) -> _Held:
    """`at_edge` asks for a window that shows some of the frame's edge."""
    binning, ids = dataset.meaning.binning, objects(index) if objects else None
    height, width = size = dataset.source.sizes[index]
    weights = dataset.weights[index].repeat(binning, 0).repeat(binning, 1)[:height, :width]
    labels = dataset.labels[index] if ids is None or dataset.meaning.diameter is None else ids > 0
    marked = weights if ids is None else ids
    windows = (
        ((rows, cols), (rows.start, cols.start, height - rows.stop, width - cols.stop))
        for rows, cols in boxes(size, 1024 * min(binning, 2))
    )
    box, beyond = max(
        (window for window in windows if not at_edge or 0 in window[1]),
        key=lambda window: np.count_nonzero(marked[window[0]]),
    )
    whole = (level(dataset.source.pixels[n], percentiles) for n in dataset.around(index)[:frames])
    parts = tuple(frame._replace(pixels=frame.pixels[box].copy()) for frame in whole)
    own = None if ids is None else ids[box].copy()
    return _Held(index, parts, labels[box].copy(), weights[box].copy(), own, beyond)


def segmentation_validator(
    task: Task,
    dataset: Dataset,
    folder: Path,
    *,
    steps: int,
    percentiles: tuple[float, float],
    objects: Callable[[int], np.ndarray] | None,
    census: Census | None = None,
    align: bool = False,
) -> Validate:
    """Score the validation frames and draw the first into `folder`.

    `objects` gives a frame's true ids, if the model finds objects; their cuts are then tuned.
    With no validation frames there are no scores, and training frames serve for the rest.
    """
    meaning, loss = dataset.meaning, runtime.jit(task.loss)
    unseen = bool(dataset.validation)
    frames = _spread(dataset.validation or dataset.train, _MOST_FRAMES if unseen else _MOST_TUNED)
    margin = census.margin if census else 0
    hold = functools.partial(
        _hold,
        dataset,
        percentiles=percentiles,
        objects=objects,
        frames=task.module.frames,
        at_edge=margin > 0,
    )
    held = list(map(hold, frames[: None if unseen or objects else 1]))
    membrane = None if meaning.membrane is None else meaning.values.index(meaning.membrane)
    if objects and not census:
        areas = np.concatenate([np.bincount(objects(case.frame).ravel())[1:] for case in held])
        census = Census(areas[areas > 0], 0)
    # Training frames tell of the margin too, as it was not trained on.
    trained = list(map(hold, _spread(dataset.train, _MOST_TUNED) if margin and unseen else ()))
    network = Network(task.module, {}, meaning.binning, align=align)

    def draw(case: _Held, probability: np.ndarray, step: int) -> None:
        if membrane is None:
            shown, chance, truth = "foreground", 1 - probability[..., 0], case.labels != 0
        else:
            shown, chance, truth = "membrane", probability[..., membrane], case.labels == membrane
        # Later pictures of the same twentieth of the run replace the earlier.
        percent = math.ceil(step * _MOST_OVERLAYS / steps) * 100 // _MOST_OVERLAYS
        draw_overlay(
            folder / f"{percent:03d}-percent.png",
            case.frames[0].scaled(),
            chance,
            truth,
            case.weights > 0,
            shown=shown,
            title=f"{'Validation' if unseen else 'Training'} frame {case.frame}, step {step}",
        )

    def class_scores(probabilities: list[np.ndarray]) -> dict[str, Any]:
        classes = range(1, len(meaning.values))
        sums, counts, rand = np.zeros(2), np.zeros((len(classes), 4)), []
        for (_, _, labels, weights, *_), probability in zip(held, probabilities, strict=True):
            logits = np.log(np.maximum(probability, np.finfo(np.float32).tiny))
            sums += loss(logits[None], (labels[None], weights[None]))
            chosen, known = probability.argmax(axis=-1), weights > 0
            counts += [confusion(chosen == c, labels == c, known) for c in classes]
            if membrane is not None:
                scores = isbi_scores(1 - probability[..., membrane], (labels != membrane) & known)
                rand.append(scores["v_rand_thin"])
        metrics = {
            "val_loss": sums[0] / sums[1],
            "val_jaccard": pixel_scores(Confusion(*counts.T))["jaccard"].mean(),
        }
        return metrics | ({"val_v_rand_thin_slice_mean": np.mean(rand)} if rand else {})

    def as_cases(frames: list[_Held], probabilities: list[np.ndarray]) -> list[Case]:
        return [
            Case(*meaning.inside_and_core(probability), frame.ids, frame.weights > 0, frame.beyond)
            for frame, probability in zip(frames, probabilities, strict=True)
            if frame.ids is not None and frame.ids.any()
        ]

    def validate(variables: dict[str, Any], step: int) -> dict[str, float]:
        current = dataclasses.replace(network, variables=variables)
        probabilities = [current.whole(*case.frames) for case in held]
        if not np.isfinite(probabilities[0]).all():
            return {"val_loss": np.nan}
        draw(held[0], probabilities[0], step)
        metrics = class_scores(probabilities) if unseen and not meaning.diameter else {}
        if census and (cases := _spread(as_cases(held, probabilities), _MOST_TUNED)):
            start = starting_cuts(census.areas)
            if margin:
                others = as_cases(trained, [current.whole(*case.frames) for case in trained])
                start = with_margin([*cases, *others], start, margin)
            metrics |= tune(cases, start, unseen=unseen)
        return {n: float(x) for n, x in metrics.items() if unseen or not n.startswith("val_")}

    return validate
