"""A frame on the device, and the compiled loop in which all its clicks advance together."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from siamjax.augment.warp import mirror, resample
from siamjax.data.cells import CellScale
from siamjax.imaging.scaling import bin_frame

LANES = 128  # Clicks in one call of the loop. Unused lanes cost no passes.
_SIDES = (1024, 4096)


class Canvas(NamedTuple):
    """A frame that lies in a larger array, so that its size is no part of a compiled program."""

    pixels: jax.Array  # (rows, columns, channels), binned
    top: jax.Array  # The row of `pixels` where the frame starts
    size: jax.Array  # The frame's height and width before binning
    binning: jax.Array

    def read(self, coords: jax.Array) -> jax.Array:
        """The values at `(2, height, width)` coordinates of the frame, mirrored at its edges."""
        binned = (mirror(coords, self.size) - (self.binning - 1) / 2) / self.binning
        last = (self.size[:, None, None] - 1) // self.binning
        return resample(self.pixels, jnp.clip(binned, 0, last).at[0].add(self.top))

    def covers(self, coords: jax.Array) -> jax.Array:
        """Whether each of the coordinates lies in the frame."""
        return ((coords >= -0.5) & (coords < self.size[:, None, None] - 0.5)).all(axis=0)


@dataclasses.dataclass(frozen=True)
class Tiling:
    """Cuts frames of any size into canvases of one size, in which each click has `reach` around.

    Most frames fit into one canvas.
    """

    side: int  # In binned pixels; a multiple of 4
    binning: int = 1

    @classmethod
    def for_cells(cls, scale: CellScale, binning: int = 1) -> "Tiling":
        reach = max(12 * scale.radius, 5 * scale.largest) / binning
        return cls(4 * int(np.clip(reach, _SIDES[0] / 4, _SIDES[1] / 4)), binning)

    @property
    def reach(self) -> int:
        return self.side // 4 * self.binning

    def cut(
        self, frame: np.ndarray, points: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, Canvas]]:
        """Each canvas that is needed: the indices of its points, its corner, and itself."""
        span = self.side * self.binning
        last = np.maximum(np.array(frame.shape[:2]) - span, 0)
        last += -last % self.binning
        wanted = (points // (2 * self.reach) * 2 - 1).astype(int) * self.reach
        groups: dict[tuple[int, int], list[int]] = {}
        for index, (top, left) in enumerate(np.clip(wanted, 0, last)):
            groups.setdefault((top, left), []).append(index)
        for (top, left), members in groups.items():
            part = frame[top : top + span, left : left + span]
            binned = bin_frame(part, self.binning)
            pixels = np.zeros((self.side, self.side, frame.shape[-1]), np.float32)
            pixels[: binned.shape[0], : binned.shape[1]] = binned
            numbers = (np.int32(0), np.array(part.shape[:2], np.int32), np.int32(self.binning))
            canvas = Canvas(*jax.device_put((pixels, *numbers)))
            for start in range(0, len(members), LANES):
                yield np.array(members[start : start + LANES]), np.array([top, left]), canvas

    def run(
        self, loop: Callable[..., Any], frame: np.ndarray, points: np.ndarray, *more: np.ndarray
    ) -> list[tuple[np.ndarray, Any]]:
        """For each point its canvas's corner, and its lane after `loop(canvas, points, count)`.

        Arrays in `more` have a row for each point, and follow as further arguments.
        """
        results: list[Any] = [None] * len(points)
        for members, corner, canvas in self.cut(frame, points):
            local, *rest = (
                np.resize(rows.astype(np.float32), (LANES, *rows.shape[1:]))
                for rows in (points[members] - corner, *(array[members] for array in more))
            )
            arguments = jax.device_put((local, np.int32(len(members)), *rest))
            lanes = jax.device_get(loop(canvas, *arguments))
            for lane, index in enumerate(members):
                results[index] = corner, lanes._make(np.array(field[lane]) for field in lanes)
        return results


def advance_together(step: Callable[[Any], Any], lanes: Any, count: jax.Array, batch: int) -> Any:
    """Apply `step` to the first `count` lanes, pass after pass, until each is `done`.

    `lanes` is a named tuple of arrays with `passes` and `done` among them. Each turn of the loop
    gives `step` the `batch` unfinished lanes that have had the fewest passes, so a slow cell
    makes no work for the others.
    """

    def turn(lanes: Any) -> Any:
        _, chosen = jax.lax.top_k(jnp.where(lanes.done, -jnp.inf, -lanes.passes), min(batch, LANES))
        before = jax.tree.map(lambda field: field[chosen], lanes)
        after = step(before)._replace(passes=before.passes + 1)
        places = jnp.where(before.done, LANES, chosen)
        return jax.tree.map(lambda field, new: field.at[places].set(new, mode="drop"), lanes, after)

    lanes = lanes._replace(done=jnp.arange(LANES) >= count)
    return jax.lax.while_loop(lambda lanes: ~lanes.done.all(), turn, lanes)
