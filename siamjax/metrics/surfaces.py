"""Distances between the surfaces of two masks, as MedPy defines them."""

from collections.abc import Sequence

import numpy as np
from scipy import spatial

from siamjax.errors import InputError

NAMES = ("hd", "hd95", "assd", "asd_pred_to_truth", "asd_truth_to_pred")


def _surface(mask: np.ndarray) -> np.ndarray:
    """The pixels of a mask that have a face neighbour outside it or beyond the image."""
    core = (slice(1, -1),) * mask.ndim
    enclosed = mask[core].copy()
    for axis in range(mask.ndim):
        for side in (slice(None, -2), slice(2, None)):
            enclosed &= mask[(*core[:axis], side, *core[axis + 1 :])]
    surface = mask.copy()
    surface[core] ^= enclosed
    return surface


def _points(mask: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return np.stack(np.unravel_index(np.flatnonzero(mask), mask.shape), axis=1) * steps


def _distances(source: np.ndarray, target: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """From each pixel of one surface to the nearest of another, in no particular order."""
    # The tree is asked only once, so balancing it would cost more than it saves.
    tree = spatial.KDTree(_points(target, steps), balanced_tree=False, compact_nodes=False)
    apart = tree.query(_points(source & ~target, steps))[0]
    return np.concatenate([apart, np.zeros(np.count_nonzero(source & target))])


def surface_distances(
    predicted: np.ndarray, truth: np.ndarray, *, spacing: Sequence[float] | None = None
) -> dict[str, float]:
    """All distances in `NAMES` between two masks, both 2-D or both 3-D, and neither empty.

    Args:
        predicted: True or nonzero in the foreground.
        truth: The same, of the same shape.
        spacing: The size of a pixel along each axis of the arrays; 1 by default.
    """
    predicted, truth = np.asarray(predicted, bool), np.asarray(truth, bool)
    if predicted.shape != truth.shape or truth.ndim not in (2, 3):
        raise InputError(
            f"The prediction has the shape {predicted.shape} and the truth {truth.shape}. "
            "Give two 2-D or 3-D masks of the same shape."
        )
    steps = np.ones(truth.ndim) if spacing is None else np.asarray(spacing, float)
    if steps.shape != (truth.ndim,) or not (np.isfinite(steps) & (steps > 0)).all():
        raise InputError(
            f"--spacing needs two positive numbers (Y,X) for frames, or three (Z,Y,X) with "
            f"--volume, but is {steps.tolist()} for a {truth.ndim}-D image."
        )
    for name, mask in (("prediction", predicted), ("truth", truth)):
        if not mask.any():
            raise InputError(f"The {name} is empty, so it has no surface to measure distances to.")
    ours, theirs = _surface(predicted), _surface(truth)
    there, back = _distances(ours, theirs, steps), _distances(theirs, ours, steps)
    both = np.concatenate([there, back])
    values = both.max(), np.percentile(both, 95), both.mean(), there.mean(), back.mean()
    return dict(zip(NAMES, map(float, values), strict=True))
