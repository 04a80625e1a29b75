"""The task of labelling each pixel: how examples are drawn on the device, and their loss."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from siamjax.augment import Augmentation, Sample, augment
from siamjax.dataset import Dataset
from siamjax.models import UNet
from siamjax.models.layers import centre_crop
from siamjax.training.step import Example, Task

# A patch is cut from a window of at least this size, which is the whole of most frames. In a
# larger frame it bounds the work that the elastic field costs.
_WINDOW = 512
_CENTRES_PER_FRAME = 4096


class DeviceData(NamedTuple):
    """The training frames, padded to one size, and the frames before them."""

    frames: jax.Array  # (frames, height, width, channels); the training frames come first
    labels: jax.Array  # (training frames, height, width)
    weights: jax.Array  # The same shape
    previous: jax.Array  # (training frames,) indices into `frames`
    centres: jax.Array  # (training frames, n, 2) places for a patch's middle


def _centres(known: np.ndarray, patch_size: int, rng: np.random.Generator) -> np.ndarray:
    size = np.array(known.shape)
    if not patch_size:
        return (size[None] - 1) / 2
    pixels = np.unravel_index(rng.choice(np.flatnonzero(known), _CENTRES_PER_FRAME), known.shape)
    # Close to the edge most of a patch would be a mirror image.
    inset = np.minimum(patch_size / 4, (size - 1) / 2)
    return np.clip(np.stack(pixels, axis=-1) + 0.5, inset, size - 1 - inset)


def to_device(dataset: Dataset, *, patch_size: int, seed: int) -> DeviceData:
    """Gather what the step draws from. No validation label is among it."""
    train = dataset.train
    needed = list(dict.fromkeys([*train, *(dataset.previous[index] for index in train)]))
    place = {index: position for position, index in enumerate(needed)}
    size = np.max([dataset.labels[index].shape for index in train], axis=0)

    def gather(arrays: list[np.ndarray], indices: tuple[int, ...] | list[int]) -> np.ndarray:
        def mirrored(array: np.ndarray) -> np.ndarray:
            padding = [(0, extra) for extra in size - array.shape[:2]] + [(0, 0)]
            return np.pad(array, padding[: array.ndim], "reflect")

        return np.stack([mirrored(arrays[index]) for index in indices])

    rng = np.random.default_rng(seed)
    centres = [_centres(dataset.weights[index] > 0, patch_size, rng) for index in train]
    arrays = (
        gather(dataset.frames, needed),
        gather(dataset.labels, train),
        gather(dataset.weights, train),
        np.array([place[dataset.previous[index]] for index in train]),
        np.stack(centres),
    )
    return DeviceData(*jax.device_put(arrays))


def _draw(
    data: DeviceData,
    key: jax.Array,
    index: jax.Array,
    *,
    module: UNet,
    settings: Augmentation,
    patch_size: int,
    self_pair: float,
) -> Example:
    count, *size = data.labels.shape
    order_key, key = jax.random.split(key)
    # Each epoch visits every frame once.
    order = jnp.argsort(jax.random.uniform(jax.random.fold_in(order_key, index // count), (count,)))
    frame = order[index % count]
    choice_key, augment_key = jax.random.split(jax.random.fold_in(key, index))
    where, alone = jax.random.uniform(choice_key, (2,))
    previous = jnp.where(alone < self_pair, frame, data.previous[frame])
    centre = data.centres[frame, (where * data.centres.shape[1]).astype(int)]

    shape = tuple((patch_size or side) + 2 * module.margin for side in size)
    window = np.minimum(size, max(_WINDOW, 2 * max(shape)))
    corner = jnp.clip(centre - window / 2, 0, size - window).astype(int)

    def cut(stack: jax.Array, frame: jax.Array) -> jax.Array:
        start = (frame, *corner, 0)[: stack.ndim]
        return jax.lax.dynamic_slice(stack, start, (1, *window, *stack.shape[3:]))[0]

    frames = tuple(cut(data.frames, which) for which in (frame, previous)[: module.frames])
    sample = Sample(frames, cut(data.labels, frame), cut(data.weights, frame))
    sample = augment(
        augment_key, sample, settings, classes=module.classes, shape=shape, centre=centre - corner
    )
    return Example(sample.frames, (sample.labels, sample.weights))


def cross_entropy(
    logits: jax.Array, targets: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """The weighted cross entropy summed over a batch, and the number of pixels not ignored.

    Dividing by the pixels, and not by their weights, follows the thesis.
    """
    labels, weights = (centre_crop(target, logits.shape[1:3]) for target in targets)
    chosen = labels[..., None] == jnp.arange(logits.shape[-1])
    losses = -(jax.nn.log_softmax(logits) * chosen).sum(axis=-1)
    return (weights * losses).sum(), jnp.count_nonzero(weights).astype(jnp.float32)


def segmentation_task(
    module: UNet,
    settings: Augmentation,
    *,
    patch_size: int = 0,
    self_pair: float = 0.0,
) -> Task:
    """Train `module` on augmented patches or, with a `patch_size` of 0, whole frames.

    The share `self_pair` of the examples has its own frame in place of the one before.
    """
    draw = functools.partial(
        _draw, module=module, settings=settings, patch_size=patch_size, self_pair=self_pair
    )
    return Task(module, draw, cross_entropy)
