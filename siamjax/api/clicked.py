"""From a tracer, images and clicks as users give them to the tracing that they ask for."""

import logging
import os
from pathlib import Path

from siamjax.api.loading import Model, load
from siamjax.errors import InputError
from siamjax.io.click_table import read_table
from siamjax.io.clicks import Click, click_word, read_clicks, require_inside
from siamjax.io.names import report_gaps
from siamjax.io.read import read_stack
from siamjax.tracing.movies import Place, Tracing, find_movies
from siamjax.tracing.tracer import Tracer

log = logging.getLogger(__name__)


def as_tracer(model: Model | str | os.PathLike[str]) -> Tracer:
    tracer = load(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(tracer, Tracer):
        raise InputError("This run takes no clicks. Use `predict`, or train with --config=tracer.")
    return tracer


def _counts_files(table: Path) -> bool:
    """Whether a table tells frames by their number alone, as from an image sequence in Fiji."""
    if click_word(table) == "point":
        return False
    content = read_table(table)
    return len(content.frames) == 1 and not content.image and not content.label


def _spread(clicks: list[Click], movie: list[Place], count: int) -> list[list[Click]]:
    """Clicks on the frames of a movie, as clicks on its `count` files."""
    own: list[list[Click]] = [[] for _ in range(count)]
    for click in clicks:
        file, frame = movie[click.frame or 0]
        own[file].append(click._replace(frame=frame))
    return own


def plan_tracing(
    model: Model | str | os.PathLike[str],
    files: list[Path],
    table: Path,
    *,
    axes: str,
    channel: int | None,
    follow: bool,
    sequence: bool,
) -> tuple[Tracing, list[list[Place]]]:
    """The tracing of these files, with every click checked, and all their movies if it follows.

    Without `follow`, only the files with a click are opened.
    """
    if not follow:
        files = list(work := read_clicks(table, files, axes=axes))
    stacks = [read_stack(file, axes=axes, channel=channel) for file in files]
    movies = find_movies(stacks, sequence=sequence) if follow else []
    if len(movies) == 1 < len(files) and _counts_files(table):
        (found,) = read_clicks(table, files[:1], axes=axes).values()
        shape = len(movies[0]), *stacks[0].frame_shape[:2]
        require_inside(found, shape, table=str(table), image=str(files[0].parent))
        work = dict(zip(files, _spread(found, movies[0], len(files)), strict=True))
    elif follow:
        work = read_clicks(table, files, axes=axes)
    tracer, clicks = as_tracer(model), [work.get(file, []) for file in files]
    for stack, own in zip(stacks, clicks, strict=True):
        if own:
            tracer.check(stack, own, table=str(table))
    tracing = Tracing(tracer, stacks, clicks, movies)
    first = stacks[tracing.files[0]]
    if follow and all(len(movie.places) == 1 for movie in tracing.movies):
        raise InputError(
            f"--follow needs a movie, but no frame comes before or after {first.name}. Give a "
            "stack, or a folder of frames of one size that are numbered without gaps."
        )
    log.info("%s", first.describe())
    report_gaps([stack.name for stack in stacks if follow and (sequence or len(stack) == 1)])
    return tracing, movies
