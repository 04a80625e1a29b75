"""The compiled forward passes of a network: a few of them serve inputs of any number of sizes."""

import collections
import functools
import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from siamjax import runtime
from siamjax.models import UNet

_FREE_SHAPES = 2  # A frame and its quarter turn
_SMALLEST_CANVAS = 256
_COMPILING = 2**31  # Takes about as long as this many pixels times channels squared


def _enlarge(x: jax.Array, factor: int, axis: int, share: Any = 1) -> jax.Array:
    """Linear interpolation. `jax.image.resize` multiplies by a dense matrix, which costs more."""
    last = jnp.round(share * x.shape[axis]).astype(int) - 1
    places = jnp.clip((jnp.arange(x.shape[axis] * factor) - (factor - 1) / 2) / factor, 0, last)
    low = places.astype(int)
    upper = jnp.expand_dims(places - low, tuple(range(1, x.ndim - axis)))
    below, above = (x.take(jnp.minimum(low + n, last), axis, mode="clip") for n in (0, 1))
    return below * (1 - upper) + above * upper


class Programs:
    """Maps batches whose sides are multiples of the stride to their class probabilities.

    The first shapes get a program each. Later ones lie on a square canvas, which gives the same
    result, until the work wasted on its empty part would have paid for a program of their own.
    A batch is shared among this process's devices.
    """

    def __init__(self, module: UNet, binning: int) -> None:
        self._module, self._binning = module, binning
        self._run = runtime.jit(self._forward, frugal=True)
        self._own: set[tuple[int, ...]] = set()
        self._wasted: dict[tuple[int, ...], float] = collections.defaultdict(float)
        self._lock = threading.Lock()  # Two threads would compile the same program twice.
        self._copies: tuple[Any, int, Any] = None, 0, None  # Weights, devices, their copies there

    def _forward(self, variables: Any, frames: list[jax.Array], filled: Any = None) -> jax.Array:
        binning, margin = self._binning, self._module.margin

        def shrink(x: jax.Array) -> jax.Array:
            count, height, _, channels = x.shape
            x = x.reshape(count, height // binning, binning, -1, binning, channels)
            # An unpadded network gets the context beyond the edge from a mirror image.
            return jnp.pad(x.mean(axis=(2, 4)), ((0, 0), *[(margin,) * 2] * 2, (0, 0)), "reflect")

        logits: Any = self._module.apply(variables, *map(shrink, frames), filled=filled)
        logits = jnp.moveaxis(logits, -1, 0)  # Sums along a short last axis are not vectorised.
        for axis in (1, 0) if binning > 1 else ():
            logits = _enlarge(logits, binning, axis + 2, 1 if filled is None else filled[axis])
        return jnp.moveaxis(jax.nn.softmax(jax.lax.optimization_barrier(logits), axis=0), 0, -1)

    def _spread(self, variables: Any, frames: list[np.ndarray], *filled: np.ndarray) -> np.ndarray:
        count = len(frames[0])
        replicas = runtime.Replicas(jax.local_devices(), count)
        if replicas.count == 1:
            return np.asarray(self._run(variables, frames, *filled))
        if self._copies[0] is not variables or self._copies[1] != replicas.count:
            self._copies = variables, replicas.count, replicas.put(variables)
        frames = [np.pad(x, [(0, -count % replicas.count), *[(0, 0)] * 3]) for x in frames]
        inputs = replicas.put(frames, split=True)
        with replicas.active():
            return np.asarray(self._run(self._copies[2], inputs, *filled))[:count]

    def __call__(self, variables: Any, frames: list[np.ndarray], most: int) -> np.ndarray:
        """`most` is the longest side that a tile may have."""
        module, shape = self._module, frames[0].shape
        count, height, width, _ = shape
        unit, longest = module.stride * self._binning, max(height, width)
        side = min(max(1 << (longest - 1).bit_length(), _SMALLEST_CANVAS), max(most, longest))
        side += -side % unit
        cost = (module.widths[0] / module.stem / self._binning) ** 2
        with self._lock:
            self._wasted[shape] += count * (side**2 - height * width) * cost
            if len(self._own) < _FREE_SHAPES or self._wasted[shape] > _COMPILING or module.margin:
                self._own.add(shape)
            if shape in self._own:
                return self._spread(variables, frames)
            padding = (0, 0), (0, side - height), (0, side - width), (0, 0)
            filled = np.array([height, width], np.float32) / side
            each = jax.local_device_count()
            results = [
                self._spread(variables, [np.pad(x[n : n + each], padding) for x in frames], filled)
                for n in range(0, count, each)
            ]
            return np.concatenate([result[:, :height, :width] for result in results])


programs_of = functools.cache(Programs)
