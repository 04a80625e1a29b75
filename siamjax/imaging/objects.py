"""From probabilities to separate objects: each core is one, and grows to fill its surroundings."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage, sparse

_CORE = 2  # The mark of a core; that of the rest of an object is 1.
_BAND = 2**22  # Pixels per operation whose temporary arrays are wider than the ids

# How far a frame extends beyond a window of it: above, to the left, below and to the right
Beyond = tuple[int, int, int, int]
WHOLE_FRAME: Beyond = (0, 0, 0, 0)


class Cuts(NamedTuple):
    """Where probabilities become objects.

    Attributes:
        threshold: A pixel belongs to some object if that has a higher probability.
        core_threshold: The same for an object's core, which no other object touches.
        min_size: Objects of fewer pixels are dropped.
        margin: So are those that lie wholly within this many pixels of the frame's edge.
    """

    threshold: float = 0.5
    core_threshold: float = 0.7
    min_size: float = 10
    margin: float = 0


def mark(inside: np.ndarray, core: np.ndarray, cuts: Cuts) -> np.ndarray:
    """One byte per pixel, from the two probabilities. It is all that `number` needs of a tile."""
    found = inside > cuts.threshold
    return found.view(np.uint8) + (found & (core > cuts.core_threshold))


def _bands(flat: np.ndarray) -> Iterator[np.ndarray]:
    return (flat[start : start + _BAND] for start in range(0, flat.size, _BAND))


def _keep(ids: np.ndarray, count: int, least: float, wanted: ArrayLike = True) -> int:
    """Renumber flat ids in place, without small and unwanted ones. Returns how many are left."""
    areas = np.zeros(count + 1, int)
    for band in _bands(ids):
        found = np.bincount(band)
        areas[: len(found)] += found
    kept = (areas >= max(least, 1)) & np.asarray(wanted)
    kept[0] = False
    if not kept[1:].all():
        numbers = (kept.cumsum() * kept).astype(ids.dtype)
        for band in _bands(ids):
            band[:] = numbers[band]
    return int(kept.sum())


def _free(ids: np.ndarray, marks: np.ndarray) -> Iterator[np.ndarray]:
    """Band by band, the places that lie in some object but have no id yet."""
    for index, (own, marked) in enumerate(zip(_bands(ids), _bands(marks), strict=True)):
        yield np.flatnonzero((own == 0) & (marked > 0)) + index * _BAND


def _beside(places: np.ndarray, width: int, size: int) -> list[np.ndarray]:
    """The four neighbours of flat places. At the frame's edge a place is its own neighbour."""
    cols = places % width
    return [
        places - (cols > 0),
        places + (cols < width - 1),
        places - width * (places >= width),
        places + width * (places < size - width),
    ]


def _grow(ids: np.ndarray, marks: np.ndarray, width: int) -> None:
    """Give each marked pixel the id that is nearest along marked pixels."""
    fronts = []
    for free in _free(ids, marks):
        around = np.concatenate(_beside(free, width, ids.size))
        fronts.append(np.unique(around[ids[around] > 0]))
    while fronts:
        reached = []
        for front in fronts:
            new = []
            for beside in _beside(front, width, ids.size):
                free = (ids[beside] == 0) & (marks[beside] > 0)
                ids[beside[free]] = ids[front[free]]
                new.append(beside[free])
            reached.append(np.concatenate(new))
        fronts = [front for front in reached if front.size]


def _number_the_rest(ids: np.ndarray, marks: np.ndarray, width: int, count: int) -> int:
    """Parts too thin to have a core are objects too. Returns the highest id."""
    free = np.concatenate(list(_free(ids, marks)))
    if not free.size:
        return count
    beside = np.concatenate(_beside(free, width, ids.size)[::2])
    here, there = np.tile(np.arange(free.size), 2), np.searchsorted(free, beside)
    joined = free[there] == beside
    links = np.ones(joined.sum(), bool), (here[joined], there[joined])
    more, parts = sparse.csgraph.connected_components(sparse.coo_array(links, (free.size,) * 2))
    ids[free] = count + 1 + parts
    return count + int(more)


def depths(ids: np.ndarray, beyond: Beyond = WHOLE_FRAME) -> np.ndarray:
    """For each id from 1, how far it reaches in from the frame's nearest edge; NaN if absent."""
    top, left, bottom, right = beyond
    height, width = np.add(ids.shape, (bottom, right)).tolist()
    return np.array(
        [
            min(top + box[0].stop, left + box[1].stop, height - box[0].start, width - box[1].start)
            if box
            else np.nan
            for box in ndimage.find_objects(ids)
        ]
    )


def number(
    marks: np.ndarray, min_size: float, margin: float = 0, beyond: Beyond = WHOLE_FRAME
) -> np.ndarray:
    """The ids of a whole frame's `mark`s, from 1 without gaps. It needs 5 bytes per pixel more."""
    labelled, count = ndimage.label(marks == _CORE, output=np.uint32)
    ids, flat, width = labelled.ravel(), marks.ravel(), marks.shape[1]
    count = _keep(ids, count, min_size / 4)  # A speck of core must not split an object.
    _grow(ids, flat, width)
    count = _number_the_rest(ids, flat, width, count)
    size = np.add(marks.shape, beyond[:2]) + beyond[2:]
    margin = min(margin, size.min() / 8)  # A small crop is not all margin.
    _keep(ids, count, min_size, np.append(0, depths(labelled, beyond)) > margin if margin else True)
    return np.asarray(labelled)
