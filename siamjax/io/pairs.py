"""Images with their labels, and predictions with their truth, matched and checked for shape."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from siamjax.errors import InputError
from siamjax.io.read import Source, as_map, list_images, read_stack
from siamjax.io.stack import Stack, array_axes, as_stack

_ROLE = re.compile(r"[-_ .](masks?|labels?|seg|gt|prob|classes)$")

_Item = Path | np.ndarray

log = logging.getLogger(__name__)


def _role_free(path: Path) -> str:
    return _ROLE.sub("", path.stem.casefold())


def _pair_by_name(files: Sequence[Path], partners: Sequence[Path]) -> list[Path | None]:
    """For each file the partner of the same name, suffixes such as `_mask` aside, or None."""
    by_name: dict[str, list[Path]] = {}
    for partner in partners:
        for name in {partner.stem.casefold(), _role_free(partner)}:
            by_name.setdefault(name, []).append(partner)
    pairs = []
    for file in files:
        found = by_name.get(file.stem.casefold()) or by_name.get(_role_free(file), [])
        if len(found) > 1:
            raise InputError(f"Both {found[0]} and {found[1]} match {file}. Move one away.")
        pairs.append(found[0] if found else None)
    return pairs


def _item(source: Source) -> _Item:
    return Path(source) if isinstance(source, str | os.PathLike) else np.asarray(source)


def _read(source: _Item, name: str, axes: str, channel: int | None = None) -> Stack:
    if isinstance(source, Path):
        return read_stack(source, axes=axes, channel=channel)
    axes = axes or array_axes(source.ndim, channels=False)
    return as_stack(source, axes, name=name, channel=channel)


def _match(images: _Item, labels: _Item) -> tuple[list[tuple[_Item, _Item | None]], list[Path]]:
    """Each image with its label, and the label files that have no image."""
    files, partners = (list_images(s) if isinstance(s, Path) else [] for s in (images, labels))
    if not any(isinstance(source, Path) and source.is_dir() for source in (images, labels)):
        return [(images, labels)], []
    if files == partners:  # One folder holds both: a label's name is its image's plus a suffix.
        partners = [file for file in files if _ROLE.search(file.stem.casefold())]
        files = [file for file in files if not _ROLE.search(file.stem.casefold())]
    found = _pair_by_name(files, partners)
    if not any(found):
        first, second = (s if isinstance(s, Path) else "the array" for s in (images, labels))
        raise InputError(
            f"Nothing in {second} has the name of a file in {first}. Name them alike, such as "
            "a.tif with a.png or a_mask.tif, or give two single files."
        )
    return list(zip(files, found, strict=True)), sorted(set(partners) - set(found))


def read_pairs(
    images: Source,
    labels: Source,
    *,
    axes: str = "",
    channel: int | None = None,
    names: tuple[str, str] = ("the image array", "the label array"),
    complete: bool = False,
) -> list[tuple[Stack, Stack | None]]:
    """Each image file or array with its label stack, or with None where a folder lacks one.

    With `complete`, as for scoring, only matched files are read, and a label must have a match.
    """
    images, labels = _item(images), _item(labels)
    matches, spare = _match(images, labels)
    if complete and spare and isinstance(images, Path) and images.is_dir():
        raise InputError(f"{spare[0]} has no partner in {images}. Add it, or move the label away.")
    if unpaired := [image for image, label in matches if label is None] + spare:
        log.warning("Without a partner of the same name: %s", ", ".join(map(str, unpaired)))
    pairs: list[tuple[Stack, Stack | None]] = []
    for image_source, label_source in matches:
        if label_source is None and complete:
            continue
        if label_source is None:
            pairs.append((_read(image_source, names[0], axes, channel), None))
            continue
        label = _read(label_source, names[1], "")
        if axes and label.frames.shape[-1] > 1 and not set(axes.upper()) & set("CS"):
            label = _read(label_source, names[1], axes)  # Frames saved as channels, as the image's
        label = as_map(label)
        image_axes = axes
        if not axes and isinstance(image_source, np.ndarray):
            # The labels show whether a bare array's last axis is its width or its channels.
            size, shape = label.frames.shape[1:3], image_source.shape
            image_axes = array_axes(len(shape), channels=shape[-3:-1] == size != shape[-2:])
        image = _read(image_source, names[0], image_axes, channel)
        if image.frames.shape[:3] != label.frames.shape[:3]:
            raise InputError(
                f"{image.name} has (frames, height, width) = {image.frames.shape[:3]}, but "
                f"{label.name} has {label.frames.shape[:3]}. They must be equal; if an axis "
                "was misread, give --axes."
            )
        pairs.append((image, label))
    return pairs
