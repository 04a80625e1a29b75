"""From images and labels of classes to what training needs: scaled frames, weights and a split."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from siamjax.data.collection import Collection, fingerprint, split_frames, successors
from siamjax.data.labels import MAX_CLASSES, boundary_weights, foreground_is_membrane, label_values
from siamjax.errors import InputError
from siamjax.imaging.scaling import scale_frame
from siamjax.io.layouts import OUTLINES
from siamjax.streams import OnDemand

BACKGROUND, RIM, CORE = OBJECT_CLASSES = 0, 1, 2  # What a model of objects tells apart
_MOST_JUDGED = 32  # Frames that decide which value marks the membranes

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Meaning:
    """What a model learnt from its data, and must know again to predict.

    Attributes:
        channels: Channels per frame.
        values: The label value of each class, rising.
        membrane: The value that marks membranes, or None if the labels are no boundary map.
        paired: Whether any training frame had a predecessor.
        diameter: That of a typical training object in pixels, or None if the labels are classes.
        binning: The network sees the mean of this many pixels each way.
        stem: The network's, if the objects' size changed that of the config.
    """

    channels: int
    values: tuple[int, ...]
    membrane: int | None
    paired: bool
    diameter: float | None = None
    binning: int = 1
    stem: int | None = None

    @property
    def has_objects(self) -> bool:
        """Whether the model finds objects, by their rims or by the membranes between them."""
        return self.diameter is not None or self.membrane is not None

    @property
    def maps(self) -> int:
        """The number of probability maps that users get."""
        return 1 if self.diameter or len(self.values) == 2 else len(self.values)

    def shown(self, probabilities: np.ndarray) -> np.ndarray:
        """Those maps, from the probabilities of all classes."""
        return 1 - probabilities[..., :1] if self.diameter else probabilities[..., -self.maps :]

    def inside_and_core(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities of lying in an object and in its core, from those of all classes."""
        if self.membrane is None:
            return 1 - probabilities[..., BACKGROUND], probabilities[..., CORE]
        inside = 1 - probabilities[..., self.values.index(self.membrane)]
        return inside, inside


@dataclasses.dataclass(frozen=True)
class Dataset:
    """One entry per frame in each list, made from the files on demand. Sizes may differ."""

    source: Collection
    frames: Sequence[np.ndarray]  # (height, width, channels), scaled and binned
    labels: Sequence[np.ndarray]  # Class indices, or the ids of objects
    weights: Sequence[np.ndarray]  # 0 where the label is unknown
    previous: list[int]
    train: tuple[int, ...]
    validation: tuple[int, ...]
    meaning: Meaning
    fingerprint: str

    @functools.cached_property
    def _following(self) -> list[int]:
        return successors(self.previous)

    def around(self, index: int) -> tuple[int, int, int]:
        """A frame, the one before and the one after. It stands in for those that it lacks."""
        if not self.meaning.paired:
            return index, index, index
        return index, self.previous[index], self._following[index]


def _survey(
    source: Collection, ignore: int | None, *, boundaries: bool
) -> tuple[tuple[int, ...], list[int]]:
    """The label values in rising order, so that a value's place is its class; labelled frames.

    No frame of a boundary map is all membrane or all cell, so one of a single value was left blank.
    """
    values, blank, labelled = set[int](), set[int](), []
    for index, name in source.names.items():
        if Path(name).suffix.lower() in OUTLINES:
            raise InputError(
                f"{name} holds outlines of objects, but this config learns classes. Train with "
                "--config=cells or --config=tracer, or give the labels as an image."
            )
        found = label_values(source.masks[index][None], name, ignore)
        if boundaries and len(found) == 1 and ignore not in source.masks[index]:
            blank |= found
            continue
        values |= found
        labelled += [index] * bool(found)
        if len(values) > MAX_CLASSES:
            raise InputError(
                f"{name} brings the labels to {len(values)} different values, but at most "
                f"{MAX_CLASSES} classes are allowed. For one value per object, use --config=cells."
            )
    if len(values) < 2:
        raise InputError(
            f"The labels ({next(iter(source.names.values()))}) hold only the values "
            f"{sorted(values | blank)}. Mark at least two classes."
        )
    if blank:
        log.info("%d frame(s) have no labels, and are left out.", len(source.names) - len(labelled))
    return tuple(sorted(values)), labelled


def _membrane_value(masks: list[np.ndarray], values: tuple[int, ...], stated: int | None) -> int:
    if stated is not None:
        if stated not in values:
            raise InputError(
                f"config.data.membrane_label is {stated}, but the labels hold {list(values)}."
            )
        return stated
    if len(values) > 2:
        return values[0]
    low, high = ([mask == value for mask in masks] for value in values)
    return values[foreground_is_membrane(high, low)]


def build_dataset(
    source: Collection,
    *,
    previous: list[int],
    percentiles: tuple[float, float] = (0, 100),
    val_frames: tuple[int, ...] | None = None,
    val_stride: int = 10,
    ignore_label: int | None = None,
    boundaries: bool = False,
    membrane_label: int | None = None,
    class_weights: tuple[float, ...] = (),
    membrane_weight: float = 1.0,
    ridge_weight: float = 0.0,
    edge_weight: float = 1.0,
) -> Dataset:
    """Prepare image stacks and their labels. docs/config.md explains the options."""
    boundaries = boundaries or membrane_label is not None
    values, labelled = _survey(source, ignore_label, boundaries=boundaries)
    if class_weights and len(class_weights) != len(values):
        raise InputError(
            f"config.loss.class_weights has {len(class_weights)} values, but the labels have "
            f"{len(values)} classes: {list(values)}. Give one weight for each, in that order."
        )
    count, used = len(source), set(labelled)
    train, validation = split_frames(labelled, count, val_frames, val_stride)
    per_class = np.array(class_weights or [1] * len(values), np.float32)
    membrane = None
    if boundaries:
        judged = [source.masks[index] for index in train[:: len(train) // _MOST_JUDGED + 1]]
        membrane = _membrane_value(judged, values, membrane_label)
        per_class[values.index(membrane)] *= membrane_weight

    def known(index: int) -> np.ndarray:
        if index not in used:
            return np.zeros(source.sizes[index], bool)
        return np.isin(source.masks[index], values)

    def classes(index: int) -> np.ndarray:
        usable = known(index)
        found = np.searchsorted(values, source.masks[index]) if index in source.names else 0
        return (found * usable).astype(np.uint8)

    def weigh(index: int) -> np.ndarray:
        usable = known(index)
        weights = per_class[labels[index]] * usable
        if membrane is not None:
            on = usable & (labels[index] == values.index(membrane))
            weights *= boundary_weights(
                on, usable & ~on, ridge_weight=ridge_weight, edge_weight=edge_weight
            )
        return np.asarray(weights)

    frames = OnDemand(count, lambda index: scale_frame(source.pixels[index], percentiles))
    labels, weights = OnDemand(count, classes), OnDemand(count, weigh)
    meaning = Meaning(source.channels, values, membrane, any(previous[n] != n for n in train))
    identity = fingerprint((previous, values), source.pixels, labels, map(known, range(count)))
    return Dataset(source, frames, labels, weights, previous, train, validation, meaning, identity)
