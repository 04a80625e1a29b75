import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest
import tifffile
from PIL import Image

import siamjax
from siamjax.api import plans
from siamjax.checkpoints import Run
from siamjax.cli import main
from siamjax.reports.pictures import draw_curves
from siamjax.synthetic import cell_sheet


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_model_learns(model):
    images, labels = cell_sheet(frames=2, size=64, diameter=20, seed=5)
    probability = model.predict(images)
    assert probability[labels > 0].mean() - probability[labels == 0].mean() > 0.3


def test_the_run_folder_explains_itself(run):
    record = json.loads((run / "run.json").read_bytes())
    assert record["config"]["train"]["steps"] == 60
    assert record["versions"]["jax"] == jax.__version__
    assert (
        record["meaning"].items()
        >= {"channels": 1, "values": [0, 255], "membrane": 0, "paired": True}.items()
    )
    rows = Run(run).metrics()
    assert [row["step"] for row in rows] == [20, 40, 60]
    assert rows[-1]["loss"] < rows[0]["loss"] and rows[-1]["val_loss"] < rows[0]["val_loss"]
    pictures = [run / "curves.png", *(run / "overlays").iterdir()]
    assert len(pictures) == 4
    assert all(np.asarray(Image.open(picture)).std() > 5 for picture in pictures)


def test_an_interrupted_run_resumes_and_restores_exactly(
    tmp_path, tiny_config, movie, model, run, monkeypatch
):
    """Trained from arrays in two goes, it equals the command's unbroken run from files."""
    make_validator, before_saving = plans.segmentation_validator, {}

    def interrupting(*args, **kwargs):
        validate = make_validator(*args, **kwargs)

        def spy(variables, step):
            first_time = step not in before_saving
            before_saving[step] = jax.tree.map(np.array, variables)
            if step == 40 and first_time:
                raise KeyboardInterrupt
            return validate(variables, step)

        return spy

    monkeypatch.setattr(plans, "segmentation_validator", interrupting)
    data = {"images": movie[0], "labels": movie[1]}
    with pytest.raises(KeyboardInterrupt):
        siamjax.train(tiny_config(), tmp_path / "a", **data)
    assert siamjax.load(tmp_path / "a").step == 20
    siamjax.train(tiny_config(), tmp_path / "a", **data)

    restored = siamjax.load((tmp_path / "a").rename(tmp_path / "moved"))
    unsaved = dataclasses.replace(restored, variables=before_saving[restored.step])
    np.testing.assert_array_equal(restored.predict(movie[0]), unsaved.predict(movie[0]))
    np.testing.assert_array_equal(restored.predict(movie[0]), model.predict(movie[0]))
    losses = [[row["loss"] for row in Run(path).metrics()] for path in (run, tmp_path / "moved")]
    assert losses[0] == losses[1]


def test_the_workdir_alone_resumes_with_more_steps(tmp_path, run):
    copy = shutil.copytree(run, tmp_path / "run")
    assert main(["train", f"--workdir={copy}"]) == 0
    assert siamjax.load(copy, checkpoint="latest").step == 60
    assert main(["train", f"--workdir={copy}", "--config.train.steps=65"]) == 0
    assert siamjax.load(copy, checkpoint="latest").step == 65


def test_another_experiment_never_overwrites_a_run(tmp_path, run, movie, refused):
    tifffile.imwrite(tmp_path / "other.tif", movie[1][::-1], photometric="minisblack")
    before, resume = contents(run), ("train", f"--workdir={run}")
    assert "seed is 0 there and 1 here" in refused(*resume, "--config.seed=1")
    assert "other images or labels" in refused(*resume, f"--labels={tmp_path}/other.tif")
    assert "does not exist" in refused(*resume, f"--labels={tmp_path}/gone.tif")
    assert contents(run) == before


def test_a_run_that_diverged_at_once_can_start_again(tmp_path, files, refused):
    words = ["train", "--config=isbi_unet", f"--images={files[0]}", f"--labels={files[1]}"]
    words += [f"--workdir={tmp_path}", "--config.model.widths=(4,4)", "--config.train.steps=20"]
    message = refused(*words, "--config.optimizer.learning_rate=1e20")
    assert "NaN" in message and "learning_rate" in message
    assert "no checkpoint" in refused("predict", tmp_path, files[0], f"--out={tmp_path}/out")
    assert main(words) == 0


def test_one_colour_image_with_three_classes_and_no_padding(tmp_path, tiny_config):
    classes = np.random.default_rng(0).integers(0, 3, (4, 5)).repeat(12, 0).repeat(11, 1)
    image, labels = np.eye(3, dtype=np.uint8)[classes] * 200, np.array([0, 4, 300])[classes]
    changes = {"data.val_frames": (), "data.boundaries": False, "model.padding": "valid"}
    changes |= {"model.name": "unet", "optimizer.name": "adamw", "optimizer.learning_rate": 0.02}
    model = siamjax.train(tiny_config(changes), tmp_path / "run", images=image, labels=labels)
    probability = model.predict(image)
    np.testing.assert_allclose(probability.sum(axis=-1), 1, atol=1e-5)
    assert (probability.argmax(axis=-1) == classes).mean() > 0.9

    Image.fromarray(image).save(tmp_path / "a.png")
    written, chosen = siamjax.predict(model, tmp_path / "a.png", tmp_path)
    np.testing.assert_array_equal(np.moveaxis(tifffile.imread(written), 0, -1), probability)
    assert siamjax.evaluate(chosen, labels, "jaccard", label=300)["jaccard"] > 0.8


@pytest.mark.parametrize("preset", ["isbi_unet", "isbi_siamunet"])
def test_paper_presets_lower_the_loss_on_the_real_stack(real_data, tmp_path, preset):
    """The full networks and recipe, but on patches: whole slices take seconds a step."""
    config = siamjax.load_config(preset)
    config.train.update(steps=60, validate_every=30, patch_size=48)
    config.data.val_frames = ()
    images, labels = (
        tifffile.imread(real_data / f"isbi2012/train-{name}.tif")[:, :256, :256]
        for name in ("volume", "labels")
    )
    config.augment.update(sigma=(35, 45), alpha=(500, 1000))  # For slices of half the size
    siamjax.train(config, tmp_path, images=images, labels=labels)
    first, last = Run(tmp_path).metrics()
    assert last["loss"] < first["loss"]
    shutil.rmtree(tmp_path)  # Half a gigabyte


def test_curves_allow_a_score_that_earlier_rows_lack(tmp_path):
    rows = [{"step": 1, "loss": 2.0}, {"step": 2, "loss": 1.0, "val_instance_f1": 0.5}]
    draw_curves(tmp_path / "curves.png", rows)
    assert Image.open(tmp_path / "curves.png").width == 1000  # Two panels
