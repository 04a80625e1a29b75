"""Predicting from files to files."""

import dataclasses
import itertools
import logging
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import jax
from tqdm.auto import tqdm

from siamjax import cluster
from siamjax.api import outputs
from siamjax.api.destinations import plan_outputs, without_results
from siamjax.api.loading import Model, load
from siamjax.api.parts import Part, collect, own_frames
from siamjax.api.prediction_job import Job
from siamjax.api.propagation import predict_video
from siamjax.data.collection import UNPAIRED, report_unlinked
from siamjax.errors import InputError, SomeFailedError
from siamjax.inference.segmenter import Segmenter
from siamjax.io.layouts import in_sequence
from siamjax.io.names import some
from siamjax.io.read import list_frames
from siamjax.propagation.propagator import Propagator

log = logging.getLogger(__name__)

_SMALL = 2**25  # While a frame of up to this many values is written, the next file is begun.


def _by_files(job: Job, todo: list[int], bar: tqdm) -> None:
    """Predict these files in this process."""
    with ThreadPoolExecutor(1) as pool:
        begun: dict[int, Future] = {}
        for place, index in enumerate(todo):
            with job.attempt(index):
                future = begun.pop(index, None) or pool.submit(job.begin, index)
                stack, stamp, pieces = future.result()
                if place == len(job.failed):
                    log.info("%s", stack.describe())
                    alone = not (job.sequence or stack.sizes or in_sequence(stack.name))
                    if job.model.takes_pairs and len(job.plans) > 1 and alone:
                        log.info(UNPAIRED)
                if math.prod(stack.frame_shape) <= _SMALL:
                    begun = {n: pool.submit(job.begin, n) for n in todo[place + 1 : place + 2]}
                job.finish(index, stack, stamp, job.parts(stack, pieces, bar))
            bar.update(place + 1 - bar.n)


def _by_frames(job: Job, index: int, bar: tqdm) -> None:
    """Predict one file in all processes."""
    stamp = cluster.on_first(lambda: job.stamp(index))

    def make() -> Iterator[Part]:
        stack, _, pieces = job.begin(index, own_frames)
        return job.parts(stack, pieces, bar)

    def write(parts: Iterable[Part]) -> None:
        job.finish(index, job.read(index), stamp, parts)

    collect(make, write, job.plans[index].path("prob"))


def _work(job: Job, todo: list[int], progress: bool) -> None:
    """Each process takes as many whole files as the others. The rest are shared by their frames."""
    whole = len(todo) - len(todo) % jax.process_count()
    own, rest = todo[jax.process_index() : whole : jax.process_count()], todo[whole:]
    with tqdm(
        desc="Predicting",
        total=len(own) + len(rest) + 1e-6,
        bar_format="{desc}: {percentage:3.0f}%|{bar}| [{elapsed}<{remaining}]",
        delay=3,
        disable=not (progress and cluster.is_first()),
    ) as bar:
        job.together(lambda: _by_files(job, own, bar))
        for done, index in enumerate(rest, start=len(own) + 1):
            with job.attempt(index):
                _by_frames(job, index, bar)
            bar.update(done - bar.n)


def _export(job: Job, out: Path) -> list[Path]:
    """Write what is made from finished files, and list all their results."""

    def own() -> list[tuple[int, list[str]]]:
        found = []
        for index in range(jax.process_index(), len(job.plans), jax.process_count()):
            if index not in job.failed:
                with job.attempt(index):
                    paths = *map(job.plans[index].path, job.roles), *job.export(index)
                    found.append((index, [str(path.relative_to(out)) for path in paths]))
        return found

    good = dict(sorted(itertools.chain.from_iterable(job.together(own))))
    names = list(itertools.chain.from_iterable(good.values()))

    def shared() -> list[str]:
        plans, paths = [job.plans[index] for index in good], []
        if "coco" in job.exports:
            stacks = zip(plans, map(job.read, good), strict=True)
            paths.append(outputs.write_coco(((p, s, range(len(s))) for p, s in stacks), plans[0]))
        files = [plan.file for plan in job.plans]
        paths += outputs.join_tables(files, plans, objects="objects" in job.roles)
        return [str(path.relative_to(out)) for path in paths]

    names += cluster.on_first(shared) if good else []
    return [out / name for name in names]


