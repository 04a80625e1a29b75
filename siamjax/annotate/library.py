"""The input's frames as one numbered list, the movies that they form, and their pixels."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from siamjax.collection import predecessors
from siamjax.errors import InputError
from siamjax.io.annotations import Header, Key, Shape
from siamjax.io.marked import name_below
from siamjax.io.read import list_images, read_stack
from siamjax.io.stack import Stack
from siamjax.scaling import Levelled, bin_frame, level

TILE = 512
_SHOWN = (0.1, 99.9)  # The percentiles that the page shows as black and white at first


class Library:
    """Opens every image of a file or a folder, and reads frames when they are asked for.

    Attributes:
        source: The file or folder.
        files: Its images.
        stacks: The same, opened.
        names: Theirs in the annotation record.
        keys: Each frame's name and index there.
        index: Each key's place in the list of all frames.
    """

    def __init__(self, source: Path, header: Header) -> None:
        _, axes, channel, sequence = header
        self.source, self.files = source, list_images(source)
        self.stacks = [read_stack(file, axes=axes, channel=channel) for file in self.files]
        self.names = [name_below(file, source) for file in self.files]
        self._stack_of = dict(zip(self.names, self.stacks, strict=True))
        self.keys: list[Key] = [(n, f) for n, s in self._stack_of.items() for f in range(len(s))]
        self.index = {key: index for index, key in enumerate(self.keys)}
        self._movies: list[list[int]] = []
        for index, before in enumerate(predecessors(self.stacks, sequence=sequence)):
            self._movies.append([] if before == index else self._movies[before])
            self._movies[index].append(index)
        self._levelled = functools.lru_cache(maxsize=3)(self._level)

    def __len__(self) -> int:
        return len(self.keys)

    def locate(self, index: int) -> tuple[Stack, int]:
        """A frame's stack, and its index there."""
        if not 0 <= index < len(self):
            raise InputError(f"There is no frame {index}. They run from 0 to {len(self) - 1}.")
        name, frame = self.keys[index]
        return self._stack_of[name], frame

    def shape(self, index: int) -> Shape:
        return self.locate(index)[0].shape[:3]

    def movie(self, index: int) -> list[int]:
        """In order, the frames that are neighbours of this one in time or depth, and itself."""
        self.locate(index)
        return self._movies[index]

    def movies(self) -> list[list[int]]:
        return [movie for index, movie in enumerate(self._movies) if movie[0] == index]

    def describe(self) -> dict[str, Any]:
        """What the page needs to know of the images."""
        images = [
            {
                "name": name,
                "shape": stack.shape,
                "sizes": list(stack.sizes.items()),
                "microns": stack.calibration.width and stack.calibration[:2],
            }
            for name, stack in self._stack_of.items()
        ]
        title = self.source.resolve().name
        return {"title": title, "images": images, "movies": self.movies(), "tile": TILE}

    def _level(self, index: int) -> Levelled:
        stack, frame = self.locate(index)
        pixels = stack.frame(frame)
        if pixels.dtype.kind == "f":
            pixels = np.nan_to_num(pixels, posinf=0, neginf=0)
        return level(pixels, _SHOWN)

    def tile(self, index: int, zoom: int, column: int, row: int) -> np.ndarray:
        """A part of a frame, shrunk by `2**zoom`, as `(channels, height, width)` of uint16.

        The values span -1 to 3 of `Levelled.scaled`, so the page can set the contrast itself.
        """
        _, height, width = self.shape(index)
        span = TILE << min(zoom, 32)
        if (
            span > max(2 * max(height, width), TILE)
            or row * span >= height
            or column * span >= width
        ):
            raise InputError(f"Frame {index} has no tile {column}, {row} at zoom level {zoom}.")
        step = max(2**zoom // 2, 1)  # Averaging 2 x 2 of these calms noise at little cost.
        box = tuple(slice(n * span, (n + 1) * span, step) for n in (row, column))
        scaled = bin_frame(self._levelled(index).scaled(box), 2**zoom // step)
        return np.ascontiguousarray(np.moveaxis((scaled + 1) * (65535 / 4), -1, 0), "<u2")
