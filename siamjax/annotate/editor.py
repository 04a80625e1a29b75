"""Every edit that a user can make. Each is checked, then put on disk, and only then returned."""

import dataclasses
import itertools
import threading
from typing import Any

from siamjax.annotate.clicking import Clicker
from siamjax.annotate.following import Merged, Sightings, merge
from siamjax.annotate.journal import Journal
from siamjax.annotate.library import Library
from siamjax.annotate.shapes import drawn
from siamjax.errors import InputError
from siamjax.io.annotations import Change, Edit, Frame, Mark


class StaleError(InputError):
    """The request was made without knowing of a later edit."""


class Editor:
    """The annotations of a library. Frames are its indices, and places are pixels (x, y).

    Edits that lose something take `seen`, the revision that the user had before their eyes.

    Attributes:
        lock: Hold it to read the annotations while other threads may edit them.
        clicker: The tracer in use, if there is one yet.
        counts: For each frame with any, its objects, its flags, and whether it is complete.
    """

    def __init__(self, library: Library, journal: Journal) -> None:
        self.library, self.journal = library, journal
        self.lock = threading.RLock()
        self.clicker: Clicker | None = None
        self.counts: dict[int, tuple[int, int, bool]] = {}
        self._highest: dict[int, int] = {}
        for key in journal.state.frames:
            self._count(library.index[key])

    def frame(self, index: int) -> Frame:
        blank = Frame(self.library.shape(index))
        return self.journal.state.frames.get(self.library.keys[index], blank)

    def mark(self, index: int, id: int) -> Mark:
        if not (found := self.frame(index).marks.get(id)):
            raise InputError(f"This frame has no object {id}.")
        return found

    def next_id(self, index: int) -> int:
        """One that no frame of this frame's movie has."""
        return 1 + max(self._highest.get(other, 0) for other in self.library.movie(index))

    def require_clicker(self) -> Clicker:
        if not self.clicker:
            raise InputError("There is no tracer yet. Draw a few outlines, and train one.")
        return self.clicker

    def _count(self, index: int) -> None:
        frame = self.frame(index)
        filled = sum(mark.filled for mark in frame.marks.values())
        flagged = sum(mark.flagged for mark in frame.marks.values())
        self.counts[index] = filled, flagged, frame.complete
        self._highest[index] = max(frame.marks, default=0)
        if not any(self.counts[index]):
            del self.counts[index]

    def _change(self, index: int, **parts: Any) -> Change:
        shape = self.library.shape(index)
        return Change(*self.library.keys[index], shape, **parts)

    def _commit(self, what: str, *changes: Change, kind: str = "do") -> Edit:
        edit = self.journal.commit(Edit(what, changes, kind))
        for change in changes:
            self._count(self.library.index[change.image, change.frame])
        return edit

    def _require_seen(self, index: int | None, seen: int | None) -> None:
        latest = self.journal.revision
        if index is not None:
            self.library.locate(index)
            latest = self.journal.touched.get(self.library.keys[index], 0)
        if seen is not None and seen < latest:
            raise StaleError("The outlines have just changed elsewhere. Look, and try again.")

    def click(
        self, frame: int, x: float, y: float, id: int | None = None, seen: int | None = None
    ) -> Edit:
        """Trace the cell at a pixel, as a new object or in place of the object `id`."""
        _, height, width = self.library.shape(frame)
        if not (-0.5 <= x <= width - 0.5 and -0.5 <= y <= height - 0.5):
            raise InputError(f"The click lies outside the image, of {width} x {height} pixels.")
        with self.lock:
            if id is not None:
                self._require_seen(frame, seen)
                self.mark(frame, id)
            number = id or self.next_id(frame)
            marks = self.require_clicker().add(frame, self.frame(frame), number, [x, y])
            return self._commit(f"Click {number}", self._change(frame, put=tuple(marks)))

    def draw(
        self, frame: int, points: list, id: int | None = None, seen: int | None = None
    ) -> Edit:
        """Fill a line of points, measured from the image's corner. It may replace an object."""
        rings = drawn(points, *self.library.shape(frame)[1:])
        with self.lock:
            if id is None:
                mark = Mark(self.next_id(frame), "drawn", rings)
            else:
                self._require_seen(frame, seen)
                mark = Mark(id, "drawn", rings, parent=self.mark(frame, id).parent)
            what = f"{'Redraw' if id else 'Draw'} {mark.id}"
            return self._commit(what, self._change(frame, put=(mark,)))

    def delete(self, frame: int, id: int, onward: bool = False, seen: int | None = None) -> Edit:
        """Remove an object from a frame and, with `onward`, from the rest of the movie."""
        with self.lock:
            self._require_seen(frame, seen)
            gone, movie = self.mark(frame, id), self.library.movie(frame)
            moved = self.clicker.remove(frame, self.frame(frame), gone) if self.clicker else []
            later = movie[movie.index(frame) + 1 :] if onward else []
            return self._commit(
                f"Delete {id}",
                self._change(frame, put=tuple(moved), drop=(id,)),
                *(self._change(n, drop=(id,)) for n in later if id in self.frame(n).marks),
            )

    def accept(self, frame: int, id: int, seen: int | None = None) -> Edit:
        """Vouch for an uncertain outline, or dismiss a flag that has none."""
        with self.lock:
            self._require_seen(frame, seen)
            if not (mark := self.mark(frame, id)).flagged:
                raise InputError(f"Object {id} is not flagged.")
            if not mark.filled:
                return self._commit(f"Dismiss {id}", self._change(frame, drop=(id,)))
            mark = dataclasses.replace(mark, status="ok", tracer="")
            return self._commit(f"Accept {id}", self._change(frame, put=(mark,)))

    def complete(self, frame: int, complete: bool) -> Edit:
        """Say whether every cell of a frame has its outline."""
        with self.lock:
            what = "Mark complete" if complete else "Mark incomplete"
            return self._commit(what, self._change(frame, complete=complete))

    def undo(self, seen: int | None = None) -> Edit:
        return self._step("undo", seen)

    def redo(self, seen: int | None = None) -> Edit:
        return self._step("redo", seen)

    def _step(self, kind: str, seen: int | None) -> Edit:
        with self.lock:
            self._require_seen(None, seen)
            edit = self.journal.next_step(kind)
            for change in edit.changes:
                if not self.library.has((change.image, change.frame), change.shape):
                    raise InputError(
                        f"There is no way to {kind} '{edit.what}', as {change.image} has since "
                        "gone from the input, or changed its size."
                    )
            return self._commit(edit.what, *edit.changes, kind=kind)

    def add_followed(self, start: int, seeds: list[Mark], found: dict[int, Sightings]) -> Merged:
        """Keep what following found, as one step, for the cells that are still as they were."""
        with self.lock:
            now = self.frame(start).marks
            seeds = [seed for seed in seeds if seed.id in now and _same_cell(seed, now[seed.id])]
            merged = merge(found, seeds, self.frame, itertools.count(self.next_id(start)).__next__)
            if changes := [
                self._change(index, put=tuple(merged.put[index]), drop=tuple(merged.drop[index]))
                for index in found
                if merged.put[index] or merged.drop[index]
            ]:
                self._commit(f"Follow {seeds[0].id if len(seeds) == 1 else 'all'}", *changes)
            return merged


def _same_cell(before: Mark, now: Mark) -> bool:
    """A click's outline may shift by a neighbour's click, and is the same cell still."""
    return before.rings == now.rings or (before.click is not None and before.click == now.click)
