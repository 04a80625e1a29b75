"""Warping a neighbouring frame so that its structures lie where the frame's own do."""

import numpy as np
from scipy import ndimage
from skimage.registration import optical_flow_ilk

from siamjax.scaling import bin_frame

_BINNING, _RADIUS = 4, 7  # Structures are matched in windows of about 60 pixels.
_SMALLEST = 32


def _coarse(frame: np.ndarray) -> np.ndarray:
    """Binned and grey, without the differences in brightness and contrast between sections."""
    grey = bin_frame(frame, _BINNING).mean(axis=-1)
    return np.asarray((grey - grey.mean()) / max(grey.std(), 1e-6))


def align(neighbour: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """`neighbour` moved onto `frame` by optical flow. Both are `(height, width, channels)`."""
    size = frame.shape[:2]
    if min(size) < _SMALLEST or np.array_equal(neighbour, frame):
        return neighbour
    flow = optical_flow_ilk(_coarse(frame), _coarse(neighbour), radius=_RADIUS, num_warp=5)
    coords = np.indices(size, np.float32)
    for axis, moves in enumerate(flow * _BINNING):
        full = ndimage.zoom(moves, _BINNING, order=1, mode="nearest", grid_mode=True)
        coords[axis] += full[: size[0], : size[1]]
    planes = np.moveaxis(neighbour, -1, 0)
    return np.stack(
        [ndimage.map_coordinates(p, coords, order=1, mode="mirror") for p in planes], -1
    )
