"""Opening an input with its workdir, once it is sure that they belong together."""

import contextlib
import os
from pathlib import Path
from typing import Any

from siamjax.annotate.journal import Journal
from siamjax.annotate.library import Library
from siamjax.api.destinations import plan_outputs
from siamjax.errors import InputError
from siamjax.io import layouts
from siamjax.io.annotations import Annotations, Header, read_annotations, record_of
from siamjax.io.marked import require_moved, sample_digest
from siamjax.tracing.movies import find_movies
from siamjax.tracing.tracer import Tracer


def _way(source: Path, workdir: Path) -> str:
    """Relative where the two can move together."""
    try:
        near = len(Path(os.path.commonpath([source, workdir])).parts) > 1
    except ValueError:  # On another drive
        near = False
    return Path(os.path.relpath(source, workdir)).as_posix() if near else str(source)


def _require_apart(library: Library, workdir: Path) -> None:
    """Results in the workdir must never be read as input."""
    source = library.source
    own_images = layouts.is_folder(source) and library.files[0].parent == source
    if workdir == source or (
        workdir.is_relative_to(source) and not own_images and not layouts.root_frames(source)
    ):
        raise InputError(f"Results in {workdir} would be read as input. Put --workdir outside it.")


def _joins_ids(earlier: Annotations, library: Library) -> bool:
    """Whether one id was given in two parts of a movie, while they were not yet a sequence."""
    owners: dict[tuple[int, int], int] = {}
    for part, places in enumerate(find_movies(library.stacks)):
        for key in {(library.names[file], n) for file, n in places} & earlier.frames.keys():
            start = library.movie(library.index[key])[0]
            if any(
                owners.setdefault((start, id), part) != part for id in earlier.frames[key].marks
            ):
                return True
    return False


def _require_fit(earlier: Annotations, library: Library, header: Header) -> None:
    folder = earlier.folder
    if earlier.input != library.source and earlier.input.exists():
        raise InputError(
            f"{folder} holds annotations of {earlier.input}. Give that input, or a new --workdir."
        )
    if earlier.frames and earlier.header.axes.upper() != header.axes.upper():
        raise InputError(
            f"{folder} was annotated with --axes='{earlier.header.axes}'. Leave the option out, "
            "or give a new --workdir."
        )
    library.require_all(earlier)
    require_moved(earlier, library.source)
    if header.sequence and not earlier.header.sequence and _joins_ids(earlier, library):
        raise InputError(
            f"The files were annotated in {folder} as separate movies, so --sequence would take "
            "different cells with one id for the same. Leave it out, or give a new --workdir."
        )


def open_workdir(
    source: Path, workdir: Path, reading: dict[str, Any], tracer: Tracer | None
) -> tuple[Library, Journal]:
    """Nothing is written unless all fits. What `reading` leaves None is as in the last session."""
    source = source.resolve()
    earlier = read_annotations(workdir) if record_of(workdir) else None
    header = earlier.header if earlier else Header("")
    given = {key: value for key, value in reading.items() if value is not None}
    header = header._replace(input=_way(source, workdir), **given)
    library = Library(source, header)
    _require_apart(library, workdir)
    # Two files that would share an export's name can be renamed only before they have outlines.
    plan_outputs(source, library.files, workdir / "export", (), (), command="annotate", zarr=False)
    if earlier:
        _require_fit(earlier, library, header)
    if tracer:
        for stack in library.stacks:
            tracer.frames(stack)
    with contextlib.suppress(InputError):  # The page tells of a frame that cannot be read.
        sample = [library.names[0], sample_digest(library.files[0], header.axes)]
        header = header._replace(sample=sample)
    journal = Journal(workdir, header)
    journal.set_header(header)
    return library, journal
