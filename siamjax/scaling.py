"""Intensity scaling: the same rule for training and prediction, whatever the pixel type."""

import numpy as np

from siamjax.errors import InputError
from siamjax.io.stack import Stack


def require_finite(stack: Stack) -> None:
    """Refuse NaN and infinite pixels, which would spread through the network."""
    if stack.frames.dtype.kind != "f":
        return
    for index, frame in enumerate(stack.frames):
        if not np.isfinite(frame).all():
            raise InputError(
                f"Frame {index} of {stack.name} has NaN or infinite pixels. Replace them, for "
                "example with the background's value."
            )


def scale_frame(frame: np.ndarray, percentiles: tuple[float, float]) -> np.ndarray:
    """Map two percentiles of each channel of `(height, width, channels)` to 0 and 1."""
    scaled = np.empty(frame.shape, np.float32)
    for channel in range(frame.shape[-1]):
        plane = frame[..., channel].astype(np.promote_types(frame.dtype, np.float32))
        darkest, brightest = plane.min(), plane.max()
        # Blank borders, black or white, would otherwise pull a percentile to themselves.
        inner = plane[(plane > darkest) & (plane < brightest)]
        low, high = darkest, brightest
        if inner.size and percentiles != (0, 100):
            low, high = np.percentile(inner, percentiles)
        if low == high:
            low, high = darkest, brightest
        scaled[..., channel] = (plane - low) / ((high - low) or 1)
    return np.clip(scaled, -1, 3, out=scaled)  # Hot pixels stay within what training has seen.


def bin_frame(frame: np.ndarray, factor: int) -> np.ndarray:
    """The mean of each `factor` x `factor` block of `(height, width, channels)`."""
    if factor == 1:
        return frame
    padded = np.pad(frame, [(0, -side % factor) for side in frame.shape[:2]] + [(0, 0)], "edge")
    blocks = padded.reshape(len(padded) // factor, factor, -1, factor, frame.shape[-1])
    return np.asarray(blocks.mean(axis=1).mean(axis=2))
