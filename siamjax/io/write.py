"""Output files, which appear whole or not at all."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden path to write to, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.getpid()}-{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_stack(path: Path, array: np.ndarray, frame_axes: str) -> None:
    """Write `(*frame axes, height, width)`, with or without a last axis of channels, as a TIFF.

    It is an ImageJ hyperstack wherever ImageJ has names for the axes and the type.
    """
    has_channels = array.ndim > len(frame_axes) + 2
    if has_channels:
        array = np.moveaxis(array, -1, -3)
    if frame_axes in ("I", "Q"):  # Unnamed pages, which ImageJ shows as slices
        frame_axes = "Z"
    imagej = frame_axes in ("", "T", "Z", "TZ") and array.dtype.char in "BHf"
    axes = frame_axes + ("CYX" if has_channels else "YX")
    with replacing(path) as draft:
        tifffile.imwrite(
            draft, array, imagej=imagej, photometric="minisblack", metadata={"axes": axes}
        )
