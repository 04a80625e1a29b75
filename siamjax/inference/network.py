"""A segmentation network compiled for inference on batches of scaled frames."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from siamjax import runtime
from siamjax.models import UNet


@functools.cache
def _compiled(module: UNet) -> Any:
    def forward(variables: dict[str, Any], *frames: jax.Array) -> jax.Array:
        # An unpadded network gets the context beyond the edge from a mirror image.
        margin = ((0, 0), *[(module.margin, module.margin)] * 2, (0, 0))
        logits: Any = module.apply(variables, *(jnp.pad(x, margin, "reflect") for x in frames))
        return jax.nn.softmax(logits)

    return runtime.jit(forward)


def class_probabilities(
    module: UNet,
    variables: dict[str, Any],
    frames: np.ndarray,
    previous: np.ndarray,
    *,
    tta: bool = False,
) -> np.ndarray:
    """`(batch, height, width, classes)` for batches of frames and of the frames before them.

    With `tta` it is the mean over all eight flips and quarter turns.
    """
    forward, inputs = _compiled(module), (frames, previous)[: module.frames]
    if not tta:
        return np.asarray(forward(variables, *inputs))
    total = np.zeros((*frames.shape[:3], module.classes), np.float32)
    for flipped, across in itertools.product([(), (1,), (2,), (1, 2)], [1, 2]):
        view = np.flip(total, flipped).swapaxes(1, across)
        view += np.asarray(
            forward(variables, *(np.flip(x, flipped).swapaxes(1, across) for x in inputs))
        )
    return total / 8
