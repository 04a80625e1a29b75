"""A square that follows the object, what moves in it, and the views that are kept to learn from."""

from typing import NamedTuple

import jax
import numpy as np
from scipy import ndimage
from skimage.registration import optical_flow_ilk

from siamjax.imaging.resizing import resize
from siamjax.imaging.scaling import Levelled
from siamjax.training.video import Views

_WIDTH, _MOST_ZOOM = 3.0, 1.67  # A view spans three of the object's lengths, and enlarges little.
_SLOWEST, _FASTEST = 0.93, 1.12  # How its side may change from frame to frame
_KEPT, _FIRST_SHARE = 12, 0.35


class View(NamedTuple):
    """A square of a frame, which may reach beyond it, seen at `size` x `size` pixels."""

    top: int
    left: int
    side: int
    size: int

    @classmethod
    def of(cls, mask: np.ndarray, size: int, before: "View | None" = None) -> "View":
        low, high = np.percentile(np.argwhere(mask), (0.5, 99.5), axis=0)
        lengths = high - low + 1
        side = max(
            _WIDTH * (0.6 * lengths.max() + 0.4 * np.sqrt(lengths.prod())), size / _MOST_ZOOM
        )
        if before:
            side = before.side * np.clip(np.sqrt(side / before.side), _SLOWEST, _FASTEST)
        top, left = np.round((low + high + 1 - side) / 2).astype(int).tolist()
        return cls(top, left, round(side), size)

    def _overlap(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The corners (low, high) of the frame's part in the view, as it and the view count."""
        corner = np.array(self[:2])
        own = np.clip([corner, corner + self.side], 0, shape[:2])
        return own, (own - corner) * self.size / self.side

    def within(self, shape: tuple[int, ...]) -> tuple[slice, slice]:
        """The pixels of the view that lie in the frame."""
        low, high = self._overlap(shape)[1]
        rows, cols = map(slice, np.ceil(low).astype(int), high.astype(int))
        return rows, cols

    def cut(self, frame: np.ndarray | Levelled) -> np.ndarray:
        """What the view shows, with zeros beyond the frame."""
        shape = (frame.pixels if isinstance(frame, Levelled) else frame).shape
        (own, seen), (rows, cols) = self._overlap(shape), self.within(shape)
        box = tuple(map(slice, *own))
        part = frame.scaled(box) if isinstance(frame, Levelled) else frame[box]
        corners = np.array([(rows.start, cols.start), (rows.stop, cols.stop)])
        exact = np.clip((corners - seen[0]) * self.side / self.size, 0, part.shape[:2])
        result = np.zeros((self.size, self.size, *shape[2:]), np.float32)
        if (size := corners[1] - corners[0]).min() > 0:
            result[rows, cols] = resize(part, size, tuple(exact[:, ::-1].flat))
        return result

    def paste(self, plane: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The inverse of `cut`, with zeros beyond the view."""
        (own, seen), result = self._overlap(shape), np.zeros(shape[:2], np.float32)
        result[*map(slice, *own)] = resize(plane, own[1] - own[0], tuple(seen[:, ::-1].flat))
        return result


def flow(view: View, frame: Levelled, other: Levelled) -> np.ndarray:
    """For each pixel of a view of `frame`, the way to the same thing in `other`. NaN beyond it."""
    box, moves = view.within(frame.pixels.shape), np.full((2, view.size, view.size), np.nan, "f4")
    greys = [view.cut(levelled)[box].mean(axis=-1) for levelled in (frame, other)]
    moves[:, *box] = (
        optical_flow_ilk(*greys, radius=4, num_warp=4) if min(greys[0].shape) > 1 else 0
    )
    return moves


def motion(moves: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """How each pixel moves against the background: 0 not at all, near 0.5 as the object does."""
    known = np.isfinite(moves[0])
    places = np.stack([*np.indices(mask.shape) / len(mask), np.ones(mask.shape)], axis=-1)
    moves, chosen = np.moveaxis(np.nan_to_num(moves), 0, -1), np.zeros_like(known)
    chosen[::4, ::4] = (known & ~ndimage.maximum_filter(mask, 9))[::4, ::4]
    where, how, weights = places[chosen], moves[chosen], np.ones((chosen.sum(), 1))
    for _ in range(6):  # The camera's motion, as the affine map of least absolute error
        camera = np.linalg.lstsq(where * weights, how * weights)[0]
        weights = (np.linalg.norm(where @ camera - how, axis=1, keepdims=True) + 0.1) ** -0.5
    speed = np.linalg.norm(moves - places @ camera, axis=-1) * known
    return np.asarray(speed / (speed + 0.3 + (np.median(speed[mask]) if mask.any() else 0)), "f4")


def _without(picture: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """A hole filled with the mirror image of what lies around it."""
    nearest = ndimage.distance_transform_edt(hole, return_distances=False, return_indices=True)
    opposite = np.clip(2 * nearest - np.indices(hole.shape), 0, len(hole) - 1)
    return np.asarray(picture[tuple(np.where(hole[tuple(opposite)], nearest, opposite))])


class Memory:
    """The first frame's view, and the latest of the others."""

    def __init__(self, size: int, channels: int) -> None:
        self._objects = np.zeros((_KEPT, size, size, channels + 3), np.float32)
        self._backgrounds = np.zeros((_KEPT, size, size, channels + 1), np.float32)
        self._count = 0

    def add(self, picture: np.ndarray, mask: np.ndarray, sure: np.ndarray) -> Views:
        """Keep a view with its motion, its soft mask and where that is trusted. Returns all."""
        slot = self._count and 1 + (self._count - 1) % (_KEPT - 1)
        self._objects[slot] = np.dstack([picture, mask, sure])
        self._backgrounds[slot] = _without(picture, ndimage.maximum_filter((mask > 0.3) | ~sure, 5))
        ages = (slot - np.arange(1, _KEPT)) % (_KEPT - 1)
        later = (0.3 + np.exp(-ages / 4)) * (ages < self._count)
        odds = np.cumsum([_FIRST_SHARE, *later * (1 - _FIRST_SHARE) / (later.sum() or 1)])
        self._count += 1
        # Copies, since a CPU's device arrays may share their memory.
        arrays = self._objects.copy(), self._backgrounds.copy(), (odds / odds[-1]).astype("f4")
        return Views(*jax.device_put(arrays))


def remember_first(
    frame: Levelled, following: np.ndarray, mask: np.ndarray, size: int
) -> tuple[View, Memory, Views]:
    """The first frame's view, and a memory of it alone with its contents."""
    view, memory = View.of(mask, size), Memory(size, frame.pixels.shape[-1])
    moves, own = flow(view, frame, frame._replace(pixels=following)), view.cut(mask)
    picture = np.dstack([view.cut(frame), motion(moves, own > 0.5)])
    return view, memory, memory.add(picture, own, np.isfinite(moves[0]))
