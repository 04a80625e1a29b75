import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tifffile

import siamjax
from siamjax.api.demo import demo

LAUNCH = Path(__file__).parents[1] / "launch.py"


def test_evaluate_prints_one_json_object_and_never_loads_jax(files, movie, tmp_path):
    prediction = movie[0] / movie[0].max()
    tifffile.imwrite(tmp_path / "p.tif", prediction, photometric="minisblack")
    metrics = "jaccard,v_rand_thin,v_info_thin_per_threshold"
    command = [sys.executable, "-X", "importtime", LAUNCH, "evaluate", "p.tif", files[1]]
    command += [f"--metrics={metrics}", "--frames=0,3", "--json"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert json.loads(result.stdout) == siamjax.evaluate(prediction[::3], movie[1][::3], metrics)
    assert " jaxlib" not in result.stderr and " siamjax.metrics" in result.stderr


def test_bad_training_input_leaves_nothing_behind(files, movie, tmp_path, refused):
    (tmp_path / "text.tif").write_text("no image")
    tifffile.imwrite(tmp_path / "small.tif", movie[1][:, :60], photometric="minisblack")
    start = ["train", "--config=membranes", f"--workdir={tmp_path}/run", f"--images={files[0]}"]
    assert "--labels" in refused(*start)
    assert "gone.tif does not exist" in refused(*start, f"--labels={tmp_path}/gone.tif")
    assert "text.tif cannot be read" in refused(*start, f"--labels={tmp_path}/text.tif")
    message = refused(*start, f"--labels={tmp_path}/small.tif")
    assert all(part in message for part in ("(5, 64, 64)", "small.tif", "(5, 60, 64)"))
    assert "train.steps" in refused(*start, f"--labels={files[1]}", "--config.train.steps=-1")
    assert not (tmp_path / "run").exists()
    assert "not a run" in refused(*start, f"--labels={files[1]}", f"--workdir={tmp_path}")


def test_mistyped_commands(files, refused):
    assert "trian" in refused("trian")
    assert "--config" in refused("train", "--workdir=nowhere")
    assert "--out" in refused("predict", "a", "b")
    assert "--jsno" in refused("evaluate", *files, "--jsno")
    assert "jaccard" in refused("evaluate", *files, "--metrics=jacard")


def test_a_folder_that_is_no_run(files, tmp_path, refused):
    for folder in (tmp_path, tmp_path / "gone"):
        assert "is not a run" in refused("predict", folder, files[0], f"--out={tmp_path}/out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("pattern", "text", "cause"),
    [
        ("run.json", "{", "damaged"),
        ("run.json", '{"format_version": 99}', "newer"),
        ("checkpoints/*/weights/**/d/*", "", "damaged"),
    ],
)
def test_a_damaged_run(run, files, tmp_path, refused, pattern, text, cause):
    copy = shutil.copytree(run, tmp_path / "run")
    for path in copy.glob(pattern):
        path.write_text(text)
    assert cause in refused("predict", copy, files[0], f"--out={tmp_path}/out")


def test_the_demo(tmp_path):
    scores, picture = demo(tmp_path, steps=100)
    assert scores["v_rand_thin"] > 0.8
    assert picture.stat().st_size > 10_000


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch, refused):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert f"{tmp_path}/a.tif" in refused(
        "train", "--config=membranes", "--images=~/a.tif", "--labels=~/b.tif", "--workdir=~/run"
    )


def test_the_demo_replaces_no_file_of_the_users(tmp_path, refused):
    (tmp_path / "demo.png").write_text("mine")
    assert "demo.png" in refused("demo", f"--workdir={tmp_path}")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
