"""The whole path from labels to a scored prediction, on synthetic data."""

import logging
import os
from pathlib import Path

import numpy as np

from siamjax.api.evaluation import evaluate
from siamjax.api.loading import load
from siamjax.api.prediction import predict
from siamjax.api.training import train
from siamjax.config import load_config
from siamjax.errors import InputError
from siamjax.imaging.scaling import scale_frame
from siamjax.io.rasters import write_stack
from siamjax.io.read import read_stack
from siamjax.io.stack import as_stack
from siamjax.reports.pictures import draw_overlay
from siamjax.synthetic import cell_sheet

log = logging.getLogger(__name__)


def demo(
    workdir: str | os.PathLike[str], *, steps: int = 500
) -> tuple[dict[str, float | list[float]], Path]:
    """Train a small `membranes` model in `workdir`; return its scores and the path of a picture."""
    folder = Path(workdir)
    data = folder / "synthetic"
    picture = folder / "demo.png"
    in_the_way = [path for path in (data, picture, folder / "unseen_prob.tif") if path.exists()]
    if in_the_way and not (data / "unseen_labels.tif").exists():  # Not from an earlier demo
        raise InputError(f"The demo would write to {in_the_way[0]}. Choose another --workdir.")
    log.info("Making two synthetic time-lapses in %s.", data)
    movies = {
        "train": cell_sheet(frames=10, size=256, seed=0),
        "unseen": cell_sheet(size=256, seed=1),
    }
    for name, (images, labels) in movies.items():
        write_stack(data / f"{name}.tif", as_stack(images, "TYX", name=name))
        write_stack(data / f"{name}_labels.tif", as_stack(labels, "TYX", name=name))

    config = load_config("membranes")
    config.model.widths = (16, 32, 48)
    config.train.update(steps=steps, patch_size=96, validate_every=100)
    config.data.val_frames = (9,)
    train(config, folder / "run", images=data / "train.tif", labels=data / "train_labels.tif")

    model = load(folder / "run")
    log.info("Restored the checkpoint of step %d.", model.step)
    result, *_ = predict(model, data / "unseen.tif", folder)
    scores = evaluate(result, data / "unseen_labels.tif", ["v_rand_thin", "jaccard"])
    images, labels = movies["unseen"]
    draw_overlay(
        picture,
        scale_frame(images[-1, ..., None], model.percentiles),
        1 - read_stack(result).frames[-1, ..., 0],
        labels[-1] == 0,
        np.ones(labels[-1].shape, bool),
        shown="membrane",
        title="The last frame of an unseen synthetic time-lapse",
    )
    return scores, picture
