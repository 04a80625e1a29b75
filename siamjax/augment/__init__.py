"""Augmentation as pure functions of one sample, for use under `jax.jit` and `jax.vmap`.

Images are `(height, width, channels)`. Fields and coordinates are `(2, height, width)` in
pixels, rows first.
"""

from siamjax.augment.fields import egt_field, gaussian_blur, rescale_field, rnt_field, rst_field
from siamjax.augment.intensity import jitter_intensity
from siamjax.augment.pipeline import Augmentation, Sample, augment
from siamjax.augment.warp import affine_grid, deform, displace, fill_field, resample

__all__ = [
    "Augmentation",
    "Sample",
    "affine_grid",
    "augment",
    "deform",
    "displace",
    "egt_field",
    "fill_field",
    "gaussian_blur",
    "jitter_intensity",
    "resample",
    "rescale_field",
    "rnt_field",
    "rst_field",
]
