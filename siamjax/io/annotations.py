"""The record that `annotate` keeps: a header line, then one line of JSON for each edit.

Lines are only ever added, so an edit of any size is on disk whole or not at all.
docs/annotate.md describes the format.
"""

import dataclasses
import functools
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from siamjax.errors import InputError
from siamjax.io.polygons import Outline, paint
from siamjax.io.write import replacing

FILE = "annotations.jsonl"
FORMAT, VERSION = "siamjax annotations", 1
SOURCES = ("followed", "traced", "drawn")  # On a shared pixel, the later wins.
FILLED = ("ok", "uncertain")

Key = tuple[str, int]  # An image's name, and the index of a frame in it
Shape = tuple[int, int, int]  # An image's frames, height and width


@dataclasses.dataclass(frozen=True)
class Mark:
    """One object in one frame.

    Attributes:
        id: From 1. A cell keeps it through its movie.
        source: One of `SOURCES`.
        rings: Each is x0, y0, x1, y1, ... along the corners of pixels. They fill by the even-odd
            rule. A failed trace has the region that it ran over, or none.
        status: `ok`, or the flag that tracing or following gave.
        confidence: From 0 to 1.
        click: (x, y) in pixels: where it was clicked or, if following failed, last seen.
        tracer: Tells the tracer that made it from others; empty once a user has vouched for it.
        parent: The id of the cell that divided into this one, or 0.
    """

    id: int
    source: str
    rings: list[list[int]]
    status: str = "ok"
    confidence: float = 1.0
    click: list[float] | None = None
    tracer: str = ""
    parent: int = 0

    @property
    def flagged(self) -> bool:
        return self.status != "ok"

    @property
    def filled(self) -> bool:
        """Whether it is an object of the label image, flagged or not."""
        return self.status in FILLED

    @functools.cached_property
    def box(self) -> tuple[int, int, int, int]:
        """The left, top, right and bottom of its rings or, without any, of its click's pixel."""
        x, y = map(round, self.click or (0, 0))
        rings = self.rings or [[x, y, x + 1, y + 1]]
        xs, ys = ([value for ring in rings for value in ring[axis::2]] for axis in (0, 1))
        return min(xs), min(ys), max(xs), max(ys)

    def fields(self) -> dict[str, Any]:
        """As it is stored."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def outline(self, left: int = 0, top: int = 0) -> Outline:
        """Its rings, measured from a corner. It must have some."""
        rings = [np.reshape(ring, (-1, 2)) - (left, top) for ring in self.rings]
        return Outline(f"Object {self.id}", "", 0, [rings])


def paint_marks(
    marks: Iterable[Mark], height: int, width: int, *, left: int = 0, top: int = 0
) -> np.ndarray:
    """The ids of these marks in a frame, or in a window of it, as 2-D uint32."""
    ordered = sorted(marks, key=lambda mark: (SOURCES.index(mark.source), mark.id))
    outlines = ((mark.id, mark.outline(left, top)) for mark in ordered if mark.rings)
    return paint(np.zeros((height, width), np.uint32), outlines)


@dataclasses.dataclass
class Frame:
    """The marks of one frame, by id. `complete` says that all else in it is background."""

    shape: Shape
    marks: dict[int, Mark] = dataclasses.field(default_factory=dict)
    complete: bool = False

    def labels(self, *, flagged: bool = False) -> np.ndarray:
        """The 2-D ids of the `ok` objects and, with `flagged`, of the `uncertain` ones too."""
        chosen = (m for m in self.marks.values() if (m.filled if flagged else not m.flagged))
        return paint_marks(chosen, *self.shape[1:])

    def doubtful(self) -> np.ndarray:
        """Which pixels lie in a flagged trace. A failed click may have none: see `Mark.click`."""
        return paint_marks((m for m in self.marks.values() if m.flagged), *self.shape[1:]) > 0


class Change(NamedTuple):
    """What an edit does to one frame. `complete` is None if that stays as it is."""

    image: str
    frame: int
    shape: Shape
    put: tuple[Mark, ...] = ()
    drop: tuple[int, ...] = ()
    complete: bool | None = None


class Edit(NamedTuple):
    """One step of a user's. `kind` is `do`, `undo` or `redo`; all list their changes in full."""

    what: str
    changes: tuple[Change, ...]
    kind: str = "do"

    def line(self) -> bytes:
        changes = [c._asdict() | {"put": [mark.fields() for mark in c.put]} for c in self.changes]
        return _line(self._asdict() | {"changes": changes})


class Header(NamedTuple):
    """The input, as a path from the record's folder or an absolute one, and how it is read.

    `sample` has the name of its first image, and the `sample_digest` of that.
    """

    input: str
    axes: str = ""
    channel: int | None = None
    sequence: bool = False
    sample: Sequence[str] = ()

    def line(self) -> bytes:
        return _line({"format": FORMAT, "version": VERSION} | self._asdict())


