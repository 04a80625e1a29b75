"""The task of labelling each pixel: how examples are drawn on the device, and their loss."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from siamjax.augment import Augmentation, Sample, augment
from siamjax.models import UNet
from siamjax.models.layers import centre_crop
from siamjax.training.feed import DeviceData
from siamjax.training.step import Example, Task

# A patch is cut from a window that is this many of the field's largest sigma wide, up to a size
# which is the whole of most frames. That bounds the work that the elastic field costs.
_SIGMAS, _WINDOW = 7, 512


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
    where, alone, backwards = jax.random.uniform(choice_key, (3,))
    centre = data.centres[frame, (where * data.centres.shape[1]).astype(int)]

    shape = tuple((patch_size or side) + 2 * module.margin for side in size)
    window = np.minimum(size, max(min(_SIGMAS * settings.sigma[1], _WINDOW), 2 * max(shape)))
    corner = jnp.clip(centre - window / 2, 0, size - window).astype(int)

    def cut(stack: jax.Array) -> jax.Array:
        start = (frame, *corner, 0)[: stack.ndim]
        return jax.lax.dynamic_slice(stack, start, (1, *window, *stack.shape[3:]))[0]

    own, *others = map(cut, data.frames)
    others = [jnp.where(alone < self_pair / 2**n, own, other) for n, other in enumerate(others)]
    if len(others) == 2:
        others = [jnp.where(backwards < 0.5, a, b) for a, b in (others, others[::-1])]
    sample = Sample((own, *others), cut(data.labels), cut(data.weights))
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
    # Class by class, as a sum along a short axis is several times slower.
    planes = list(jnp.moveaxis(logits, -1, 0))
    top = jax.lax.stop_gradient(functools.reduce(jnp.maximum, planes))
    chosen = sum(jnp.where(labels == index, plane - top, 0) for index, plane in enumerate(planes))
    losses = jnp.log(sum(jnp.exp(plane - top) for plane in planes)) - chosen
    weighted = jax.lax.optimization_barrier(weights * losses)  # Fused into the sum, it runs slowly.
    return weighted.sum(), jnp.count_nonzero(weights).astype(jnp.float32)


def segmentation_task(
    module: UNet,
    settings: Augmentation,
    *,
    patch_size: int = 0,
    self_pair: float = 0.0,
) -> Task:
    """Train `module` on augmented patches or, with a `patch_size` of 0, whole frames.

    The share `self_pair` of the examples has its own frame in place of a neighbour, and half
    of those in place of both. Two neighbours are swapped in half of the examples.
    """
    draw = functools.partial(
        _draw, module=module, settings=settings, patch_size=patch_size, self_pair=self_pair
    )
    return Task(module, draw, cross_entropy)
