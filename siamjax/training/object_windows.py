"""From windows with ids to windows of background, rims and cores, with what few labels lack.

A handful of images seldom shows touching objects, an empty field or a blank border, so those are
made up from what there is.
"""

import numpy as np
from scipy import ndimage

from siamjax.data.dataset import CORE, RIM
from siamjax.imaging.scaling import scale_frame
from siamjax.training.feed import Window

_RIM, _SEAM = 1, 2  # Pixels from the background, and from another object, that are no core
_MARGIN = 3  # A pasted object brings this much of its surroundings.
_MOST_HIDDEN = 0.3
_MOST_WEIGHT = 8  # Of a small object's pixels
_BORDERED = 0.15  # The share of the windows with a blank border


def _extent(mask: np.ndarray, direction: np.ndarray) -> tuple[np.ndarray, float]:
    """A mask's centre, and how far it reaches from there along a line."""
    points = np.argwhere(mask)
    centre = points.mean(axis=0)
    along, across = np.array([direction, direction[::-1] * (1, -1)]) @ (points - centre).T
    return centre, float(along[abs(across) <= abs(across).min() + 2].max()) + 0.5


def _paste(
    window: Window,
    source: Window,
    host: tuple[int, tuple],
    guest: tuple[int, tuple],
    rng: np.random.Generator,
) -> None:
    """Press a copy of the object `guest` of `source` against the object `host` of `window`."""
    ids, turns, flip = window.labels, int(rng.integers(4)), rng.choice((1, -1))
    box = tuple(slice(max(side.start - _MARGIN, 0), side.stop + _MARGIN) for side in guest[1])
    theirs, *pixels = (np.rot90(a[box], turns)[::flip] for a in (source.labels, *source.frames))
    mask, angle = theirs == guest[0], rng.uniform(0, 2 * np.pi)
    direction = np.array([np.sin(angle), np.cos(angle)])
    start, out = _extent(source.labels[host[1]] == host[0], direction)
    centre, back = _extent(mask, -direction)
    gap = out + back + 1 - rng.uniform(0, 0.6) * min(out, back)
    corner = np.round(start + [s.start for s in host[1]] + gap * direction - centre).astype(int)
    if (corner < 0).any() or (corner + mask.shape > ids.shape).any():
        return
    there = tuple(map(slice, corner, corner + mask.shape))
    below, unknown = ids[there], window.weights[there] == 0
    met, shared = np.unique(below[mask & (below != 0)], return_counts=True)
    others = [np.count_nonzero(below == id) if id != host[0] else 3 * out**2 for id in met]
    if shared.sum() > _MOST_HIDDEN * mask.sum() or (shared > _MOST_HIDDEN * np.array(others)).any():
        return
    if rng.random() < 0.5:
        mask = mask & (below == 0)
    halo = ndimage.binary_dilation(mask, iterations=_MARGIN - 1) & (below == 0) & (theirs == 0)
    cover = ndimage.gaussian_filter((mask | (halo & ~unknown)).astype(np.float32), 0.7)[..., None]
    for frame, part in zip(window.frames, pixels, strict=True):
        frame[there] += cover * (part - frame[there])
    below[mask], window.weights[there][mask] = -host[0], 1


def _crowded(source: Window, share: float, rng: np.random.Generator) -> Window:
    """A copy in which about `share` of the objects have a new neighbour."""
    window = Window(tuple(map(np.copy, source.frames)), source.labels.copy(), source.weights.copy())
    found = [(id, box) for id, box in enumerate(ndimage.find_objects(source.labels), 1) if box]
    whole = [  # One that the frame's edge has cut would teach straight edges.
        (id, box)
        for id, box in found
        if all(s.start > 0 and s.stop < n for s, n in zip(box, source.labels.shape, strict=True))
    ]
    # Small guests are preferred: they are rare, and a merger hides them most easily.
    odds = np.array([1 / sum(s.stop - s.start for s in box) for _, box in whole]) ** 1.5
    for host in found if whole else ():
        if rng.random() < share:
            _paste(window, source, host, whole[rng.choice(len(whole), p=odds / odds.sum())], rng)
    pasted = window.labels < 0  # Each had its host's id, negated.
    window.labels[pasted] = source.labels.max() - window.labels[pasted]
    return window


def _empty(like: Window, percentiles: tuple[float, float], rng: np.random.Generator) -> Window:
    """A field without objects, whose noise the scaling has stretched."""
    shape, frames = like.frames[0].shape, []
    grain, slope = rng.uniform(0, 1), rng.normal(0, 2, 2) * rng.random()
    light = np.tensordot(slope / shape[:2], np.indices(shape[:2]), 1)[..., None]
    for _ in like.frames:
        noise = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), (grain, grain, 0))
        frames.append(scale_frame(noise + light * noise.std(), percentiles))
    return Window(tuple(frames), np.zeros_like(like.labels), np.ones_like(like.weights))


def _blank_a_border(window: Window, rng: np.random.Generator) -> None:
    turns, value = (
        int(rng.integers(4)),
        rng.uniform(-1, 0) if rng.random() < 0.7 else rng.uniform(1, 3),
    )
    depth = rng.integers(min(window.labels.shape) // 4 + 1)
    for array, fill in (
        *((f, value) for f in window.frames),
        (window.labels, 0),
        (window.weights, 1),
    ):
        np.rot90(array, turns)[:depth] = fill


def _classes(window: Window, seam_weight: float, area: float) -> Window:
    ids, inside = window.labels, window.labels > 0
    highest = ndimage.maximum_filter(ids, 2 * _SEAM + 1)
    lowest = ndimage.minimum_filter(np.where(inside, ids, highest.max()), 2 * _SEAM + 1)
    seam = lowest < highest
    core = ndimage.minimum_filter(inside, 2 * _RIM + 1) & ~seam
    labels = np.where(core, CORE, RIM * inside).astype(np.uint8)
    # A small object counts as much as a large one when objects are counted.
    smallness = (area / np.maximum(np.bincount(ids.ravel()), 1)).clip(1, _MOST_WEIGHT**2)
    smallness[0] = 1
    weights = np.sqrt(smallness, dtype=np.float32)[np.where(inside, ids, highest)]
    weights = window.weights * np.maximum(weights, seam * np.float32(seam_weight))
    return Window(window.frames, labels, weights, inside * weights)


def object_windows(
    windows: list[Window],
    rng: np.random.Generator,
    *,
    paste: float,
    seam_weight: float,
    area: float,
    percentiles: tuple[float, float],
) -> list[Window]:
    """The windows to train on, and an empty one. The share `paste` of objects get a neighbour."""
    varied = [_crowded(window, 2 * paste * rng.random(), rng) for window in windows]
    for window in varied:
        if rng.random() < _BORDERED:
            _blank_a_border(window, rng)
    varied.append(_empty(windows[0], percentiles, rng))
    return [_classes(window, seam_weight, area) for window in varied]
