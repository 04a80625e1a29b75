"""Traces and objects drawn over their image, with Pillow: a figure would take far longer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont
from skimage.segmentation import find_boundaries

from siamjax.imaging.scaling import scale_frame
from siamjax.io.stamps import MARK
from siamjax.io.write import write_png

_LONGEST_SIDE = 4096  # Larger frames are shrunk.
# Safe for colour-blind readers
_COLOURS, _FAILED = {"ok": "#00e0a0", "uncertain": "#f0e442"}, "#ff6e1e"
_WHEEL = ("#00e0a0", "#f0e442", "#ff6e1e", "#56b4e9", "#f79ad0")


def _backdrop(frame: np.ndarray) -> tuple[Image.Image, int]:
    """A frame in grey, and the factor by which it was shrunk."""
    factor = -(-max(frame.shape[:2]) // _LONGEST_SIDE)
    grey = scale_frame(frame[::factor, ::factor], (0.1, 99.9)).mean(axis=-1).clip(0, 1)
    return Image.fromarray((np.nan_to_num(grey) * 255).astype(np.uint8)).convert("RGB"), factor


def draw_objects(path: Path, frame: np.ndarray, ids: np.ndarray) -> None:
    """Draw the rim of each object, in colours that tell neighbours apart."""
    picture, factor = _backdrop(frame)
    pixels, ids = np.array(picture), ids[::factor, ::factor]
    rims = find_boundaries(ids, mode="inner")
    pixels[rims] = np.array(list(map(ImageColor.getrgb, _WHEEL)))[ids[rims] % len(_WHEEL)]
    write_png(path, Image.fromarray(pixels), MARK)


def draw_traces(
    path: Path,
    frame: np.ndarray,
    clicks: Sequence[Any],
    traces: Sequence[Any],
) -> None:
    """Draw each click (x, y) and its `Trace`, with its id and any status but `ok`."""
    picture, factor = _backdrop(frame)
    pen = ImageDraw.Draw(picture)
    pen.font = ImageFont.load_default(13)
    for click, trace in zip(clicks, traces, strict=True):
        colour = _COLOURS.get(trace.status, _FAILED)
        pen.point((trace.outline // factor).ravel().tolist(), colour)
        x, y = np.divide(click, factor)
        pen.circle((x, y), 2, colour)
        words = f"{trace.label or ''} {'' if trace.status == 'ok' else trace.status}".strip()
        left = min(x + 4, picture.width - pen.textlength(words))
        pen.text((left, max(y - 16, 0)), words, colour, stroke_width=1, stroke_fill="black")
    write_png(path, picture, MARK)
