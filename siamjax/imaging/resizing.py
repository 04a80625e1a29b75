"""Frames, and parts of them, at another size."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from siamjax.io.stack import Stack

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def resize(image: np.ndarray, size: Sequence[int], box: Any = None) -> np.ndarray:
    """An image as float32 of `size`, antialiased. `box` is a part's left, top, right and bottom."""
    planes = np.moveaxis(np.atleast_3d(image), -1, 0)
    pictures = (Image.fromarray(np.ascontiguousarray(plane, np.float32)) for plane in planes)
    resized = [p.resize((size[1], size[0]), Image.Resampling.BILINEAR, box) for p in pictures]
    return np.stack(list(map(np.asarray, resized)), axis=-1).reshape(*size, *image.shape[2:])


class Framing(NamedTuple):
    """What a config does to frames before all else.

    Attributes:
        grey: Join the channels: red, green and blue by their brightness, and others by their mean.
        size: The height and width to resize to, if any.
    """

    grey: bool = False
    size: tuple[int, ...] = ()

    def images(self, stack: Stack) -> Stack:
        def frame(index: int) -> np.ndarray:
            pixels = stack.frame(index)
            if self.grey:
                colour = pixels.shape[-1] == 3 and "S" in stack.axes
                pixels = (pixels @ _LUMA if colour else pixels.mean(axis=-1))[..., None]
            return resize(pixels, self.size) if self.size else pixels.astype(np.float32)

        if not any(self):
            return stack
        height, width = self.size or stack.shape[1:3]
        shape = height, width, 1 if self.grey else stack.shape[-1]
        return dataclasses.replace(stack, frame_shape=shape, dtype=np.dtype("f4"), frame=frame)

    def labels(self, stack: Stack) -> Stack:
        """Each pixel takes the label at its centre."""
        if not self.size:
            return stack
        height, width = self.size
        sides = zip(self.size, stack.shape[1:3], strict=True)
        places = np.ix_(*((2 * np.arange(new) + 1) * old // (2 * new) for new, old in sides))
        return dataclasses.replace(
            stack, frame_shape=(height, width, 1), frame=lambda index: stack.frame(index)[places]
        )
