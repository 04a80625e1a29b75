"""Predicting from files to files."""

import contextlib
import dataclasses
import errno
import hashlib
import itertools
import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from siamjax import __version__, cluster
from siamjax.api import outputs
from siamjax.api.loading import Model, load
from siamjax.api.parts import Part, collect, own_frames
from siamjax.api.propagation import predict_video
from siamjax.collection import UNPAIRED, continues
from siamjax.errors import InputError, SomeFailedError
from siamjax.inference.network import Piece
from siamjax.inference.segmenter import Segmenter
from siamjax.io.layouts import in_sequence
from siamjax.io.names import some
from siamjax.io.rasters import WHOLE, raster
from siamjax.io.read import list_images, read_stack
from siamjax.io.stack import Stack
from siamjax.io.stamps import stamp_of
from siamjax.overlays import draw_objects
from siamjax.propagation.propagator import Propagator

log = logging.getLogger(__name__)

_SMALL = 2**25  # While a frame of up to this many values is written, the next file is begun.


@dataclasses.dataclass
class _Job:
    """One call's model and options, and the steps for each of its files."""

    model: Segmenter
    plans: list[outputs.Outputs]
    roles: list[str]
    exports: list[str]
    axes: str
    channel: int | None
    sequence: bool
    failed: dict[int, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        model, options = self.model, (self.axes, self.channel, self.sequence)
        facts = __version__, model.meaning, model.percentiles, model.channel, model.cuts, model.tta
        self._digest = hashlib.sha256(repr((facts, options)).encode())
        for leaf in jax.tree.leaves(model.variables):
            self._digest.update(np.asarray(leaf).tobytes())
        values = model.meaning.values
        self._values = np.array(values, np.result_type(*map(np.min_scalar_type, values)))

    @property
    def identity(self) -> str:
        return repr((self._digest.hexdigest(), self.exports))

    @contextlib.contextmanager
    def attempt(self, index: int) -> Iterator[None]:
        """Note what goes wrong with one file of several, unless the others would fail alike."""
        try:
            yield
        except (InputError, OSError, MemoryError) as error:
            if len(self.plans) == 1 or getattr(error, "errno", None) in (
                errno.ENOSPC,
                errno.EDQUOT,
            ):
                raise
            self.failed[index] = str(error) or f"{self.plans[index].file} does not fit in memory."
            log.error("%s", self.failed[index])

    def together(self, work: Callable[[], Any]) -> list[Any]:
        """Each process's result of this work, after which all know of each file that failed."""
        results, failures = zip(
            *cluster.on_each(lambda: (work(), list(self.failed.items()))), strict=True
        )
        self.failed = {index: cause for found in failures for index, cause in found}
        return list(results)

    def read(self, index: int) -> Stack:
        return read_stack(self.plans[index].file, axes=self.axes, channel=self.channel)

    def stamp(self, index: int) -> str:
        """It changes with anything that changes this file's results."""
        digest = self._digest.copy()
        digest.update(repr([outputs.state(self.plans[n].file) for n in self._near(index)]).encode())
        return self.plans[index].stamp(digest.hexdigest()[:24])

    def is_done(self, index: int) -> bool:
        """Whether a file has all but the exports, which need no network."""
        paths = [self.plans[index].path(role) for role in self.roles]
        images = [path for path in paths if path.suffix in (".tif", ".zarr")]
        return all(map(Path.exists, paths)) and set(map(stamp_of, images)) == {self.stamp(index)}

    def export(self, index: int) -> list[Path]:
        """Write those of a finished file's exports that it lacks, and return all."""
        if not self.exports:
            return []
        plan, stack = self.plans[index], self.read(index)
        roles = outputs.export_roles(self.exports)
        if missing := [role for role in roles if not plan.path(role).exists()]:
            plan.write_outlines(stack, missing)
        labels = plan.labels(stack)
        pictures = [
            plan.overlay(n, len(stack)) for n in range(len(stack) * ("overlay" in self.exports))
        ]
        for frame, path in enumerate(map(plan.require_own, pictures)):
            if not path.exists():
                draw_objects(path, stack.frame(frame), labels.frame(frame)[..., 0])
        return [*map(plan.path, roles), *pictures]

    def begin(
        self, index: int, share: Callable[[int], range] = range
    ) -> tuple[Stack, str, Iterator[Piece]]:
        """`share` picks the frames to predict, given their number."""
        stamp, stack = self.stamp(index), self.read(index)
        linkable = self.sequence or in_sequence(stack.name)
        near = self._near(index) if linkable else ()
        before, after = (
            self._linked(stack, index, n) if n in near else None for n in (index - 1, index + 1)
        )
        pieces = self.model.pieces(stack, before=before, after=after, only=share(len(stack)))
        return stack, stamp, pieces

    def _near(self, index: int) -> range:
        """A file, with those whose frames may be its frames' neighbours."""
        frames = self.model.module.frames if self.model.takes_pairs else 1
        return range(max(index - (frames > 1), 0), min(index + 1 + (frames > 2), len(self.plans)))

    def _linked(self, stack: Stack, index: int, other: int) -> Stack | None:
        """The file `other`, if it and `stack` are parts of one sequence."""
        try:
            found = self.read(other)
            self.model.fitted(found).frame(len(found) - 1 if other < index else 0)
        except InputError:  # A bad file must not spoil its neighbours.
            return None
        if other > index and found.frame_shape != stack.frame_shape:  # That file's fault
            return None
        pair = (found, stack) if other < index else (stack, found)
        return found if continues(*pair, sequence=self.sequence) else None

    def parts(self, stack: Stack, pieces: Iterator[Piece], bar: tqdm) -> Iterator[Part]:
        """What the result images get. The bar moves on by 1 for the whole stack."""
        meaning = self.model.meaning
        for piece, ids in self.model.with_objects(pieces):
            yield Part("prob", piece.frame, piece.box, meaning.shown(piece.probabilities))
            if "classes" in self.roles:
                chosen = piece.probabilities.argmax(axis=-1, keepdims=True)
                yield Part("classes", piece.frame, piece.box, self._values[chosen])
            if ids is not None:
                yield Part("labels", piece.frame, WHOLE, ids[..., None])
            bar.update(piece.probabilities[..., 0].size / math.prod(stack.shape[:3]))

    def finish(self, index: int, stack: Stack, stamp: str, parts: Iterable[Part]) -> None:
        plan, meaning = self.plans[index], self.model.meaning

        def opened(role: str, dtype: np.dtype | None, channels: int = 1) -> Any:
            if role not in self.roles:
                return contextlib.nullcontext()
            return raster(plan.path(role), stack, dtype, channels=channels, stamp=stamp)

        # The probabilities appear last, so their stamp shows that all of this file's results do.
        with opened("prob", np.dtype(np.float32), meaning.maps) as prob:
            with opened("classes", self._values.dtype) as classes, opened("labels", None) as labels:
                put = {"prob": prob, "classes": classes, "labels": labels}
                for role, *part in parts:
                    put[role](*part)
            if meaning.has_objects:
                plan.remove_exports(len(stack))
                plan.write_table(stack)


def _by_files(job: _Job, todo: list[int], bar: tqdm) -> None:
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


def _by_frames(job: _Job, index: int, bar: tqdm) -> None:
    """Predict one file in all processes."""
    stamp = cluster.on_first(lambda: job.stamp(index))

    def make() -> Iterator[Part]:
        stack, _, pieces = job.begin(index, own_frames)
        return job.parts(stack, pieces, bar)

    def write(parts: Iterable[Part]) -> None:
        job.finish(index, job.read(index), stamp, parts)

    collect(make, write, job.plans[index].path("prob"))


def _work(job: _Job, todo: list[int], progress: bool) -> None:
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


def _export(job: _Job, out: Path) -> list[Path]:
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
    if "coco" in job.exports and good:
        stacks = ((job.plans[index], job.read(index)) for index in good)
        results = ((plan, stack, range(len(stack))) for plan, stack in stacks)
        names.append(
            cluster.on_first(lambda: str(outputs.write_coco(results, out).relative_to(out)))
        )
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
        progress: Show a progress bar.

    Raises:
        SomeFailedError: After all other files of a folder were done. Its `written` lists their
            results.
    """
    source, out, exports = Path(images), Path(out), outputs.export_names(export)
    files = outputs.without_results(list_images(source), source, out)
    segmenter = load(model) if isinstance(model, str | os.PathLike) else model
    if isinstance(segmenter, Propagator):
        if exports or tta or jax.process_count() > 1:
            raise InputError("A run of the preset video takes no --export, --tta or --processes.")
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
    plans = outputs.plan_outputs(source, files, out, every, exports, command="predict", zarr=zarr)
    segmenter = dataclasses.replace(segmenter, tta=segmenter.tta if tta is None else tta)
    job = _Job(segmenter, plans, roles, exports, axes, channel, sequence)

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
