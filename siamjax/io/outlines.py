"""Label images from the outlines that ImageJ and QuPath save."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from siamjax.errors import InputError
from siamjax.io import polygons
from siamjax.io.geojson import geojson_outlines
from siamjax.io.layouts import TIFF
from siamjax.io.polygons import Outline, covered_share, paint, require_within, spans
from siamjax.io.positions import parse_name
from siamjax.io.rois import has_areas, roi_outlines
from siamjax.io.stack import Stack

_ENCLOSED = 0.95  # Not all: QuPath's detections can overhang the annotation that they were cut to.
_FARTHEST = 1e9

log = logging.getLogger(__name__)


def has_outlines(path: Path) -> bool:
    """Whether a file is a TIFF whose ImageJ overlay or selection holds an area."""
    return path.suffix.lower() in TIFF and has_areas(path)


def _checked_box(outline: Outline, image: Stack) -> np.ndarray:
    height, width, _ = image.frame_shape
    left, top, right, bottom = box = outline.box()
    if not abs(box).max() < _FARTHEST:
        raise InputError(
            f"{outline.what} has a coordinate that is missing or out of all range. Draw it again."
        )
    if right <= 0 or bottom <= 0 or left >= width or top >= height:
        raise InputError(
            f"{outline.what} lies at x={left:g} to {right:g}, y={top:g} to {bottom:g}, outside "
            f"{image.name}, which is {width} pixels wide and {height} high. Give the image that it "
            "was drawn on, neither cropped nor scaled, or delete the outline."
        )
    return box


def _collect(
    path: Path, found: Iterable[Outline | None], image: Stack
) -> tuple[list[Outline], np.ndarray]:
    """The areas of a file, and their boxes."""
    outlines, boxes, vertices, count = [], [], 0, 0
    for count, outline in enumerate(found, 1):
        require_within(path, count, polygons.MAX_OUTLINES, "outlines")
        if outline:
            vertices += sum(len(ring) for part in outline.parts for ring in part)
            require_within(path, vertices, polygons.MAX_VERTICES, "vertices")
            outlines.append(outline)
            boxes.append(_checked_box(outline, image))
    if count and not outlines:
        raise InputError(
            f"{path} holds no outlines of objects, only such things as points and lines. Draw "
            "around each object with the polygon or freehand tool. Points are for `trace --clicks`."
        )
    if count and not any(np.diff(spans(o, *image.frame_shape[:2])).any() for o in outlines):
        raise InputError(
            f"No outline in {path} encloses a pixel of {image.name}. Give coordinates in pixels."
        )
    if skipped := count - len(outlines):
        log.warning("%s: left out %d point(s), line(s) or other mark(s).", path, skipped)
    return outlines, np.reshape(boxes, (-1, 4))


def _regions(outlines: list[Outline], boxes: np.ndarray, image: Stack) -> set[int]:
    """The indices of the annotations that enclose another outline of their frame."""
    height, width, _ = image.frame_shape
    boxes = boxes.clip(0, [width, height] * 2)
    # With the frames laid side by side, one sorted list finds the boxes that a box may hold.
    boxes[:, ::2] += np.array([outline.frame for outline in outlines])[:, None] * (width + 4)
    order = np.argsort(boxes[:, 0], kind="stable")
    ordered, regions = boxes[order].T.copy(), set()
    for index in (index for index, outline in enumerate(outlines) if outline.may_be_region):
        left, top, right, bottom = np.add(boxes[index], (-1, -1, 1, 1))
        near = slice(*ordered[0].searchsorted((left, right)))
        _, tops, rights, bottoms = ordered[:, near]
        inside = order[near][(tops >= top) & (rights <= right) & (bottoms <= bottom)].tolist()
        # Of two copies of one outline, the second stays.
        if others := [other for other in inside if other != index and other not in regions]:
            outer = spans(outlines[index], height, width)
            inner = (spans(outlines[other], height, width) for other in others)
            if any(covered_share(own, outer) >= _ENCLOSED for own in inner):
                regions.add(index)
    return regions


def _ids(outlines: list[Outline]) -> list[int]:
    """The id in an exported name, once in each frame; otherwise the next that no name has."""
    ids, taken = [], set()
    for outline in outlines:
        _, label = parse_name(outline.name) or (0, 0)
        ids.append(0 if (outline.frame, label) in taken else label)
        taken.add((outline.frame, label))
    free = itertools.filterfalse(set(ids).__contains__, itertools.count(1))
    return [label or next(free) for label in ids]


def read_outlines(path: Path, image: Stack) -> Stack:
    """The instance ids that a file's outlines give to the pixels of `image`.

    The whole file is checked at once, and each frame is drawn when it is asked for.
    """
    reader = geojson_outlines if path.suffix.lower() in (".geojson", ".json") else roi_outlines
    outlines, boxes = _collect(path, reader(path, image), image)
    if regions := _regions(outlines, boxes, image):
        log.warning("%s: left out %d annotation(s) that enclose other objects.", path, len(regions))
        outlines = [outline for index, outline in enumerate(outlines) if index not in regions]
        boxes = np.delete(boxes, list(regions), axis=0)
    ids = _ids(outlines)
    by_frame = collections.defaultdict(list)
    # Large ones come first, so that none is hidden under another.
    for index in np.argsort(-(boxes[:, 2:] - boxes[:, :2]).prod(axis=1), kind="stable").tolist():
        by_frame[outlines[index].frame].append((ids[index], outlines[index]))
    shape = (*image.frame_shape[:2], 1)
    dtype = np.promote_types(np.uint16, np.min_scalar_type(max(ids, default=0)))
    return dataclasses.replace(
        image,
        name=str(path),
        frame_shape=shape,
        dtype=dtype,
        frame=lambda index: paint(np.zeros(shape, dtype), by_frame.get(index, ())),
        axes="".join(image.sizes) + "YX",
    )
