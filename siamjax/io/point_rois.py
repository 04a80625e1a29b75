"""Clicks from ImageJ's point and multi-point ROIs."""

import logging
from pathlib import Path

import numpy as np
from roifile import ROI_TYPE

from siamjax.errors import InputError
from siamjax.io.polygons import MAX_OUTLINES, require_within
from siamjax.io.positions import Position, frame_at
from siamjax.io.rois import channels_are_frames, position_of, read_rois
from siamjax.io.stack import Stack

log = logging.getLogger(__name__)


def read_points(path: Path, image: Stack) -> list[tuple[float, float, int]]:
    """Each point's (x, y, frame). Unlike its areas, ImageJ's points count from a pixel's centre."""
    channels = image.shape[-1] if "C" in image.axes else 1
    by_channel = channels_are_frames(image)
    points: list[tuple[float, float, int]] = []
    others = 0
    for what, roi in read_rois(path):
        if roi.roitype != ROI_TYPE.POINT:
            others += 1
            continue
        require_within(path, len(points) + roi.n_coordinates, MAX_OUTLINES, "points")
        shared = position_of(roi, by_channel=by_channel)
        planes = roi.counter_positions
        for index, (x, y) in enumerate(np.asarray(roi.coordinates(), float).tolist()):
            plane = 0 if planes is None else int(planes[index])  # It counts channels too.
            position = Position((plane - 1) // channels + 1) if plane else shared
            points.append((x, y, frame_at(position, image, f"{what}, point {len(points) + 1}")))
    if not points:
        raise InputError(
            f"{path} holds no points. Click with ImageJ's multi-point tool, and save that "
            "selection. Outlines are for `train --labels`."
        )
    if others:
        log.warning("%s: left out %d ROI(s) that are not points.", path, others)
    return points
