"""Following cells through a movie: each outline seeds the same cell's in the next frame."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from siamjax.errors import InputError
from siamjax.imaging.scaling import scale_frame
from siamjax.tracing.motion import Look, Patch
from siamjax.tracing.verdicts import Candidate, Trace

if TYPE_CHECKING:
    from siamjax.tracing.tracer import Tracer

ENDINGS = ("lost", "left", "divided")

_PATIENCE = 2  # A cell may be missed in this many frames in a row.
_LEAST_SHARED = 0.3  # Of the smaller of a cell's expected and found masks
_STEADY = 0.5  # A lower Jaccard index between those two lowers the confidence.
_ALIKE = 0.6  # Below this likeness to its last picture, a cell may be gone.
# The least that a cell keeps of its area; and after a miss, or if neighbours take most of its claim
_SPECK, _SQUEEZED = 0.1, 0.3
_DAUGHTER = (0.2, 0.75)  # A daughter's area, as a share of her mother's


class Step(NamedTuple):
    """The followed cells in one frame.

    Attributes:
        labels: `(height, width)` ids.
        traces: By id. The status is `ok` or `uncertain` for a cell in `labels`, `missed` for one
            that will be sought again, and one of `ENDINGS` for one that will not. A cell that
            was not found has its last outline.
        parents: For each id that a division gave rise to in this frame, the mother's.
    """

    labels: np.ndarray
    traces: dict[int, Trace]
    parents: dict[int, int]


@dataclasses.dataclass
class _Track:
    look: Look
    misses: int = 0


def _patch(cell: Candidate) -> Patch:
    return Patch(cell.corner, cell.claim > 0)


def _absent(status: str, outline: ArrayLike = ()) -> Trace:
    return Trace(status, 0.0, 0, 0, np.array(outline, int).reshape(-1, 2))


def _share_out(
    found: Mapping[int, Candidate], expected: Mapping[int, Patch], labels: np.ndarray
) -> None:
    """Fill in the cells. A pixel that several claim goes to the one that was expected there."""
    strongest = np.full(labels.shape, -np.inf, np.float32)
    for id, cell in found.items():
        own = _patch(cell)
        before = Patch(own.corner, own.within(expected[id]))
        away = ndimage.distance_transform_edt(~before.mask) if before.area else 0
        claim = np.where(own.mask, before.depth() - away, -np.inf)
        labels[cell.box][claim > strongest[cell.box]] = id
        strongest[cell.box] = np.maximum(strongest[cell.box], claim)


class Follower:
    """Holds the cells that are being followed, and no frame but the present one.

    Args:
        tracer: Outlines them.
        new_ids: Unused ids, for the daughters of divisions.
    """

    def __init__(self, tracer: "Tracer", new_ids: Iterator[int]) -> None:
        self._tracer, self._new_ids = tracer, new_ids
        self._tracks: dict[int, _Track] = {}
        self._frame = np.zeros((0, 0, 0), np.float32)

    def __len__(self) -> int:
        return len(self._tracks)

    def adopt(self, labels: np.ndarray) -> None:
        """Follow these cells of the present frame from here on, in place of any of the same id."""
        if labels.shape != self._frame.shape[:2]:
            raise InputError(
                f"The outlines to follow have the shape {labels.shape}, but their frame has "
                f"{self._frame.shape[:2]}."
            )
        for id, box in enumerate(ndimage.find_objects(labels), start=1):
            if box:
                patch = Patch(np.array([side.start for side in box]), labels[box] == id)
                self._tracks[id] = _Track(Look.of(patch, self._frame))

    def drop(self, id: int) -> None:
        """Stop following a cell, if it is being followed."""
        self._tracks.pop(id, None)

    def advance(self, frame: np.ndarray) -> Step:
        """Move on to the next frame, `(height, width, channels)` as `Tracer.frames` gives it."""
        if self._tracks and frame.shape != self._frame.shape:
            raise InputError(
                f"A frame of shape {frame.shape} cannot follow one of {self._frame.shape}."
            )
        before, self._frame = self._frame, scale_frame(frame, self._tracer.percentiles)
        labels = np.zeros(frame.shape[:2], np.uint32)
        moves = {id: track.look.find(self._frame, before) for id, track in self._tracks.items()}
        expected = {id: patch for id, (patch, _) in moves.items()}
        found = self._seek(expected)
        self._drop_phantoms(found, {id: likeness for id, (_, likeness) in moves.items()})
        _share_out(found, expected, labels)
        parents, traces = {}, {}
        for mother, sister in self._divisions(found, expected, labels).items():
            for cell in (found.pop(mother), sister):
                id = next(self._new_ids)
                found[id], expected[id], parents[id] = cell, _patch(cell), mother
                labels[cell.box][(cell.claim > 0) & np.isin(labels[cell.box], (0, mother))] = id
            traces[mother] = _absent("divided")
            del self._tracks[mother]
        for id in [*self._tracks, *parents]:
            traces[id] = self._settle(id, found.get(id), expected[id], labels)
        return Step(labels, dict(sorted(traces.items())), parents)

    def _seek(self, expected: Mapping[int, Patch]) -> dict[int, Candidate]:
        """The cells that are found about where they are expected."""
        inside = {id: self._in_frame(patch) for id, patch in expected.items()}
        inside = {id: patch for id, patch in inside.items() if patch.area}
        seeds = [patch.seed() for patch in inside.values()]
        cells = self._tracer.method.seeded(self._tracer.variables, self._frame, seeds)
        return {
            id: cell
            for (id, patch), cell in zip(inside.items(), cells, strict=True)
            if not cell.fault
            and patch.shared(own := _patch(cell)) >= _LEAST_SHARED * min(patch.area, own.area)
        }

    def _in_frame(self, patch: Patch) -> Patch:
        rows, cols = np.indices(patch.mask.shape) + patch.corner[:, None, None]
        height, width, _ = self._frame.shape
        inside = (rows >= 0) & (rows < height) & (cols >= 0) & (cols < width)
        return patch._replace(mask=patch.mask & inside)

    def _drop_phantoms(self, found: dict[int, Candidate], likeness: Mapping[int, float]) -> None:
        """A seed is taken on trust, and outlined even on bare ground. A click is not."""
        tracer = self._tracer
        doubted = [
            id
            for id, cell in found.items()
            if likeness[id] < _ALIKE or cell.confidence < tracer.min_confidence
        ]
        clicks = np.reshape([_patch(found[id]).seed().point for id in doubted], (-1, 2))
        options = tracer.method.candidates(tracer.variables, self._frame, clicks)
        for id, (cell, *_) in zip(doubted, options, strict=True):
            if cell.fault == "missed":
                del found[id]

    def _divisions(
        self, found: Mapping[int, Candidate], expected: Mapping[int, Patch], labels: np.ndarray
    ) -> dict[int, Candidate]:
        """For each cell that has shrunk and left room for a second one like it, that one."""
        low, high = _DAUGHTER
        mothers = {id: self._tracks[id].look.patch for id in found}
        rests = {}
        for id, mother in mothers.items():
            rest = mother._replace(mask=mother.mask & (mother.cut(labels) == 0))
            if low < _patch(found[id]).area / mother.area < high and rest.area > low * mother.area:
                rests[id] = rest
        sisters = {}
        for id, cell in self._seek(rests).items():
            pair = _patch(cell), _patch(found[id])
            if (
                min(cell.confidence, found[id].confidence) >= self._tracer.min_confidence
                and low < pair[0].area / mothers[id].area < high
                and np.count_nonzero(labels[cell.box][pair[0].mask]) < 0.2 * pair[0].area
                and all(part.shared(mothers[id]) > 0.4 * part.area for part in pair)
            ):
                sisters[id] = cell
        return sisters

    def _settle(self, id: int, cell: Candidate | None, before: Patch, labels: np.ndarray) -> Trace:
        """A cell's trace in this frame. Its track is brought up to date."""
        if cell:
            parts, _ = ndimage.label(labels[cell.box] == id, np.ones((3, 3)))
            largest = parts == 1 + np.bincount(parts.ravel(), minlength=2)[1:].argmax()
            own = Patch(cell.corner, largest)
            kept = own.area / _patch(cell).area
            returns = id in self._tracks and self._tracks[id].misses
            stays = own.area > (_SPECK if kept > 0.5 and not returns else _SQUEEZED) * before.area
            labels[cell.box][(parts > 0) & ~(largest & stays)] = 0
            if stays:
                shared = own.shared(before)
                steady = min(shared / (own.area + before.area - shared) / _STEADY, 1)
                confidence = float(cell.confidence * kept * steady)
                status = "ok" if confidence >= self._tracer.min_confidence else "uncertain"
                self._tracks[id] = _Track(Look.of(own, self._frame))
                return Trace(status, confidence, id, own.area, own.outline())
        if not (track := self._tracks.get(id)):
            return _absent("lost")
        last = track.look.patch
        track.misses += 1
        if track.misses <= _PATIENCE:
            return _absent("missed", last.outline())
        del self._tracks[id]
        return _absent("left" if last.reaches_edge(labels.shape) else "lost", last.outline())


def follow(
    tracer: "Tracer", frames: Iterable[np.ndarray], labels: np.ndarray, *, next_id: int = 0
) -> Iterator[Step]:
    """Follow outlined cells, and yield a step for each later frame until no cell is left.

    Args:
        tracer: Outlines them.
        frames: Each `(height, width, channels)`, as `Tracer.frames` gives them, in the order to
            follow. They are read one at a time.
        labels: The ids of the cells in the first of `frames`, drawn or traced.
        next_id: The first id for the daughters of divisions, if not the next after `labels`.
    """
    follower = Follower(tracer, itertools.count(max(next_id, int(labels.max()) + 1)))
    for index, frame in enumerate(frames):
        step = follower.advance(frame)
        if index:
            yield step
        else:
            follower.adopt(labels)
        if not len(follower):
            return
