"""The frames of all training files as one numbered list that is read on demand, and its split."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from siamjax.data.labels import usual_background
from siamjax.errors import InputError
from siamjax.io.channels import model_stack
from siamjax.io.layouts import in_sequence
from siamjax.io.marked import Marked
from siamjax.io.names import follows, report_gaps
from siamjax.io.stack import Stack
from siamjax.streams import OnDemand

_MOST_JUDGED = 16
Pairs = Sequence[tuple[Stack, Stack | None]]
UNPAIRED = "Each image is paired with itself. If they are consecutive, give --sequence."


def continues(before: Stack, after: Stack, *, sequence: bool) -> bool:
    """Whether a file carries on directly from another: in a known layout, or on request."""
    known = in_sequence(after.name) and len(after) == 1
    if not ((sequence or known) and follows(before.name, after.name)):
        return False
    if sequence and before.frame_shape != after.frame_shape:
        raise InputError(
            f"{before.name} and {after.name} differ in size, so they are no sequence. "
            "Leave out --sequence."
        )
    return before.frame_shape == after.frame_shape


def report_unlinked(files: Iterable[str], *, sequence: bool) -> None:
    """Name the gaps among the files that `continues` would otherwise link."""
    report_gaps([name for name in files if sequence or in_sequence(name)])


def predecessors(stacks: Sequence[Stack], *, sequence: bool, singles: bool = False) -> list[int]:
    """For each frame of these files the index of the one before, or its own if there is none.

    `singles` is `sequence` for files of one frame and one size.
    """
    previous: list[int] = []
    for before, stack in zip([None, *stacks], stacks, strict=False):
        alike = singles and before is not None and len(stack) == 1 and before.shape == stack.shape
        linked = before and continues(before, stack, sequence=sequence or alike)
        previous += (stack.predecessors(before if linked else None) + len(previous)).tolist()
    return previous


def successors(previous: Sequence[int] | np.ndarray) -> list[int]:
    """From `predecessors`, the index of the frame after each, or its own if there is none."""
    after = {int(before): index for index, before in enumerate(previous) if before != index}
    return [after.get(index, index) for index in range(len(previous))]


class Collection:
    """Images and their labels, frame by frame.

    Attributes:
        channels: Per frame.
        sizes: Each frame's height and width.
        pixels: Each frame as read, `(height, width, channels)`.
        names: For each frame with a label file, that file's name.
        masks: For those frames, the 2-D labels.
        marked: For those whose labels are annotations, all their marks and their completeness.
    """

    def __init__(self, pairs: Pairs) -> None:
        self.channels = next(image for image, label in pairs if label).shape[-1]
        for image, _ in pairs:
            if image.shape[-1] != self.channels or min(image.shape[1:3]) < 2:
                raise InputError(
                    f"{image.describe()}. Each training image needs the first one's "
                    f"{self.channels} channel(s), and sides of 2 pixels or more. See --axes and "
                    "--channel."
                )
        self._stacks = [model_stack(image, takes=self.channels, chosen=None) for image, _ in pairs]
        images = [(stack, n) for stack in self._stacks for n in range(len(stack))]
        labels = [(label, n) for image, label in pairs for n in range(len(image))]
        own = {
            index: (label, n)
            for index, (label, n) in enumerate(labels)
            if label and (not isinstance(label, Marked) or n in label.marked)
        }
        self.marked = {i: s.marked[n] for i, (s, n) in own.items() if isinstance(s, Marked)}
        self._backgrounds: dict[int | None, int | None] = {}
        self.sizes = [stack.shape[1:3] for stack, _ in images]
        self.pixels = OnDemand(len(images), lambda i: images[i][0].frame(images[i][1]))
        self.names = {index: label.name for index, (label, _) in own.items()}
        self.masks = OnDemand(len(images), lambda i: own[i][0].frame(own[i][1])[..., 0])

    def __len__(self) -> int:
        return len(self.sizes)

    def background(self, ignore: int | None) -> int | None:
        """The value that most masks have as their background, judged by a sample of them."""
        if ignore not in self._backgrounds:
            sample = list(self.names)[:: len(self.names) // _MOST_JUDGED + 1]
            self._backgrounds[ignore] = usual_background((self.masks[n] for n in sample), ignore)
        return self._backgrounds[ignore]

    def predecessors(self, *, sequence: bool) -> list[int]:
        """For each frame the index of the one before it, or its own if it starts a sequence."""
        report_unlinked((stack.name for stack in self._stacks), sequence=sequence)
        return predecessors(self._stacks, sequence=sequence)


def fingerprint(facts: object, *groups: Iterable[np.ndarray]) -> str:
    """Tells this data from any other, wherever its files lie."""
    digest = hashlib.sha256(repr(facts).encode())
    for arrays in groups:
        for array in arrays:
            digest.update(np.ascontiguousarray(array, "<f4").data)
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
