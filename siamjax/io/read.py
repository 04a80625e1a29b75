"""Image files and folders of them. Axes come from a file's metadata, never from their lengths."""

import dataclasses
import logging
import os
import re
from pathlib import Path

import numpy as np
import tifffile
from natsort import natsorted
from PIL import Image

from siamjax.errors import InputError
from siamjax.io.stack import Stack, as_stack

Source = str | os.PathLike[str] | np.ndarray

_TIFF = (".tif", ".tiff", ".btf")
_SUFFIXES = (*_TIFF, ".png", ".jpg", ".jpeg", ".bmp")

log = logging.getLogger(__name__)


def list_images(path: str | os.PathLike[str]) -> list[Path]:
    """The file itself, or a folder's images in natural order without hidden side files."""
    path = Path(path)
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path} does not exist. Check the path.")
    files = [
        file
        for file in path.iterdir()
        if file.suffix.lower() in _SUFFIXES and not file.name.startswith(".") and file.is_file()
    ]
    if not files:
        raise InputError(f"{path} holds no images ({', '.join(_SUFFIXES)}).")
    return natsorted(files, key=lambda file: file.name.casefold())


def _refuse_damage(record: logging.LogRecord) -> bool:
    """tifffile only logs a broken chain of pages, and would return the frames before the break."""
    if record.levelno >= logging.ERROR:
        raise tifffile.TiffFileError(record.getMessage())
    return True


def _decode_tiff(path: Path) -> tuple[np.ndarray, str]:
    tifffile.logger().addFilter(_refuse_damage)
    try:
        with tifffile.TiffFile(path) as tiff:
            first = tiff.series[0]
            # Written frame by frame, a stack is one series per frame.
            alike = [s for s in tiff.series if (s.shape, s.dtype) == (first.shape, first.dtype)]
            array, axes = first.asarray(), first.axes
            if len(alike) > 1:
                array = np.stack([series.asarray() for series in alike])
                axes = ("R" if tiff.is_ome else "I") + axes
            extra = first.keyframe.extrasamples
    finally:
        tifffile.logger().removeFilter(_refuse_damage)
    if axes.endswith("S") and extra and extra[-1] != tifffile.EXTRASAMPLE.UNSPECIFIED:
        array = array[..., :-1]  # Alpha
    return array, axes.replace("QQ", "TZ", 1)


def _decode_picture(path: Path) -> tuple[np.ndarray, str]:
    with Image.open(path) as picture:
        array = np.asarray(picture)
        if picture.mode in ("LA", "RGBA"):
            array = array[..., :-1]
    return array, "YXS"[: array.ndim]


def read_stack(path: Path, *, axes: str = "", channel: int | None = None) -> Stack:
    """Read one file. `axes` overrides its metadata."""
    try:
        array, stored = (_decode_tiff if path.suffix.lower() in _TIFF else _decode_picture)(path)
    except Exception as error:  # Each decoder and codec has error types of its own.
        raise InputError(
            f"{path} cannot be read as an image ({error}). Save it again as TIFF or PNG."
        ) from error
    return as_stack(array, axes or stored, name=str(path), channel=channel)


def as_map(stack: Stack) -> Stack:
    """A stack of labels or probabilities, with one value per pixel."""
    frames = stack.frames
    if not (frames[..., 1:] == frames[..., :1]).all():
        raise InputError(
            f"{stack.name} has {frames.shape[-1]} different channels, but one value per pixel "
            "is needed. Save it as a grey or palette image; if the channels are really frames, "
            "say so with --axes."
        )
    if not np.isfinite(frames).all():
        raise InputError(f"{stack.name} holds NaN or infinite values. Replace them.")
    return dataclasses.replace(stack, frames=frames[..., :1])


def follows(before: str, after: str) -> bool:
    """Whether two file names differ only in one number, which rises by one. Logs a gap."""
    first, second = (re.split(r"(\d+)", Path(name).stem) for name in (before, after))
    changes = [(a, b) for a, b in zip(first, second, strict=False) if a != b]
    if len(first) == len(second) and len(changes) == 1:
        a, b = changes[0]
        if a.isdecimal() and b.isdecimal() and int(b) == int(a) + 1:
            return True
    log.warning("%s does not directly follow %s, so it starts a new sequence.", after, before)
    return False
