"""Following marks through their movie, and fitting the result in with the marks that are there."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from siamjax.annotate.clicking import Clicker
from siamjax.annotate.shapes import Piece, piece_of
from siamjax.io.annotations import Frame, Mark, paint_marks
from siamjax.tracing.follow import ENDINGS, Follower


class Sighting(NamedTuple):
    """A followed cell in one frame: its mark without rings, and its pixels if it was found."""

    mark: Mark
    piece: Piece | None


Sightings = dict[int, Sighting]  # By id


def sightings(
    clicker: Clicker, path: Sequence[int], seeds: list[Mark], new_ids: Iterator[int]
) -> Iterator[Sightings]:
    """What becomes of marks of the frame `path[0]` in each of the other frames."""
    follower, first = Follower(clicker.tracer, new_ids), clicker.pixels(path[0])
    follower.advance(first)
    follower.adopt(paint_marks(seeds, *first.shape[:2]))
    places = {mark.id: np.reshape(mark.box, (2, 2)).mean(axis=0) - 0.5 for mark in seeds}
    parents = {mark.id: mark.parent for mark in seeds}
    for index in path[1:]:
        if not len(follower):
            return
        step, found = follower.advance(clicker.pixels(index)), {}
        parents |= step.parents if index > path[0] else {}
        for id, trace in step.traces.items():
            if id not in parents:
                continue
            if trace.status == "divided" and index < path[0]:  # No cell divides backwards in time.
                trace = trace._replace(status="lost")
            piece = piece_of(step.labels, id, trace.outline) if trace.label else None
            if piece:
                places[id] = trace.outline.mean(axis=0)
            if id in places:
                click = None if piece else places[id].round(1).tolist()
                facts = trace.status, round(trace.confidence, 3), click, clicker.key, parents[id]
                found[id] = Sighting(Mark(id, "followed", [], *facts), piece)
        yield found


def _replaceable(mark: Mark) -> bool:
    """Whether no one has drawn, clicked or accepted it."""
    return mark.source == "followed" and bool(mark.tracer)


@dataclasses.dataclass
class Merged:
    """What following changes.

    Attributes:
        put: The new marks, by frame.
        drop: The ids that an earlier following left and this one does not, by frame.
        endings: How many cells stopped, for each reason.
    """

    put: dict[int, list[Mark]]
    drop: dict[int, list[int]]
    endings: collections.Counter[str]


def merge(
    found: dict[int, Sightings],
    seeds: list[Mark],
    frame_of: Callable[[int], Frame],
    fresh_id: Callable[[], int],
) -> Merged:
    """Fit sightings in. A cell stops where it meets a user's mark of itself, or another cell.

    `found` has every frame whose earlier sightings are now out of date, in the order followed.
    Daughters get their ids only here, as the user may have taken some meanwhile.
    """
    merged = Merged({index: [] for index in found}, {}, collections.Counter())
    ids, stopped, ended = {mark.id: mark.id for mark in seeds}, set[int](), set[int]()
    stale, missed = set(ids), dict[int, list[tuple[int, Mark]]]()
    for index, seen in found.items():
        marks = frame_of(index).marks
        vouched = {id for id in stale if id in marks and not _replaceable(marks[id])}
        merged.endings["met"] += len(vouched - stopped - ended)
        stale -= vouched
        stopped |= vouched
        stale |= {id for id, m in marks.items() if m.parent in stale and _replaceable(m)}
        merged.drop[index] = [id for id in marks if id in stale]
        fixed = [mark for id, mark in marks.items() if id not in stale]
        for id, (mark, piece) in seen.items():
            if id not in ids and mark.parent in ids and ids[mark.parent] not in stopped:
                ids[id] = fresh_id()
            if id not in ids or ids[id] in stopped:
                continue
            mark = dataclasses.replace(mark, id=ids[id], parent=ids.get(mark.parent, mark.parent))
            if piece and (rest := piece.beside(fixed)):
                mark = dataclasses.replace(mark, rings=rest.rings())
            elif piece:
                middle = np.argwhere(piece.mask).mean(axis=0)[::-1].round() + piece[1:]
                mark = dataclasses.replace(mark, status="duplicate", click=middle.tolist())
                merged.endings["met"] += 1
                stopped.add(mark.id)
            place = index
            if mark.status == "missed":
                missed.setdefault(id, []).append((index, mark))
            elif (gaps := missed.pop(id, [])) and mark.status in ENDINGS:
                place = gaps[0][0]  # One flag, in the frame where the cell went missing
                for other, gap in gaps:
                    merged.put[other].remove(gap)
            merged.put[place].append(mark)
            if mark.status in ENDINGS:
                merged.endings[mark.status] += 1
                ended.add(mark.id)
    merged.endings = +merged.endings
    return merged
