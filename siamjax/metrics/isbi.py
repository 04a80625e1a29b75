"""The ISBI 2012 challenge's V_rand and V_info after border thinning."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from siamjax.metrics.thinning import thin_borders

# The challenge's script adds 0.1 again and again; its rounding errors decide ties.
THRESHOLDS = tuple(itertools.accumulate([0.0] + [0.1] * 10))

_FAMILIES = ("v_rand_thin", "v_info_thin")
_VARIANTS = ("", "_split", "_merge", "_slice_mean", "_per_slice", "_per_threshold")
NAMES = tuple(family + variant for family in _FAMILIES for variant in _VARIANTS)


def _compare(truth: np.ndarray, proposal: np.ndarray) -> np.ndarray:
    """(V_rand, V_info) x (score, split, merge) for the segment ids of the scored pixels."""
    scores = np.zeros((2, 3))
    if not truth.size:
        return scores
    inside = proposal > 0
    lines = np.ones(truth.size - np.count_nonzero(inside))  # Each is a segment of its own.
    pairs = truth[inside].astype(np.int64) * (int(proposal.max()) + 1) + proposal[inside]
    sizes = (
        np.bincount(truth),
        np.concatenate([np.bincount(proposal[inside]), lines]),
        np.concatenate([np.unique(pairs, return_counts=True)[1], lines]),
    )
    shares = [size[size > 0] / truth.size for size in sizes]
    a, b, both = ((share**2).sum() for share in shares)
    scores[0] = 2 * both / (a + b), both / a, both / b
    a, b, both = (-(share * np.log(share)).sum() for share in shares)
    if a > 0 and b > 0:
        mutual = a + b - both
        scores[1] = 2 * mutual / (a + b), mutual / b, mutual / a
    return scores


def _score_slice(probability: np.ndarray, cells: np.ndarray) -> np.ndarray:
    truth = ndimage.label(cells)[0][cells]
    probability = probability.astype(np.float32).astype(np.float64)
    by_area: dict[int, np.ndarray] = {}  # The masks are nested, so equal areas are equal masks.
    scores = []
    for threshold in THRESHOLDS:
        mask = probability > threshold
        area = int(np.count_nonzero(mask))
        if area not in by_area:
            by_area[area] = _compare(truth, thin_borders(mask)[cells])
        scores.append(by_area[area])
    return np.stack(scores)


def isbi_scores(
    probability: np.ndarray | Sequence[np.ndarray], cells: np.ndarray | Sequence[np.ndarray]
) -> dict[str, float | list[float]]:
    """All scores in `NAMES` for a slice, or for a stack or list of slices.

    Args:
        probability: In 0..1, high inside cells and low on membranes.
        cells: The truth: nonzero inside cells. Other pixels are not scored.

    Returns:
        For `v_rand_thin` and `v_info_thin`: the challenge's score, which is the mean over
        slices at the best of 11 thresholds; its `_split` and `_merge` parts at that threshold;
        the means `_per_threshold`; each slice scored alone, at its own best threshold
        (`_per_slice`); and the mean of those (`_slice_mean`), which the thesis reports.
    """
    if np.ndim(cells[0]) == 1:
        probability, cells = [np.asarray(probability)], [np.asarray(cells)]
    slices = zip(probability, cells, strict=True)
    scores = np.stack([_score_slice(np.asarray(p), np.asarray(truth) != 0) for p, truth in slices])
    result: dict[str, float | list[float]] = {}
    for family, table in zip(_FAMILIES, np.moveaxis(scores, 2, 0), strict=True):
        means, alone = table.mean(axis=0), table[..., 0].max(axis=1)
        values = (*means[means[:, 0].argmax()], alone.mean(), alone, means[:, 0])
        result |= {family + v: value.tolist() for v, value in zip(_VARIANTS, values, strict=True)}
    return result
