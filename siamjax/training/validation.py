"""Scoring a segmenter on its held-out frames while it trains."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from siamjax import runtime
from siamjax.dataset import Dataset
from siamjax.inference.network import class_probabilities
from siamjax.metrics import Confusion, confusion, isbi_scores, pixel_scores
from siamjax.pictures import draw_overlay
from siamjax.training.loop import Validate
from siamjax.training.step import Task

_MOST_OVERLAYS = 20


def segmentation_validator(task: Task, dataset: Dataset, folder: Path, *, steps: int) -> Validate:
    """Score the validation frames and draw the first into `folder`.

    With no validation frames there are no scores, and the picture shows a training frame.
    """
    meaning, loss = dataset.meaning, runtime.jit(task.loss)
    classes = range(1, len(meaning.values))
    membrane = None if meaning.membrane is None else meaning.values.index(meaning.membrane)

    def predict(variables: dict[str, Any], index: int) -> np.ndarray:
        pair = (index, dataset.previous[index] if meaning.paired else index)
        return class_probabilities(
            task.module, variables, *(dataset.frames[i][None] for i in pair)
        )[0]

    def draw(index: int, probability: np.ndarray, step: int) -> None:
        labels = dataset.labels[index]
        if membrane is None:
            shown, chance, truth = "foreground", 1 - probability[..., 0], labels != 0
        else:
            shown, chance, truth = "membrane", probability[..., membrane], labels == membrane
        # Later pictures of the same twentieth of the run replace the earlier.
        percent = math.ceil(step * _MOST_OVERLAYS / steps) * 100 // _MOST_OVERLAYS
        role = "Validation" if dataset.validation else "Training"
        draw_overlay(
            folder / f"{percent:03d}-percent.png",
            dataset.frames[index],
            chance,
            truth,
            dataset.weights[index] > 0,
            shown=shown,
            title=f"{role} frame {index}, step {step}",
        )

    def validate(variables: dict[str, Any], step: int) -> dict[str, float]:
        frames = dataset.validation or dataset.train[:1]
        probabilities = [predict(variables, index) for index in frames]
        if not np.isfinite(probabilities[0]).all():
            return {"val_loss": np.nan}
        draw(frames[0], probabilities[0], step)
        if not dataset.validation:
            return {}
        sums, counts, rand = np.zeros(2), np.zeros((len(classes), 4)), []
        for index, probability in zip(frames, probabilities, strict=True):
            labels, weights = dataset.labels[index], dataset.weights[index]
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
        if rand:
            metrics["val_v_rand_thin_slice_mean"] = np.mean(rand)
        return {name: float(value) for name, value in metrics.items()}

    return validate
