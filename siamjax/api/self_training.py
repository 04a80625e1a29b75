"""Self-training: trace the clicked cells, and train an automatic model on the trusted traces."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from numpy.typing import ArrayLike
from tqdm.auto import tqdm

from siamjax.api.building import traces
from siamjax.api.clicked import as_tracer, plan_tracing
from siamjax.api.loading import Model
from siamjax.api.training import train
from siamjax.config import as_config
from siamjax.errors import InputError
from siamjax.exports.contours import rings_by_id
from siamjax.imaging.geometry import fill
from siamjax.io.annotations import Annotations, Frame, Header, Mark
from siamjax.io.clicks import Click
from siamjax.io.marked import ARRAY, name_below
from siamjax.io.read import Source, list_frames, read_stack
from siamjax.tracing.movies import Outlined, Tracing

log = logging.getLogger(__name__)


def _marks(found: Outlined, clicks: list[Click]) -> Iterator[Mark]:
    rings = rings_by_id(found.labels)
    for id, trace in found.traces.items():
        if not trace.label and len(trace.outline):
            corner, mask = fill(trace.outline[:, ::-1])
            (rings[id],) = rings_by_id(mask.view(np.uint8), *corner[::-1]).values()
        click = clicks[found.clicked[id]] if id in found.clicked else None
        if click or id in rings:
            source, place = ("traced", [click.x, click.y]) if click else ("followed", None)
            yield Mark(id, source, rings.get(id, []), trace.status, trace.confidence, place)


def _trace(tracing: Tracing, names: Sequence[str], record: Annotations, progress: bool) -> None:
    """Add each traced frame to `record`."""
    work = ((file, found) for file in tracing.files for found in tracing.outline(file))
    total = sum(len(movie.places) for movie in tracing.movies)
    for file, found in tqdm(work, "Tracing", total, unit="frame", disable=not progress):
        marks = {mark.id: mark for mark in _marks(found, tracing.clicks[file])}
        frame = Frame(tracing.stacks[file].shape[:3])
        record.frames.setdefault((names[file], found.frame), frame).marks.update(marks)


def self_train(
    config: ConfigDict | str | os.PathLike[str],
    workdir: str | os.PathLike[str],
    *,
    tracer: Model | str | os.PathLike[str],
    clicks: str | os.PathLike[str] | ArrayLike,
    images: Source | None = None,
    complete: bool | Sequence[int] = False,
    follow: bool = False,
    progress: bool = True,
) -> Model:
    """Trace the clicked cells, and train on the traces that are not flagged.

    Args:
        config: As for `train`, of a model that finds objects, such as `cells`.
        workdir: The run folder. It also keeps the traces.
        tracer: A tracer, or the run folder to load it from.
        clicks: A click table or, if `images` is an array, rows as for `Tracer.trace`.
        images: A file, a folder or an array, in place of `config.data.images`.
        complete: True if every cell of each clicked frame has a click, or the frames in which
            that holds, counted as `config.data.val_frames` are. Only in these is all else taught
            as background.
        follow: Follow the cells through the movie, and train on the later frames too.
        progress: Show progress bars.
    """
    config = as_config(config)
    data, images = config.data, config.data.images if images is None else images
    if not (data.objects or traces(config)):
        raise InputError("Traces are objects, but this config learns classes. Use --config=cells.")
    on_disk = isinstance(images, str | os.PathLike)
    if on_disk and not images:
        raise InputError("Training needs images. Give --images=PATH.")
    if on_disk != isinstance(clicks, str | os.PathLike):
        raise InputError("Give a click table with image files, or rows (x, y) with an array.")
    if isinstance(images, str | os.PathLike) and isinstance(clicks, str | os.PathLike):
        source, reading = Path(images), {"axes": data.axes, "channel": data.channel}
        files = list_frames(source)
        tracing, _ = plan_tracing(
            tracer, files, Path(clicks), follow=follow, sequence=data.sequence, **reading
        )
        names = [name_below(Path(stack.name), source) for stack in tracing.stacks]
        stacks = {name_below(file, source): read_stack(file, **reading) for file in files}
        header = Header(str(source.resolve()), data.axes, data.channel, data.sequence)
    else:
        rows: Any = clicks
        images = np.asarray(images)
        tracing = as_tracer(tracer).tracing(images, rows, data.axes, data.channel, follow=follow)
        names, stacks, header = [ARRAY], {ARRAY: tracing.stacks[0]}, Header("")
        data.axes = tracing.stacks[0].axes

    every = [(name, index) for name, stack in stacks.items() for index in range(len(stack))]
    if isinstance(complete, bool):
        clicked = zip(names, tracing.clicks, strict=True)
        whole = [(name, click.frame or 0) for name, own in clicked for click in own if complete]
    elif wrong := [index for index in complete if not 0 <= index < len(every)]:
        raise InputError(f"--complete names {wrong}, but there are {len(every)} frames, from 0.")
    else:
        whole = [every[index] for index in complete]
    frames = {key: Frame(stacks[key[0]].shape[:3], complete=True) for key in whole}
    record = Annotations(Path(workdir), header, frames)
    _trace(tracing, names, record, progress)
    if all(mark.flagged for frame in frames.values() for mark in frame.marks.values()):
        raise InputError(
            "Every trace is flagged, so there is nothing to train on. See why with `trace`, and "
            "train the tracer on more cells of this kind."
        )
    return train(config, workdir, images=images, labels=record, progress=progress)
