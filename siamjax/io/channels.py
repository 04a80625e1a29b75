"""Fitting an input's channels to a model, which `takes` some and may have `chosen` one of many."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from siamjax.errors import InputError
from siamjax.io.stack import Stack, array_axes, as_stack


def array_stack(
    images: ArrayLike, axes: str, channel: int | None, *, takes: int, chosen: int | None
) -> Stack:
    """A user's array as a stack. Without `axes`, the model says whether its last is channels."""
    array = np.asarray(images)
    several = takes > 1 or channel is not None or array.shape[-1:] == (1,)
    if not axes and not several and array.ndim > 2 and array.shape[-1] <= 4:
        if chosen is None and array.shape[-1] == 3:  # Grey may have been loaded as RGB.
            axes = array_axes(array.ndim, channels=True).replace("C", "S")
        elif chosen is None:
            raise InputError(
                f"An array of shape {array.shape} seems to have {array.shape[-1]} channels, "
                "but the model takes 1. Choose one with channel=, or name the axes=."
            )
        several = True
    axes = axes or array_axes(array.ndim, channels=several)
    return as_stack(array, axes, name="the array", channel=channel)


def model_stack(stack: Stack, *, takes: int, chosen: int | None) -> Stack:
    """The stack with the channels that the model was trained on, refusing NaN as it is read."""
    count, first = stack.shape[-1], 0
    mismatch = InputError(
        f"{stack.name} has {count} channel(s), but the model takes "
        f"{takes}. Choose one with --channel or, if an axis was misread, give --axes."
    )
    if chosen is not None and count > max(chosen, 1):
        count, first = 1, chosen
    grey = (count, takes) == (3, 1) and "S" in stack.axes  # If it was only saved as RGB
    if count != takes and not grey:
        raise mismatch

    def frame(index: int) -> np.ndarray:
        pixels = stack.frame(index)
        if grey and not (pixels[..., 1:] == pixels[..., :1]).all():
            raise mismatch
        pixels = pixels[..., first : first + takes]
        if pixels.dtype.kind == "f" and not np.isfinite([pixels.min(), pixels.max()]).all():
            raise InputError(
                f"Frame {index} of {stack.name} has NaN or infinite pixels. Replace them, for "
                "example with the background's value."
            )
        return pixels

    return dataclasses.replace(stack, frame_shape=(*stack.shape[1:3], takes), frame=frame)
