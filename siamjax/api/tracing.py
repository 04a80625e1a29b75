"""Tracing from files to files."""

import collections
import csv
import logging
import os
from pathlib import Path

from tqdm.auto import tqdm

from siamjax.api.loading import Model, load
from siamjax.api.outputs import output_stems
from siamjax.errors import InputError
from siamjax.io.clicks import Click, read_clicks
from siamjax.io.read import list_images, read_stack
from siamjax.io.write import replacing, write_stack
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
        shown = ", ".join(found[:20]) + (f" and {len(found) - 20} more" if found[20:] else "")
        log.warning("%s (%s): row(s) %s of %s.", status.capitalize(), fate, shown, table)


def trace(
    model: Model | str | os.PathLike[str],
    images: str | os.PathLike[str],
    clicks: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    axes: str = "",
    channel: int | None = None,
    progress: bool = True,
) -> list[Path]:
    """Outline the clicked cells of a file or a folder, and return the files written to `out`.

    Args:
        model: A tracer, or the run folder to load it from.
        images: A file or a folder. Images without a click get no output.
        clicks: The click table.
        out: The folder for `<stem>_labels.tif`, `<stem>_traces.csv` and `<stem>_overlay.png`.
        axes: Overrides the files' axes, as in `ZYX`.
        channel: Use only this channel.
        progress: Show a progress bar for a folder.
    """
    table = Path(clicks)
    work = read_clicks(table, list_images(images))
    stems = output_stems(
        Path(images), list(work), Path(out), proof="traces.csv", beside="labels.tif"
    )
    if table.resolve() in {Path(f"{stem}_traces.csv").resolve() for stem in stems}:
        raise InputError(f"An output would replace {table}. Choose another --out.")
    tracer = load(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(tracer, Tracer):
        raise InputError("This run takes no clicks. Use `predict`, or train with --config=tracer.")
    for file, own in list(work.items())[1:]:  # A bad click is found before anything is written.
        tracer.check(read_stack(file, axes=axes, channel=channel), own, table=str(table))

    written: list[Path] = []
    flagged = []
    bar = tqdm(work.items(), desc="Tracing", unit="file", disable=not progress or len(work) == 1)
    for (file, own), stem in zip(bar, stems, strict=True):
        stack = read_stack(file, axes=axes, channel=channel)
        if not written:
            log.info("%s", stack.describe())
        labels, traces = tracer.outline_stack(stack, own, table=str(table))
        # The table comes first: it shows a later call that the labels are no one's own work.
        written += [Path(f"{stem}_traces.csv"), Path(f"{stem}_labels.tif")]
        _write_table(written[-2], own, traces)
        write_stack(written[-1], labels, "".join(stack.sizes))
        frames = tracer.frames(stack)
        for frame, rows in sorted(rows_by_frame(own).items()):
            written.append(Path(f"{stem}_overlay{f'_{frame}' if len(frames) > 1 else ''}.png"))
            places = [(own[row].x, own[row].y) for row in rows]
            draw_traces(written[-1], frames[frame], places, [traces[row] for row in rows])
        flagged += [(c.row, t.status) for c, t in zip(own, traces, strict=True) if t.status != "ok"]
    _report(flagged, sum(map(len, work.values())), table)
    return written
