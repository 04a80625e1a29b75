"""What the values of a label image mean, and how much each pixel counts in the loss."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from skimage import measure

from siamjax.errors import InputError
from siamjax.io.stack import Stack

MAX_CLASSES = 32


def label_values(stack: Stack, ignore: int | None = None) -> set[int]:
    """The values in a stack of labels. Refuses a grey picture, whose levels are no labels."""
    frames, found = stack.frames, np.unique(stack.frames)
    if (found % 1 != 0).any():
        raise InputError(f"{stack.name} holds fractions, but labels must be whole numbers.")
    values = set(map(int, found)) - {ignore}
    if len(values) > MAX_CLASSES or (len(values) > 3 and max(values) - min(values) >= 100):
        # Labels fill areas. The greys of a smoothed mask change from one pixel to the next.
        here, below, right = frames[:, :-1, :-1], frames[:, 1:, :-1], frames[:, :-1, 1:]
        grey = (here > min(values)) & (here < max(values))
        if np.count_nonzero(grey & (here == below) & (here == right)) < 0.4 * grey.sum():
            raise InputError(
                f"{stack.name} looks like a grey picture, not like labels: is it an image, a "
                "smoothed mask or a JPEG? Save labels as TIFF or PNG with one value per class, "
                "and probabilities as a float TIFF from 0 to 1."
            )
    return values


def class_values(stacks: Sequence[Stack], ignore: int | None) -> tuple[int, ...]:
    """The label values in rising order; a value's place is its class index."""
    values: set[int] = set()
    for stack in stacks:
        values |= label_values(stack, ignore)
        if len(values) > MAX_CLASSES:
            raise InputError(
                f"{stack.name} brings the labels to {len(values)} different values, but at most "
                f"{MAX_CLASSES} classes are allowed. Give one value per class, not per object."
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
        ridge_weight: Added, on average, on the middle line of a membrane between two different
            cells. Larger cells get more, since merging them does more harm.
        edge_weight: The weight along the membranes' edges, whose exact place is arbitrary.
    """
    weights = np.ones(membrane.shape, np.float32)
    edges = ndimage.binary_dilation(membrane, iterations=2) & ndimage.binary_dilation(cells)
    weights[edges] = edge_weight
    if not ridge_weight or not cells.any():
        return weights
    nearest = ndimage.distance_transform_edt(~cells, return_distances=False, return_indices=True)
    owner = ndimage.label(cells)[0][tuple(nearest)]
    ridge = membrane & (ndimage.maximum_filter(owner, 3) != ndimage.minimum_filter(owner, 3))
    if ridge.any():
        area = np.bincount(owner.ravel())[owner].astype(np.float32)
        harm = np.cbrt(ndimage.maximum_filter(area, 3) * ndimage.minimum_filter(area, 3))[ridge]
        weights[ridge] = 1 + ridge_weight * harm / harm.mean()
    return weights


def separate_cells(mask: np.ndarray, ignore: int | None = None) -> np.ndarray:
    """Number the cells of a 2-D instance or binary mask: the connected parts of each value.

    The background is 0. In a mask of two values it is the other one, if a single piece of that
    holds most of the image and of its border; without a 0 it is otherwise the lower.
    """
    known = mask != ignore
    values, background = np.unique(mask[known]), 0
    if len(values) < 2 and known.all():
        return np.zeros(mask.shape, np.int32)
    if len(values) == 2 and known.all():
        pieces = measure.label(mask == values[1], connectivity=1)
        largest = pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()
        border = np.concatenate([largest[0], largest[-1], largest[:, 0], largest[:, -1]])
        background = values[int(largest.mean() > 0.5 and border.mean() > 0.75)]
    ids = np.where(known & (mask != background), np.searchsorted(values, mask) + 1, 0)
    # In a binary mask, a line of diagonal steps is enough to part two cells.
    return np.asarray(measure.label(ids, connectivity=1 if len(values) <= 2 else 2), np.int32)
