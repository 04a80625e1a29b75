"""The input's frames as one numbered list, the movies that they form, and their pixels."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

from siamjax.data.collection import predecessors, report_unlinked
from siamjax.errors import InputError
from siamjax.imaging.scaling import Levelled, bin_frame, level
from siamjax.io.annotations import Annotations, Header, Key, Shape
from siamjax.io.marked import name_below
from siamjax.io.read import list_frames, read_stack
from siamjax.io.stack import Stack
from siamjax.io.stamps import state
from siamjax.tracing.movies import find_movies

TILE = 512
_SHOWN = (0.1, 99.9)  # The percentiles that the page shows as black and white at first


def _opened(file: Path, axes: str, channel: int | None) -> Stack:
    """A stack knows where its pixels lay when it was opened, so it refuses a file saved anew."""

    def frame(index: int) -> np.ndarray:
        if not file.exists() or (file.is_file() and state(file) != first):
            raise InputError(f"{file} has changed or gone. Stop `annotate`, and start it again.")
        return stack.frame(index)

    stack, first = read_stack(file, axes=axes, channel=channel), state(file)
    return dataclasses.replace(stack, frame=frame)


class Library:
    """Opens every image of a file or a folder, and reads frames when they are asked for.

    Attributes:
        source: The file or folder.
        files: Its images.
        stacks: The same, opened.
        names: Theirs in the annotation record.
        keys: Each frame's name and index there.
        index: Each key's place in the list of all frames.
        places: For each movie, the file and the frame in it of all its frames.
        movies: The same, as indices.
        previous: Each frame's predecessor for a two-frame model, or itself. Numbered files are
            a movie to follow through, but are paired only in a known layout or on request.
    """

    def __init__(self, source: Path, header: Header) -> None:
        axes, channel, sequence = header.axes, header.channel, header.sequence
        self.source, self.files = source, list_frames(source)
        self.stacks = [_opened(file, axes, channel) for file in self.files]
        self.names = [name_below(file, source) for file in self.files]
        self._stack_of = dict(zip(self.names, self.stacks, strict=True))
        self.keys: list[Key] = [(n, f) for n, s in self._stack_of.items() for f in range(len(s))]
        self.index = {key: index for index, key in enumerate(self.keys)}
        self.previous = predecessors(self.stacks, sequence=sequence)
        self.places = find_movies(self.stacks, sequence=sequence)
        report_unlinked(map(str, self.files), sequence=sequence)
        self.movies = [[self.index[self.names[file], n] for file, n in own] for own in self.places]
        self._movie_of = {index: movie for movie in self.movies for index in movie}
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

    def has(self, key: Key, shape: Shape) -> bool:
        """Whether a frame that was annotated is still here, in an image of the same shape."""
        return key in self.index and self.shape(self.index[key]) == shape

    def require_all(self, annotations: Annotations) -> None:
        for key, frame in annotations.frames.items():
            if not self.has(key, frame.shape):
                raise InputError(
                    f"There are outlines for {key[0]}, with (frames, height, width) = "
                    f"{frame.shape}, but {self.source} has no such image. Put it back under that "
                    "name, or give a new --workdir."
                )

    def movie(self, index: int) -> list[int]:
        """In order, the frames that are neighbours of this one in time or depth, and itself."""
        self.locate(index)
        return self._movie_of[index]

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
        return {
            "title": self.source.name,
            "images": images,
            "movies": self.movies,
            "assumed": any(self.previous[n] == n for movie in self.movies for n in movie[1:]),
            "tile": TILE,
        }

    def _level(self, index: int) -> Levelled:
        stack, frame = self.locate(index)
        pixels = stack.frame(frame)
        if pixels.dtype.kind == "f":
            pixels = np.nan_to_num(pixels, posinf=0, neginf=0)
        found = level(pixels, _SHOWN)
        if "S" in stack.axes:  # A colour picture keeps its hues only with one range for all.
            found.low[:], found.high[:] = found.low.min(), found.high.max()
        return found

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
