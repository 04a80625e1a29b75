"""A video's results: a mask for each frame in the layout of DAVIS, or the images of `predict`."""

import contextlib
import itertools
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from siamjax.api.outputs import Outputs
from siamjax.io.names import some
from siamjax.io.rasters import WHOLE, raster
from siamjax.io.videos import Video
from siamjax.io.write import write_png

log = logging.getLogger(__name__)


def _write_mask(path: Path, mask: np.ndarray, value: int, stamp: str) -> None:
    """A palette picture, whose index is the value and shows as white."""
    picture = Image.fromarray(mask * np.uint8(min(value, 255)))
    picture.putpalette([0] * 3 + [255] * 3 * 255)
    write_png(path, picture, stamp)


def write_video(
    video: Video,
    plans: Sequence[Outputs],
    roles: Sequence[str],
    probabilities: Iterable[np.ndarray],
    *,
    value: int,
    key: str = "",
) -> None:
    """Write each file's `mask`, or its `prob` and `labels`. `key` goes into their stamps."""
    frames, absent = enumerate(probabilities), []
    for stack, plan in zip(video.stacks, plans, strict=True):
        with contextlib.ExitStack() as files:
            put = {
                role: files.enter_context(
                    raster(plan.path(role), stack, kind, stamp=plan.stamp(key))
                )
                for role, kind in (("prob", np.float32), ("labels", None))
                if role in roles
            }
            for place, (index, found) in enumerate(itertools.islice(frames, len(stack))):
                absent += [index] * (not (mask := found > 0.5).any())
                if "mask" in roles:
                    _write_mask(plan.path("mask"), mask, value, plan.stamp(key))
                for role in put:
                    image = found if role == "prob" else mask * np.uint32(value)
                    put[role](place, WHOLE, image[..., None])
    if absent:
        log.warning("%s: the object was not found in frame(s) %s.", video.path, some(absent))
