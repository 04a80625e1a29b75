"""A trained tracer: an image and clicks as users have them in, a label image out."""

import dataclasses
import logging
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from siamjax.errors import InputError
from siamjax.imaging.scaling import scale_frame
from siamjax.io.channels import array_stack, model_stack
from siamjax.io.clicks import Click, require_inside
from siamjax.io.stack import Stack
from siamjax.tracing.movies import Tracing, Track, find_movies
from siamjax.tracing.region import RegionMethod
from siamjax.tracing.verdicts import Trace, resolve
from siamjax.tracing.walk import WalkMethod

log = logging.getLogger(__name__)


def _as_clicks(clicks: ArrayLike) -> list[Click]:
    try:
        array = np.array(clicks, float, ndmin=2)
    except (TypeError, ValueError) as error:
        raise InputError(f"The clicks must be rows of numbers (x, y): {error}") from error
    if not array.size:
        return []
    if array.ndim != 2 or array.shape[1] not in (2, 3):
        raise InputError(
            f"The clicks have the shape {array.shape}. Give one row (x, y) for each or, for a "
            "stack, (x, y, frame)."
        )
    for row, values in enumerate(array):
        if not np.isfinite(values).all() or (values[2:] % 1).any() or (values[2:] < 0).any():
            raise InputError(
                f"Row {row} of the clicks is {values.tolist()}. Give finite numbers, and frames "
                "as whole numbers from 0."
            )
    return [Click(row, x, y, int(f[0]) if f else None) for row, (x, y, *f) in enumerate(array)]


def _id_type(count: int) -> np.dtype:
    return np.promote_types(np.uint16, np.min_scalar_type(count))


def _in_memory(tracing: Tracing) -> tuple[np.ndarray, list[Trace]]:
    """The label image of a tracing's one stack, and each click's trace."""
    (stack,), traces = tracing.stacks, dict[int, Trace]()
    labels = np.zeros(stack.shape[:3], np.uint16)
    for found in tracing.outline(0):
        labels = labels.astype(
            np.promote_types(labels.dtype, _id_type(found.labels.max())), copy=False
        )
        labels[found.frame] = found.labels
        traces |= {row: found.traces[id] for id, row in found.clicked.items()}
    shape = (*stack.sizes.values(), *labels.shape[1:])
    return labels.reshape(shape), [traces[row] for row in range(len(traces))]


def _warn(traces: list[Trace]) -> None:
    if flagged := [f"{row} ({t.status})" for row, t in enumerate(traces) if t.status != "ok"]:
        log.warning("Check the clicks in these rows, counted from 0: %s.", ", ".join(flagged))


@dataclasses.dataclass(frozen=True, eq=False)
class Tracer:
    """What `siamjax.train` and `siamjax.load` return for a tracing preset.

    Attributes:
        method: The network, with the way in which it finds a cell.
        variables: Its weights.
        step: The training step of the weights.
        percentiles: Those of each frame that are scaled to 0 and 1.
        channel: The one channel of the training images that was used, if one was chosen.
        min_confidence: A trace below this is `uncertain`.
    """

    method: RegionMethod | WalkMethod
    variables: dict[str, Any] = dataclasses.field(repr=False)
    step: int
    percentiles: tuple[float, float]
    channel: int | None = None
    min_confidence: float = 0.8

    def trace(
        self, image: ArrayLike, clicks: ArrayLike, *, axes: str = "", channel: int | None = None
    ) -> np.ndarray:
        """The label image of the clicked cells. Clicks whose trace is not `ok` are logged.

        Args:
            image: `(height, width)` or `(frames, height, width)`, with a last axis of channels
                if the model takes several.
            clicks: One row `(x, y)` per cell, or `(x, y, frame)` for a stack.
            axes: One letter per axis, such as `CYX`, for any other order.
            channel: Use only this channel.

        Returns:
            Ids with the input's frames, height and width. A frame's first click has the id 1.
        """
        labels, traces = self.outline(image, clicks, axes=axes, channel=channel)
        _warn(traces)
        return labels

    def outline(
        self, image: ArrayLike, clicks: ArrayLike, *, axes: str = "", channel: int | None = None
    ) -> tuple[np.ndarray, list[Trace]]:
        """`trace`'s label image, and for each click its status, confidence and outline."""
        return _in_memory(self.tracing(image, clicks, axes, channel, follow=False))

    def follow(
        self, movie: ArrayLike, clicks: ArrayLike, *, axes: str = "", channel: int | None = None
    ) -> tuple[np.ndarray, list[Track]]:
        """Follow each clicked cell from its frame to the end. The arguments are those of `trace`.

        Returns:
            Ids with the input's frames, height and width, and each cell's track. The n-th click
            has the id n, and daughters get the next free ones.
        """
        tracing = self.tracing(movie, clicks, axes, channel, follow=True)
        labels, traces = _in_memory(tracing)
        _warn(traces)
        return labels, [t for own in tracing.movies for _, t in sorted(own.tracks.items())]

    def tracing(
        self, image: ArrayLike, clicks: ArrayLike, axes: str, channel: int | None, *, follow: bool
    ) -> Tracing:
        """The checked work on an array, not yet done."""
        takes = self.method.scale.channels
        stack = array_stack(image, axes, channel, takes=takes, chosen=self.channel)
        self.check(stack, rows := _as_clicks(clicks), table="the clicks")
        if follow and len(stack) == 1:
            raise InputError("Following needs a movie, but the array has one frame. See axes=.")
        return Tracing(self, [stack], [rows], find_movies([stack]) if follow else None)

    def frames(self, stack: Stack) -> Stack:
        """A stack with the channels that the tracer takes."""
        return model_stack(stack, takes=self.method.scale.channels, chosen=self.channel)

    def check(self, stack: Stack, clicks: list[Click], *, table: str) -> None:
        """Refuse a stack or clicks that cannot be traced. `table` names the clicks in messages."""
        require_inside(clicks, self.frames(stack).shape[:3], table=table, image=stack.name)

    def outline_frame(
        self, frame: np.ndarray, clicks: list[Click]
    ) -> tuple[np.ndarray, list[Trace]]:
        """`outline` for one of `frames`, and for clicks that have been checked."""
        labels = np.zeros(frame.shape[:2], _id_type(len(clicks)))
        points = np.array([(click.y, click.x) for click in clicks])
        points = points.clip(0, np.array(labels.shape) - 1)
        options = self.method.candidates(
            self.variables, scale_frame(frame, self.percentiles), points
        )
        return labels, resolve(options, points, labels, min_confidence=self.min_confidence)
