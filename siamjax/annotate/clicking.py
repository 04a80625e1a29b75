"""Clicks that come one by one, with the masks that `trace` gives for all of them at once.

A click's mask can depend on the clicks around it, which may claim the same cell or share an edge
with it. So each new or removed click traces its surroundings again.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from siamjax.annotate.library import Library
from siamjax.annotate.shapes import Box, beside, enclosed, meet, rings_within
from siamjax.imaging.scaling import scale_frame
from siamjax.io.annotations import Frame, Mark
from siamjax.runtime import weights_digest
from siamjax.tracing.memo import Memo
from siamjax.tracing.tracer import Tracer
from siamjax.tracing.verdicts import Candidate, Trace, resolve

# Rings of neighbours are traced along. The outer ones are only there to make the inner ones right.
_INNER, _OUTER = 3, 2
_STEP = 4  # Clicks that are prepared at once; a user's click may have to wait for them.


class Clicker:
    """A tracer, with what it has worked out for the last frames that were clicked.

    Attributes:
        tracer: The model.
        name: Shown to the user.
        key: Tells its marks from those of other weights, which it never changes.
    """

    def __init__(self, tracer: Tracer, name: str, library: Library) -> None:
        self.tracer, self.name, self._library = tracer, name, library
        self.key = weights_digest(tracer.variables)
        self._scaled = functools.lru_cache(maxsize=2)(self._scale)
        self._memo: Callable[[int], Memo] = functools.lru_cache(maxsize=16)(lambda _: {})

    def pixels(self, index: int) -> np.ndarray:
        """A frame with the channels that the tracer takes."""
        stack, frame = self._library.locate(index)
        return self.tracer.frames(stack).frame(frame)

    def _scale(self, index: int) -> np.ndarray:
        return scale_frame(self.pixels(index), self.tracer.percentiles)

    def warm(self) -> None:
        """Compile, so that the first click need not."""
        blank = np.zeros((8, 8, self.tracer.method.scale.channels), np.float32)
        self.tracer.method.candidates(self.tracer.variables, blank, np.zeros((1, 2)))

    def prepare(self, index: int, marks: list[Mark]) -> Iterator[None]:
        """In short steps, work out what the next click on a frame with these marks may need."""
        self.warm()
        yield
        self._scaled(index)
        clicked = sorted(filter(_clicked, marks), key=lambda mark: -mark.id)  # The latest first
        for start in range(0, len(clicked), _STEP):
            yield
            self._options(index, clicked[start : start + _STEP])

    def add(self, index: int, frame: Frame, id: int, click: list[float]) -> list[Mark]:
        """The mark of a new click, first, and the marks around it that change with it."""
        others = [mark for mark in frame.marks.values() if mark.id != id]
        new = Mark(id, "traced", [], "missed", click=click, tracer=self.key)
        (alone,), _ = self._trace(index, [new])
        corners = np.concatenate([alone.outline, [click]]).astype(int)
        box = (*corners.min(axis=0), *corners.max(axis=0) + 1)
        found = self._around(index, box, others, new)
        if id in frame.marks:
            found[id] = dataclasses.replace(found[id], parent=frame.marks[id].parent)
        return [found.pop(id), *(m for m in found.values() if m != frame.marks[m.id])]

    def remove(self, index: int, frame: Frame, gone: Mark) -> list[Mark]:
        """The marks that change when one is deleted."""
        others = [mark for mark in frame.marks.values() if mark is not gone]
        found = self._around(index, gone.box, others, None) if _clicked(gone) else {}
        return [mark for mark in found.values() if mark != frame.marks[mark.id]]

    def _around(self, index: int, box: Box, marks: list[Mark], new: Mark | None) -> dict[int, Mark]:
        """Trace the clicks near a box together. Return the marks that may change, by id."""
        rings = _neighbours(box, filter(_clicked, marks), self.tracer.method.scale.radius / 2)
        sure = _INNER if rings[-1] else len(rings)  # A group that ends here is exact throughout.
        near = [*itertools.chain(*rings[:sure]), *([new] if new else [])]
        if not any(mark.tracer == self.key for mark in near):
            return {}
        clicks = sorted(itertools.chain(near, *rings[sure:]), key=lambda mark: mark.id)
        traces, labels = self._trace(index, clicks)
        fixed = [mark for mark in marks if not (_clicked(mark) and mark.tracer == self.key)]
        free = {mark.id for mark in near if mark.tracer == self.key}
        return {
            mark.id: _settled(mark, trace, labels, fixed)
            for mark, trace in zip(clicks, traces, strict=True)
            if mark.id in free
        }

    def _options(self, index: int, marks: list[Mark]) -> tuple[list[list[Candidate]], np.ndarray]:
        """The cells that each mark's click may mean, and the clicks as (row, column)."""
        pixels, tracer = self._scaled(index), self.tracer
        points = np.array([mark.click for mark in marks], float)[:, ::-1]
        points = points.clip(0, np.array(pixels.shape[:2]) - 1)
        return tracer.method.candidates(tracer.variables, pixels, points, self._memo(index)), points

    def _trace(self, index: int, marks: list[Mark]) -> tuple[list[Trace], np.ndarray]:
        labels = np.zeros(self._library.shape(index)[1:], np.min_scalar_type(len(marks)))
        least = self.tracer.min_confidence
        return resolve(*self._options(index, marks), labels, min_confidence=least), labels


def _clicked(mark: Mark) -> bool:
    return mark.source == "traced" and mark.click is not None


def _neighbours(box: Box, marks: Iterable[Mark], gap: float) -> list[list[Mark]]:
    """The marks beside a box, those beside these, and so on."""
    rest, boxes, rings = list(marks), [box], list[list[Mark]]()
    for _ in range(_INNER + _OUTER):
        corners = np.reshape(boxes, (-1, 4))
        hull = (*corners[:, :2].min(axis=0).tolist(), *corners[:, 2:].max(axis=0).tolist())
        ring = {
            mark.id: mark
            for mark in rest
            if meet(mark.box, hull, gap) and any(meet(mark.box, other, gap) for other in boxes)
        }
        rings.append(list(ring.values()))
        rest = [mark for mark in rest if mark.id not in ring]
        boxes = [mark.box for mark in ring.values()] or boxes
    return rings


def _settled(mark: Mark, trace: Trace, labels: np.ndarray, fixed: list[Mark]) -> Mark:
    """A click's mark. It takes no pixels from the marks that the tracer may not change."""
    rings = []
    if trace.label:
        rings = rings_within(labels, trace.label, trace.outline)
    elif trace.status not in ("duplicate", "missed") and len(trace.outline):
        rings = enclosed(trace.outline + 0.5, *labels.shape)
    confidence = round(trace.confidence, 3)
    mark = dataclasses.replace(mark, rings=rings, status=trace.status, confidence=confidence)
    return beside(mark, fixed) if mark.filled and rings else mark
