"""A record's objects, in the files that `predict` and `trace` write."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from siamjax.annotate.library import Library
from siamjax.api import outputs
from siamjax.api.destinations import plan_outputs
from siamjax.api.tracks import plan_movies
from siamjax.errors import InputError
from siamjax.exports.ctc import write_ctc
from siamjax.io import layouts
from siamjax.io.annotations import Annotations, Frame, read_annotations
from siamjax.reports.overlays import draw_objects
from siamjax.streams import OnDemand
from siamjax.tracing.movies import Movie

FORMATS = ("rois", "geojson", "coco", "overlay", "zarr", "ctc")


def check_formats(formats: Sequence[Any], *, tracks: bool) -> None:
    """Refuse unknown formats, and `ctc` for objects that are not linked through time."""
    if not all(name in FORMATS for name in formats):
        raise InputError(f"The formats are {', '.join(FORMATS)}.")
    if "ctc" in formats and not tracks:
        raise InputError("The automatic model does not link cells through time. Leave out ctc.")


def export_annotations(
    record: str, out: str, formats: Sequence[str], pixel_size: float | None = None
) -> None:
    """Write labels and a table for each image with annotations, and the chosen `FORMATS`."""
    found = read_annotations(Path(record))
    library = Library(found.input, found.header)
    library.require_all(found)
    own: dict[str, dict[int, Frame]] = {name: {} for name in library.names}
    for (name, index), frame in sorted(found.frames.items()):
        own[name][index] = frame
    exports = [name for name in formats if name in outputs.EXPORTS]
    roles = ["labels", "objects", *outputs.export_roles(exports)]
    options: dict[str, Any] = {
        "command": "annotate",
        "zarr": "zarr" in formats,
        "pixel_size": pixel_size,
    }
    plans = plan_outputs(found.input, library.files, Path(out), roles, exports, **options)
    work = [row for row in zip(plans, library.stacks, own.values(), strict=True) if row[2]]
    with tqdm(total=len(found.frames)) as bar:
        for plan, stack, frames in work:
            with plan.writing_objects(stack, exports) as put:
                for index, frame in frames.items():
                    put(index, ids := frame.labels(flagged=True))
                    if "overlay" in exports:
                        draw_objects(plan.overlay(index, len(stack)), stack.frame(index), ids)
                    bar.update()
    outputs.join_tables(library.files, [plan for plan, *_ in work])
    if "coco" in exports:
        outputs.write_coco([(plan, stack, list(frames)) for plan, stack, frames in work], plans[0])
    if "ctc" in formats:
        _write_movies(found, library, plans)


def _write_movies(found: Annotations, library: Library, plans: list[outputs.Outputs]) -> None:
    """The tracks of each movie with outlines, named and numbered as by `trace --follow`."""
    movies, frames = [], []
    for places, indices in zip(library.places, library.movies, strict=True):
        own = [found.frames.get(library.keys[n], Frame(library.shape(n))) for n in indices]
        if any(frame.marks for frame in own):
            movies.append(Movie(places))
            frames.append(own)
    planned = plan_movies(library.stacks, movies, library.places, dict(enumerate(plans)))
    for movie, own in zip(planned, frames, strict=True):
        image = movie.own.calibrated(library.stacks[movie.movie.places[0][0]])
        first = layouts.frame_number(movie.own.file) or 0
        _write_tracks(movie.paths[1], own, first=first, scale=image.calibration)


def _write_tracks(folder: Path, frames: list[Frame], **options: Any) -> None:
    def labels(index: int) -> np.ndarray:
        return frames[index].labels(flagged=True)

    parents = {m.id: m.parent for frame in frames for m in frame.marks.values() if m.parent}
    write_ctc(folder, OnDemand(len(frames), labels), parents, **options)
