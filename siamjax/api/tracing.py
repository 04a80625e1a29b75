"""Tracing from files to files."""

import collections
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from tqdm.auto import tqdm

from siamjax.api import outputs
from siamjax.api.clicked import plan_tracing
from siamjax.api.destinations import plan_outputs, without_results
from siamjax.api.loading import Model
from siamjax.api.tracks import plan_movies
from siamjax.errors import InputError
from siamjax.io.clicks import Click, click_word
from siamjax.io.names import some
from siamjax.io.read import list_frames
from siamjax.io.stamps import stamp_of
from siamjax.io.write import write_csv
from siamjax.reports.overlays import draw_traces
from siamjax.tracing.movies import Tracing
from siamjax.tracing.verdicts import Trace

_FOLLOWED = "followed"  # In the stamp of labels
_COLUMNS = "row frame x y label status confidence area_px"

log = logging.getLogger(__name__)


def _write_table(path: Path, clicks: list[Click], traces: list[Trace]) -> None:
    def row(click: Click, trace: Trace) -> list[object]:
        place = click.row, click.frame or 0, f"{click.x:.10g}", f"{click.y:.10g}"
        return [*place, trace.label, trace.status, f"{trace.confidence:.3f}", trace.area]

    write_csv(path, _COLUMNS.split(), map(row, clicks, traces))


def _report(flagged: list[tuple[int, str]], count: int, table: Path) -> None:
    rows = collections.defaultdict(list)
    for row, status in sorted(flagged):
        rows[status].append(str(row))
    log.info("%d of %d trace(s) are ok.", count - len(flagged), count)
    for status, found in rows.items():
        fate = "filled, but check them" if status == "uncertain" else "not filled"
        where = f"{click_word(table)}(s) {some(found)}"
        log.warning("%s (%s): %s of %s.", status.capitalize(), fate, where, table)


def _trace_file(
    tracing: Tracing, file: int, plan: outputs.Outputs, exports: Sequence[str], bar: tqdm
) -> tuple[list[Trace], list[Path]]:
    """Write one file's results. Returns the trace of each of its clicks, and the pictures."""
    stack, clicks = tracing.stacks[file], tracing.clicks[file]
    done, pictures = dict[int, Trace](), []
    with plan.writing_objects(stack, exports, *[_FOLLOWED] * tracing.follows) as put:
        for frame, ids, found, clicked in tracing.outline(file):
            put(frame, ids)
            done |= {row: found[id] for id, row in clicked.items()}
            if clicked or "overlay" in exports:
                pictures.append(plan.require_own(plan.overlay(frame, len(stack))))
                places = {id: t.outline.mean(axis=0) for id, t in found.items() if len(t.outline)}
                places |= {id: (clicks[row].x, clicks[row].y) for id, row in clicked.items()}
                pixels, shown = tracing.tracer.frames(stack).frame(frame), map(found.get, places)
                draw_traces(pictures[-1], pixels, [*places.values()], [*shown])
            bar.update()
    traces = [done[row] for row in range(len(clicks))]
    if clicks:
        _write_table(plan.path("traces"), clicks, traces)
    else:  # It would tell of an earlier call's clicks.
        plan.path("traces").unlink(missing_ok=True)
    return traces, pictures


def trace(
    model: Model | str | os.PathLike[str],
    images: str | os.PathLike[str],
    clicks: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    axes: str = "",
    channel: int | None = None,
    export: str | Sequence[str] = (),
    zarr: bool = False,
    pixel_size: float | None = None,
    follow: bool = False,
    sequence: bool = False,
    progress: bool = True,
) -> list[Path]:
    """Outline the clicked cells of a file or a folder, and return the files written to `out`.

    Args:
        model: A tracer, or the run folder to load it from.
        images: A file or a folder. Images without a click get no output.
        clicks: The click table.
        out: The folder for the results; docs/tracing.md lists them.
        axes: Overrides the files' axes, as in `ZYX`.
        channel: Use only this channel.
        export: Any of `rois`, `geojson`, `coco` and `overlay`.
        zarr: Write the labels as OME-Zarr, not TIFF.
        pixel_size: In µm, for the results, if the files state none or a wrong one.
        follow: Follow each cell through the later frames of its stack, or of the folder's
            numbered images. All of a clicked movie's files then get outputs.
        sequence: With `follow`, numbered stacks are the parts of one movie.
        progress: Show a progress bar for several frames.
    """
    table, source, out = Path(clicks), Path(images), Path(out)
    exports = outputs.export_names(export)
    if sequence and not follow:
        raise InputError("--sequence is for following cells. Add --follow, or leave it out.")
    files = without_results(list_frames(source), source, out)
    tracing, every = plan_tracing(
        model, files, table, axes=axes, channel=channel, follow=follow, sequence=sequence
    )
    roles = ["labels", "traces", "objects", *outputs.export_roles(exports)]
    clicked = [Path(tracing.stacks[file].name) for file in tracing.files]
    planned = plan_outputs(
        source, clicked, out, roles, exports, command="trace", zarr=zarr, pixel_size=pixel_size
    )
    plans = dict(zip(tracing.files, planned, strict=True))
    movies = plan_movies(tracing.stacks, tracing.movies, every, plans) if follow else []
    written = [
        plan.path(role)
        for file, plan in plans.items()
        for role in roles
        if role != "traces" or tracing.clicks[file]
    ]
    written += [path for movie in movies for path in movie.paths]
    if table.resolve() in {p.resolve() for p in (*written, *(o.path("traces") for o in planned))}:
        raise InputError(f"An output would replace {table}. Choose another --out.")
    earlier = {p.path("labels"): p.stamp(_FOLLOWED) for p in planned if p.path("labels").exists()}
    if not follow and (kept := [path for path, own in earlier.items() if stamp_of(path) == own]):
        raise InputError(f"{kept[0]} holds followed cells. Add --follow, or choose another --out.")
    if earlier:
        log.info("Replacing the earlier traces in %s.", some(list(earlier), 3))
    flagged, total = [], sum(len(movie.places) for movie in tracing.movies)
    with tqdm(total=total, desc="Tracing", unit="frame", disable=not progress or total == 1) as bar:
        for file, plan in plans.items():
            traces, pictures = _trace_file(tracing, file, plan, exports, bar)
            written += pictures
            own = zip(tracing.clicks[file], traces, strict=True)
            flagged += [(click.row, trace.status) for click, trace in own if trace.status != "ok"]
        bar.update(total - bar.n)  # Frames without a cell were passed over.
    for movie in movies:
        movie.write(tracing)
    if "coco" in exports:
        taken = collections.defaultdict(list)
        for file, frame in sorted(place for m in tracing.movies for place in m.outlined):
            taken[file].append(frame)
        results = [(plans[file], tracing.stacks[file], taken[file]) for file in taken]
        written.append(outputs.write_coco(results, planned[0]))
    written += outputs.join_tables(files, planned)
    _report(flagged, sum(map(len, tracing.clicks)), table)
    for movie in movies:
        movie.report()
    return written
