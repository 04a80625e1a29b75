"""Runs and annotations as earlier releases wrote them. Add examples; never make these anew."""

import json
import pickle
import shutil
import sys

import numpy as np
import pytest
import tifffile
from conftest import STORED

import siamjax
from siamjax.checkpoints import Run
from siamjax.cli import main
from siamjax.io.annotations import read_annotations

IMAGES, IDS = (tifffile.imread(STORED / f"{name}.tif") for name in ("images", "ids"))
OUTPUTS = dict(np.load(STORED / "outputs.npz"))


@pytest.mark.parametrize("name", ["classes", "objects"])
def test_a_stored_segmenter_gives_its_stored_outputs(stored_run, name):
    model = siamjax.load(stored_run(name)[0])
    np.testing.assert_allclose(model.predict(IMAGES)[2], OUTPUTS[name], atol=1e-4)
    if name == "objects":
        assert (model.segment(IMAGES)[2] != OUTPUTS["objects_ids"]).sum() < 4


def test_a_stored_tracer_gives_its_stored_outlines(stored_run):
    labels = siamjax.load(stored_run("tracer")[0]).trace(IMAGES[2], OUTPUTS["clicks"])
    assert (labels != OUTPUTS["tracer"]).sum() < 8


def test_a_stored_video_run_has_its_first_mask_and_finds_the_object(stored_run):
    found = siamjax.load(stored_run("video")[0]).segment(IMAGES)
    np.testing.assert_array_equal(found[0], IDS[0] == 1)
    assert siamjax.evaluate(found[2], IDS[2] == 1)["jaccard"] > 0.6


@pytest.mark.parametrize("name", ["classes", "objects", "tracer"])
def test_a_stored_run_resumes(stored_run, name):
    run, words = stored_run(name)
    assert main([*words, "--config.train.steps=430"]) == 0
    before, after = Run(run).metrics()
    assert after["step"] == 430 and after["loss"] < 1.2 * before["loss"]


def test_stored_annotations():
    found = read_annotations(STORED / "annotations")
    assert found.input == (STORED / "images.tif").resolve()
    first, second = (found.frames["images.tif", n] for n in (0, 1))
    assert first.complete and not second.complete
    np.testing.assert_array_equal(first.labels(), IDS[0])
    np.testing.assert_array_equal(second.labels(), np.array([0, 1, 0, 4])[IDS[1]])
    assert second.marks[2].status == "uncertain" and second.marks[4].parent == 3


def edit(path, change):
    content = json.loads(path.read_bytes())
    change(content)
    path.write_text(json.dumps(content))


def test_a_newer_format_is_named(stored_run, tmp_path, refused):
    run, words = stored_run("classes")
    edit(run / "run.json", lambda record: record["config"]["model"].update(heads=8))
    assert "the setting model.heads, from a newer siamjax" in refused(*words)
    edit(run / "run.json", lambda record: record.update(format_version=2))
    assert "format version 2, from a newer siamjax" in refused(*words)
    folder = shutil.copytree(STORED / "annotations", tmp_path / "work")
    record = folder / "annotations.jsonl"
    record.write_text(record.read_text().replace('"version":1', '"version":2'))
    words = "train", "--config=cells", f"--labels={folder}", f"--workdir={tmp_path}/new"
    assert "format version 2, from a newer siamjax" in refused(*words)


class Tripwire:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("place", ["handler", "value type", "sharding", "config", "pickles"])
def test_loading_runs_no_code_that_a_run_names_or_holds(stored_run, tmp_path, monkeypatch, place):
    run, tripped = stored_run("classes")[0], tmp_path / "tripped"
    (run / "planted.py").write_text(f"open({str(tripped)!r}, 'w')\nclass Thing: pass\n")
    monkeypatch.syspath_prepend(run)
    saved, name = run / "checkpoints/400", "planted.Thing"

    def retype(content):
        for leaf in content["tree_metadata"].values():
            leaf["value_metadata"]["value_type"] = name

    if place == "handler":
        edit(saved / "_CHECKPOINT_METADATA", lambda c: c["item_handlers"].update(weights=name))
    elif place == "value type":
        edit(saved / "weights/_METADATA", retype)
    elif place == "sharding":
        odd = json.dumps({"sharding_type": name, "device_str": "__import__('planted')"})
        edit(saved / "weights/_sharding", lambda c: c.update(dict.fromkeys(c, odd)))
    elif place == "config":
        edit(run / "run.json", lambda c: c.update(config=str(run / "planted.py")))
    else:  # Without its metadata, Orbax falls back on an older layout.
        for file in ("weights/checkpoint", "weights/_METADATA", "_CHECKPOINT_METADATA"):
            (saved / file).write_bytes(pickle.dumps(Tripwire(tripped)))
        (saved / "weights/_METADATA").unlink()
    try:
        assert siamjax.load(run).step == 400
    except siamjax.InputError as error:
        assert "damaged" in str(error)
    assert not tripped.exists() and "planted" not in sys.modules
