"""From images and masks of objects to what training needs: their scale, ids, and what is known."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage import draw

from siamjax.data.cells import cell_ids, labelled_frames
from siamjax.data.collection import Collection, fingerprint, split_frames
from siamjax.data.dataset import OBJECT_CLASSES, Dataset, Meaning
from siamjax.imaging.objects import depths
from siamjax.imaging.scaling import bin_frame, scale_frame
from siamjax.io.annotations import Frame
from siamjax.streams import OnDemand

_MOST_BINNING = 16
_FEWEST_FOR_MARGIN = 10  # Objects
_REACH = 1.25  # In diameters, how far a cell may extend beyond its flagged trace
_BINS = 24  # Of each feature that tells the background from unlabelled objects


class Census(NamedTuple):
    areas: np.ndarray  # Of the training objects
    margin: float  # No labelled object lies wholly this near to its frame's edge; 0 if unsure.


def _looks_plain(frame: np.ndarray, ids: np.ndarray, diameter: float) -> np.ndarray:
    """Where brightness and texture are common outside the labelled objects, and rare inside."""
    sigma, looks = max(diameter / 16, 1), np.zeros(ids.shape, int)
    smooth = ndimage.gaussian_filter(frame, (sigma, sigma, 0))
    rough = ndimage.gaussian_filter(((frame - smooth) ** 2).sum(axis=-1), 2 * sigma)
    inside = ids > 0
    contrast = smooth[inside].mean(axis=0) - smooth.mean(axis=(0, 1))  # Weighs the channels.
    for feature in (smooth @ contrast, np.log(rough + 1e-6)):
        low, high = np.percentile(feature, (0.5, 99.5))
        edges = np.linspace(low, high, _BINS - 1)
        looks = looks * _BINS + np.searchsorted(edges, feature)
    within, outside = (
        ndimage.gaussian_filter(np.bincount(part, minlength=_BINS**2).reshape(_BINS, -1) / 1.0, 0.7)
        / max(part.size, 1)
        for part in (looks[inside], looks[~inside])
    )
    return np.asarray((within < 0.15 * outside) & (outside > 0.01 * outside.max())).ravel()[looks]


def plain_background(frame: np.ndarray, ids: np.ndarray, diameter: float) -> np.ndarray:
    """Where a scaled frame in which only some objects are labelled surely has none.

    An unlabelled object looks like the labelled ones, so other looks are the background's. A thin
    ring around each labelled object counts too, or nothing would teach where objects end.
    """
    plain = _looks_plain(frame, ids, diameter)
    # The edges of unlabelled objects, and flat places within them, look plain too.
    near = ndimage.uniform_filter(plain.astype(np.float32), max(int(diameter / 3), 3)) > 0.97
    return np.asarray((plain & near) | ndimage.binary_dilation(ids > 0, iterations=2))


def _doubted(marked: Frame, diameter: float) -> tuple[np.ndarray, np.ndarray]:
    """Where a frame's flagged traces and their clicks lie, and how far their cells may reach."""
    region = marked.doubtful()
    for mark in marked.marks.values():
        if mark.flagged and mark.click:
            region[draw.disk(mark.click[::-1], max(diameter / 4, 2), shape=region.shape)] = True
    return region, ndimage.maximum_filter(region, 2 * int(_REACH * diameter) + 1)


