"""Shifting a neighbouring frame so that its structures lie where the frame's own do."""

import numpy as np
from scipy import ndimage
from skimage.registration import phase_cross_correlation

from siamjax.imaging.scaling import bin_frame

_BINNING, _SMALLEST = 4, 32


def align(neighbour: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """`neighbour` moved onto `frame` by whole pixels. Both are `(height, width, channels)`."""
    greys = [bin_frame(pixels, _BINNING).mean(axis=-1) for pixels in (frame, neighbour)]
    if min(frame.shape[:2]) < _SMALLEST or not all(map(np.ptp, greys)):
        return neighbour
    centred = ((grey - grey.mean()) / grey.std() for grey in greys)
    shift = phase_cross_correlation(*centred, normalization=None, upsample_factor=_BINNING)[0]
    moves = (*np.round(shift * _BINNING), 0)
    return np.asarray(ndimage.shift(neighbour, moves, order=0, mode="mirror"))
