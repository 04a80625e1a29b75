"""What the values of a label image mean, and how much each pixel counts in the loss."""

import contextlib
import statistics
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import ndimage
from skimage import measure

from siamjax.errors import InputError
from siamjax.io.stack import Stack

MAX_CLASSES = 32


def _are_instances(frames: np.ndarray) -> bool:
    """Whether each value lies in about one place. A picture's greys recur all over it."""
    ids = pieces = seams = area = 0
    for frame in frames:
        grey = (frame > 0) & (frame < frame.max())
        framed = np.pad(frame, 1)
        left, up = framed[1:-1, :-2], framed[:-2, 1:-1]
        before = (left, up, framed[:-2, :-2], framed[:-2, 2:])
        firsts = frame[np.all([frame != other for other in before], axis=0) & grey]
        ids, pieces = ids + np.unique(firsts).size, pieces + firsts.size
        seams += sum(int((grey & (other > 0) & (other != frame)).sum()) for other in (left, up))
        area += int(grey.sum())
    # 16-bit greys seldom recur, but nearly every pixel differs from both of these neighbours.
    return pieces == ids > 0 or (0 < pieces <= 4 * ids and seams <= 1.5 * area)


def _fills_areas(frames: np.ndarray, low: int, high: int) -> bool:
    """Labels do. The greys of a smoothed mask change from one pixel to the next."""
    here, below, right = frames[:, :-1, :-1], frames[:, 1:, :-1], frames[:, :-1, 1:]
    grey = (here > low) & (here < high)
    return bool(np.count_nonzero(grey & (here == below) & (here == right)) >= 0.4 * grey.sum())


def label_values(
    frames: np.ndarray, name: str, ignore: int | None = None, *, expect_ids: bool = False
) -> set[int]:
    """The values in `(frames, height, width)`. Refuses a grey picture, whose levels are none."""
    found, areas = np.unique(frames, return_counts=True)
    if (found % 1 != 0).any():
        raise InputError(f"{name} holds fractions, but labels must be whole numbers.")
    values = set(map(int, found)) - {ignore}
    many = len(values) > MAX_CLASSES or (len(values) > 3 and max(values) - min(values) >= 100)
    if many and not _fills_areas(frames, min(values), max(values)):
        # A plainly shaped mask, once smoothed, shows only in the plateau of its highest value.
        plateau = not expect_ids and 20 * areas[-1] > areas[1:].sum()
        if plateau or not _are_instances(frames):
            raise InputError(
                f"{name} looks like a grey picture, not like labels: is it an image, a "
                "smoothed mask or a JPEG? Save labels as TIFF or PNG with one value per class, "
                "and probabilities as a float TIFF from 0 to 1."
            )
    return values


def is_probability(stack: Stack) -> bool:
    """Whether a prediction holds probabilities, rather than labels."""
    if stack.dtype.kind != "f":
        return False
    frames = stack.frames
    if frames.min() >= 0 and frames.max() <= 1 + 1e-6:
        return True
    if (frames % 1).any():
        raise InputError(
            f"{stack.name} holds fractions from {frames.min():g} to {frames.max():g}. "
            "Give probabilities from 0 to 1, or whole-numbered labels."
        )
    return False


def foreground_is_membrane(
    foreground: Sequence[np.ndarray] | np.ndarray, background: Sequence[np.ndarray] | np.ndarray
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


def object_values(
    mask: np.ndarray, ignore: int | None = None, name: str = "A mask", usual: int | None = None
) -> tuple[np.ndarray, int]:
    """The values of a 2-D mask, and that of its background.

    The background is 0, or else a value of which a single piece holds most of the image and of
    its border. In a mask of two values without either, it is the lower. The `usual`
    background of the frames beside it needs only to be the commonest, with a piece of a fifth.
    """
    known = mask != ignore
    values, areas = np.unique(mask[known], return_counts=True)
    if len(values) < 2 and known.all():
        return values, int(values[0])
    background = values[0] if len(values) == 2 else 0
    sure = background == 0 or known.all()
    if values.size and ((commonest := values[areas.argmax()]) != background or not sure):
        pieces = measure.label(mask == commonest, connectivity=1)
        largest = pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()
        border = known.copy()
        border[1:-1, 1:-1] = False
        surrounds = largest.mean() > 0.5 and largest[border].sum() > 0.75 * border.sum()
        if surrounds or (commonest == usual and largest.mean() > 0.2):
            background, sure = commonest, True
    if not sure:
        raise InputError(
            f"{name} has the values {values.tolist()} beside the ignored {ignore}, and either may "
            "be the background. Save the background as 0, and unknown pixels as another value."
        )
    return values, int(background)


def usual_background(masks: Iterable[np.ndarray], ignore: int | None) -> int | None:
    """That of most of these 2-D masks. Blank and ambiguous ones have no say."""
    votes = []
    for mask in masks:
        with contextlib.suppress(InputError):
            values, background = object_values(mask, ignore)
            votes += [background] * (len(values) > 1)
    return statistics.mode(votes) if votes else None


def separate_cells(
    mask: np.ndarray, ignore: int | None = None, name: str = "A mask", usual: int | None = None
) -> np.ndarray:
    """Number the cells of a 2-D instance or binary mask: the connected parts of each value."""
    values, background = object_values(mask, ignore, name, usual)
    ids = np.where((mask != ignore) & (mask != background), np.searchsorted(values, mask) + 1, 0)
    # In a binary mask, a line of diagonal steps is enough to part two cells.
    return np.asarray(measure.label(ids, connectivity=1 if len(values) <= 2 else 2), np.int32)


def marked_objects(mask: np.ndarray, name: str) -> list[int]:
    """The values of a 2-D mask's objects, each of which may have several parts."""
    return sorted(label_values(mask[None], name) - {object_values(mask)[1]})
