"""Image files and folders of them. Axes come from a file's metadata, never from their lengths."""

import logging
import os
from pathlib import Path

import numpy as np

from siamjax.errors import InputError
from siamjax.io import layouts
from siamjax.io.lazy import Opened, decoding
from siamjax.io.names import companions, some
from siamjax.io.ome_zarr import open_zarr
from siamjax.io.picture import open_picture
from siamjax.io.stack import Stack, as_stack
from siamjax.io.stamps import MARK, stamp_of
from siamjax.io.tiff import open_tiff

Source = str | os.PathLike[str] | np.ndarray

log = logging.getLogger(__name__)


def require_exists(path: Path) -> None:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")


def list_images(path: str | os.PathLike[str]) -> list[Path]:
    """The file itself, or a folder's images in natural order without hidden side files.

    The root of a known layout gives the frames of one sequence after another.
    """
    path = Path(path)
    require_exists(path)
    if not layouts.is_folder(path):
        return [path]
    files = layouts.root_frames(path) or layouts.images_below(path)
    if not files:
        raise InputError(f"{path} holds no images ({', '.join(layouts.SUFFIXES)}, OME-Zarr).")
    if skipped := layouts.skipped(path, files):
        log.info("Not read, as %s has other images: %s.", path, some(skipped, 3))
    return files


def is_flat(frame: np.ndarray) -> bool:
    """Whether it is made of areas of one value, as labels are and pictures are not."""
    return bool(np.mean(frame[1:] == frame[:-1]) > 0.7)


def _is_no_picture(file: Path) -> bool:
    """Of a file that is named as labels: WT_label.tif may well show a fluorescent label."""
    if "mask" in file.stem[-9:].casefold() or stamp_of(file).startswith(MARK):
        return True
    try:
        return is_flat(read_stack(file).frame(0))
    except InputError:  # Its reader will say so.
        return False


def list_frames(path: str | os.PathLike[str]) -> list[Path]:
    """`list_images`, without the masks and results that lie beside their images."""
    files = list_images(path)
    if left := dict.fromkeys(filter(_is_no_picture, companions(files))):
        log.info("Left out, as masks or results of other images: %s.", some(list(left), 3))
    return [file for file in files if file not in left]


def open_image(path: Path, *, indices: bool = False) -> Opened:
    """A file as it is stored. `indices` reads it as labels, not colours."""
    with decoding(path):
        if path.is_dir():
            return open_zarr(path)
        with path.open("rb") as file:
            if not (start := file.read(2)):
                raise ValueError("it is empty")
        opener = open_tiff if start in (b"II", b"MM") else open_picture  # Whatever its suffix
        return opener(path, indices=indices)


def read_stack(path: Path, *, axes: str = "", channel: int | None = None) -> Stack:
    """Open one image file. `axes` overrides its metadata."""
    array, stored, calibration = open_image(path)
    return as_stack(array, axes or stored, calibration, name=str(path), channel=channel)


def _colour_codes(frame: np.ndarray) -> np.ndarray:
    """Each colour as the number 0xRRGGBB. Greys and pure blues swap, so a grey keeps its level."""
    red, green, blue = np.moveaxis(frame.astype(np.uint32), -1, 0)
    swap = (red == green) & ((red == blue) | (red == 0))
    red, green = (np.where(swap, blue - part, part) for part in (red, green))
    return (red << 16 | green << 8 | blue)[..., None]


def as_map(stack: Stack) -> Stack:
    """A stack of labels or probabilities, with one value per pixel. Each colour is one value."""
    if "S" in stack.axes and stack.shape[-1] == 3 and stack.dtype == np.uint8:
        return stack.mapped(_colour_codes, channels=1, dtype=np.dtype(np.uint32))

    def one_value(frame: np.ndarray) -> np.ndarray:
        if frame.dtype.kind == "f" and not np.isfinite(frame).all():
            raise InputError(f"{stack.name} holds NaN or infinite values. Replace them.")
        if not (frame[..., 1:] == frame[..., :1]).all():
            raise InputError(
                f"{stack.name} has {frame.shape[-1]} different channels, but one value per pixel "
                "is needed. Save it as a grey, palette or RGB image; if the channels are really "
                "frames, say so with --axes."
            )
        return frame[..., :1]

    return stack.mapped(one_value, channels=1, dtype=stack.dtype)
