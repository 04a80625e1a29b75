"""Which frame an outline or a point lies in, as ImageJ and QuPath count, and exported names."""

import re
from typing import NamedTuple

import numpy as np

from siamjax.errors import InputError
from siamjax.io.stack import Stack

_NAME = re.compile(r"frame([0-9]{1,7})_id([0-9]{1,10})")


class Position(NamedTuple):
    """A place in a plain stack, or along the axes of a hyperstack. All count from 1; 0 is unset."""

    plain: int = 0
    z: int = 0
    t: int = 0


def object_name(frame: int, label: int) -> str:
    """The name that an exported object carries."""
    return f"frame{frame:04d}_id{label}"


def parse_name(name: str) -> tuple[int, int] | None:
    """The frame and id in a name that `object_name` made."""
    match = _NAME.fullmatch(name)
    return (int(match[1]), int(match[2])) if match and 0 < int(match[2]) < 2**32 else None


def long_axes(stack: Stack) -> dict[str, int]:
    """The axes along which there is more than one frame, with their lengths."""
    return {axis: size for axis, size in stack.sizes.items() if size > 1}


def frame_at(position: Position, image: Stack, what: str) -> int:
    """The index of the frame at a position. `what` names its owner in messages."""
    plain, z, t = position
    sizes = long_axes(image)
    hyperstack = sizes.keys() == {"T", "Z"}
    if not sizes and "C" in image.axes.upper():  # A plain position can only count channels.
        plain = 0
    if hyperstack and z and t:
        if z <= sizes["Z"] and t <= sizes["T"]:
            return _index(sizes, t - 1, z - 1)
    elif len(sizes) < 2 and (z or t):  # Programs disagree on whether a stack runs along Z or T.
        if min(z, t) <= 1 and max(z, t) <= len(image):
            return max(z, t) - 1
    elif plain:
        if plain <= len(image):
            return _index(sizes, *divmod(plain - 1, sizes["Z"])) if hyperstack else plain - 1
    elif not sizes:
        return 0
    else:
        lack = "has no position" if not (z or t) else "does not give its place along every axis"
        raise InputError(
            f"{what} {lack}, but {image.name} has {len(image)} frames along {''.join(sizes)}. Draw "
            "it on the stack itself, set its position in the ROI Manager's Properties, or save "
            "that frame as an image of its own."
        )
    place = f"slice {z or 1}, time point {t or 1}" if z or t else f"position {plain}"
    extent = " x ".join(f"{size} along {axis}" for axis, size in sizes.items()) or "one frame"
    raise InputError(
        f"{what} lies at {place}, counted from 1, but {image.name} has only {extent}. Give the "
        "stack that it was drawn on, correct --axes, or correct its position."
    )


def _index(sizes: dict[str, int], t: int, z: int) -> int:
    return int(np.ravel_multi_index([t if a == "T" else z for a in sizes], tuple(sizes.values())))
