"""The thesis's U-Net on DAVIS 2016: grey frames of 400 x 240. Training needs a GPU.

siamjax train --config=davis_unet --images=DAVIS --workdir=RUN
siamjax propagate DAVIS --init=RUN --out=masks --steps=10,25,50,100
siamjax evaluate masks/50-steps DAVIS --metrics=davis --per-video

The thesis gives no number of epochs. These are 100, of 519 batches each.
"""

from ml_collections import ConfigDict

from siamjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.update(videos=("train",), grey=True, size=(240, 400), val_frames=())
    config.augment.flip_cols = True
    config.optimizer.update(name="sgd", learning_rate=0.01, momentum=0.9)
    config.train.update(steps=51_900, batch_size=4, validate_every=519)
    return config
