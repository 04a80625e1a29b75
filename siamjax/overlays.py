"""Traces drawn over their image. Pillow is used, as one figure would take longer than tracing."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from siamjax.io.write import replacing
from siamjax.scaling import bin_frame, scale_frame

_LONGEST_SIDE = 4096  # Larger frames are shrunk.
# Safe for colour-blind readers
_COLOURS, _FAILED = {"ok": "#00e0a0", "uncertain": "#f0e442"}, "#ff6e1e"


def draw_traces(
    path: Path,
    frame: np.ndarray,
    clicks: Sequence[Any],
    traces: Sequence[Any],
) -> None:
    """Draw each click (x, y) and its `Trace`, with its id and any status but `ok`."""
    factor = -(-max(frame.shape[:2]) // _LONGEST_SIDE)
    grey = scale_frame(bin_frame(frame, factor), (0.1, 99.9)).mean(axis=-1).clip(0, 1)
    picture = Image.fromarray((grey * 255).astype(np.uint8)).convert("RGB")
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
    with replacing(path) as draft:
        picture.save(draft, compress_level=1)
