"""The thesis's SiamU-Net on DAVIS 2016: the recipe of `davis_unet`, with two encoders."""

from ml_collections import ConfigDict

from siamjax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("davis_unet")
    config.model.name = "siamunet"
    return config
