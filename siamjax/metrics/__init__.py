"""Scores for segmentations: arrays in, numbers out."""

from siamjax.metrics.isbi import isbi_scores
from siamjax.metrics.pixels import Confusion, confusion, pixel_scores
from siamjax.metrics.thinning import thin_borders

__all__ = ["Confusion", "confusion", "isbi_scores", "pixel_scores", "thin_borders"]
