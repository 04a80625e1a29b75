"""Videos, each a stack or a folder of numbered frames, with the mask of their first frame."""

import collections
import dataclasses
import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from siamjax.errors import InputError
from siamjax.io import layouts, names
from siamjax.io.outlines import read_outlines
from siamjax.io.pairs import brings_labels, holds_outlines, match
from siamjax.io.read import Source, as_map, open_image, read_stack, require_exists
from siamjax.io.stack import Stack, array_axes, as_stack


@dataclasses.dataclass(frozen=True)
class Video:
    """`stacks` is one stack of all its frames, or one for each."""

    stacks: list[Stack]

    def __post_init__(self) -> None:
        first = self.stacks[0]
        if len(self) < 2 or sum(size > 1 for size in first.sizes.values()) > 1:
            raise InputError(
                f"{first.describe()}. A video has two frames or more, along one axis: give a "
                "stack, or a folder of numbered frames. If an axis was misread, give --axes."
            )
        for stack in self.stacks:
            if stack.frame_shape != first.frame_shape:
                raise InputError(
                    f"{stack.name} has (height, width, channels) = {stack.frame_shape}, but "
                    f"{first.name} of the same video has {first.frame_shape}. Save all alike."
                )

    def __len__(self) -> int:
        return sum(map(len, self.stacks))

    def __iter__(self) -> Iterator[np.ndarray]:
        return itertools.chain.from_iterable(self.stacks)

    @property
    def files(self) -> list[Path]:
        return [Path(stack.name) for stack in self.stacks]

    @property
    def path(self) -> Path:
        """Its file or folder."""
        return self.files[0].parent if self.stacks[1:] else self.files[0]

    @property
    def name(self) -> str:
        return self.path.resolve().name if self.stacks[1:] else self.path.stem

    def as_stack(self) -> Stack:
        """All its frames."""
        first, *others = self.stacks

        def frame(index: int) -> np.ndarray:
            return self.stacks[index].frame(0) if others else first.frame(index)

        return dataclasses.replace(first, name=str(self.path), sizes={"T": len(self)}, frame=frame)


def _pattern(file: Path) -> str:
    return re.sub(r"\d+", "#", file.stem.casefold())


def _counter(files: Sequence[Path]) -> Sequence[int]:
    """The number that counts a video's files; none if they are named by date and time."""
    usual = collections.Counter(map(_pattern, files)).most_common(1)[0][0]
    if odd := [file for file in files if _pattern(file) != usual]:
        raise InputError(
            f"{odd[0]} is not named as the frames beside it ({usual}). Move it away, or rename it."
        )
    numbers = zip(*(map(int, re.findall(r"\d+", file.stem)) for file in files), strict=True)
    varying = {place: own for place, own in enumerate(numbers) if len(set(own)) > 1}
    rising = [own for own in varying.values() if all(a < b for a, b in itertools.pairwise(own))]
    if rising or len(varying) < 2:
        return next(iter(rising or varying.values()), ())
    if usual.split("#")[min(varying)][-1:].isalpha():  # As in pos1_t0, but not in 12h58
        raise InputError(
            f"{files[0].parent} holds several series, from {files[0].name} to {files[-1].name}. "
            "Give each position or channel a folder of its own."
        )
    return ()


def require_all_frames(files: Sequence[Path]) -> None:
    """Refuse files that are not one series, or have a gap. They may count in any even steps."""
    steps = [after - before for before, after in itertools.pairwise(_counter(files))]
    for step, (before, after) in zip(steps, itertools.pairwise(files), strict=False):
        if not step:
            raise InputError(f"{before} and {after} have the same frame number. Move one away.")
    if steps and max(steps) > min(steps) == math.gcd(*steps):  # Times of day are less even.
        before, after = files[(gap := steps.index(max(steps))) : gap + 2]
        raise InputError(
            f"Frames are missing between {before} and {after.name}. Restore them or, if the "
            "video is meant to jump there, renumber its frames."
        )


