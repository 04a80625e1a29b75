"""Frames and their objects as a COCO data set, for training instance segmentation elsewhere."""

import itertools
import json
import logging
import math
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from siamjax.exports.contours import bounds, contours
from siamjax.exports.runs import bands
from siamjax.io.polygons import Part
from siamjax.io.stack import Stack
from siamjax.io.stamps import MARK
from siamjax.io.write import write_png, writing_text

_HEAD = {
    "licenses": [],
    "categories": [{"id": 1, "name": "object", "supercategory": "object"}],
}
_PERCENTILES = (0.01, 99.99)  # Wide enough for sparse objects, yet deaf to a hot pixel
_SAMPLES = 2**20

log = logging.getLogger(__name__)


def _stretch(plane: np.ndarray, out: np.ndarray) -> None:
    step = math.ceil(math.sqrt(plane.size / _SAMPLES))
    sample = plane[::step, ::step].astype(float)
    if not (sample := sample[np.isfinite(sample)]).size:
        return
    low, high = np.percentile(sample, _PERCENTILES, method="nearest")
    if low == high:
        low, high = sample.min(), sample.max()
    for rows in bands(plane):
        levels = (plane[rows] - low) * (255 / ((high - low) or 1))
        out[rows] = np.nan_to_num(levels.clip(0, 255), copy=False).round()


def _picture(frame: np.ndarray) -> Image.Image:
    """8-bit grey, or the first three channels as red, green and blue."""
    pixels = np.zeros((*frame.shape[:2], 1 if frame.shape[-1] == 1 else 3), np.uint8)
    for channel in range(min(frame.shape[-1], 3)):
        if frame.dtype == np.uint8:
            pixels[..., channel] = frame[..., channel]
        else:
            _stretch(frame[..., channel], pixels[..., channel])
    return Image.fromarray(pixels[..., 0] if frame.shape[-1] == 1 else pixels)


def _free_name(stem: str, taken: set[str]) -> str:
    """A file name that differs from those taken, even where letter case and accents are folded."""
    stem = stem.replace("/", "_").replace("\\", "_")
    name, copies = f"{stem}.png", itertools.count(2)
    while (key := unicodedata.normalize("NFC", name).casefold()) in taken:
        name = f"{stem}-{next(copies)}.png"
    taken.add(key)
    return name


def _polygon(part: Part) -> np.ndarray:
    """One ring for a part. Each hole hangs on a cut of no width, as COCO's polygons have none.

    Run-length masks would hold holes too, but many trainers accept only polygons by default.
    """
    outer, *holes = part
    return np.concatenate([outer, *(p for h in holes for p in (outer[:1], h, h[:1]))])


def _shape(parts: list[Part]) -> dict[str, Any]:
    polygons = list(map(_polygon, parts))
    left, top, right, bottom = bounds(parts)
    area = 0
    for x, y in (polygon.astype(np.int64).T for polygon in polygons):
        area += int(x[:-1] @ y[1:] - x[1:] @ y[:-1] + x[-1] * y[0] - x[0] * y[-1]) // 2
    return {
        "area": area,
        "bbox": [left, top, right - left, bottom - top],
        "segmentation": [polygon.ravel().tolist() for polygon in polygons],
    }


def write_coco(
    folder: Path, items: Iterable[tuple[str, Stack, Stack, Sequence[int]]], stamp: str = MARK
) -> Path:
    """Write a PNG per frame to `folder/images`, and `folder/annotations.json`, which is returned.

    Args:
        folder: Where the data set goes.
        items: For each image its relative name without suffix, itself, its labels, and the
            indices of the frames to export.
        stamp: Stored as its description.
    """
    path, numbers = folder / "annotations.json", itertools.count(1)
    records: list[dict[str, Any]] = []
    taken: set[str] = set()
    with writing_text(path) as file:
        file.write(
            json.dumps({"info": {"description": stamp}} | _HEAD).removesuffix("}")
            + ', "annotations": ['
        )
        separator = "\n"
        for name, image, labels, indices in items:
            height, width, channels = image.frame_shape
            if channels > 3:
                log.warning("%s has %d channels; its PNGs hold the first 3.", image.name, channels)
            for index in map(int, indices):
                file_name = _free_name(f"{name}_{index:04d}" if len(image) > 1 else name, taken)
                write_png(folder / "images" / file_name, _picture(image.frame(index)), MARK)
                record = {"file_name": file_name, "height": height, "width": width}
                records.append({"id": len(records) + 1, **record, "source": name, "frame": index})
                for label, parts in contours(labels.frame(index)):
                    entry = {"id": next(numbers), "image_id": len(records), "category_id": 1}
                    entry |= {"iscrowd": 0, "label": label, **_shape(parts)}
                    file.write(separator + json.dumps(entry, separators=(",", ":")))
                    separator = ",\n"
        file.write('\n], "images": ')
        json.dump(records, file)
        file.write("}\n")
    return path
