"""The DAVIS benchmark's region similarity J and contour accuracy F (Perazzi et al. 2016)."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy import spatial

from siamjax.metrics.pixels import confusion, pixel_scores

THESIS = ("f1", "recall", "precision", "fpr", "accuracy")  # Its other five metrics
_KINDS = ("mean", "recall", "decay")
NUMBERS = (
    *(f"davis_{score}_{kind}" for score in "jf" for kind in _KINDS),
    "davis_jf_mean",
    *(f"video_{name}" for name in THESIS),
)
_OTHERS = ("", "_mean_per_object", "_per_object_per_frame")
NAMES = (*NUMBERS, *(f"davis_{score}{kind}" for score in "jf" for kind in _OTHERS))

Track = dict[str, np.ndarray]  # One object's scores, each with a value for every frame


def _boundary(mask: np.ndarray) -> np.ndarray:
    """The pixels that differ from their right, lower or lower right neighbour."""
    wider = np.pad(mask, (0, 1), "edge")
    return np.argwhere(
        (mask != wider[:-1, 1:]) | (mask != wider[1:, :-1]) | (mask != wider[1:, 1:])
    )


def contour_accuracy(predicted: np.ndarray, truth: np.ndarray) -> float:
    """F of two 2-D masks. Boundaries match within 0.8% of the diagonal."""
    ours, theirs = (_boundary(np.asarray(mask, bool)) for mask in (predicted, truth))
    if not (len(ours) and len(theirs)):
        return float(len(ours) == len(theirs))
    reach = math.ceil(0.008 * math.hypot(*truth.shape))
    precision, recall = (
        np.mean(spatial.KDTree(b).query(a, distance_upper_bound=reach + 1)[0] <= reach)
        for a, b in ((ours, theirs), (theirs, ours))
    )
    return float(2 * precision * recall / (precision + recall or 1))


def track_scores(predicted: Iterable[np.ndarray], truth: Iterable[np.ndarray]) -> Track:
    """`j`, `f` and the thesis's metrics, from one object's masks in each frame of a video."""
    rows = []
    for ours, theirs in zip(predicted, truth, strict=True):
        pixels = pixel_scores(confusion(np.asarray(ours, bool), np.asarray(theirs, bool)))
        rows.append([pixels["jaccard"], contour_accuracy(ours, theirs), *map(pixels.get, THESIS)])
    return dict(zip(("j", "f", *THESIS), np.array(rows, float).T, strict=True))


def _statistics(values: np.ndarray) -> tuple[float, float, float]:
    """The mean, the share above one half, and the fall from the first quarter to the last."""
    edges = np.floor(np.linspace(0, len(values) - 1, 5) + 0.5).astype(int)
    decay = values[: edges[1] + 1].mean() - values[edges[3] :].mean()
    return values.mean(), (values > 0.5).mean(), decay


def davis_scores(tracks: Sequence[Track]) -> dict[str, Any]:
    """All of `NAMES`, as means over objects. Only `davis_j` and `davis_f` count every frame.

    The others leave out a video's first and last, so they need videos of three frames or more.
    """
    scores: dict[str, Any] = {}
    for name in "jf":
        scores[f"davis_{name}"] = float(np.mean([track[name].mean() for track in tracks]))
        scores[f"davis_{name}_per_object_per_frame"] = [track[name].tolist() for track in tracks]
    if min(len(track["j"]) for track in tracks) < 3:
        return scores
    for name in "jf":
        found = np.array([_statistics(track[name][1:-1]) for track in tracks])
        scores |= {
            f"davis_{name}_{k}": float(x) for k, x in zip(_KINDS, found.mean(0), strict=True)
        }
        scores[f"davis_{name}_mean_per_object"] = found[:, 0].tolist()
    for name in THESIS:
        scores[f"video_{name}"] = float(np.mean([track[name][1:-1].mean() for track in tracks]))
    return scores | {"davis_jf_mean": (scores["davis_j_mean"] + scores["davis_f_mean"]) / 2}
