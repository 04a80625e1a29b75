"""What the values of a label image mean, and how much each pixel counts in the loss."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from siamjax.errors import InputError
from siamjax.io.stack import Stack

MAX_CLASSES = 32


def class_values(stacks: Sequence[Stack], ignore: int | None) -> tuple[int, ...]:
    """The label values in rising order; a value's place is its class index."""
    values: set[int] = set()
    for stack in stacks:
        found = np.unique(stack.frames)
        if (found % 1 != 0).any():
            raise InputError(f"{stack.name} holds fractions. Labels must be whole numbers.")
        values |= set(map(int, found)) - {ignore}
        if len(values) > MAX_CLASSES:
            raise InputError(
                f"{stack.name} brings the labels to {len(values)} different values, but at most "
                f"{MAX_CLASSES} classes are allowed. If it is an image, holds object ids, or was "
                "smoothed or saved as JPEG, save a mask with one value per class as TIFF or PNG."
            )
    if len(values) < 2:
        raise InputError(
            f"The labels ({stacks[0].name}) hold only the values {sorted(values)}. "
            "Mark at least two classes."
        )
    return tuple(sorted(values))


def foreground_is_membrane(
    foreground: Sequence[np.ndarray], background: Sequence[np.ndarray]
) -> bool:
    """Whether 2-D masks mark membranes, rather than the cells between them as ISBI's do.

    Membranes cover the smaller part of a picture and cut the rest into more pieces than they
    have themselves. Scattered objects on a background do the first only.
    """
    if sum(map(np.count_nonzero, foreground)) >= sum(map(np.count_nonzero, background)):
        return False
    own = sum(ndimage.label(mask, np.ones((3, 3)))[1] for mask in foreground)
    return bool(sum(ndimage.label(mask)[1] for mask in background) > own > 0)


def boundary_weights(
    membrane: np.ndarray, cells: np.ndarray, *, ridge_weight: float, edge_weight: float
) -> np.ndarray:
    """Loss weights that favour the pixels which decide whether two cells merge.

    Args:
        membrane: 2-D mask of the membranes.
        cells: 2-D mask of the other labelled pixels.
        ridge_weight: Added on the middle line of a membrane between two different cells.
        edge_weight: Factor beside the membranes' edges, whose exact place is arbitrary.
    """
    weights = np.ones(membrane.shape, np.float32)
    if edge_weight != 1:
        weights[
            ndimage.binary_dilation(membrane, iterations=2) & ndimage.binary_dilation(cells)
        ] = edge_weight
    if ridge_weight and cells.any():
        nearest = ndimage.distance_transform_edt(
            ~cells, return_distances=False, return_indices=True
        )
        owner = ndimage.label(cells)[0][tuple(nearest)]
        ridge = ndimage.maximum_filter(owner, 3) != ndimage.minimum_filter(owner, 3)
        weights[ridge & membrane] = 1 + ridge_weight
    return weights
