"""Images with their labels, and predictions with their truth, matched and checked for shape."""

import logging
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from siamjax.errors import InputError
from siamjax.io import layouts, names
from siamjax.io.annotations import Annotations, read_annotations, record_of
from siamjax.io.lazy import Opened
from siamjax.io.marked import marked_pairs
from siamjax.io.outlines import has_outlines, read_outlines
from siamjax.io.read import Source, as_map, list_images, open_image, require_exists
from siamjax.io.stack import Stack, array_axes, as_stack
from siamjax.io.stamps import EXPORT, stamp, stamp_of

_Item = Path | np.ndarray
_Matches = list[tuple[_Item, _Item | None]]

log = logging.getLogger(__name__)


def _match_by_number(first: Path, second: Path, *, scoring: bool) -> _Matches:
    """Frames with the masks of the Cell Tracking Challenge; empty if the files are not such."""
    masks = layouts.masks(second)
    frames = layouts.frames(first, scoring=scoring) if masks else {}
    if not frames:
        return []
    if "" in frames or "" in masks:  # A folder that names no sequence fits the only one there is.
        if len(frames) > 1 or len(masks) > 1:
            plain, root, found = (first, second, masks) if "" in frames else (second, first, frames)
            example = min(min(files.values()) for files in found.values()).parent
            raise InputError(
                f"{root} has several sequences, and {plain} does not say which it belongs to. "
                f"Give one sequence's folder, such as {example}."
            )
        masks = dict(zip(frames, masks.values(), strict=True))
    elif any(first in (file, file.parent) for files in frames.values() for file in files.values()):
        masks = {key: files for key, files in masks.items() if key in frames}  # One was chosen.
    own, labels = (
        {(sequence, n): file for sequence, files in found.items() for n, file in files.items()}
        for found in (frames, masks)
    )
    if not own.keys() & labels.keys():
        raise InputError(
            f"No mask in {second} has the sequence and number of a file in {first}. "
            "01/t001.tif goes with 01_GT/SEG/man_seg001.tif; check both paths."
        )
    if first.is_dir() and (spare := [file for key, file in labels.items() if key not in own]):
        if scoring:
            raise InputError(f"{spare[0]} has no partner in {first}. Add one, or move it away.")
        log.warning("%d mask(s) have no frame in %s, such as %s.", len(spare), first, spare[0])
    return [(file, labels.get(key)) for key, file in own.items() if key in labels or not scoring]


def _predicted(file: Path) -> bool:
    named = file.stem.removesuffix(".ome").endswith(("_labels", "_classes", "_objects", "_prob"))
    return named and stamp_of(file).startswith((stamp("predict"), stamp("propagate"), EXPORT))


def _named(
    path: _Item, role: tuple[str, ...], *, but: Collection[Path] = (), outlines: bool = False
) -> dict[str, Path]:
    """The files of a role by name, without those that are taken."""
    if not isinstance(path, Path):
        return {}
    if not layouts.is_folder(path):
        return names.by_name([path], role)
    suffixes = layouts.SUFFIXES + layouts.OUTLINES * outlines
    files = (outlines and layouts.images_below(path, suffixes)) or list_images(path)
    files = [file for file in files if file.resolve() not in but]
    if outlines:  # A model's own results are no labels while the folder has any others.
        files = [file for file in files if not _predicted(file)] or files
    return names.by_name(files, role, path)


def match(first: _Item, second: _Item, role: tuple[str, ...], *, quiet: bool = False) -> _Matches:
    """Each image of a `role` with its labels. Unless `quiet`, the unpaired are logged."""
    scoring = role != names.IMAGES
    for source in (first, second):
        if isinstance(source, Path):
            require_exists(source)
    folders = [isinstance(source, Path) and layouts.is_folder(source) for source in (first, second)]
    if not any(folders):
        return [(first, second)]
    of_videos = isinstance(second, Path) and layouts.base(second) != second
    if isinstance(first, Path) and isinstance(second, Path):
        first, second = layouts.base(first), layouts.base(second, labels=True)
        if matches := _match_by_number(first, second, scoring=scoring):
            return matches
    own = _named(first, role)
    if isinstance(second, Path) and layouts.root_frames(second):  # Its frames are no labels.
        raise InputError(
            f"{second} has no gold masks, such as 01_GT/SEG/man_seg001.tif, for the files given. "
            "Name them by frame, as in 01/t001.tif or 01/t001_labels.tif, or give a mask folder."
        )
    taken = {file.resolve() for file in own.values()}  # One folder may hold both.
    labels = _named(second, names.LABELS, but=taken, outlines=True)
    if scoring and len(own) == 1 and not folders[1]:  # One result, and the one truth named for it
        return [(next(iter(own.values())), second)]
    if not own.keys() & labels.keys():
        a, b = (s if isinstance(s, Path) else "the array" for s in (first, second))
        raise InputError(
            f"Nothing in {b} has the name of a file in {a}. Name them alike, such as "
            "a.tif with a.png or a_mask.tif, or give two single files."
        )
    spare = [file for name, file in labels.items() if name not in own]
    if scoring and of_videos:  # A set has videos for training, too.
        scored = {file.parent for name, file in labels.items() if name in own}
        if left := sorted({file.parent.name for file in spare if file.parent not in scored}):
            log.warning("%d video(s) have no prediction: %s.", len(left), names.some(left, 5))
        spare = [file for file in spare if file.parent in scored]
    if scoring and spare and folders[0]:
        raise InputError(f"{spare[0]} has no partner in {first}. Add one, or move it away.")
    unpaired = [file for name, file in own.items() if name not in labels] + spare
    if unpaired and not quiet:
        log.warning("Without a partner of the same name: %s", names.some(unpaired))
    return [(file, labels.get(name)) for name, file in own.items() if name in labels or not scoring]


