"""The steps that `predict` takes for each file."""

import contextlib
import dataclasses
import errno
import logging
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from siamjax import __version__, cluster, runtime
from siamjax.api import outputs
from siamjax.api.parts import Part
from siamjax.data.collection import continues
from siamjax.errors import InputError
from siamjax.inference.network import Piece
from siamjax.inference.segmenter import Segmenter
from siamjax.io.layouts import in_sequence
from siamjax.io.rasters import WHOLE, raster
from siamjax.io.read import read_stack
from siamjax.io.stack import Stack
from siamjax.io.stamps import digest, stamp_of, state
from siamjax.reports.overlays import draw_objects

log = logging.getLogger(__name__)


@dataclasses.dataclass
class Job:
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
        self._digest = digest(facts, options, runtime.weights_digest(model.variables))
        values = model.meaning.values
        self._values = np.array(values, np.result_type(*map(np.min_scalar_type, values)))

    @property
    def identity(self) -> str:
        return repr((self._digest, self.exports))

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
        files = [state(self.plans[n].file) for n in self._near(index)]
        return self.plans[index].stamp(digest(self._digest, files, self.plans[index].pixel_size))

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
            return raster(
                plan.path(role), plan.calibrated(stack), dtype, channels=channels, stamp=stamp
            )

        # The probabilities appear last, so their stamp shows that all of this file's results do.
        with opened("prob", np.dtype(np.float32), meaning.maps) as prob:
            with opened("classes", self._values.dtype) as classes, opened("labels", None) as labels:
                put = {"prob": prob, "classes": classes, "labels": labels}
                for role, *part in parts:
                    put[role](*part)
            if meaning.has_objects or stamp_of(plan.path("labels")).startswith(plan.stamp()):
                plan.remove_exports(len(stack))
            if meaning.has_objects:
                plan.write_table(stack)
        plan.remove_images(stamp)  # An earlier model may have made other kinds.