def build_instances(
    source: Collection,
    *,
    previous: list[int],
    diameter: float,
    percentiles: tuple[float, float] = (0, 100),
    val_frames: tuple[int, ...] | None = None,
    val_stride: int = 10,
    ignore_label: int | None = None,
    partial: bool = False,
) -> tuple[Dataset, Census]:
    """Prepare frames, binned until their objects are about `diameter` across, and their ids.

    A frame without objects counts as unlabelled, unless it is marked complete. Annotated frames
    that are not so marked are `partial`, and so are the surroundings of flagged traces.
    """
    counted, shallowest = {}, np.inf
    for index, found in labelled_frames(source, ignore_label):
        counted[index] = np.bincount(found.ravel())[1:]
        shallowest = min(shallowest, np.nanmin(depths(found)))
    train, validation = split_frames(list(counted), len(source), val_frames, val_stride)
    areas = np.concatenate([counted[index][counted[index] > 0] for index in train])
    complete = {index for index, marked in source.marked.items() if marked.complete}
    empty = [index for index in complete - set(counted) if not source.marked[index].marks]
    train, labelled = tuple(sorted([*train, *empty])), sorted([*counted, *empty])
    typical = float(2 * np.sqrt(np.median(areas) / np.pi))
    binning = int(np.clip(round(typical / diameter), 1, _MOST_BINNING))

    def middles(array: np.ndarray) -> np.ndarray:
        lines = (np.arange(0, n, binning) + binning // 2 for n in array.shape)
        return array[np.ix_(*map(np.minimum, lines, np.subtract(array.shape, 1)))]

    def known(index: int) -> np.ndarray:
        marked, inside = source.marked.get(index), ids[index] > 0
        usable = np.ones_like(inside) if marked else middles(source.masks[index]) != ignore_label
        sure = np.full_like(inside, not partial and (not marked or marked.complete))
        if marked and any(mark.flagged for mark in marked.marks.values()):
            region, reach = map(middles, _doubted(marked, typical))
            usable, sure = inside | ~region, sure & ~reach
        if inside.any() and not sure.all():
            sure |= plain_background(frames[index], ids[index], typical / binning)
        return np.asarray(usable & sure, np.float32)

    count = len(source)
    frames = OnDemand(
        count, lambda n: bin_frame(scale_frame(source.pixels[n], percentiles), binning)
    )
    ids = OnDemand(count, lambda n: middles(cell_ids(source, n, ignore_label)))
    paired = any(previous[index] != index for index in train)
    meaning = Meaning(source.channels, OBJECT_CLASSES, None, paired, typical, binning)
    used = sorted({*labelled, *(previous[index] for index in labelled)})
    doubts = [
        (index in complete, [(m.rings, m.click) for _, m in sorted(own.marks.items()) if m.flagged])
        for index, own in source.marked.items()
        if index in labelled
    ]
    identity = fingerprint(
        (used, [previous[index] for index in labelled], *doubts),
        (source.pixels[index] for index in used),
        (source.masks[index] for index in labelled),
    )
    weights = OnDemand(count, known)
    dataset = Dataset(source, frames, ids, weights, previous, train, validation, meaning, identity)
    margin = min(shallowest - 1, 0.75 * typical)
    partial = partial or bool(source.marked and not complete)
    enough = len(areas) >= _FEWEST_FOR_MARGIN and margin > 0.2 * typical and not partial
    return dataset, Census(areas, float(margin * enough))


def _debris(frame: np.ndarray, ids: np.ndarray, diameter: float, depth: float) -> np.ndarray:
    """The unlabelled structures that reach well over `depth` into a frame."""
    slack = max(int(diameter / 8), 2)
    free = ~ndimage.maximum_filter(ids > 0, 2 * slack + 1)
    busy = ndimage.binary_opening(free & ~_looks_plain(frame, ids, diameter), iterations=slack)
    parts, _ = ndimage.label(busy)
    deep = np.append(False, depths(parts) > depth + 2 * slack)  # They come with a halo.
    return np.asarray(deep[parts])


def without_margin(dataset: Dataset, margin: float) -> Dataset:
    """The data with its unlabelled pixels near the frames' edges unknown.

    People often leave out the objects that an edge cuts. Taught as background they would be
    learnt by heart, and tuning could not see that they were left out. Debris that reaches further
    in is not among them, and no margin would drop it, so all of it stays background.
    """

    def known(index: int) -> np.ndarray:
        ids, meaning = dataset.labels[index], dataset.meaning
        depth = int(min(margin / meaning.binning, min(ids.shape) / 8))
        used = ndimage.binary_dilation(ids > 0, iterations=4)
        if ids.any():
            assert meaning.diameter
            used |= _debris(dataset.frames[index], ids, meaning.diameter / meaning.binning, depth)
        used[depth : len(ids) - depth, depth : ids.shape[1] - depth] = True
        return np.asarray(dataset.weights[index] * used)

    return dataclasses.replace(dataset, weights=OnDemand(len(dataset.source), known))
