"""The networks, as Flax Linen modules. Arrays are `(batch, height, width, channels)`.

Scale each frame with `siamjax.scale_frame`. On a CPU, `siamjax.runtime.jit` runs them faster than
`jax.jit`, and `siamjax.runtime.run_once(module.init, key, ...)` initialises them soonest.
"""

from siamjax.models.combo import CoMBO
from siamjax.models.unet import SiamUNet, UNet

__all__ = ["CoMBO", "SiamUNet", "UNet"]
