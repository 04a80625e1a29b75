"""Choosing the thresholds and the smallest object that score best on labelled frames."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from siamjax.imaging.objects import WHOLE_FRAME, Beyond, Cuts, mark, number
from siamjax.metrics import Confusion, confusion, object_scores, pixel_scores

# A few objects favour some setting by chance, so each step away from the start must gain this,
# divided by the root of their number; and more on frames that were trained on.
_LEAST_GAIN, _LEAST_IF_SEEN = 0.04, 0.15
_TOO_FEW = 20  # Pixels; smaller finds are more often false than true, unless all objects are tiny.


class Case(NamedTuple):
    """A window's probabilities of lying in an object and in a core, and its truth."""

    inside: np.ndarray
    core: np.ndarray
    ids: np.ndarray
    known: np.ndarray
    beyond: Beyond = WHOLE_FRAME


def _objects(case: Case, cuts: Cuts) -> np.ndarray:
    """Without those that lie mostly where the labels are unknown."""
    ids = number(mark(case.inside, case.core, cuts), cuts.min_size, cuts.margin, case.beyond)
    if case.known.all():
        return ids
    areas = np.bincount(ids.ravel())
    judged = 2 * np.bincount(ids[case.known], minlength=len(areas)) > areas
    return ids * (judged[ids] & case.known)


def starting_cuts(areas: np.ndarray) -> Cuts:
    """The cuts that suit most data, with a smallest object well below the small labelled ones."""
    small, typical = np.percentile(areas, (2, 50))
    trust = len(areas) / (len(areas) + 4)  # A few objects say little of how small others are.
    return Cuts(min_size=float(max(trust * small / 2, min(_TOO_FEW, typical / 8))))


def _scores(cases: Sequence[Case], cuts: Cuts) -> dict[str, float]:
    found, truths = [_objects(case, cuts) for case in cases], [case.ids for case in cases]
    counts = np.sum([confusion(a > 0, b > 0) for a, b in zip(found, truths, strict=True)], 0)
    objects = object_scores(found, truths)
    return {
        "val_instance_f1": objects["instance_f1"],
        "val_ctc_seg": objects["ctc_seg"],
        "val_foreground_jaccard": float(pixel_scores(Confusion(*counts))["jaccard"]),
    }


def with_margin(cases: Sequence[Case], cuts: Cuts, margin: float) -> Cuts:
    """`cuts` with this margin, if objects are found in it that the labels leave out."""
    return max(
        (cuts, cuts._replace(margin=margin)), key=lambda c: _scores(cases, c)["val_instance_f1"]
    )


def tune(cases: Sequence[Case], start: Cuts, *, unseen: bool = True) -> dict[str, float]:
    """The best cuts near `start`, by their names, and the scores of `start`.

    Those of the best would flatter it, since these very frames chose them.
    """
    count = sum(np.count_nonzero(np.bincount(case.ids.ravel())[1:]) for case in cases)
    gain = (_LEAST_GAIN if unseen else _LEAST_IF_SEEN) / count**0.5
    scores = functools.cache(functools.partial(_scores, cases))

    def merit(cuts: Cuts) -> float:
        return float(np.mean(list(scores(cuts).values())))

    size, best = start.min_size, start
    ladders = {
        "core_threshold": ((0.85, 0.93), (0.5, 0.3, 0.15)),
        "threshold": ((0.65, 0.8), (0.35, 0.2)),
        "min_size": ((1.5 * size, 2 * size), (size / 2, size / 4)),
    }
    for name, directions in ladders.items():
        here = best
        for values in directions:
            for steps, value in enumerate(values, start=1):
                trial = here._replace(**{name: value})
                if merit(trial) > max(merit(best), merit(here) + steps * gain):
                    best = trial
                elif merit(trial) < merit(here):
                    break
    return best._asdict() | scores(start)
