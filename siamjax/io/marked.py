"""Annotations as labels: the ids of the trusted objects, with what else is known of each frame."""

import dataclasses
import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from siamjax.errors import InputError
from siamjax.io.annotations import Annotations, Frame
from siamjax.io.layouts import is_folder
from siamjax.io.names import some
from siamjax.io.read import Source, list_frames, read_stack
from siamjax.io.stack import Stack, array_axes, as_stack

ARRAY = "the array"  # The name of an image that is no file

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Marked(Stack):
    """Labels without the flagged traces. `marked` has the frames of which anything is known."""

    marked: Mapping[int, Frame] = dataclasses.field(default_factory=dict)


def marked_labels(image: Stack, frames: Mapping[int, Frame], name: str) -> Marked:
    """The labels that these frames give to `image`. Each is drawn when it is asked for."""
    for frame in frames.values():
        if frame.shape != image.shape[:3]:
            raise InputError(
                f"{image.name} has (frames, height, width) = {image.shape[:3]}, but had "
                f"{frame.shape} when it was annotated in {name}. Give the same image, and --axes."
            )
    blank = Frame(image.shape[:3])
    return Marked(
        name,
        image.sizes,
        (*image.shape[1:3], 1),
        np.dtype(np.uint32),
        lambda index: frames.get(index, blank).labels()[..., None],
        marked=frames,
    )


def name_below(file: Path, source: Path) -> str:
    """What annotations of the file or folder `source` call one of its images."""
    return file.relative_to(source).as_posix() if is_folder(source) else file.name


def sample_digest(file: Path, axes: str) -> str:
    """Of an image's first frame, in all its channels."""
    pixels = read_stack(file, axes=axes).frame(0)
    return hashlib.sha256(pixels.astype("<f4").tobytes()).hexdigest()[:16]


def require_moved(annotations: Annotations, source: Path) -> None:
    """Refuse an input in a new place that only has the names of the one that was annotated."""
    if annotations.input.exists() or not (annotations.frames and annotations.header.sample):
        return
    (name, digest), axes = annotations.header.sample, annotations.header.axes
    file = source / name if is_folder(source) else source
    if file.exists() and name_below(file, source) == name and sample_digest(file, axes) != digest:
        raise InputError(
            f"{file} has other pixels than the image of that name which was annotated in "
            f"{annotations.folder}. Give the annotated images, or start a new --workdir."
        )


def _require_copy(image: Stack, original: Stack, index: int) -> None:
    """Two movies often have files of the same names and shapes."""
    same = image.shape == original.shape
    if not (same and np.array_equal(image.frame(index), original.frame(index), equal_nan=True)):
        raise InputError(
            f"{image.name} differs from {original.name}, which was annotated. Leave out --images, "
            "or give a copy of the annotated images."
        )


def marked_pairs(
    images: Source, annotations: Annotations, *, axes: str, channel: int | None
) -> list[tuple[Stack, Stack | None]]:
    """Each image with its annotations. `images` is their input, a copy of it, or a part of it."""
    by_name: dict[str, dict[int, Frame]] = {}
    for (name, index), frame in sorted(annotations.frames.items()):
        by_name.setdefault(name, {})[index] = frame
    where, source = str(annotations.folder), annotations.input
    if not by_name:
        raise InputError(f"{where} has no outlines yet. Draw some with `annotate`.")
    if isinstance(images, np.ndarray):
        if len(by_name) > 1:
            raise InputError(f"{where} is of several images. Give their folder, not an array.")
        (only,) = by_name.values()
        channels = images.shape[-2:] != next(iter(only.values())).shape[1:]
        axes = axes or array_axes(images.ndim, channels=channels)
        image = as_stack(images, axes, name=ARRAY, channel=channel)
        return [(image, marked_labels(image, only, where))]
    require_moved(annotations, images := Path(images))
    pairs: list[tuple[Stack, Stack | None]] = []
    for file in list_frames(images):
        image, name = read_stack(file, axes=axes, channel=channel), name_below(file, images)
        if (place := file.parent.resolve() / file.name).is_relative_to(source):
            name = name_below(place, source)
        elif file.resolve() == source:  # A link to it
            name = source.name
        frames = by_name.pop(name, None)
        original = source / name if is_folder(source) else source
        if frames and original.exists() and not original.samefile(file):
            _require_copy(image, read_stack(original, axes=axes, channel=channel), min(frames))
        pairs.append((image, marked_labels(image, frames, where) if frames else None))
    if not any(labels for _, labels in pairs):
        raise InputError(
            f"{images} has none of the images annotated in {where}, such as {min(by_name)}. "
            "Give --images the file or folder that was annotated."
        )
    if by_name:
        log.warning("Annotated, but not in %s: %s", images, some(list(by_name)))
    return pairs