def _open(source: _Item, what: str, *, indices: bool) -> tuple[Opened, str]:
    """The array with its stored axes, and its name for messages."""
    if isinstance(source, Path):
        return open_image(source, indices=indices), str(source)
    colours = indices and source.shape[2:][-1:] in ((1,), (3,)) and min(source.shape[-3:-1]) > 4
    return Opened(
        source, array_axes(source.ndim, channels=colours).replace("C", "S")
    ), f"the array of {what}"


def holds_outlines(labels: Path, image: _Item, scoring: bool) -> bool:
    """A TIFF's overlay counts if the image is given as its own labels; a mask's may be stray."""
    itself = isinstance(image, Path) and not scoring and image.samefile(labels)
    return labels.suffix.lower() in layouts.OUTLINES or (itself and has_outlines(labels))


def _read_pair(
    first: _Item, second: _Item | None, axes: str, channel: int | None, *, scoring: bool
) -> tuple[Stack, Stack | None]:
    what = "predictions" if scoring else "images"
    (array, stored, scale), name = _open(first, what, indices=scoring)
    if second is None or (isinstance(second, Path) and holds_outlines(second, first, scoring)):
        image = as_stack(array, axes or stored, scale, name=name, channel=channel)
        return image, None if second is None else read_outlines(second, image)
    (marks, mark_axes, _), mark_name = _open(second, "labels", indices=True)
    if isinstance(first, np.ndarray) and array.shape[-3:-1] == marks.shape[-2:] != array.shape[-2:]:
        stored = array_axes(first.ndim, channels=True)  # The labels show that it has channels.
    image = as_stack(array, axes or stored, scale, name=name, channel=channel)
    if axes:  # It holds for the labels too, if they are laid out as the images are.
        kept = {a: n for a, n in zip(axes.upper(), array.shape, strict=True) if a not in "CS"}
        if marks.shape == tuple(kept.values()):
            mark_axes = "".join(kept)
    label = as_map(as_stack(marks, mark_axes, name=mark_name))
    orders = ["".join(stack.sizes) for stack in (image, label)]
    if orders[0] != orders[1] and set(orders[0]) == set(orders[1]):
        raise InputError(
            f"{name} has its frames in the order {orders[0]}, but {mark_name} in the order "
            f"{orders[1]}. Save both alike."
        )
    if image.shape[:3] != label.shape[:3]:
        raise InputError(
            f"{name} has (frames, height, width) = {image.shape[:3]}, but {mark_name} has "
            f"{label.shape[:3]}. They must be equal, with blank planes for unlabelled frames. "
            "If an axis was misread, give --axes."
        )
    return image, label


def brings_labels(path: Path) -> bool:
    """Whether a path is the root of a Cell Tracking Challenge or DAVIS set with masks."""
    require_exists(path)  # A wrong path is the likelier mistake, so it is named first.
    masks = layouts.base(path, labels=True)
    return bool(layouts.gold_folders(path)) or (masks != path and masks.is_dir())


def _of_videos(
    pairs: list[Any], files: list[Path], images: Source, videos: Sequence[str]
) -> list[Any]:
    """The pairs whose images, which are these `files`, belong to the chosen videos."""
    if not videos or isinstance(images, np.ndarray):
        return pairs
    wanted = set(layouts.of_videos(files, Path(images), videos))
    pairs = [pair for pair, file in zip(pairs, files, strict=True) if file in wanted]
    if all(label is None for _, label in pairs):
        raise InputError(f"The videos {names.some(videos)} have no labels.")
    return pairs


def read_pairs(
    images: Source,
    labels: Source | Annotations | None = None,
    *,
    axes: str = "",
    channel: int | None = None,
    videos: Sequence[str] = (),
    scoring: bool = False,
    objects: bool = False,
) -> list[tuple[Stack, Stack | None]]:
    """Each image file or array with its label stack, or with None where a folder lacks one.

    For `scoring` the images are predictions: each label must have one, and others are not read.
    With `objects`, a label image is then preferred to the probabilities beside it.
    Without `labels`, the images must be the root of a layout that brings its own. `videos` names
    the subfolders to read, if not all.
    """
    if not scoring and isinstance(labels, str | os.PathLike) and record_of(Path(labels)):
        labels = read_annotations(Path(labels))
    if isinstance(labels, Annotations):
        pairs = marked_pairs(images, labels, axes=axes, channel=channel)
        return _of_videos(pairs, [Path(image.name) for image, _ in pairs], images, videos)
    if labels is None:
        if not (isinstance(images, str | os.PathLike) and brings_labels(Path(images))):
            raise InputError("Training needs labels. Give --labels=PATH.")
        labels = images
    first, second = (
        Path(source) if isinstance(source, str | os.PathLike) else np.asarray(source)
        for source in (images, labels)
    )
    role = (names.OBJECTS if objects else names.PREDICTIONS) if scoring else names.IMAGES
    matches = match(first, second, role)
    matches = _of_videos(matches, [Path(str(file)) for file, _ in matches], first, videos)
    return [_read_pair(*pair, axes, channel, scoring=scoring) for pair in matches]
