"""One object through a video or time-lapse, from its first mask and with no other training.

siamjax propagate frames/ --labels=first-mask.png --out=masks

It takes under a minute for a short video on two cores. docs/video.md has its scores.
"""

from ml_collections import ConfigDict

from siamjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.percentiles = (0.1, 99.9)
    config.model.update(
        name="video", widths=(16, 32, 48, 64), stem=2, padding="zero", batch_norm=True, dropout=0.0
    )
    config.augment.update(
        flip_cols=True,
        angles=(-20.0, 20.0),
        zoom=0.3,
        shear=(-12.0, 12.0),
        elastic="rst",
        sigma=(8, 16),
        strength=(0.0, 4.0),
        brightness=0.12,
        contrast=0.35,
        gamma=0.3,
    )
    config.optimizer.update(name="muon", learning_rate=0.005, weight_decay=0.1)
    config.train.update(steps=300, batch_size=4, patch_size=96, average=0.9, validate_every=1000)
    config.video.update(first_steps=300, steps_per_frame=4, threshold=0.7)
    return config
