"""Arrays whose pixels stay in their file until they are asked for, and the limits on their size."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from siamjax.errors import InputError
from siamjax.io.calibration import Calibration

MAX_VALUES = 2**31  # In one frame: 46,340 x 46,340 grey pixels
MAX_PLANES = 10**6  # In one file


@contextlib.contextmanager
def decoding(
    name: object,
    *,
    problem: str = "cannot be read as an image",
    mend: str = "Save it again as TIFF or PNG.",
) -> Iterator[None]:
    """Turn whatever a decoder raises into one plain message."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each decoder and codec has error types of its own.
        raise InputError(f"{name} {problem} ({error}). {mend}") from error


def require_size(name: object, *, values: int = 1, planes: int = 1) -> None:
    """Refuse a size past the limits, before anything of that size is made."""
    for count, limit, what in (
        (values, MAX_VALUES, "values in a frame"),
        (planes, MAX_PLANES, "planes"),
    ):
        if count > limit:
            raise InputError(
                f"{name} claims {count:,} {what}, and the limit is {limit:,}. If the file is not "
                "damaged, split it into smaller ones."
            )


@dataclasses.dataclass(frozen=True, eq=False)
class Blocks:
    """An array of equal blocks, such as a TIFF's pages, of which indexing reads those it needs.

    Attributes:
        name: Used in messages.
        grid: The shape of the leading axes, which count the blocks.
        block: The shape of one block.
        dtype: That of the blocks.
        read: Returns the block of a flat index.
    """

    name: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[int], np.ndarray]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.grid + self.block

    def __getitem__(self, key: tuple[int | slice, ...]) -> np.ndarray:
        """`key` has one entry per axis."""
        outer, inner = key[: len(self.grid)], key[len(self.grid) :]
        numbers: Any = 0
        for size, index in zip(self.grid, outer, strict=True):
            numbers = np.add.outer(numbers * size, range(size)[index])
        with decoding(self.name):
            parts = [self.read(int(n)).reshape(self.block)[inner] for n in np.ravel(numbers)]
        joined = np.stack(parts) if len(parts) > 1 else parts[0]
        return joined.reshape(np.shape(numbers) + parts[0].shape)

    def mapped(
        self, change: Callable[[np.ndarray], np.ndarray], block: tuple[int, ...]
    ) -> "Blocks":
        """The array in which each block is changed into one of the shape `block`."""
        return dataclasses.replace(
            self, block=block, read=lambda n: change(self.read(n).reshape(self.block))
        )


class Opened(NamedTuple):
    """A file as it is stored: an array, tifffile's letters for its axes, and its scale."""

    array: Blocks | np.ndarray
    axes: str
    calibration: Calibration = Calibration()


def without_alpha(array: Blocks, *, indices: bool) -> Blocks:
    """An image's fourth channel is often saved as alpha, so one that varies is kept."""
    if not indices:
        ends = (array.read(n).reshape(array.block) for n in {0, math.prod(array.grid) - 1})
        if any(np.ptp(block[..., -1]) for block in ends):
            return array
    return array.mapped(lambda block: block[..., :-1], (*array.block[:-1], array.block[-1] - 1))
