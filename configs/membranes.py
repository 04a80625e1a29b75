"""Boundary maps in serial sections: a compact SiamU-Net with EGT that sees both neighbours.

siamjax train --config=membranes --images=stack.tif --labels=membranes.tif --workdir=RUN

It trains within 5 minutes on two cores. docs/results.md has its scores.
"""

from ml_collections import ConfigDict

from siamjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.update(boundaries=True, percentiles=(1.0, 99.0))
    config.model.update(
        name="siamunet",
        widths=(24, 48, 64, 96, 128),
        stem=2,
        neighbours=2,
        fusion="input",
        previous_width=0.33,
        padding="zero",
        batch_norm=True,
        dropout=0.0,
    )
    config.augment.update(
        flip_rows=True,
        flip_cols=True,
        rotations=360,
        zoom=0.3,
        elastic="egt",
        sigma=(32, 80),
        strength=(3.0, 8.0),
        brightness=0.1,
        contrast=0.4,
        gamma=0.4,
        noise=0.08,
        self_pair=0.15,
    )
    config.loss.update(ridge_weight=8.0, edge_weight=0.3)
    config.optimizer.update(
        name="muon", learning_rate=0.008, weight_decay=0.1, schedule="linear", warmup=0.03
    )
    config.train.update(steps=1200, batch_size=4, patch_size=160, average=0.99, validate_every=400)
    config.predict.tta = True
    return config