def predict(
    model: Model | str | os.PathLike[str],
    images: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    axes: str = "",
    channel: int | None = None,
    sequence: bool = False,
    tta: bool | None = None,
    export: str | Sequence[str] = (),
    zarr: bool = False,
    pixel_size: float | None = None,
    progress: bool = True,
) -> list[Path]:
    """Segment a file, or each image of a folder, and return the result files in `out`.

    Results that the same model made of the same file are kept, so an interrupted call carries on.
    After `join`, the processes that make this call share the work.

    Args:
        model: A model, or the run folder to load it from.
        images: A file, a folder, or the root of a known layout.
        out: The folder for the results; docs/files.md lists them.
        axes: Overrides the files' axes, as in `ZYX`.
        channel: Use only this channel.
        sequence: The folder's numbered files are consecutive frames.
        tta: Average over the eight flips and turns; by default as the run's config says.
        export: Any of `rois`, `geojson`, `coco` and `overlay`, for a model that finds objects.
        zarr: Write images as OME-Zarr, not TIFF.
        pixel_size: In µm, for the results, if the files state none or a wrong one.
        progress: Show a progress bar.

    Raises:
        SomeFailedError: After all other files of a folder were done. Its `written` lists their
            results.
    """
    source, out, exports = Path(images), Path(out), outputs.export_names(export)
    files = without_results(list_frames(source), source, out)
    segmenter = load(model) if isinstance(model, str | os.PathLike) else model
    if isinstance(segmenter, Propagator):
        if exports or tta or pixel_size or jax.process_count() > 1:
            raise InputError(
                "A run of the preset video takes no --export, --tta, --pixel-size or --processes."
            )
        return predict_video(segmenter, source, files, out, zarr=zarr, axes=axes, channel=channel)
    if not isinstance(segmenter, Segmenter):
        raise InputError("This run is a tracer, which needs clicks. Use `trace` with --clicks.")
    meaning = segmenter.meaning
    if exports and not meaning.has_objects:
        raise InputError("--export needs objects, but this run labels classes. See --config=cells.")
    roles = [
        "prob",
        *["classes"] * (meaning.maps > 1),
        *["labels", "objects"] * meaning.has_objects,
    ]
    every = roles + outputs.export_roles(exports)
    plans = plan_outputs(
        source, files, out, every, exports, command="predict", zarr=zarr, pixel_size=pixel_size
    )
    segmenter = dataclasses.replace(segmenter, tta=segmenter.tta if tta is None else tta)
    job = Job(segmenter, plans, roles, exports, axes, channel, sequence)

    if meaning.membrane == meaning.values[0] and meaning.maps == 1:
        log.info("As in the labels, the membranes are dark in the maps: those show the cells.")
    if segmenter.takes_pairs:
        report_unlinked(map(str, files), sequence=sequence)
    if margin := segmenter.cuts.margin:
        log.info(
            "As in the labels, objects wholly within %d pixels of the edge are left out.", margin
        )
    cluster.require_alike("models, options or files", (job.identity, [p.name for p in plans]))
    todo = cluster.on_first(lambda: [n for n in range(len(plans)) if not job.is_done(n)])
    if len(todo) < len(plans):
        log.info("%d of %d file(s) already have these results.", len(plans) - len(todo), len(plans))
    _work(job, todo, progress)
    written, failed = _export(job, out), job.failed
    if failed:
        names = some([plans[index].file.name for index in failed])
        raise SomeFailedError(
            f"{len(failed)} of {len(plans)} files failed: {names}. The others are done; mend these "
            f"and repeat the command. The first cause: {next(iter(failed.values()))}",
            written,
        )
    return written
