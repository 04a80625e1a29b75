"""Videos, each a stack or a folder of numbered frames, with the mask of their first frame."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from siamjax.errors import InputError
from siamjax.io import layouts, names
from siamjax.io.outlines import read_outlines
from siamjax.io.pairs import brings_labels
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


def require_all_frames(files: Sequence[Path]) -> None:
    """Refuse a gap in the number that counts a video's files. It may rise in any even steps."""
    numbers = [list(map(int, re.findall(r"\d+", file.stem))) for file in files]
    counters = [own for own in zip(*numbers, strict=False) if len(set(own)) > 1]
    if len(counters) != 1:  # As with dates
        return
    steps = [after - before for before, after in itertools.pairwise(counters[0])]
    for step, (before, after) in zip(steps, itertools.pairwise(files), strict=True):
        if not step:
            raise InputError(f"{before} and {after} have the same frame number. Move one away.")
        if step > min(filter(None, steps)):
            raise InputError(
                f"Frames are missing between {before} and {after.name}. Restore them or, if the "
                "video is meant to jump there, renumber its frames."
            )


def read_videos(
    files: Sequence[Path], *, axes: str = "", channel: int | None = None
) -> list[Video]:
    """Each stack is a video, and so are the single frames of each folder."""
    stacks = [read_stack(file, axes=axes, channel=channel) for file in files]
    homes = itertools.groupby(stacks, lambda s: s.name if len(s) > 1 else Path(s.name).parent)
    videos = [Video(list(own)) for _, own in homes]
    if not videos:
        raise InputError("The labels are the only image given. Give the video, and its first mask.")
    for video in videos:
        require_all_frames(video.files)
    return videos


def array_video(images: np.ndarray, *, axes: str = "", channel: int | None = None) -> Video:
    """`(frames, height, width)`, perhaps with a last axis of channels, unless `axes` differ."""
    axes = axes or array_axes(images.ndim, channels=images.ndim > 3)
    return Video([as_stack(images, axes, name="the array", channel=channel)])


def mask_files(videos: Sequence[Video], source: Path, labels: Path | None) -> list[Path]:
    """The file that holds each video's first mask. Masks in a folder are named as the frames."""
    if labels is None and layouts.base(source) == source:
        raise InputError(f"{source} has no first mask. Give the object's with --labels=FILE.")
    if labels is None and not brings_labels(source):
        raise InputError(f"{source} has no first masks in Annotations. Give --labels=PATH.")
    folder = layouts.base(labels or source, labels=True)
    require_exists(folder)
    if not layouts.is_folder(folder):
        if videos[1:]:
            raise InputError(
                f"{source} holds {len(videos)} videos, but {folder} is one mask. Give one video, "
                "or a folder of masks that are named as the videos' first frames."
            )
        return [folder]
    root = layouts.base(source) if layouts.is_folder(source) else source.parent
    frames = {file.resolve() for video in videos for file in video.files}
    files = layouts.images_below(folder, layouts.SUFFIXES + layouts.OUTLINES)
    masks = names.by_name([f for f in files if f.resolve() not in frames], names.LABELS, folder)
    found = []
    for video in videos:
        own = names.by_name(video.files, names.IMAGES, root)
        homes = {masks[name].parent for name in own if name in masks}
        others = [file for name, file in masks.items() if name not in own and file.parent in homes]
        if video.stacks[1:] and others:
            raise InputError(
                f"Frames are missing in {video.path}: {others[0]} is the mask of none of them. "
                "Restore the frame, or move that mask away."
            )
        if (first := next(iter(own))) not in masks:
            raise InputError(
                f"The video {video.path} has no first mask: nothing in {folder} has the name of "
                f"{video.files[0].name}. Add that mask, or leave the video out with --videos."
            )
        found.append(masks[first])
    return found


def first_labels(video: Video, labels: Source) -> tuple[np.ndarray, str]:
    """The first frame's labels, from those of it alone or of all frames, and their name."""
    first = video.stacks[0]
    if isinstance(labels, np.ndarray):
        stack = as_stack(labels, array_axes(labels.ndim, channels=False), name="the mask")
    elif Path(labels).suffix.lower() in layouts.OUTLINES:
        stack = read_outlines(Path(labels), first)
    else:
        stack = as_stack(*open_image(Path(labels), indices=True), name=str(labels))
    if stack.shape[1:3] != first.shape[1:3] or len(stack) not in (1, len(video)):
        raise InputError(
            f"{stack.name} has (frames, height, width) = {stack.shape[:3]}, but the video "
            f"{video.path} has {(len(video), *first.shape[1:3])}. Give its first frame's mask."
        )
    return as_map(stack).frame(0)[..., 0], stack.name
