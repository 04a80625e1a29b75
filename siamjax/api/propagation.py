"""From videos and their first masks, in files, to a mask for each frame."""

import dataclasses
import itertools
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from siamjax import __version__, memory, runtime
from siamjax.api import outputs
from siamjax.api.building import (
    augmentation,
    build_learner,
    build_propagator,
    propagates,
    segmenter_options,
)
from siamjax.api.destinations import plan_outputs, without_results
from siamjax.api.fine_tuning import base_model, config_of
from siamjax.api.video_outputs import write_video
from siamjax.config import as_config, checked, flatten
from siamjax.data.collection import Pairs
from siamjax.errors import InputError
from siamjax.inference.segmenter import Segmenter
from siamjax.io import layouts
from siamjax.io.annotations import Annotations
from siamjax.io.names import some
from siamjax.io.read import Source, list_images
from siamjax.io.stack import as_stack
from siamjax.io.stamps import digest, stamp_of, state
from siamjax.io.videos import Video, array_video, first_labels, mask_files, read_videos
from siamjax.propagation.first_mask import the_object
from siamjax.propagation.one_shot import OneShot
from siamjax.propagation.propagator import Propagator
from siamjax.training.segmentation import segmentation_task

log = logging.getLogger(__name__)

_Path = str | os.PathLike[str]


def _with_masks(
    config: ConfigDict, source: Path, files: Sequence[Path], labels: _Path | None
) -> list[tuple[Video, Path]]:
    """The chosen videos, each with the file of its first mask, which may lie among the frames."""
    given = Path(labels) if labels else None
    among = given and given.resolve() in map(Path.resolve, files)
    videos = read_videos(
        layouts.of_videos(files, source, config.data.videos),
        mask=given.name if given and among else "",
        axes=config.data.axes,
        channel=config.data.channel,
    )
    if not videos:
        raise InputError(f"{source} holds no frames. Give a stack, or a folder of numbered frames.")
    return list(zip(videos, mask_files(videos, source, given), strict=True))


def first_pairs(config: ConfigDict, images: Source, labels: Source | Annotations | None) -> Pairs:
    """What a run of the preset video trains on: one video's first frames, and the first mask."""
    if isinstance(labels, Annotations):
        raise InputError("The preset video starts from a mask. Export the annotations as labels.")
    if isinstance(images, np.ndarray):
        video = array_video(images, axes=config.data.axes, channel=config.data.channel)
        if labels is None:
            raise InputError("The video has no first mask. Give the object's as labels.")
    elif isinstance(labels, np.ndarray):
        raise InputError("Give the video and its first mask both as files, or both as arrays.")
    else:
        (video, labels), *others = _with_masks(config, Path(images), list_images(images), labels)
        if others:
            raise InputError(
                f"{images} holds {1 + len(others)} videos, and a run of this preset belongs to "
                "one. Choose it with --videos, or give them all to `propagate`."
            )
    stack, (marks, name) = video.as_stack(), first_labels(video, labels)
    log.info("%s", stack.describe())
    first, second = (as_stack(stack.frame(n), "YXC", name=stack.name) for n in range(2))
    return [(first, as_stack(marks, "YX", name=name)), (second, None)]


def predict_video(
    model: Propagator, source: Path, files: Sequence[Path], out: Path, *, zarr: bool, **reading: Any
) -> list[Path]:
    """What `predict` does with a run of the preset video."""
    assert model.meaning
    roles, videos = ["prob", "labels"], read_videos(files, mask=model.meaning.file, **reading)
    found, files = list(map(model.own, videos)), [file for video in videos for file in video.files]
    plans = plan_outputs(source, files, out, roles, (), command="predict", zarr=zarr)
    left = iter(plans)
    for video, probabilities in zip(videos, found, strict=True):
        own = list(itertools.islice(left, len(video.stacks)))
        write_video(video, own, roles, probabilities, value=model.meaning.value)
    return [plan.path(role) for plan in plans for role in roles]


def _method(config: ConfigDict) -> Propagator | OneShot:
    model = base_model(config) if config.train.init else None
    if propagates(config):
        fresh = build_propagator(config)
        if isinstance(model, Propagator):
            return dataclasses.replace(fresh, variables=model.variables, meaning=model.meaning)
        return fresh
    if not isinstance(model, Segmenter) or model.meaning.has_objects or model.meaning.maps > 1:
        raise InputError(
            "`propagate` takes --config=video, or as --init a run that tells one class from the "
            "background, such as that of davis_unet. To follow cells with a tracer, use `trace`."
        )
    model = dataclasses.replace(model, **segmenter_options(config))
    patch_size = config.train.patch_size
    task = segmentation_task(model.module, augmentation(config), patch_size=patch_size)
    return OneShot(model, build_learner(config, task, batch_size=1), patch_size)


