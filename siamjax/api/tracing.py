"""Tracing from files to files."""

import collections
import csv
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from tqdm.auto import tqdm

from siamjax.api import outputs
from siamjax.api.loading import Model, load
from siamjax.errors import InputError
from siamjax.io.clicks import Click, click_word, read_clicks
from siamjax.io.names import some
from siamjax.io.rasters import WHOLE, raster
from siamjax.io.read import list_images, read_stack
from siamjax.io.write import replacing
from siamjax.overlays import draw_traces
from siamjax.tracing.tracer import Tracer, rows_by_frame
from siamjax.tracing.verdicts import Trace

log = logging.getLogger(__name__)


def _write_table(path: Path, clicks: list[Click], traces: list[Trace]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["row", "frame", "x", "y", "label", "status", "confidence", "area"])
        for click, trace in zip(clicks, traces, strict=True):
            place = (click.row, click.frame or 0, f"{click.x:.10g}", f"{click.y:.10g}")
            table.writerow(
                [*place, trace.label, trace.status, f"{trace.confidence:.3f}", trace.area]
            )


def _report(flagged: list[tuple[int, str]], count: int, table: Path) -> None:
    rows = collections.defaultdict(list)
    for row, status in sorted(flagged):
        rows[status].append(str(row))
    log.info("%d of %d trace(s) are ok.", count - len(flagged), count)
    for status, found in rows.items():
        fate = "filled, but check them" if status == "uncertain" else "not filled"
        where = f"{click_word(table)}(s) {some(found)}"
        log.warning("%s (%s): %s of %s.", status.capitalize(), fate, where, table)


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
        export: Any of `rois`, `geojson` and `coco`.
        zarr: Write the labels as OME-Zarr, not TIFF.
        progress: Show a progress bar for a folder.
    """
    table, source, out, exports = (
        Path(clicks),
        Path(images),
        Path(out),
        outputs.export_names(export),
    )
    work = read_clicks(table, outputs.without_results(list_images(source), source, out), axes=axes)
    roles = ["labels", "traces", "objects", *outputs.export_roles(exports)]
    plans = outputs.plan_outputs(
        source, list(work), out, roles, exports, command="trace", zarr=zarr
    )
    written = [plan.path(role) for plan in plans for role in roles]
    if table.resolve() in {path.resolve() for path in written}:
        raise InputError(f"An output would replace {table}. Choose another --out.")
    tracer = load(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(tracer, Tracer):
        raise InputError("This run takes no clicks. Use `predict`, or train with --config=tracer.")
    stacks = [read_stack(file, axes=axes, channel=channel) for file in work]
    for stack, own in zip(stacks, work.values(), strict=True):  # Before anything is written
        tracer.check(stack, own, table=str(table))
    log.info("%s", stacks[0].describe())

    flagged = []
    bar = tqdm(plans, desc="Tracing", unit="file", disable=not progress or len(work) == 1)
    for plan, stack, own in zip(bar, stacks, work.values(), strict=True):
        done: dict[int, Trace] = {}
        if plan.path("labels").exists():
            log.info("Replacing the earlier traces in %s.", plan.path("labels"))
        plan.remove_exports(len(stack))
        with raster(plan.path("labels"), stack, None, stamp=plan.stamp()) as put:
            for frame, ids, found in tracer.outline_frames(stack, own):
                put(frame, WHOLE, ids[..., None])
                written.append(plan.require_own(plan.overlay(frame, len(stack))))
                places = [(own[row].x, own[row].y) for row in found]
                draw_traces(
                    written[-1], tracer.frames(stack).frame(frame), places, [*found.values()]
                )
                done |= found
        traces = [done[row] for row in range(len(own))]
        _write_table(plan.path("traces"), own, traces)
        plan.write_table(stack)
        plan.write_outlines(stack, exports)
        flagged += [(c.row, t.status) for c, t in zip(own, traces, strict=True) if t.status != "ok"]
    if "coco" in exports:
        clicked = (sorted(rows_by_frame(own)) for own in work.values())
        written.append(outputs.write_coco(zip(plans, stacks, clicked, strict=True), out))
    _report(flagged, sum(map(len, work.values())), table)
    return written
