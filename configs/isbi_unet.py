"""The thesis's U-Net with EGT on ISBI 2012: 600 epochs of 20 slices, which needs a GPU.

siamjax train --config=isbi_unet --images=train-volume.tif --labels=train-labels.tif --workdir=RUN
"""

from ml_collections import ConfigDict

from siamjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.update(boundaries=True, val_stride=3)
    config.augment.update(
        flip_rows=True, flip_cols=True, rotations=36, elastic="egt", alpha=(2000, 4000)
    )
    config.loss.membrane_weight = 5.0
    config.optimizer.update(name="sgd", learning_rate=0.001, momentum=0.99)
    config.train.update(steps=12_000, batch_size=1, validate_every=20)
    config.predict.batch_size = 1
    return config