def _plans(video: Video, out: Path, subject: str) -> tuple[str, list[outputs.Outputs]]:
    """The role of a video's results, and where they go."""
    pictures = video.stacks[1:] and video.files[0].suffix.lower() in layouts.PICTURES
    role, folder = "mask" if pictures else "labels", out / video.name if video.stacks[1:] else out
    return role, plan_outputs(
        video.path,
        video.files,
        folder,
        [role],
        (),
        command="propagate",
        zarr=False,
        subject=subject,
    )


def _identity(config: ConfigDict, method: Propagator | OneShot) -> str:
    """It changes with the settings and the weights, but not with the choice of videos."""
    free = "data.videos", "data.labels", "train.init"
    settings = [value for key, value in flatten(config) if key not in free]
    model = method.model if isinstance(method, OneShot) else method
    return digest(__version__, settings, runtime.weights_digest(model.variables))


def _propagate(
    config: ConfigDict, jobs: list[tuple[Video, Path]], folders: dict[int, Path], progress: bool
) -> list[Path]:
    """Each video comes with its mask's file, and each number of steps with its folder."""
    label = config.video.label
    # All is checked before the first minute is spent.
    values = [the_object(*first_labels(*job), label)[1] for job in jobs]
    places = [
        {n: _plans(video, out, f"object {value} of {file.name}") for n, out in folders.items()}
        for (video, file), value in zip(jobs, values, strict=True)
    ]
    log.info("%s", jobs[0][0].as_stack().describe())
    log.info(
        "Each from its first mask, such as %s: %s.", jobs[0][1], some([v.name for v, _ in jobs])
    )
    method, written = _method(config), list[Path]()
    identity = _identity(config, method)
    bar = tqdm(jobs, "Videos", unit="video", disable=not progress)
    for (video, file), value, own in zip(bar, values, places, strict=True):
        key = digest(identity, list(map(state, [*video.files, file])))
        stamps = {
            plan.path(role): plan.stamp(f"{key}-{steps}")
            for steps, (role, plans) in own.items()
            for plan in plans
        }
        written += stamps
        if any(stamp_of(path) != stamp for path, stamp in stamps.items()):
            found = method.tuned(video, the_object(*first_labels(video, file), label)[0], list(own))
            for (steps, (role, plans)), frames in zip(own.items(), found, strict=True):
                write_video(video, plans, [role], frames, value=value, key=f"{key}-{steps}")
    return written


def propagate(
    images: _Path,
    out: _Path,
    *,
    labels: _Path | None = None,
    init: _Path | None = None,
    config: ConfigDict | _Path | None = None,
    steps: int | Sequence[int] = (),
    videos: str | Sequence[str] = (),
    label: int | None = None,
    axes: str = "",
    channel: int | None = None,
    progress: bool = True,
) -> list[Path]:
    """Fine-tune on each video's first mask, segment its other frames, and return the files.

    No later mask is read. Finished videos are kept, so an interrupted call carries on.

    Args:
        images: A stack, a folder of numbered frames, a folder of either, or a DAVIS set.
        out: Gets `<stem>_labels.tif` for a stack, and `<video>/` for a folder of frames.
        labels: The first mask, or a folder of masks that are named as the frames or stacks are.
        init: A run to start from.
        config: By default that run's, or else the preset `video`.
        steps: Of the fine-tuning, in place of `config.video.first_steps`. With several numbers,
            each gets its own results, in `<n>-steps/`.
        videos: Only these, by name. Of a DAVIS set, by default its list `val`.
        label: The object to take, if a first mask has several.
        axes: Overrides the files' axes, as in `TYX`.
        channel: Use only this channel.
        progress: Show a progress bar.
    """
    memory.reuse()
    settings = config_of(init) if init and config is None else as_config(config or "video")
    given = {"train.init": init and os.fspath(init), "video.label": label}
    given |= {"data.axes": axes or None, "data.channel": channel}
    settings = checked(dict(flatten(settings)) | {k: x for k, x in given.items() if x is not None})
    source, counts = Path(images), np.unique(steps).tolist() or [settings.video.first_steps]
    if counts[0] < (least := int(not settings.train.init)):
        raise InputError(f"--steps must be {least} or more, not {counts[0]}.")
    chosen = (videos,) if isinstance(videos, str) else tuple(videos)
    settings.data.videos = chosen or ("val",) * (layouts.base(source) != source)
    files = without_results(list_images(source), source, Path(out))
    jobs = _with_masks(settings, source, files, labels)
    if len({video.name.casefold() for video, _ in jobs}) < len(jobs):
        raise InputError(f"Two videos in {source} have the same name. Rename one.")
    folders = {count: Path(out, f"{count}-steps" if counts[1:] else "") for count in counts}
    return _propagate(settings, jobs, folders, progress)
