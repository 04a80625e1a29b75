"""Separate, possibly touching objects: a compact U-Net that marks their rims and cores.

siamjax train --config=cells --images=images/ --labels=masks/ --workdir=RUN
siamjax predict RUN new-images/ --out=results

Give --partial if only some objects are outlined, and --config.model.name=siamunet to let it see
the frame before. It trains within 5 minutes on two cores. docs/results.md has its scores.
"""

from ml_collections import ConfigDict

from siamjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.update(objects=True, percentiles=(1.0, 99.9))
    config.model.update(
        widths=(24, 32, 48, 64),
        stem=2,
        previous_width=0.33,
        padding="zero",
        batch_norm=True,
        dropout=0.0,
    )
    config.objects.seam_weight = 4.0
    config.augment.update(
        flip_rows=True,
        flip_cols=True,
        rotations=360,
        zoom=0.35,
        shear=(-15.0, 15.0),
        elastic="egt",
        elastic_share=0.5,
        sigma=(16, 32),
        strength=(1.0, 3.0),
        brightness=0.15,
        contrast=0.7,
        gamma=0.5,
        noise=0.02,
        blur=0.6,
        paste=0.3,
        self_pair=0.15,
    )
    config.optimizer.update(
        name="muon", learning_rate=0.01, weight_decay=0.1, schedule="linear", warmup=0.03
    )
    config.train.update(steps=2400, batch_size=6, patch_size=112, average=0.98, validate_every=800)
    return config
