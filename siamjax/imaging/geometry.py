"""Masks and their outlines. An outline is `(n, 2)` pixels (row, column), each next to the last."""

from typing import Any

import numpy as np
from scipy import ndimage
from skimage import measure, morphology, segmentation


def outline_of(mask: np.ndarray) -> np.ndarray:
    """The outer boundary pixels of a mask's largest part, counter-clockwise on screen."""
    padded = np.pad(mask, 1)
    contours = measure.find_contours(
        padded, 0.5, fully_connected="high", positive_orientation="high"
    )
    # Each point of a contour lies halfway between a pixel of the mask and one outside it.
    points = max(contours, key=signed_area)[:-1]
    low, high = np.floor(points).astype(int), np.ceil(points).astype(int)
    pixels = np.where(padded[tuple(low.T)][:, None], low, high) - 1
    moved = (pixels != np.roll(pixels, 1, axis=0)).any(axis=1)
    return pixels[moved] if moved.any() else pixels[:1]


def signed_area(outline: np.ndarray) -> float:
    """The area of a closed polygon: positive if it runs counter-clockwise on screen."""
    rows, cols = outline.T
    return float(rows @ np.roll(cols, -1) - cols @ np.roll(rows, -1)) / 2


def fill(outline: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corner of a closed outline's box, and in that box its mask, boundary included."""
    corner = outline.min(axis=0)
    mask = np.zeros(np.ptp(outline, axis=0) + 1, bool)
    mask[tuple((outline - corner).T)] = True
    return corner, ndimage.binary_fill_holes(mask)


def cut_at_neck(mask: np.ndarray, points: np.ndarray, narrowing: float = 0.15) -> np.ndarray:
    """The side of the second of two points, if a neck of the mask parts them; else nothing.

    Each side must be wider than the neck by `narrowing` of the mask's greatest width, and hold a
    fifth of it.
    """
    depth = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
    # Each peak is flattened by that much, so those with a lesser dip between them become one.
    flat = morphology.reconstruction(depth - narrowing * depth.max(), depth)
    peaks = measure.label(morphology.local_maxima(flat) & mask)
    basins, places = segmentation.watershed(-depth, peaks, mask=mask), np.argwhere(mask)
    first, second = (basins[tuple(places[np.hypot(*(places - p).T).argmin()])] for p in points)
    side = segmentation.watershed(-depth, (peaks == first) + 2 * (peaks == second), mask=mask) == 2
    return np.asarray(side & (0.2 < side.sum() / mask.sum() < 0.8))


def tangled_share(outline: np.ndarray) -> float:
    """The share of a closed outline's inside that it does not circle once, counter-clockwise.

    It is 0 for a simple outline, and above 0 for one with a loop or a figure of eight.
    """
    corner, inside = fill(outline)
    here = outline - corner
    there = np.roll(here, -1, axis=0)
    inside[tuple(here.T)] = False
    # A step between two rows changes the winding number of the upper row's pixels to its right.
    upper = np.where(here[:, :1] < there[:, :1], here, there)
    changes = np.zeros(inside.shape, int)
    np.add.at(changes, tuple(upper.T), there[:, 0] - here[:, 0])
    return float((changes.cumsum(axis=1)[inside] != 1).sum() / max(inside.sum(), 1))


def centre_and_radius(weights: Any, coords: Any) -> tuple[Any, Any]:
    """Where a 2-D mask lies on the grid `coords`, and how far it spreads. NumPy or JAX.

    The radius is the fourth root of the mean fourth power of the distance from the centroid:
    0.76 of a disc's radius. It minds long arms more than the area does, and specks less than a
    bounding box.
    """
    weights = weights / (weights.sum() + 1e-9)
    centre = (weights * coords).sum(axis=(1, 2))
    squares = ((coords - centre[:, None, None]) ** 2).sum(axis=0)
    return centre, (weights * squares**2).sum() ** 0.25
