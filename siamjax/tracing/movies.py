"""From the clicks on some files to the cells of each frame, which may be followed through them."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from siamjax.data.collection import predecessors
from siamjax.io.clicks import Click
from siamjax.io.stack import Stack
from siamjax.tracing.follow import ENDINGS, Follower, Step
from siamjax.tracing.verdicts import Trace

if TYPE_CHECKING:
    from siamjax.tracing.tracer import Tracer

Place = tuple[int, int]  # A file's index, and that of a frame in it


@dataclasses.dataclass
class Track:
    """One cell's way through its movie, whose frames count from 0.

    Attributes:
        label: Its id.
        parent: Its mother's, or 0.
        first_frame: The first frame in which it was outlined.
        last_frame: The last such frame.
        fate: `followed` to the movie's end, or else `lost`, `left` or `divided`.
        uncertain_frames: The frames in which its outline should be looked at.
        missed_frames: Those between the first and the last in which it was not found.
    """

    label: int
    parent: int
    first_frame: int
    last_frame: int
    fate: str = "followed"
    uncertain_frames: list[int] = dataclasses.field(default_factory=list)
    missed_frames: list[int] = dataclasses.field(default_factory=list)


class Outlined(NamedTuple):
    """The cells of one frame.

    Attributes:
        frame: Its index in its file.
        labels: Their ids.
        traces: By id, also those that were not filled.
        clicked: For the ids that were clicked in this frame, the place among the file's clicks.
    """

    frame: int
    labels: np.ndarray
    traces: dict[int, Trace]
    clicked: dict[int, int]


def find_movies(stacks: Sequence[Stack], *, sequence: bool = False) -> list[list[Place]]:
    """The runs of frames that follow one another.

    Numbered files of one frame each are taken to, and with `sequence` numbered stacks as well.
    """
    places = [(file, n) for file, stack in enumerate(stacks) for n in range(len(stack))]
    movies: dict[int, list[Place]] = {}  # By their latest frames
    for index, before in enumerate(predecessors(stacks, sequence=sequence, singles=True)):
        movies[index] = movies.pop(before, [])
        movies[index].append(places[index])
    return sorted(movies.values())


@dataclasses.dataclass(eq=False)
class Movie:
    """Consecutive frames, the id of each click on them, and the tracks so far."""

    places: list[Place]
    ids: dict[tuple[int, int], int] = dataclasses.field(default_factory=dict)  # By file and place
    tracks: dict[int, Track] = dataclasses.field(default_factory=dict)
    outlined: list[Place] = dataclasses.field(default_factory=list)  # With a click or a cell

    def note(self, time: int, traces: dict[int, Trace], parents: dict[int, int]) -> None:
        self.outlined.append(self.places[time])
        for id, trace in traces.items():
            if trace.label:
                track = self.tracks.setdefault(id, Track(id, parents.get(id, 0), time, time))
                track.missed_frames += range(track.last_frame + 1, time)
                track.uncertain_frames += [time] * (trace.status != "ok")
                track.last_frame, track.fate = time, "followed"
            elif id in self.tracks:  # The movie may end before a missed cell is given up.
                self.tracks[id].fate = trace.status if trace.status in ENDINGS else "lost"


class Tracing:
    """Outlines the clicked cells of some files, one file after the other.

    The n-th click on a movie, by its row, gives the id n. `movies` has those with a click.

    Args:
        tracer: Outlines them.
        stacks: The files.
        clicks: Those of each file, already checked.
        movies: To follow the cells through these. Otherwise each frame is on its own.
    """

    def __init__(
        self,
        tracer: "Tracer",
        stacks: Sequence[Stack],
        clicks: Sequence[list[Click]],
        movies: Sequence[list[Place]] | None = None,
    ) -> None:
        self.tracer, self.stacks, self.clicks = tracer, stacks, clicks
        self.follows = bool(movies)
        self._rows: dict[Place, list[int]] = {}
        for file, own in enumerate(clicks):
            for row, click in enumerate(own):
                self._rows.setdefault((file, click.frame or 0), []).append(row)
        self.movies = []
        for places in movies or [[place] for place in sorted(self._rows)]:
            keys = [(place[0], row) for place in places for row in self._rows.get(place, ())]
            keys.sort(key=lambda key: clicks[key[0]][key[1]].row)
            if keys:
                self.movies.append(Movie(places, {key: n for n, key in enumerate(keys, 1)}))
        self._times = {p: (m, time) for m in self.movies for time, p in enumerate(m.places)}
        self._followers: dict[Movie, Follower] = {}

    @property
    def files(self) -> list[int]:
        """Those with a frame in one of `movies`."""
        return sorted({file for file, _ in self._times})

    def outline(self, file: int) -> Iterator[Outlined]:
        """Each of a file's frames that has a click or a followed cell."""
        frames = self.tracer.frames(self.stacks[file])
        for index in range(len(frames)):
            movie, time = self._times.get((file, index), (None, 0))
            rows = self._rows.get((file, index), [])
            if movie is None or not (rows or self._followers.get(movie)):
                continue
            clicked = {movie.ids[file, row]: row for row in rows}
            clicks = {id: self.clicks[file][row] for id, row in clicked.items()}
            if len(movie.places) == 1:
                labels, found = self.tracer.outline_frame(frames.frame(index), [*clicks.values()])
                step = Step(labels, dict(enumerate(found, start=1)), {})
            else:
                step = self._advance(movie, frames.frame(index), clicks)
            movie.note(time, step.traces, step.parents)
            if time + 1 == len(movie.places):
                self._followers.pop(movie, None)
            yield Outlined(index, step.labels, step.traces, clicked)

    def _advance(self, movie: Movie, pixels: np.ndarray, clicks: dict[int, Click]) -> Step:
        """The cells followed into a movie's next frame, and those that are clicked in it."""
        if movie not in self._followers:
            self._followers[movie] = Follower(self.tracer, itertools.count(len(movie.ids) + 1))
        step = self._followers[movie].advance(pixels)
        if not clicks:
            return step
        found = self.tracer.outline_frame(pixels, [*clicks.values()])
        labels, traces = _beside(step.labels, *found, list(clicks))
        self._followers[movie].adopt(labels)
        return Step(step.labels + labels, step.traces | traces, step.parents)


def _beside(
    followed: np.ndarray, labels: np.ndarray, traces: list[Trace], ids: list[int]
) -> tuple[np.ndarray, dict[int, Trace]]:
    """Newly clicked cells under their ids, without what the followed cells already hold."""
    taken = np.bincount(labels[followed > 0], minlength=len(ids) + 1)[1:].tolist()
    own = {}
    for id, trace, lost in zip(ids, traces, taken, strict=True):
        own[id] = trace._replace(label=id * bool(trace.label), area=trace.area - lost)
        if 2 * lost > trace.area:
            own[id] = Trace("duplicate", 0.0, 0, 0, trace.outline)
    new = np.array([0, *(trace.label for trace in own.values())], followed.dtype)[labels]
    new[followed > 0] = 0
    return new, own
