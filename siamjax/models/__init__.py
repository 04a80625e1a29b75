"""The networks, as Flax Linen modules. Arrays are `(batch, height, width, channels)`."""

from siamjax.models.combo import CoMBO
from siamjax.models.unet import SiamUNet, UNet

__all__ = ["CoMBO", "SiamUNet", "UNet"]
