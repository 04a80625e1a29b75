"""Objects as a RoiSet for ImageJ's ROI Manager."""

import zipfile
from pathlib import Path

import numpy as np
from roifile import ROI_TYPE, ImagejRoi

from siamjax.exports.contours import bounds, contours
from siamjax.io.polygons import Part
from siamjax.io.positions import long_axes, object_name
from siamjax.io.roi_shapes import CLOSE, LINE, MOVE
from siamjax.io.stack import Stack
from siamjax.io.stamps import MARK
from siamjax.io.write import replacing

_LARGEST_INTEGER = 60_535  # ImageJ reads larger ones as negative. A path holds floats.


def _path(ring: np.ndarray) -> np.ndarray:
    path = np.full(ring.size + len(ring) + 1, LINE, np.float32)
    path[:-1].reshape(-1, 3)[:, 1:] = ring
    path[0], path[-1] = MOVE, CLOSE
    return path


def _roi(parts: list[Part]) -> ImagejRoi:
    roi = ImagejRoi()
    roi.left, roi.top, roi.right, roi.bottom = box = bounds(parts)
    rings = [ring for part in parts for ring in part]
    if len(rings) == 1 and max(box) <= _LARGEST_INTEGER and len(rings[0]) < 2**15:
        roi.roitype, roi.n_coordinates = ROI_TYPE.TRACED, len(rings[0])
        roi.integer_coordinates = rings[0] - np.array(box[:2], np.int32)
    else:
        path = np.concatenate([_path(ring) for ring in rings])
        roi.roitype, roi.multi_coordinates, roi.shape_roi_size = ROI_TYPE.RECT, path, len(path)
    return roi


def write_rois(path: Path, labels: Stack) -> None:
    """Write one ROI per object: a traced polygon or, with holes or parts, a composite."""
    hyperstack = long_axes(labels).keys() == {"T", "Z"}
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.comment = MARK.encode()
        for index, frame in enumerate(labels):
            place = labels.place(index)
            for label, parts in contours(frame):
                roi = _roi(parts)
                roi.name = object_name(index, label)
                if hyperstack:
                    roi.z_position, roi.t_position = place["Z"] + 1, place["T"] + 1
                elif len(labels) > 1:
                    roi.position = index + 1
                entry = zipfile.ZipInfo(f"{roi.name}.roi")  # Undated, so that runs repeat exactly
                archive.writestr(entry, roi.tobytes(), zipfile.ZIP_DEFLATED, 1)
