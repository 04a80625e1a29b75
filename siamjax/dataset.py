"""From images and labels to what training needs: scaled frames, classes, weights and a split."""

import dataclasses
import hashlib
import logging
from collections.abc import Iterable, Sequence

import numpy as np

from siamjax.errors import InputError
from siamjax.io.names import follows
from siamjax.io.stack import Stack
from siamjax.labels import boundary_weights, class_values, foreground_is_membrane
from siamjax.scaling import require_finite, scale_frame

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Meaning:
    """What a model learnt from its data, and must know again to predict.

    Attributes:
        channels: Channels per frame.
        values: The label value of each class, rising.
        membrane: The value that marks membranes, or None if the labels are no boundary map.
        paired: Whether any training frame had a predecessor.
    """

    channels: int
    values: tuple[int, ...]
    membrane: int | None
    paired: bool


@dataclasses.dataclass(frozen=True)
class Dataset:
    """One entry per frame in each list; frames may differ in size."""

    frames: list[np.ndarray]  # (height, width, channels), scaled
    labels: list[np.ndarray]  # Class indices
    weights: list[np.ndarray]  # 0 where the label is unknown
    previous: list[int]
    train: tuple[int, ...]
    validation: tuple[int, ...]
    meaning: Meaning
    fingerprint: str


def _link(stacks: Sequence[Stack], *, sequence: bool) -> list[int]:
    previous: list[int] = []
    for index, stack in enumerate(stacks):
        start = len(previous)
        previous += (stack.predecessors() + start).tolist()
        if sequence and index and continues(stacks[index - 1], stack):
            previous[start] = start - 1
    return previous


def continues(before: Stack, after: Stack) -> bool:
    """Whether one file of a numbered series carries on directly from another."""
    if not follows(before.name, after.name):
        return False
    if before.frames.shape[1:] != after.frames.shape[1:]:
        raise InputError(
            f"{before.name} and {after.name} differ in size, so they are no sequence. "
            "Leave out --sequence."
        )
    return True


def common_channels(stacks: Sequence[Stack]) -> int:
    """The training images' number of channels, once it is sure that all are usable."""
    channels = int(stacks[0].frames.shape[-1])
    for stack in stacks:
        require_finite(stack)
        if stack.frames.shape[-1] != channels or min(stack.frames.shape[1:3]) < 2:
            raise InputError(
                f"{stack.describe()}. Each training image needs the first one's {channels} "
                "channel(s), and sides of 2 pixels or more. See --axes and --channel."
            )
    return channels


def fingerprint(facts: object, arrays: Iterable[np.ndarray]) -> str:
    """Tells this data from any other, wherever its files lie."""
    digest = hashlib.sha256(repr(facts).encode())
    for array in arrays:
        digest.update(array.astype("<f4").tobytes())
    return digest.hexdigest()


def split_frames(
    labelled: list[int], count: int, chosen: tuple[int, ...] | None, stride: int
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The training and the validation frames among the labelled ones of `count`."""
    if chosen is None:
        chosen = tuple(labelled[::stride]) if len(labelled) >= stride else ()
    if unusable := sorted(set(chosen) - set(labelled)):
        raise InputError(
            f"config.data.val_frames names {unusable}, but only labelled frames can validate. "
            f"There are {count} frames, counted from 0, and {len(labelled)} have labels."
        )
    train = tuple(sorted(set(labelled) - set(chosen)))
    if not train:
        raise InputError(
            "config.data.val_frames holds out every labelled frame. Leave some to train on."
        )
    return train, tuple(sorted(set(chosen)))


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
    pairs: Sequence[tuple[Stack, Stack | None]],
    *,
    sequence: bool = False,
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
    stacks = [image for image, _ in pairs]
    channels = common_channels(stacks)
    values = class_values([label for _, label in pairs if label], ignore_label)
    if class_weights and len(class_weights) != len(values):
        raise InputError(
            f"config.loss.class_weights has {len(class_weights)} values, but the labels have "
            f"{len(values)} classes: {list(values)}. Give one weight for each, in that order."
        )
    frames = [scale_frame(frame, percentiles) for stack in stacks for frame in stack.frames]
    masks = [
        mask[..., 0]
        for image, label in pairs
        for mask in (label.frames if label else np.full((*image.frames.shape[:3], 1), np.nan, "f2"))
    ]
    known = [np.isin(mask, values) for mask in masks]
    labelled = [index for index, mask in enumerate(known) if mask.any()]
    train, validation = split_frames(labelled, len(frames), val_frames, val_stride)

    per_class = np.array(class_weights or [1] * len(values), np.float32)
    membrane = None
    if boundaries or membrane_label is not None:
        membrane = _membrane_value([masks[index] for index in train], values, membrane_label)
        per_class[values.index(membrane)] *= membrane_weight
    labels, weights = [], []
    for mask, usable in zip(masks, known, strict=True):
        labels.append((np.searchsorted(values, mask) * usable).astype(np.uint8))
        weights.append(per_class[labels[-1]] * usable)
        if membrane is not None:
            weights[-1] *= boundary_weights(
                mask == membrane,
                usable & (mask != membrane),
                ridge_weight=ridge_weight,
                edge_weight=edge_weight,
            )
    previous = _link(stacks, sequence=sequence)
    paired = any(previous[index] != index for index in train)
    meaning = Meaning(channels, values, membrane, paired)
    arrays = (*(frame for stack in stacks for frame in stack.frames), *labels, *known)
    identity = fingerprint((previous, values), arrays)
    return Dataset(frames, labels, weights, previous, train, validation, meaning, identity)
