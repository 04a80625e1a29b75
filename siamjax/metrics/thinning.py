"""Border thinning exactly as the ISBI 2012 challenge's scoring script does it.

The script floods the border from the cells through a first-in-first-out queue, so its result
depends on the order of single pixels. That order follows from the geometry alone, which lets
each wave of the flood be handled as one array.
"""

import numpy as np
from scipy import ndimage

_UNQUEUED = np.iinfo(np.int32).max


def _only_label(labels: np.ndarray) -> np.ndarray:
    """For each column of `(4, n)` labels, the one label among zeros, or 0 for none or several."""
    highest = labels.max(axis=0)
    return highest * ((labels == highest) | (labels == 0)).all(axis=0)


def thin_borders(cells: np.ndarray) -> np.ndarray:
    """Grow the 4-connected parts of a 2-D boolean mask until only lines (0) separate them."""
    parts, count = ndimage.label(cells)
    if count <= 1:
        return np.ones(cells.shape, np.int32)
    # Transposed, since the script scans column by column, and framed, to spare bounds checks.
    framed = np.pad(parts.T, 1)
    labels = framed.ravel()
    height = framed.shape[1]
    steps = np.array([-height, -1, height, 1])[:, None]  # left, up, right, down
    place = np.pad(np.where(cells.T, np.int32(-1), np.int32(_UNQUEUED)), 1, constant_values=-1)
    touching = np.zeros(framed.shape, bool)
    cell = framed > 0
    touching[1:-1, 1:-1] = cell[:-2, 1:-1] | cell[2:, 1:-1] | cell[1:-1, :-2] | cell[1:-1, 2:]
    wave = np.flatnonzero(touching & ~cell)
    place = place.ravel()  # Each pixel's place in the queue

    queued = 0
    while wave.size:
        place[wave] = np.arange(queued, queued + wave.size)
        queued += wave.size
        # A pixel sees the labels of neighbours that left the queue before it. Those in its own
        # wave may still change, so pixels behind a changed one are decided again.
        undecided = wave
        while undecided.size:
            around = undecided + steps
            theirs, own = place[around], place[undecided]
            decided = _only_label(labels[around] * (theirs < own))
            changed = decided != labels[undecided]
            labels[undecided] = decided
            undecided = around[changed & (theirs > own) & (theirs != _UNQUEUED)]
            undecided = _first_occurrences(undecided, labels.size)
        around = (wave + steps).T.ravel()
        wave = _first_occurrences(around[place[around] == _UNQUEUED], labels.size)
    return labels.reshape(framed.shape)[1:-1, 1:-1].T


def _first_occurrences(pixels: np.ndarray, size: int) -> np.ndarray:
    """`pixels`, all below `size`, in their order and without repeats; no sorting needed."""
    order = np.arange(pixels.size, dtype=np.int32)
    first = np.empty(size, np.int32)
    first[pixels] = pixels.size
    np.minimum.at(first, pixels, order)
    return pixels[first[pixels] == order]
