"""Reading TIFF files page by page, in their plain, ImageJ, OME and Micro-Manager forms."""

import logging
import math
import re
import threading
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from siamjax.io.calibration import Calibration, microns, seconds, unit_name
from siamjax.io.lazy import Blocks, Opened, require_size, without_alpha

_PRIVATE_TAGS = 32_768  # From here on they are a vendor's, and say nothing of the pixels.
_PARSING = threading.Lock()

log = logging.getLogger(__name__)


def _refuse_damage(record: logging.LogRecord) -> bool:
    """tifffile only logs a broken chain of pages, and would return the frames before the break."""
    tag = re.search(r"TiffTag (\d+)", record.getMessage())
    if record.levelno >= logging.ERROR and not (tag and int(tag[1]) >= _PRIVATE_TAGS):
        raise tifffile.TiffFileError(record.getMessage())
    return False  # Its remarks on odd tags mean nothing to users.


def _ome_pixels(tiff: tifffile.TiffFile) -> list[dict[str, str]]:
    """The attributes of each image that a file's OME-XML describes."""
    tags = re.findall(r"<(?:\w+:)?Pixels\s[^<>]*>", tiff.pages.first.description)
    return [dict(re.findall(r"""\s(\w+)=["']([^"']*)""", tag)) for tag in tags]


def _calibration(tiff: tifffile.TiffFile) -> Calibration:
    stated = next(iter(_ome_pixels(tiff) or tiff.shaped_metadata or ()), {})
    if stated.keys() & {"PhysicalSizeX", "PhysicalSizeZ", "TimeIncrement"}:
        width, height, depth = (
            microns(stated.get(key), stated.get(f"{key}Unit", "µm"))
            for key in (f"PhysicalSize{axis}" for axis in "XYZ")
        )
        interval = seconds(stated.get("TimeIncrement"), stated.get("TimeIncrementUnit", "s"))
        unit = stated.get("PhysicalSizeXUnit", "µm")
    else:
        page, imagej = tiff.pages.first, tiff.imagej_metadata or {}
        unit = str(imagej.get("unit", ""))
        if not unit and round(page.resolution[0]) not in (1, 72, 96):  # Those are mere defaults.
            unit = {2: "inch", 3: "cm"}.get(page.resolutionunit, "")
        width, height = (
            microns(density and 1 / density, str(imagej.get(key, unit)))
            for density, key in zip(page.resolution, ("unit", "yunit"), strict=True)
        )
        depth = microns(imagej.get("spacing"), str(imagej.get("zunit", unit)))
        interval = seconds(imagej.get("finterval"), str(imagej.get("tunit", "s")))
    return Calibration(width and (height or width), width, depth, interval, unit_name(unit))


def _places(tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries) -> list[Any]:
    """For each page of a series the offset of its plain pixels, itself, or None if it is absent."""
    size, start = series.keyframe.nbytes, series.dataoffset
    require_size(tiff.filehandle.path, values=series.keyframe.size, planes=series.nbytes // size)
    places: list[Any]
    if start is not None and series.keyframe.parent is tiff and not series.is_multifile:
        places, ends = list(range(start, start + series.nbytes, size)), [start + series.nbytes]
    else:
        places = [page if page is not None and page.parent is tiff else None for page in series]
        ends = [max(np.add(p.dataoffsets, p.databytecounts)) for p in places if p is not None]
    if max(ends, default=0) > tiff.filehandle.size:
        raise ValueError("it is cut off")
    return places


def _layout(tiff: tifffile.TiffFile) -> tuple[np.ndarray, tuple[int, ...], str, Any]:
    """All series as one grid of places, the shape of a page, the axes, and a typical page."""
    for image in _ome_pixels(tiff):  # tifffile makes a list as long as this claim.
        planes = math.prod(int(image.get(f"Size{axis}", 1)) for axis in "ZCT")
        require_size(tiff.filehandle.path, planes=planes)
    if not tiff.pages.is_multipage:  # Or each file of a set would open all the others.
        tiff.is_ome = False
    every = [s for s in tiff.series if not s.keyframe.is_reduced] or tiff.series
    first, page = every[0], every[0].keyframe
    if len({(s.shape if tiff.is_ome else s.keyframe.shape, s.dtype) for s in every}) > 1:
        raise ValueError("its pages differ in size or type")
    found = [place for series in every for place in _places(tiff, series)]
    places = np.fromiter(found, object, len(found))
    if len(every) > 1 and not tiff.is_ome:  # A stack written piece by piece has a series for each.
        starts = [place if isinstance(place, int) else place.dataoffsets[0] for place in found]
        return places[np.argsort(starts)], page.shape, "I" + page.axes, page
    shape, axes = first.shape, first.axes.replace("QQ", "TZ", 1)
    if len(every) > 1:
        shape, axes = (len(every), *shape), "R" + axes
    split = max(n for n in range(len(shape) - 1) if math.prod(shape[n:]) == page.size)
    return places.reshape(shape[:split]), shape[split:], axes, page


def _own_part(places: np.ndarray, name: Path, *, indices: bool) -> np.ndarray:
    """Without the positions, times or channels that lie in other files, or were never taken."""
    present = np.not_equal(places, np.array(None))
    if present.all():
        return places
    if not present.any():
        raise ValueError("it holds none of the planes that it describes")
    places = places[np.ix_(*map(np.unique, present.nonzero()))]
    if missing := places.size - present.sum():
        if indices:  # Blank labels would be learnt, or scored, as background.
            raise ValueError(f"it lacks {missing} of its planes")
        log.warning("%s lacks %d of its planes, which are read as blank.", name, missing)
    return places


def open_tiff(path: Path, *, indices: bool) -> Opened:
    """The planes that a TIFF file holds. It is open only while one of them is being read."""
    with _PARSING:
        tifffile.logger().addFilter(_refuse_damage)
        try:
            with tifffile.TiffFile(path) as tiff:
                (places, block, axes, page), calibration = _layout(tiff), _calibration(tiff)
        finally:
            tifffile.logger().removeFilter(_refuse_damage)
    places, lock = _own_part(places, path, indices=indices), threading.Lock()

    def read(number: int) -> np.ndarray:
        place, handle = places.flat[number], tiff.filehandle
        if place is None:
            return np.zeros(block, page.dtype)
        with lock:
            handle.open()
            try:
                if isinstance(place, int):
                    return handle.read_array(tiff.byteorder + page.dtype.char, page.size, place)
                return np.asarray(place.asarray())
            finally:
                handle.close()

    array = Blocks(str(path), places.shape, block, page.dtype, read)
    if axes.endswith("S") and any(page.extrasamples[-1:]):
        array = without_alpha(array, indices=indices)
    return Opened(array, axes, calibration)