def read_videos(
    files: Sequence[Path], *, mask: str = "", axes: str = "", channel: int | None = None
) -> list[Video]:
    """Each stack is a video, and so are the single frames of each folder.

    Among several files, one that is named `mask`, or as another's mask, is left out.
    """
    if files[1:]:
        root = Path(os.path.commonpath(files))
        files = [*names.by_name([f for f in files if f.name != mask], names.IMAGES, root).values()]
    stacks = [read_stack(file, axes=axes, channel=channel) for file in files]
    homes = itertools.groupby(stacks, lambda s: s.name if len(s) > 1 else Path(s.name).parent)
    groups = [list(own) for _, own in homes]
    for own in groups:
        require_all_frames([Path(stack.name) for stack in own])
    return list(map(Video, groups))


def array_video(images: np.ndarray, *, axes: str = "", channel: int | None = None) -> Video:
    """`(frames, height, width)`, perhaps with a last axis of channels, unless `axes` differ."""
    axes = axes or array_axes(images.ndim, channels=images.ndim > 3)
    return Video([as_stack(images, axes, name="the array", channel=channel)])


def _named_masks(source: Path, labels: Path) -> tuple[dict[Any, Any], str]:
    """Each frame's file with that of its labels, or why none could be paired."""
    try:
        return {a: b for a, b in match(source, labels, names.IMAGES, quiet=True) if b}, ""
    except InputError as error:
        return {}, f" {error}"


def mask_files(videos: Sequence[Video], source: Path, labels: Path | None) -> list[Path]:
    """The file that holds each video's first mask. Masks in a folder are named as the frames."""
    if labels is None and not brings_labels(source):
        raise InputError(f"{source} has no first mask. Give the object's with --labels=FILE.")
    require_exists(labels := labels or source)
    masks, cause = _named_masks(source, labels)
    if not layouts.is_folder(labels):
        if videos[1:]:
            raise InputError(
                f"{source} holds {len(videos)} videos, but {labels} is one mask. Give one video, "
                "or a folder of masks that are named as the videos' first frames."
            )
        if masks.keys().isdisjoint(files := videos[0].files):
            masks = {files[0]: labels}
    for video in videos:
        files = video.files
        own = [masks[file] for file in files if file in masks]
        if own and files[1:] and layouts.is_folder(labels):
            beside = {*layouts.images_in(own[0].parent)} - {*own, *files}
            if spare := sorted(file for file in beside if _pattern(file) == _pattern(own[0])):
                raise InputError(
                    f"Frames are missing in {video.path}: {spare[0]} is the mask of none of them. "
                    "Restore the frame, or move that mask away."
                )
        if files[0] not in masks:
            later = f" {own[0]} is that of a later frame." if own else ""
            raise InputError(
                f"The video {video.path} has no first mask: none in {labels} goes with "
                f"{files[0].name}.{later or cause or ' Add it, or choose other --videos.'}"
            )
    return [masks[video.files[0]] for video in videos]


def first_labels(video: Video, labels: Source) -> tuple[np.ndarray, str]:
    """The first frame's labels, from those of it alone or of all frames, and their name."""
    first, shape = video.stacks[0], (len(video), *video.stacks[0].shape[1:3])
    if isinstance(labels, np.ndarray):
        stack = as_stack(labels, array_axes(labels.ndim, channels=False), name="the mask")
    elif holds_outlines(Path(labels), Path(first.name), False):
        try:
            stack = read_outlines(Path(labels), first)
        except InputError:  # An outline that names no frame is the first's.
            stack = read_outlines(Path(labels), dataclasses.replace(first, sizes={}))
    else:
        array, axes, _ = open_image(Path(labels), indices=True)
        stack = as_stack(array, "TYX" if array.shape == shape else axes, name=str(labels))
    if stack.shape[1:3] != shape[1:] or len(stack) not in (1, len(video)):
        raise InputError(
            f"{stack.name} has (frames, height, width) = {stack.shape[:3]}, but the video "
            f"{video.path} has {shape}. Give its first frame's mask."
        )
    return as_map(stack).frame(0)[..., 0], stack.name
