"""Fitting an input's channels to a model, which `takes` some and may have `chosen` one of many."""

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
        if chosen is None:
            raise InputError(
                f"An array of shape {array.shape} seems to have {array.shape[-1]} channels, "
                "but the model takes 1. Choose one with channel=, or name the axes=."
            )
        several = True
    axes = axes or array_axes(array.ndim, channels=several)
    return as_stack(array, axes, name="the array", channel=channel)


def model_frames(stack: Stack, *, takes: int, chosen: int | None) -> np.ndarray:
    """The stack's frames with the channels that the model was trained on."""
    frames = stack.frames
    if chosen is not None and frames.shape[-1] > max(chosen, 1):
        frames = frames[..., chosen : chosen + 1]
    if frames.shape[-1] != takes:
        raise InputError(
            f"{stack.name} has {frames.shape[-1]} channel(s), but the model takes "
            f"{takes}. Choose one with --channel or, if an axis was misread, give --axes."
        )
    return frames
