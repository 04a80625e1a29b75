"""Image files and folders of them. Axes come from a file's metadata, never from their lengths."""

import dataclasses
import logging
import os
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from siamjax.errors import InputError
from siamjax.io.layouts import SUFFIXES, TIFF, images_in, root_frames
from siamjax.io.stack import Stack, as_stack

Source = str | os.PathLike[str] | np.ndarray


def list_images(path: str | os.PathLike[str]) -> list[Path]:
    """The file itself, or a folder's images in natural order without hidden side files.

    The root of a Cell Tracking Challenge set gives the frames of one sequence after another.
    """
    path = Path(path)
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path} does not exist. Check the path.")
    files = root_frames(path) or images_in(path)
    if not files:
        raise InputError(f"{path} holds no images ({', '.join(SUFFIXES)}).")
    return files


def _refuse_damage(record: logging.LogRecord) -> bool:
    """tifffile only logs a broken chain of pages, and would return the frames before the break."""
    if record.levelno >= logging.ERROR:
        raise tifffile.TiffFileError(record.getMessage())
    return True


def _join(tiff: tifffile.TiffFile) -> tuple[np.ndarray, str]:
    """All series of a file as one array: a stack written piece by piece has one per piece."""
    series = [s for s in tiff.series if not s.keyframe.is_reduced] or tiff.series
    array, axes = series[0].asarray(), series[0].axes
    if len(series) == 1:
        return array, axes
    if len({(s.keyframe.shape, s.dtype) for s in series}) > 1:
        raise ValueError("its pages differ in size or type")
    arrays = [array, *(s.asarray() for s in series[1:])]
    if tiff.is_ome:
        return np.stack(arrays), "R" + axes
    page = series[0].keyframe
    return np.concatenate([a.reshape(-1, *page.shape) for a in arrays]), "I" + page.axes


def _decode_tiff(path: Path, *, indices: bool) -> tuple[np.ndarray, str]:
    tifffile.logger().addFilter(_refuse_damage)
    try:
        with tifffile.TiffFile(path) as tiff:
            array, axes = _join(tiff)
            extra = tiff.series[0].keyframe.extrasamples
    finally:
        tifffile.logger().removeFilter(_refuse_damage)
    if axes.endswith("S") and extra and extra[-1] != tifffile.EXTRASAMPLE.UNSPECIFIED:
        array = _without_alpha(array, indices=indices)
    return array, axes.replace("QQ", "TZ", 1)


def _without_alpha(array: np.ndarray, *, indices: bool) -> np.ndarray:
    """An image's fourth channel is often saved as alpha, so one that varies is kept."""
    return array[..., :-1] if indices or np.ptp(array[..., -1]) == 0 else array


def _decode_picture(path: Path, *, indices: bool) -> tuple[np.ndarray, str]:
    with Image.open(path) as picture:
        if picture.format == "PNG" and not (indices and picture.mode == "P"):
            array = imagecodecs.png_decode(path.read_bytes())  # Pillow cuts colour to 8 bits.
        else:
            array = np.asarray(
                picture.convert() if picture.mode == "P" and not indices else picture
            )
        if picture.mode == "P" and not indices and not np.ptp(array[..., :3], axis=-1).any():
            array = array[..., 0]  # A palette of greys
    if array.ndim == 3 and array.shape[-1] in (2, 4):
        array = _without_alpha(array, indices=indices)
    return array, "YXS"[: array.ndim]


def decode(path: Path, *, indices: bool = False) -> tuple[np.ndarray, str]:
    """A file's array and the letters of its axes. `indices` reads it as labels, not colours."""
    decoder = _decode_tiff if path.suffix.lower() in TIFF else _decode_picture
    try:
        return decoder(path, indices=indices)
    except Exception as error:  # Each decoder and codec has error types of its own.
        raise InputError(
            f"{path} cannot be read as an image ({error}). Save it again as TIFF or PNG."
        ) from error


def read_stack(path: Path, *, axes: str = "", channel: int | None = None) -> Stack:
    """Read one image file. `axes` overrides its metadata."""
    array, stored = decode(path)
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
