"""Choosing the thresholds and the smallest object that score best on labelled frames."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from siamjax.metrics import Confusion, confusion, object_scores, pixel_scores
from siamjax.objects import Cuts, mark, number

# A few frames favour some setting by chance, so each step away from the start must gain this.
_LEAST_GAIN = 0.002


class Case(NamedTuple):
    """One frame's probabilities of lying in an object and in a core, and its truth."""

    inside: np.ndarray
    core: np.ndarray
    ids: np.ndarray
    known: np.ndarray


def _objects(case: Case, cuts: Cuts) -> np.ndarray:
    """Without those that lie mostly where the labels are unknown."""
    ids = number(mark(case.inside, case.core, cuts), cuts.min_size)
    if case.known.all():
        return ids
    areas = np.bincount(ids.ravel())
    judged = 2 * np.bincount(ids[case.known], minlength=len(areas)) > areas
    return ids * (judged[ids] & case.known)


def tune(cases: Sequence[Case], start: Cuts) -> dict[str, float]:
    """The best cuts near `start`, by their names, and the scores that they give."""
    truths = [case.ids for case in cases]

    @functools.cache
    def scores(cuts: Cuts) -> dict[str, float]:
        found = [_objects(case, cuts) for case in cases]
        counts = np.sum([confusion(a > 0, b > 0) for a, b in zip(found, truths, strict=True)], 0)
        objects = object_scores(found, truths)
        pixels = pixel_scores(Confusion(*counts))
        return {
            "instance_f1": objects["instance_f1"],
            "ctc_seg": objects["ctc_seg"],
            "object_jaccard": float(pixels["jaccard"]),
        }

    def merit(cuts: Cuts) -> float:
        return float(np.mean(list(scores(cuts).values())))

    size, best = start.min_size, start
    ladders = {
        "core_threshold": ((0.7, 0.85, 0.93), (0.3, 0.15)),
        "threshold": ((0.65, 0.8), (0.35, 0.2)),
        "min_size": ((1.5 * size, 2 * size), (size / 2, size / 4)),
    }
    for name, directions in ladders.items():
        here = best
        for values in directions:
            for steps, value in enumerate(values, start=1):
                trial = here._replace(**{name: value})
                if merit(trial) > max(merit(best), merit(here) + steps * _LEAST_GAIN):
                    best = trial
                elif merit(trial) < merit(here):
                    break
    return best._asdict() | {f"val_{name}": score for name, score in scores(best).items()}
