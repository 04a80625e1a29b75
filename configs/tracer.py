"""One click per cell: a small U-Net that marks the clicked cell and zooms to fit it.

siamjax train --config=tracer --images=images/ --labels=masks/ --workdir=RUN
siamjax trace RUN images/ --clicks=clicks.csv --out=traces

A few outlined cells are enough, and the others may stay unlabelled. It trains within 5 minutes
on two cores. docs/results.md has its scores.
"""

from ml_collections import ConfigDict

from siamjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.percentiles = (0.5, 99.99)
    config.model.update(
        name="region", widths=(16, 32, 48, 64), stem=2, padding="zero", batch_norm=True, dropout=0.0
    )
    config.augment.update(
        flip_rows=True,
        flip_cols=True,
        rotations=360,
        zoom=0.2,
        shear=(-20.0, 20.0),
        elastic="rst",
        elastic_share=0.7,
        sigma=(8, 16),
        strength=(1.0, 4.0),
        gamma=1.0,
        noise=0.02,
        blur=1.0,
        shading=2.0,
        paste=0.2,
    )
    config.optimizer.update(
        name="muon", learning_rate=0.01, weight_decay=0.1, schedule="linear", warmup=0.03
    )
    config.train.update(steps=1500, batch_size=8, patch_size=96, average=0.98, validate_every=500)
    config.predict.batch_size = 2
    return config
