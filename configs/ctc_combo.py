"""CoMBO as published (Rutter et al. 2019), for the Cell Tracking Challenge's sets.

siamjax train --config=ctc_combo --images=PhC-C2DH-U373 --workdir=RUN

The paper names no optimiser, loss or training length. docs/methods.md gives the choices made
here, and docs/results.md the scores.
"""

from ml_collections import ConfigDict

from siamjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.model.update(name="combo", widths=(32, 64, 128), padding="zero", dropout=0.0)
    config.combo.copies = 48
    config.augment.update(
        flip_rows=True,
        flip_cols=True,
        angles=(-45.0, 75.0),
        shear=(-10.0, 30.0),
        blur=1.0,
        noise=0.02,
    )
    config.optimizer.update(
        name="muon", learning_rate=0.002, weight_decay=0.1, schedule="linear", warmup=0.03
    )
    config.train.update(steps=1500, batch_size=16, patch_size=64, average=0.98, validate_every=500)
    config.predict.batch_size = 2
    config.trace.min_confidence = 0.5
    return config
