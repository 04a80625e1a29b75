"""Scores for segmentations: arrays in, numbers out."""

from siamjax.metrics.davis import contour_accuracy, davis_scores, track_scores
from siamjax.metrics.isbi import isbi_scores
from siamjax.metrics.objects import object_scores
from siamjax.metrics.pixels import Confusion, confusion, pixel_scores
from siamjax.metrics.surfaces import surface_distances
from siamjax.metrics.thinning import thin_borders

__all__ = [
    "Confusion",
    "confusion",
    "contour_accuracy",
    "davis_scores",
    "isbi_scores",
    "object_scores",
    "pixel_scores",
    "surface_distances",
    "thin_borders",
    "track_scores",
]
