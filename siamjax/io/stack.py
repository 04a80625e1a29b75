"""Frames in one standard layout, whatever order of axes they came in."""

import dataclasses
import math

import numpy as np

from siamjax.errors import InputError

_CHANNEL_AXES = "CS"  # S is tifffile's letter for colour samples.


@dataclasses.dataclass(frozen=True)
class Stack:
    """The frames of one file or array.

    Attributes:
        name: The path, or a word for an array; used in messages.
        frames: `(frames, height, width, channels)`.
        sizes: The axes that the frames run along, such as `{"T": 5, "Z": 3}`; empty for one image.
    """

    name: str
    frames: np.ndarray
    sizes: dict[str, int]

    def predecessors(self) -> np.ndarray:
        """For each frame the index of the one before it, or its own if it starts a sequence.

        Sequences run along time if there is such an axis, and otherwise along the last one.
        Stage positions (R) are not neighbours.
        """
        indices = np.arange(len(self.frames)).reshape(tuple(self.sizes.values()))
        axes = [axis for axis, size in self.sizes.items() if axis != "R" and size > 1]
        if not axes:
            return indices.ravel()
        along = "T" if "T" in axes else axes[-1]
        before = np.maximum(np.arange(self.sizes[along]) - 1, 0)
        return indices.take(before, axis=list(self.sizes).index(along)).ravel()

    def describe(self) -> str:
        """One line on how the data was understood."""
        count, height, width, channels = self.frames.shape
        axes = f" along {''.join(self.sizes)}" if self.sizes else ""
        return (
            f"{self.name}: {count} frame(s){axes} of {height} x {width} pixels, "
            f"{channels} channel(s), {self.frames.dtype}"
        )


def as_stack(array: np.ndarray, axes: str, *, name: str, channel: int | None = None) -> Stack:
    """Arrange an array whose axes are named by letters: Y, X, C or S, and any others for frames."""
    axes = axes.upper()
    if len(axes) != array.ndim or len(set(axes)) != len(axes) or not {"Y", "X"} <= set(axes):
        raise InputError(
            f"{name} has shape {array.shape}, which the axes '{axes}' do not fit. "
            "Give --axes one letter per axis, Y and X among them, such as ZYX or TYXC."
        )
    if array.dtype.kind not in "buif" or not array.size:
        raise InputError(f"{name} holds no image: shape {array.shape}, type {array.dtype}.")
    sizes = {a: n for a, n in zip(axes, array.shape, strict=True) if a not in "YX" + _CHANNEL_AXES}
    order = [axes.index(axis) for axis in (*sizes, *"YX", *_CHANNEL_AXES) if axis in axes]
    height, width = array.shape[axes.index("Y")], array.shape[axes.index("X")]
    frames = array.transpose(order).reshape(math.prod(sizes.values()), height, width, -1)
    if channel is not None:
        if not 0 <= channel < frames.shape[-1]:
            raise InputError(
                f"{name} has {frames.shape[-1]} channel(s), counted from 0, "
                f"so --channel={channel} does not exist."
            )
        frames = frames[..., channel : channel + 1]
    return Stack(name, frames, sizes)


def array_axes(ndim: int, *, channels: bool) -> str:
    """The axes of a bare array: frames first and, if it has them, channels last."""
    last = "YXC" if channels and ndim > 2 else "YX"
    return ("", "Z", "TZ")[min(max(ndim - len(last), 0), 2)] + last
