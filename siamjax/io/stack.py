"""Frames in one standard layout, whatever order of axes they came in."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from siamjax.errors import InputError
from siamjax.io.calibration import Calibration
from siamjax.io.lazy import Blocks, require_size

_CHANNEL_AXES = "CS"  # S is tifffile's letter for colour samples.
_NARROW = 8  # Frames no wider than this are likelier to be rows of channels.


@dataclasses.dataclass(frozen=True, eq=False)
class Stack:
    """The frames of one file or array. A file's are read one at a time, when asked for.

    Attributes:
        name: The path, or a word for an array; used in messages.
        sizes: The axes that the frames run along, such as `{"T": 5, "Z": 3}`; empty for one image.
        frame_shape: `(height, width, channels)`.
        dtype: That of the frames.
        frame: Reads the frame of an index, which counts through `sizes` with the last axis fastest.
        axes: Those of the file or array.
        calibration: Its scale.
    """

    name: str
    sizes: dict[str, int]
    frame_shape: tuple[int, int, int]
    dtype: np.dtype
    frame: Callable[[int], np.ndarray]
    axes: str = ""
    calibration: Calibration = dataclasses.field(default_factory=Calibration)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """`(frames, height, width, channels)`."""
        return len(self), *self.frame_shape

    def __len__(self) -> int:
        return math.prod(self.sizes.values())

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.frame, range(len(self)))

    @functools.cached_property
    def frames(self) -> np.ndarray:
        """All frames in memory, as one array of `shape`."""
        return np.stack(list(self))

    def place(self, index: int) -> dict[str, int]:
        """Where a frame lies along each axis of `sizes`."""
        places = np.unravel_index(index, tuple(self.sizes.values())) if self.sizes else ()
        return dict(zip(self.sizes, map(int, places), strict=True))

    def mapped(
        self, change: Callable[[np.ndarray], np.ndarray], *, channels: int, dtype: np.dtype
    ) -> "Stack":
        """The stack whose frames are changed, as they are read, into these channels and type."""
        return dataclasses.replace(
            self,
            frame_shape=(*self.frame_shape[:2], channels),
            dtype=dtype,
            frame=lambda index: change(self.frame(index)),
        )

    def predecessors(self, before: "Stack | None" = None) -> np.ndarray:
        """For each frame the index of the one before it, or its own if it starts a sequence.

        Sequences run along time if there is such an axis, and otherwise along the last one.
        Stage positions (R) are not neighbours. If the stack carries on from the stack `before`,
        its first frame follows one of that, whose index is negative and counts from its end.
        """
        indices = np.arange(len(self)).reshape(tuple(self.sizes.values()))
        axes = [axis for axis, size in self.sizes.items() if axis != "R" and size > 1]
        if not axes:
            return indices.ravel() - (len(before) if before and len(before) == len(self) else 0)
        along = "T" if "T" in axes else axes[-1]
        earlier = np.maximum(np.arange(self.sizes[along]) - 1, 0)
        previous = indices.take(earlier, axis=list(self.sizes).index(along)).ravel()
        if before and len(axes) == 1:
            previous[0] = -1
        return previous

    def describe(self) -> str:
        """One line on how the data was understood."""
        count, height, width, channels = self.shape
        axes = f" along {''.join(self.sizes)}" if self.sizes else ""
        scale = self.calibration.describe()
        return (
            f"{self.name}: {count} frame(s){axes} of {height} x {width} pixels, "
            f"{channels} channel(s), {self.dtype}{f'; {scale}' if scale else ''}"
        )


def as_stack(
    array: np.ndarray | Blocks,
    axes: str,
    calibration: Calibration | None = None,
    *,
    name: str,
    channel: int | None = None,
) -> Stack:
    """Arrange an array whose axes are named by letters: Y, X, C or S, and any others for frames."""
    axes = axes.upper()
    if len(axes) != len(array.shape) or len(set(axes)) != len(axes) or not {"Y", "X"} <= set(axes):
        raise InputError(
            f"{name} has shape {array.shape}, which the axes '{axes}' do not fit. "
            "Give --axes one letter per axis, Y and X among them, such as ZYX or TYXC."
        )
    if array.dtype.kind not in "buif" or not all(array.shape):
        raise InputError(f"{name} holds no image: shape {array.shape}, type {array.dtype}.")
    lengths = dict(zip(axes, array.shape, strict=True))
    sizes = {a: n for a, n in lengths.items() if a not in "YX" + _CHANNEL_AXES}
    if "Q" in sizes and lengths["X"] <= _NARROW < sizes["Q"] // 2:
        raise InputError(
            f"{name} has shape {array.shape} and names no axes. If the last is channels, give "
            f"--axes={'TZ'[5 - len(axes) :]}YXC; if these are narrow frames, --axes=ZYX."
        )
    colours = {a: lengths[a] for a in _CHANNEL_AXES if a in axes}
    channels, fixed = math.prod(colours.values()), sizes
    if channel is not None:
        if not 0 <= channel < channels:
            raise InputError(
                f"{name} has {channels} channel(s), counted from 0, "
                f"so --channel={channel} does not exist."
            )
        fixed = sizes | colours
    shape = lengths["Y"], lengths["X"], channels if channel is None else 1
    require_size(name, values=math.prod(shape), planes=math.prod(sizes.values()))
    if isinstance(array, Blocks) and sizes.keys() & set(axes[len(array.grid) :]):
        array = array[(slice(None),) * len(axes)]  # Each frame would decode its block anew.
    free = [axis for axis in axes if axis not in fixed]
    order = [free.index(axis) for axis in "YX" + _CHANNEL_AXES if axis in free]

    def frame(index: int) -> np.ndarray:
        flat = index if channel is None else index * channels + channel
        places = np.unravel_index(flat, (1, *fixed.values()))[1:]
        at = dict(zip(fixed, map(int, places), strict=True))
        return array[tuple(at.get(a, slice(None)) for a in axes)].transpose(order).reshape(shape)

    return Stack(name, sizes, shape, array.dtype, frame, axes, calibration or Calibration())


def array_axes(ndim: int, *, channels: bool) -> str:
    """The axes of a bare array: frames first and, if it has them, channels last."""
    last = "YXC" if channels and ndim > 2 else "YX"
    return ("", "Z", "TZ")[min(max(ndim - len(last), 0), 2)] + last
