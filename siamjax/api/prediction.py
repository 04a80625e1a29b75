"""Predicting from files to files."""

import logging
import os
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from siamjax.api.loading import Model, load
from siamjax.api.outputs import output_stems
from siamjax.dataset import continues
from siamjax.errors import InputError
from siamjax.inference.segmenter import Segmenter
from siamjax.io.read import list_images, read_stack
from siamjax.io.write import write_stack

log = logging.getLogger(__name__)


def predict(
    model: Model | str | os.PathLike[str],
    images: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    axes: str = "",
    channel: int | None = None,
    sequence: bool = False,
    tta: bool | None = None,
    progress: bool = True,
) -> list[Path]:
    """Segment a file, or each image of a folder, and return the files written to `out`.

    Args:
        model: A model, or the run folder to load it from.
        images: A file or a folder.
        out: The folder for `<stem>_prob.tif` and, with three or more classes, `<stem>_classes.tif`.
        axes: Overrides the files' axes, as in `ZYX`.
        channel: Use only this channel.
        sequence: The folder's numbered files are consecutive frames.
        tta: Average over the eight flips and turns; by default as the run's config says.
        progress: Show a progress bar for a folder.
    """
    files = list_images(images)
    stems = output_stems(Path(images), files, Path(out), proof="prob.tif", beside="classes.tif")
    segmenter = load(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(segmenter, Segmenter):
        raise InputError("This run is a tracer, which needs clicks. Use `trace` with --clicks.")
    model = segmenter
    written, before = [], None
    bar = tqdm(files, desc="Predicting", unit="file", disable=not progress or len(files) == 1)
    for file, stem in zip(bar, stems, strict=True):
        stack = read_stack(file, axes=axes, channel=channel)
        if before is None:
            log.info("%s", stack.describe())
            if model.module.frames == 2 and len(files) > 1 and not (sequence or stack.sizes):
                log.info("Each image pairs with itself. If they are consecutive, give --sequence.")
        linked = sequence and before is not None and continues(before, stack)
        results = {"prob": model.predict_stack(stack, before=before if linked else None, tta=tta)}
        if len(values := model.meaning.values) > 2:
            kind = np.result_type(*map(np.min_scalar_type, values))
            results["classes"] = np.array(values, kind)[results["prob"].argmax(axis=-1)]
        for role, array in results.items():
            written.append(Path(f"{stem}_{role}.tif"))
            write_stack(written[-1], array, "".join(stack.sizes))
        before = stack
    return written