@dataclasses.dataclass
class Annotations:
    """The state after all edits.

    Attributes:
        folder: Where the record lies.
        header: Its latest header.
        frames: Those that have a mark or are complete. An image's name is its path below the
            input folder, with `/`; if the input is one image, its file name.
    """

    folder: Path
    header: Header
    frames: dict[Key, Frame] = dataclasses.field(default_factory=dict)

    @property
    def input(self) -> Path:
        """The file or folder that was annotated."""
        return (self.folder / self.header.input).resolve()

    def copy(self) -> "Annotations":
        """One that later changes leave alone, and that finds its input from any folder."""
        frames = {k: Frame(f.shape, dict(f.marks), f.complete) for k, f in self.frames.items()}
        return Annotations(self.folder, self.header._replace(input=str(self.input)), frames)

    def apply(self, changes: Iterable[Change]) -> tuple[Change, ...]:
        """Make these changes in memory, and return those that would take them back."""
        back = []
        for change in changes:
            key = change.image, change.frame
            frame = self.frames.setdefault(key, Frame(change.shape))
            ids = dict.fromkeys([*change.drop, *(mark.id for mark in change.put)])
            old = {id: frame.marks.pop(id) for id in ids if id in frame.marks}
            was = None if change.complete is None else frame.complete
            new = tuple(id for id in ids if id not in old)
            back.append(change._replace(put=tuple(old.values()), drop=new, complete=was))
            frame.marks |= {mark.id: mark for mark in change.put}
            frame.complete = frame.complete if change.complete is None else change.complete
            if not frame.marks and not frame.complete:
                del self.frames[key]
        return tuple(reversed(back))


def _line(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields, separators=(",", ":"), allow_nan=False).encode() + b"\n"


def _mark(fields: dict[str, Any]) -> Mark:
    mark = Mark(**fields)
    if not 0 < mark.id < 2**32 or mark.source not in SOURCES or any(len(r) % 2 for r in mark.rings):
        raise ValueError(f"object {mark.id} has a wrong id, source or ring")
    return mark


def _change(fields: dict[str, Any]) -> Change:
    change = Change(**fields)
    frames, height, width = change.shape
    if not 0 <= change.frame < frames:
        raise ValueError(f"there is no frame {change.frame}")
    put = tuple(map(_mark, fields.get("put", ())))
    return change._replace(shape=(frames, height, width), put=put, drop=tuple(change.drop))


def _entry(fields: dict[str, Any], path: Path) -> Header | Edit:
    if "changes" in fields:
        changes = tuple(map(_change, fields.pop("changes")))
        return Edit(changes=changes, **fields)
    if fields.pop("format") != FORMAT:
        raise ValueError("it has another format")
    if (version := fields.pop("version")) > VERSION:
        raise InputError(
            f"{path} has format version {version}, from a newer siamjax; this one reads up to "
            f"{VERSION}. Upgrade to open it."
        )
    return Header(**fields)


def entries(path: Path) -> Iterator[Header | Edit]:
    """A record's lines, the first a header. A last line with no end was never confirmed."""
    number = 0
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if number > 1 and not line.endswith(b"\n"):
                return
            try:
                entry = _entry(json.loads(line), path)
                if number == 1 and not (isinstance(entry, Header) and line.endswith(b"\n")):
                    raise ValueError("it is no header")
            except InputError:
                raise
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise InputError(
                    f"Line {number} of {path} is damaged or not from `annotate` ({error}). "
                    "Restore a copy, or delete that line."
                ) from error
            yield entry
    if not number:
        raise InputError(f"{path} is empty. Restore a copy, or delete it to start anew.")


def record_of(path: Path) -> Path | None:
    """The record, if `path` is one or is the --workdir of `annotate`."""
    record = path if path.name == FILE else path / FILE
    return record if record.is_file() else None


def read_annotations(path: Path) -> Annotations:
    """The present state of a record, or of the folder that holds it. A server may be running."""
    if not (record := record_of(path)):
        raise InputError(f"{path} has no {FILE}. Give the --workdir of `annotate`.")
    found = Annotations(record.parent, Header(""))
    for entry in entries(record):
        if isinstance(entry, Header):
            found.header = entry
        else:
            found.apply(entry.changes)
    return found


def write_annotations(folder: Path, annotations: Annotations) -> Path:
    """Write a record with no history into a folder, which is returned."""
    with replacing(folder / FILE) as draft, draft.open("wb") as file:
        file.write(annotations.header.line())
        for key, frame in annotations.frames.items():
            change = Change(*key, frame.shape, tuple(frame.marks.values()), (), frame.complete)
            file.write(Edit("Import", (change,)).line())
    return folder
