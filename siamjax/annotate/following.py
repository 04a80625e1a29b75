"""Following marks through their movie, and fitting the result in with the marks that are there."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Sequence

from siamjax.annotate.clicking import Clicker
from siamjax.annotate.shapes import beside
from siamjax.exports.contours import rings_by_id
from siamjax.io.annotations import Frame, Mark, paint_marks
from siamjax.tracing.follow import ENDINGS, Follower

Sightings = dict[int, Mark]  # The followed cells of one frame, by id


def sightings(
    clicker: Clicker, path: Sequence[int], seeds: list[Mark], new_ids: Iterator[int]
) -> Iterator[Sightings]:
    """What becomes of marks of the frame `path[0]` in each of the other frames."""
    follower, first = Follower(clicker.tracer, new_ids), clicker.pixels(path[0])
    follower.advance(first)
    follower.adopt(paint_marks(seeds, *first.shape[:2]))
    last = {mark.id: mark for mark in seeds}  # Each cell's latest outline
    for index in path[1:]:
        if not len(follower):
            return
        step, found, forward = follower.advance(clicker.pixels(index)), {}, index > path[0]
        rings = rings_by_id(step.labels)
        for id, trace in step.traces.items():
            # No cell divides backwards in time, and none that is missed at the end comes back.
            if id not in last and not (forward and id in step.parents and id in rings):
                continue
            given_up = {"divided": not forward, "missed": index == path[-1]}.get(trace.status)
            status = "lost" if given_up else trace.status
            click = None if id in rings else _middle(last[id])
            parent = last[id].parent if id in last else step.parents[id]
            facts = status, round(trace.confidence, 3), click, clicker.key, parent
            found[id] = Mark(id, "followed", rings.get(id, []), *facts)
            last[id] = found[id] if id in rings else last[id]
        yield found


def _middle(mark: Mark) -> list[float]:
    left, top, right, bottom = mark.box
    return [(left + right - 1) / 2, (top + bottom - 1) / 2]


def _replaceable(frame: Frame) -> set[int]:
    """The marks that no one has drawn, clicked, accepted, or called complete."""
    followed = (mark for mark in frame.marks.values() if mark.source == "followed")
    return set() if frame.complete else {mark.id for mark in followed if mark.tracer}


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
        marks, replaceable = frame_of(index).marks, _replaceable(frame_of(index))
        vouched = stale & (marks.keys() - replaceable)
        merged.endings["met"] += len(vouched - stopped - ended)
        stale -= vouched
        stopped |= vouched
        stale |= {id for id in replaceable if marks[id].parent in stale}
        merged.drop[index] = [id for id in marks if id in stale]
        fixed = [mark for id, mark in marks.items() if id not in stale]
        for id, mark in seen.items():
            if id not in ids and mark.parent in ids and ids[mark.parent] not in stopped:
                ids[id] = fresh_id()
            if id not in ids or ids[id] in stopped:
                continue
            mark = dataclasses.replace(mark, id=ids[id], parent=ids.get(mark.parent, mark.parent))
            if mark.rings and not (mark := beside(mark, fixed)).rings:
                mark = dataclasses.replace(mark, click=_middle(seen[id]))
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
