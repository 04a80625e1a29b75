import shutil

import numpy as np
import pytest

import siamjax
from siamjax import InputError
from siamjax.cli import main

STILL = {"train.steps": 1, "optimizer.learning_rate": 1e-9, "optimizer.schedule": "constant"}


def agreement(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


def test_a_run_starts_from_another_and_resumes_without_it(run, model, movie, files, tmp_path):
    base = shutil.copytree(run, tmp_path / "base")
    words = ["train", f"--images={files[0]}", f"--labels={files[1]}", f"--workdir={tmp_path}/new"]
    assert main([*words, f"--init={base}", *(f"--config.{k}={v}" for k, v in STILL.items())]) == 0
    tuned = siamjax.load(tmp_path / "new")
    assert tuned.step == 1 and tuned.module == model.module
    assert agreement(tuned.predict(movie[0]), model.predict(movie[0])) > 0.98
    shutil.rmtree(base)
    assert main(["train", f"--workdir={tmp_path}/new", "--config.train.steps=2"]) == 0


def test_inverse_labels_keep_what_was_learnt(run, model, movie, tiny_config, tmp_path):
    images, labels = movie
    config = tiny_config(STILL | {"train.init": str(run)})
    tuned = siamjax.train(config, tmp_path, images=images, labels=labels == 0, progress=False)
    assert agreement(tuned.predict(images), model.predict(images)) < -0.98


def test_other_classes_get_a_new_last_layer(run, model, movie, tiny_config, tmp_path):
    images, labels = movie
    classes = (labels > 0) * (1 + (np.arange(64) > 32))
    config = tiny_config(STILL | {"train.init": str(run)})
    tuned = siamjax.train(config, tmp_path, images=images, labels=classes, progress=False)
    assert tuned.predict(images[0]).shape == (64, 64, 3)
    kernels = (m.variables["params"]["bottom"]["conv0"]["kernel"] for m in (tuned, model))
    np.testing.assert_allclose(*kernels, atol=1e-6)


def test_a_run_that_does_not_fit_is_refused(run, movie, tiny_config, tmp_path):
    images, labels = movie
    for changes, pixels, cause in [
        ({"model.widths": (8, 16)}, images, r"model.widths is \(8, 12\) there"),
        ({}, np.stack([images] * 2, -1), "2 channel.*takes 1"),
        ({"train.init": str(tmp_path / "none")}, images, "is not a run"),
    ]:
        config = tiny_config({"train.init": str(run)} | changes)
        with pytest.raises(InputError, match=cause):
            siamjax.train(config, tmp_path / "new", images=pixels, labels=labels)
    assert not (tmp_path / "new").exists()
