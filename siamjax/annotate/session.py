"""One input and its workdir: the editor, the models, and the jobs that make and use them."""

import contextlib
import dataclasses
import itertools
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from siamjax.annotate import folders
from siamjax.annotate.automatic import Automatic
from siamjax.annotate.clicking import Clicker
from siamjax.annotate.editor import Editor
from siamjax.annotate.export import check_formats
from siamjax.annotate.following import Sightings, sightings
from siamjax.annotate.jobs import Job
from siamjax.annotate.opening import open_workdir
from siamjax.api.building import traces
from siamjax.api.destinations import require_pixel_size
from siamjax.api.loading import load
from siamjax.config import load_config
from siamjax.errors import InputError
from siamjax.io.annotations import Mark, write_annotations
from siamjax.tracing.tracer import Tracer

EFFORTS = {"quick": 1 / 3, "normal": 1, "long": 3}  # Times the config's steps
_LINGER = 0.25  # Seconds on a frame, after which it is likely to be clicked
_ENDINGS = {
    "lost": "lost",
    "left": "left the image",
    "divided": "divided",
    "met": "stopped at an outline that was there before",
}

Place = str | os.PathLike[str]


class Session:
    """All that the page can do, without the page. Use it in a `with` block.

    Args:
        source: An image, a stack, or a folder of them.
        workdir: New, empty, or that of an earlier session on the same input.
        tracer: A run to click with, in place of the workdir's latest.
        tracer_config: The preset or file with which tracers are trained.
        cells_config: The same for automatic models.
        axes: Overrides the files' axes. As the next two, it is remembered in the workdir.
        channel: Use only this channel.
        sequence: Numbered stacks are one movie, and two-frame models pair numbered files.
    """

    def __init__(
        self,
        source: Place,
        workdir: Place,
        *,
        tracer: Place | None = None,
        tracer_config: Place = "tracer",
        cells_config: Place = "cells",
        axes: str | None = None,
        channel: int | None = None,
        sequence: bool | None = None,
    ) -> None:
        self.workdir = Path(workdir).resolve()
        self._configs = {"tracer": load_config(tracer_config), "cells": load_config(cells_config)}
        if not traces(self._configs["tracer"]) or not self._configs["cells"].data.objects:
            raise InputError(
                "--tracer-config must describe a tracer, and --cells-config a model of objects, "
                "as the presets tracer and cells do."
            )
        run = tracer or (self.workdir.is_dir() and folders.latest(self.workdir, "tracer"))
        model = _load_tracer(run) if run else None
        reading = {"axes": axes, "channel": channel, "sequence": sequence}
        self.library, self.journal = open_workdir(Path(source), self.workdir, reading, model)
        self.editor = Editor(self.library, self.journal)
        if run and model:
            self.editor.clicker = Clicker(model, Path(run).resolve().name, self.library)
        cells = folders.latest(self.workdir, "cells")
        self.automatic = Automatic(cells, self.library) if cells else None
        self.job: Job | None = None
        self._starting = threading.Lock()
        self._looking: object = None  # Changes with each `look`

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self._looking = None
        if self.job:
            self.job.stop()
            self.job.wait()
        self.journal.close()

    def status(self) -> dict[str, Any]:
        """All that can change, but for the outlines."""
        editor, journal = self.editor, self.journal
        with editor.lock:
            return {
                "job": self.job and dataclasses.asdict(self.job),  # Before what it may have made
                "revision": journal.revision,
                "undo": journal.past[-1].what if journal.past else None,
                "redo": journal.future[-1].what if journal.future else None,
                "counts": dict(editor.counts),
                "tracer": editor.clicker and editor.clicker.name,
                "cells": self.automatic and self.automatic.run.name,
            }

    def look(self, frame: int) -> tuple[list[Mark], int]:
        """A frame's marks, and their revision. If the user stays, the tracer gets ready for it."""
        with self.editor.lock:
            marks, revision = list(self.editor.frame(frame).marks.values()), self.journal.revision
        self._looking = mine = object()

        def prepare(clicker: Clicker) -> None:
            steps = clicker.prepare(frame, marks)
            # A click will tell of a bad frame.
            with contextlib.suppress(InputError, StopIteration):
                while self._looking is mine:
                    next(steps)

        if self.editor.clicker:
            threading.Timer(_LINGER, prepare, [self.editor.clicker]).start()
        return marks, revision

    def require_automatic(self) -> Automatic:
        if not self.automatic:
            raise InputError("There is no automatic model yet. Train one first.")
        return self.automatic

    def _start(self, kind: str, work: Callable[[Job], str]) -> Job:
        with self._starting:
            if self.job and self.job.state == "running":
                raise InputError("Other work is running. Wait for it, or stop it.")
            job = Job(self.job.number + 1 if self.job else 1, kind, "Getting ready")
            job.start(work)
            self.job = job
            return job

    def stop(self) -> None:
        """Stop the job. Following keeps the frames that it has done."""
        if not self.job or self.job.state != "running":
            raise InputError("Nothing is running.")
        self.job.stop()

    def train(self, model: str, effort: str = "normal") -> Job:
        """Train a `tracer` or the automatic model, `cells`, on the present annotations."""
        if model not in self._configs or effort not in EFFORTS:
            raise InputError(f"Train tracer or cells, with an effort of {', '.join(EFFORTS)}.")
        with self.editor.lock:
            labels = self.journal.state.copy()
        if all(mark.flagged for frame in labels.frames.values() for mark in frame.marks.values()):
            raise InputError("There is nothing to learn from yet. Draw a few outlines first.")
        config = self._configs[model].to_dict()
        config["data"] |= self._reading()
        for key in ("steps", "validate_every"):
            config["train"][key] = max(round(config["train"][key] * EFFORTS[effort]), 1)

        def work(job: Job) -> str:
            with folders.fresh(self.workdir, model) as run:
                data = {"images": self.library.source}
                data["labels"] = write_annotations(run / folders.SNAPSHOT, labels)
                job.in_child("train", "Training", config=config, workdir=run, **data)
            if model == "cells":
                self.automatic = Automatic(run, self.library)
                return "The automatic model is ready."
            job.report("Loading the tracer")
            clicker = Clicker(_load_tracer(run), run.name, self.library)
            clicker.warm()
            with self.editor.lock:
                self.editor.clicker = clicker
            return "The tracer is ready. Click a cell to outline it."

        return self._start(model, work)

    def _reading(self) -> dict[str, Any]:
        header = self.journal.state.header
        return {"axes": header.axes, "channel": header.channel, "sequence": header.sequence}

    def follow(self, frame: int, id: int | None = None, backward: bool = False) -> Job:
        """Follow one object of a frame, or all, to the end or the start of its movie."""
        editor, movie = self.editor, self.library.movie(frame)
        path = movie[movie.index(frame) :: -1 if backward else 1]
        with editor.lock:
            clicker, first_id = editor.require_clicker(), editor.next_id(frame)
            chosen = editor.frame(frame).marks.values() if id is None else [editor.mark(frame, id)]
            seeds = [mark for mark in chosen if mark.filled and mark.rings]
        if len(path) < 2:
            raise InputError(
                f"No frame comes {'before' if backward else 'after'} this one. A movie is a "
                "stack, or images of one size that are numbered without gaps."
            )
        if not seeds:
            raise InputError("There is no outline to follow. Click or draw a cell first.")

        def work(job: Job) -> str:
            found: dict[int, Sightings] = {}
            steps = sightings(clicker, path, seeds, itertools.count(first_id))
            for index in path[1:]:
                job.report("Following", len(found) / (len(path) - 1))
                if job.stopping.is_set():
                    break
                found[index] = next(steps, {})
            merged = editor.add_followed(frame, seeds, found)
            ends = ", ".join(f"{count} {_ENDINGS[why]}" for why, count in merged.endings.items())
            reach = _some(sum(map(bool, merged.put.values())), "frame")
            return f"Followed {_some(len(seeds), 'cell')} through {reach}{': ' * bool(ends)}{ends}."

        return self._start("follow", work)

    def export(self, what: str, formats: list, pixel_size: float | None = None) -> Job:
        """Write the `annotations`, or the `automatic` model's objects, to a new folder."""
        if what not in ("annotations", "automatic"):
            raise InputError("Export either annotations or automatic.")
        check_formats(formats, tracks=what == "annotations")
        require_pixel_size(pixel_size)
        run = self.require_automatic().run if what == "automatic" else None
        with self.editor.lock:
            labels = self.journal.state.copy()
        if not run and not labels.frames:
            raise InputError("There is nothing to export yet. Draw or click a cell first.")

        def work(job: Job) -> str:
            with folders.fresh(self.workdir, "export") as out:
                options: dict[str, Any] = {"out": out, "pixel_size": pixel_size}
                if run:
                    options |= {"model": run, "images": self.library.source, **self._reading()}
                    options |= {"export": [f for f in formats if f != "zarr"]}
                    job.in_child("predict", "Segmenting", zarr="zarr" in formats, **options)
                else:
                    record = write_annotations(out / folders.SNAPSHOT, labels)
                    job.in_child("export", "Exporting", record=record, formats=formats, **options)
            return f"Exported to {out}"

        return self._start("export", work)


def _some(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def _load_tracer(run: Place) -> Tracer:
    if not isinstance(model := load(run), Tracer):
        raise InputError(f"{run} takes no clicks. Give --tracer a run of --config=tracer.")
    return model
