"""The networks, as Flax Linen modules. Arrays are `(batch, height, width, channels)`."""

from siamjax.models.unet import SiamUNet, UNet

__all__ = ["SiamUNet", "UNet"]
