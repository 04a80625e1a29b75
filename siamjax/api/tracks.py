"""What `trace --follow` writes and says of each movie: its tracks, and the challenge's layout."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from siamjax.api.outputs import Outputs
from siamjax.errors import InputError
from siamjax.exports.ctc import TRACKS, write_ctc
from siamjax.io import layouts
from siamjax.io.names import some
from siamjax.io.stack import Stack
from siamjax.io.write import path_cell, remove_drafts, write_csv
from siamjax.streams import OnDemand
from siamjax.tracing.movies import Movie, Place, Tracing, Track

_COLUMNS = "label parent first_frame last_frame fate uncertain_frames missed_frames last_image"
_FATES = {"lost": "Lost", "left": "Left the frame", "divided": "Divided"}

log = logging.getLogger(__name__)


def _spans(frames: Sequence[int]) -> str:
    """Rising numbers as in `3..9 22`, which no spreadsheet takes for a date."""
    runs = itertools.groupby(enumerate(frames), lambda pair: pair[1] - pair[0])
    groups = ([frame for _, frame in run] for _, run in runs)
    return " ".join(f"{run[0]}..{run[-1]}" if run[1:] else str(run[0]) for run in groups)


@dataclasses.dataclass(frozen=True)
class MovieOutputs:
    """The results of one movie. `own` is named after it, and `plans` has those of each file."""

    movie: Movie
    own: Outputs
    plans: Mapping[int, Outputs]

    @property
    def paths(self) -> tuple[Path, Path]:
        return self.own.path("tracks"), self.own.out / f"{self.own.name}_RES"

    def require_own(self) -> None:
        table, folder = self.paths
        found = folder.glob("[!.]*") if folder.is_dir() else [folder]
        masks = [path for path in found if path.name != TRACKS]
        for path in (table, *(masks or [folder / TRACKS])):
            self.own.require_own(path)
        remove_drafts(self.paths)

    def write(self, tracing: Tracing) -> None:
        """It reads the label images that were written."""
        (table, folder), places = self.paths, self.movie.places
        tracks = [track for _, track in sorted(self.movie.tracks.items())]

        def row(t: Track) -> list[object]:
            last = path_cell(self.plans[places[t.last_frame][0]].file.name)
            flags = _spans(t.uncertain_frames), _spans(t.missed_frames)
            return [t.label, t.parent, t.first_frame, t.last_frame, t.fate, *flags, last]

        write_csv(table, _COLUMNS.split(), map(row, tracks))
        stacks = OnDemand(len(tracing.stacks), lambda n: self.plans[n].labels(tracing.stacks[n]))

        def labels(time: int) -> np.ndarray:
            return np.asarray(stacks[places[time][0]].frame(places[time][1])[..., 0])

        write_ctc(
            folder,
            OnDemand(len(places), labels),
            {track.label: track.parent for track in tracks},
            first=layouts.frame_number(self.own.file) or 0,
            stamp=self.own.stamp(),
            scale=stacks[places[0][0]].calibration,
        )

    def report(self) -> None:
        tracks, table = self.movie.tracks.values(), self.paths[0]
        count = sum(track.fate == "followed" for track in tracks)
        log.info("%s: %d of %d cell(s) reach the last frame.", table, count, len(tracks))
        for fate, word in _FATES.items():
            if ended := [f"{t.label} after frame {t.last_frame}" for t in tracks if t.fate == fate]:
                log.warning("%s: %s.", word, some(ended))
        if flagged := [
            track.label for track in tracks if track.uncertain_frames or track.missed_frames
        ]:
            log.warning("Uncertain or missed in some frames, so check them: %s.", some(flagged))


def plan_movies(
    stacks: Sequence[Stack],
    movies: Sequence[Movie],
    every: Sequence[list[Place]],
    plans: Mapping[int, Outputs],
) -> list[MovieOutputs]:
    """The outputs of some `movies` among `every`, once it is sure that they lose nothing.

    A movie is named after its file or its folder and, if that holds others too, its first frame.
    """

    def home(places: list[Place]) -> Path:
        file = Path(stacks[places[0][0]].name)
        return file if places[0][0] == places[-1][0] else file.parent

    counts, found = collections.Counter(map(home, every)), dict[str, MovieOutputs]()
    for movie in movies:
        (file, frame), where = movie.places[0], home(movie.places)
        plan, name = plans[file], plans[file].name
        if where != plan.file:
            name = name.rpartition("/")[0] or where.resolve().name
            name += f"-{plan.file.stem}" * (counts[where] > 1)
        if sum(places[0][0] == file for places in every) > 1:
            name += f"-frame{frame}"
        own = MovieOutputs(movie, dataclasses.replace(plan, name=name), plans)
        if (other := found.setdefault(name.casefold(), own)) is not own:
            raise InputError(
                f"{other.own.file} and {plan.file} would get the same output name. Rename one."
            )
        own.require_own()
    return list(found.values())
