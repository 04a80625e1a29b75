"""Intensity scaling: the same rule for training and prediction, whatever the pixel type."""

import math
from typing import Any, NamedTuple

import numpy as np

_MOST_SAMPLES = 2**22  # A larger frame's percentiles come from a regular sample of its pixels.
_BLOCK, _FEWEST_BLOCKS = 32, 16


class Levelled(NamedTuple):
    """`(height, width, channels)` as read, with each channel's values that become 0 and 1."""

    pixels: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def scaled(self, box: Any = ...) -> np.ndarray:
        """A part of the frame, or all of it, as the networks see it."""
        scaled = self.pixels[box] - self.low
        scaled /= np.where(self.high > self.low, self.high - self.low, 1)
        # Hot pixels stay within what training has seen.
        return np.asarray(np.clip(scaled, -1, 3, out=scaled), np.float32)


def _guarded(plane: np.ndarray, high: float) -> float:
    """`high`, unless it lies in the noise of a nearly empty frame or on one piece of bright debris.

    Then it is the brightness of the brighter structures, each counted once whatever its area.
    """
    rows, cols = ((side - 1) // _BLOCK for side in plane.shape)
    if rows * cols < _FEWEST_BLOCKS:
        return high
    ground, steps = np.median(plane[::4, ::4]), np.abs(np.diff(plane[::8], axis=1))
    # The least of four neighbours, which no hot pixel raises
    least = np.minimum(plane[1:], plane[:-1])
    least = np.minimum(least[:, 1:], least[:, :-1])[: rows * _BLOCK, : cols * _BLOCK]
    peaks = least.reshape(rows, _BLOCK, -1).max(axis=1).reshape(rows, cols, -1).max(axis=2) - ground
    peaks = peaks[peaks > 6 * steps.mean()]
    bright = np.percentile(peaks, 90, method="lower") if peaks.size else 0
    return float(ground + bright) if bright and not 1 / 3 < (high - ground) / bright < 3 else high


def level(frame: np.ndarray, percentiles: tuple[float, float]) -> Levelled:
    """Find two percentiles of each channel of `(height, width, channels)`."""
    # The step is odd, so that it meets every kind of row and column of a sensor's pattern.
    step = math.ceil(math.sqrt(math.prod(frame.shape[:2]) / _MOST_SAMPLES)) | 1
    kind, bounds = np.promote_types(frame.dtype, np.float32), []
    for channel in range(frame.shape[-1]):
        plane = frame[::step, ::step, channel].astype(kind)
        darkest, brightest = plane.min(), plane.max()
        # Blank borders, black or white, would otherwise pull a percentile to themselves.
        inner = plane[(plane > darkest) & (plane < brightest)]
        low, high = darkest, brightest
        if inner.size and percentiles != (0, 100):
            low, high = np.percentile(inner, percentiles, overwrite_input=True)
            high = _guarded(plane, high)
        bounds.append((low, high) if low < high else (darkest, brightest))
    return Levelled(frame, *np.array(bounds, kind).T)


def scale_frame(frame: np.ndarray, percentiles: tuple[float, float] = (1.0, 99.9)) -> np.ndarray:
    """Map two percentiles of each channel of `(height, width, channels)` to 0 and 1."""
    return level(frame, percentiles).scaled()


def blank_border(frame: np.ndarray) -> list[tuple[slice, slice]]:
    """The strips along a frame's four edges whose rows or columns each hold a single value."""

    def depth(lines: np.ndarray) -> int:
        return next((n for n, line in enumerate(lines) if (line != line[0]).any()), len(lines))

    (height, width, _), turned, every = frame.shape, frame.swapaxes(0, 1), slice(None)
    return [
        (slice(depth(frame)), every),
        (slice(height - depth(frame[::-1]), None), every),
        (every, slice(depth(turned))),
        (every, slice(width - depth(turned[::-1]), None)),
    ]


def bin_frame(frame: np.ndarray, factor: int) -> np.ndarray:
    """The mean of each `factor` x `factor` block of `(height, width, channels)`."""
    if factor == 1:
        return frame
    padded = np.pad(frame, [(0, -side % factor) for side in frame.shape[:2]] + [(0, 0)], "edge")
    blocks = padded.reshape(len(padded) // factor, factor, -1, factor, frame.shape[-1])
    return np.asarray(blocks.mean(axis=1).mean(axis=2))
