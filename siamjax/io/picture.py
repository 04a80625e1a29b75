"""Reading PNG, JPEG and BMP files."""

import functools
import threading
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image, ImageFile

from siamjax.io.lazy import Blocks, Opened, require_size, without_alpha

_OPENING = threading.Lock()


def _header(path: Path) -> ImageFile.ImageFile:
    """The file opened under our own limit on its size; Pillow's would refuse a large scan."""
    with _OPENING:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(path, formats=("PNG", "JPEG", "BMP"))
        finally:
            Image.MAX_IMAGE_PIXELS = limit


@functools.lru_cache(maxsize=2)
def _decode(path: Path, indices: bool, _opening: object) -> np.ndarray:
    """Only decoding tells a picture's channels, so the last ones are kept for their reading."""
    with _header(path) as picture:
        require_size(path, values=picture.width * picture.height * len(picture.getbands()))
        colours = picture.mode == "P" and not indices
        if picture.format == "PNG" and (colours or picture.mode != "P"):
            array = imagecodecs.png_decode(path.read_bytes())  # Pillow cuts colour to 8 bits.
        else:
            array = np.asarray(picture.convert() if colours else picture)
    if colours and not np.ptp(array[..., :3], axis=-1).any():
        return array[..., 0]  # A palette of greys
    return array


def open_picture(path: Path, *, indices: bool) -> Opened:
    """A picture's pixels or, with `indices`, a palette picture's indices."""
    decode = functools.partial(_decode, path, indices, object())
    array = Blocks(str(path), (), decode().shape, decode().dtype, lambda _: decode())
    if array.shape[2:] in ((2,), (4,)):
        array = without_alpha(array, indices=indices)
    return Opened(array, "YXS"[: len(array.shape)])
