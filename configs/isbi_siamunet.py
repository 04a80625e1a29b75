"""The thesis's SiamU-Net with EGT on ISBI 2012: the recipe of `isbi_unet`, with two encoders."""

from ml_collections import ConfigDict

from siamjax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("isbi_unet")
    config.model.name = "siamunet"
    return config
