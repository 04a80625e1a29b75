"""A cell's mask from one frame, and where the same picture lies in a later one."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage.feature import match_template

from siamjax.imaging.geometry import centre_and_radius, outline_of
from siamjax.imaging.scaling import bin_frame
from siamjax.tracing.verdicts import Seed

_SEARCH = 2.5  # A cell is sought this many of its radii away, which is about its diameter.
_DETAIL = 10  # Pictures are binned until a radius is about this many pixels.
_INERTIA = 0.15  # The correlation that a move of one radius must gain over staying


class Patch(NamedTuple):
    """A mask in the box that starts at `corner`, (row, column), which may lie beyond the frame."""

    corner: np.ndarray
    mask: np.ndarray

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.mask))

    def cut(self, array: np.ndarray) -> np.ndarray:
        """A copy of a frame's part under the box. Beyond the frame, its edge is repeated."""
        rows, cols = (
            np.arange(start, start + length).clip(0, side - 1)
            for start, length, side in zip(self.corner, self.mask.shape, array.shape, strict=False)
        )
        return array[np.ix_(rows, cols)]

    def within(self, other: "Patch") -> np.ndarray:
        """Which pixels of the box lie in another patch."""
        moved = Patch(self.corner - other.corner + 1, self.mask)
        return moved.cut(np.pad(other.mask, 1))

    def shared(self, other: "Patch") -> int:
        return int(np.count_nonzero(self.mask & self.within(other)))

    def depth(self) -> np.ndarray:
        """Each pixel's distance from the outside."""
        return np.asarray(ndimage.distance_transform_edt(np.pad(self.mask, 1))[1:-1, 1:-1])

    def outline(self) -> np.ndarray:
        """Its boundary pixels (x, y)."""
        return np.asarray(outline_of(self.mask) + self.corner)[:, ::-1]

    def reaches_edge(self, shape: tuple[int, ...]) -> bool:
        places = np.argwhere(self.mask) + self.corner
        return bool((places <= 1).any() or (places >= np.subtract(shape, 2)).any())

    def seed(self) -> Seed:
        centre, radius = centre_and_radius(self.mask, np.indices(self.mask.shape))
        deepest = np.unravel_index(self.depth().argmax(), self.mask.shape)
        edge = self.corner + np.argwhere(self.mask)[0]
        return Seed(self.corner + deepest, edge, self.corner + centre, float(radius))


class Look(NamedTuple):
    """A cell as it was last seen: its mask, and a binned picture of it and its surroundings."""

    patch: Patch
    picture: np.ndarray
    binning: int
    radius: float

    @classmethod
    def of(cls, patch: Patch, frame: np.ndarray) -> "Look":
        radius = max(patch.seed().radius, 2)
        binning = max(round(radius / _DETAIL), 1)
        return cls(patch, _around(patch, frame, 2, binning), binning, radius)

    def find(self, frame: np.ndarray, before: np.ndarray) -> tuple[Patch, float]:
        """The mask, moved to where `frame` is most like the picture, and how like.

        It stays if what lies there is a neighbour, which came from elsewhere in the frame `before`.
        """
        moved, likeness = self._match(frame)
        if moved.shared(self.patch) < moved.area / 2:
            origin, better = Look.of(moved, frame)._match(before)
            if better > likeness and origin.shared(self.patch) < origin.area / 2:
                return self.patch, 0.0
        return moved, likeness

    def _match(self, frame: np.ndarray) -> tuple[Patch, float]:
        """The likeness is the correlation, less a cost for the distance."""
        reach = int(_SEARCH * self.radius / self.binning) + 1
        field = _around(self.patch, frame, 2 + reach, self.binning)
        likeness = match_template(field, self.picture)[..., 0]
        moves = (np.indices(likeness.shape).reshape(2, -1).T - reach) * self.binning
        likeness = likeness.ravel() - _INERTIA * np.hypot(*moves.T) / self.radius
        moved = self.patch._replace(corner=self.patch.corner + moves[likeness.argmax()])
        return moved, float(likeness.max())


def _around(patch: Patch, frame: np.ndarray, margin: int, binning: int) -> np.ndarray:
    """The binned frame under a patch's box and `margin` binned pixels around it."""
    shape = (-(-np.array(patch.mask.shape) // binning) + 2 * margin) * binning
    wider = Patch(patch.corner - margin * binning, np.empty(shape, bool))
    return bin_frame(wider.cut(frame), binning).astype(float)
