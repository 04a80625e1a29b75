"""The training data on the device: all of a small set, and a large one in turns."""

import functools
import itertools
import logging
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from siamjax.data.dataset import Dataset
from siamjax.imaging import alignment

_SHORTEST, _LONGEST = 25, 250  # Steps of a turn. Reading one takes as long as about 15.
_WINDOW = 1024  # Frames with a longer side are cut into windows.
_WHOLE_BYTES, _TURN_PIXELS = 2**29, 6 * 2**20
_FEWEST, _MOST_VARIED = 4, 24  # Windows in a turn
_CENTRES = 4096

log = logging.getLogger(__name__)


class Window(NamedTuple):
    """A part of a frame, with the same part of its neighbours."""

    frames: tuple[np.ndarray, ...]  # Each (height, width, channels)
    labels: np.ndarray
    weights: np.ndarray
    focus: np.ndarray | None = None  # Half of the patches are placed with these odds.


class DeviceData(NamedTuple):
    """Windows, padded to one size."""

    frames: tuple[jax.Array, ...]  # Each (windows, height, width, channels)
    labels: jax.Array  # (windows, height, width)
    weights: jax.Array  # The same shape
    centres: jax.Array  # (windows, n, 2) places for a patch's middle


Box = tuple[slice, ...]
Vary = Callable[[list[Window], np.random.Generator], list[Window]]


def boxes(size: Sequence[int], side: int = _WINDOW) -> list[Box]:
    """The fewest equal windows with sides up to `side` that cover a frame."""
    cuts = []
    for length in size:
        count = math.ceil(length / side)
        own = math.ceil(length / count)
        cuts.append([slice(n, n + own) for n in np.linspace(0, length - own, count, dtype=int)])
    return list(itertools.product(*cuts))


def _centres(window: Window, patch_size: int, rng: np.random.Generator) -> np.ndarray:
    size = np.array(window.labels.shape)
    if not patch_size:
        return (size[None] - 1) / 2
    known = np.flatnonzero(window.weights)  # Binning may have left none.
    chosen = rng.choice(known if known.size else window.weights.size, _CENTRES)
    if window.focus is not None and window.focus.any():
        odds = window.focus.ravel()[places := np.flatnonzero(window.focus)].astype(float)
        chosen[::2] = rng.choice(places, _CENTRES // 2, p=odds / odds.sum())
    # Close to the edge most of a patch would be a mirror image.
    inset = np.minimum(patch_size / 4, (size - 1) / 2)
    pixels = np.stack(np.unravel_index(chosen, window.labels.shape), axis=-1)
    return np.clip(pixels + 0.5, inset, size - 1 - inset)


def _gather(arrays: Sequence[np.ndarray], size: np.ndarray) -> np.ndarray:
    def mirrored(array: np.ndarray) -> np.ndarray:
        padding = [(0, extra) for extra in size - array.shape[:2]] + [(0, 0)]
        return np.pad(array, padding[: array.ndim], "reflect")

    return np.stack(list(map(mirrored, arrays)))


def make_feed(
    dataset: Dataset,
    *,
    frames: int,
    patch_size: int,
    steps: int,
    seed: int,
    align: bool = False,
    vary: Vary | None = None,
) -> Callable[[int], DeviceData]:
    """The data of each step, counted from 0, in arrays of one shape. It has no validation label.

    Args:
        dataset: Read anew for each turn.
        frames: 2 to include the frames before, and 3 for those after too.
        patch_size: 0 keeps frames whole.
        steps: Of the whole run. Turns are short enough for it to see every window, if they can be.
        seed: With the step it decides the data, so a resumed run gets the same.
        align: Shift the neighbours onto each frame.
        vary: Turns the windows of each turn into those to train on.
    """
    places: list[tuple[int, Box]] = []
    for index in dataset.train:
        shape = [math.ceil(side / dataset.meaning.binning) for side in dataset.source.sizes[index]]
        found = boxes(shape, max(_WINDOW, 2 * patch_size) if patch_size else max(shape))
        places += [(index, b) for b in found if len(found) == 1 or dataset.weights[index][b].any()]
    size = np.max([[side.stop - side.start for side in box] for _, box in places], axis=0)
    each = size.prod() * (4 * frames * dataset.meaning.channels + 5)
    whole = not vary and len(places) * each <= _WHOLE_BYTES
    count = max(_TURN_PIXELS // int(size.prod()), _FEWEST)
    count = len(places) if whole else min(count, max(len(places), _MOST_VARIED))
    order = np.arange(len(places))
    if not whole:  # A frame's windows stay together, so that a turn reads few frames.
        rng = np.random.default_rng(seed)
        rank = rng.permutation(len(dataset.source))[[index for index, _ in places]]
        order = np.lexsort((rng.random(len(places)), rank))

    length = int(np.clip(steps // math.ceil(len(places) / count), _SHORTEST, _LONGEST))
    if (share := math.ceil(steps / length) * count / len(places)) < 1:
        log.warning(
            "%d steps see %.0f%% of the data. Raise --config.train.steps.", steps, 100 * share
        )

    def cut(place: int) -> Window:
        index, box = places[place]
        own, *others = (dataset.frames[n][box].copy() for n in dataset.around(index)[:frames])
        pixels = own, *(alignment.align(other, own) if align else other for other in others)
        return Window(pixels, *(a[index][box].copy() for a in (dataset.labels, dataset.weights)))

    @functools.lru_cache(maxsize=1)
    def turn(number: int) -> DeviceData:
        rng = np.random.default_rng([seed, number])
        chosen = order.take(np.arange(count) + number * count, mode="wrap")
        windows = list(map(functools.cache(cut), chosen))
        windows = vary(windows, rng) if vary else windows
        data = (
            tuple(_gather([w.frames[n] for w in windows], size) for n in range(frames)),
            _gather([window.labels for window in windows], size),
            _gather([window.weights for window in windows], size),
            np.stack([_centres(window, patch_size, rng) for window in windows]),
        )
        return DeviceData(*jax.device_put(data))

    return lambda step: turn(0 if whole else step // length)
