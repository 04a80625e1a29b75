"""Trained tracers, through the command and from Python, on synthetic cells and simulated clicks."""

import csv
import json
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

import siamjax
from siamjax.cli import main
from siamjax.data.cells import edge_clicks, find_cells
from siamjax.synthetic import loose_cells

IMAGE, IDS = loose_cells(count=20, seed=7)
CELLS = [cell for cell in find_cells(IDS) if cell.mask.sum() > 200]
TRUTH = IDS * np.isin(IDS, [cell.id for cell in CELLS])
MIDDLES = np.array([cell.centre[::-1] for cell in CELLS]).round()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in/a.tif", IMAGE)
    tifffile.imwrite(tmp_path / "in/b.tif", np.stack([IMAGE.T, IMAGE]), photometric="minisblack")
    return tmp_path / "in"


def command(run, folder, text):
    (table := folder.parent / "clicks.csv").write_text(text)
    return ["trace", str(run), str(folder), f"--clicks={table}", f"--out={folder.parent / 'out'}"]


@pytest.mark.parametrize("where", ["edge", "near", "inside"])
def test_clicks_on_near_and_in_cells_outline_them(tracer, where):
    rng = np.random.default_rng(0)
    clicks = MIDDLES if where == "inside" else edge_clicks(CELLS, rng)
    if where == "near":  # Three pixels outside, where no other cell is near
        clicks = []
        for cell in CELLS:
            own = ndimage.distance_transform_edt(cell.id != IDS)
            other = ndimage.distance_transform_edt((IDS == 0) | (cell.id == IDS))
            clicks.append(rng.choice(np.argwhere((own.round() == 3) & (other > 8)))[::-1])
    scores = siamjax.evaluate(tracer.trace(IMAGE, clicks), TRUTH, "instance_f1,ctc_seg")
    assert scores["instance_f1"] > 0.94  # One cell of the twenty may be wrong.
    assert scores["ctc_seg"] > 0.82


def test_the_side_of_a_shared_edge_decides(tracer):
    hits = []
    for cell in CELLS:
        other = ndimage.distance_transform_edt((IDS == 0) | (cell.id == IDS))
        places = np.argwhere((cell.id == IDS) & (other == 2) & (ndimage.minimum_filter(IDS, 7) > 0))
        if len(places):
            found = tracer.trace(IMAGE, places[len(places) // 2, ::-1]) > 0
            hits.append(np.bincount(IDS[found]).argmax() == cell.id)
    assert len(hits) >= 6
    assert sum(hits) >= len(hits) - 1  # The tracer is tiny, and barely trained.


def test_double_and_stray_clicks_are_flagged(tracer, caplog):
    empty = np.unravel_index(ndimage.distance_transform_edt(IDS == 0).argmax(), IDS.shape)[::-1]
    clicks = [MIDDLES[0], MIDDLES[0] + 2, empty]
    labels, traces = tracer.outline(IMAGE, clicks)
    assert [trace.status for trace in traces[:2]] == ["ok", "duplicate"]
    assert traces[2].status != "ok"
    assert 2 not in labels
    tracer.trace(IMAGE, clicks)
    assert "1 (duplicate)" in caplog.text


def test_a_blank_image_has_no_cells(tracer):
    labels, (trace,) = tracer.outline(np.full((37, 53), 7), [(20, 20)])
    assert (labels.shape, labels.any(), trace.status) == ((37, 53), False, "missed")
    assert not tracer.trace(IMAGE, []).any()


def test_depth_offset_a_hot_pixel_and_a_vast_surround_change_little(tracer):
    expected = tracer.trace(IMAGE, MIDDLES)
    deep = IMAGE.astype(np.uint16) * 16 + 1000
    deep[0, 0] = 65535
    assert siamjax.evaluate(tracer.trace(deep, MIDDLES), expected, "ctc_seg")["ctc_seg"] > 0.99
    vast = np.pad(IMAGE, ((1400, 500), (900, 1200)), constant_values=89)
    labels = tracer.trace(vast, MIDDLES + np.array([900, 1400]))[1400:-500, 900:-1200]
    assert siamjax.evaluate(labels, expected, "instance_f1")["instance_f1"] == 1


def test_the_command_writes_what_python_returns(tracer_run, tracer, folder, capsys):
    rows = [f"a.tif,{x},{y},0" for x, y in MIDDLES] + ["b,{},{},1".format(*MIDDLES[0])] * 2
    words = command(tracer_run, folder, "\n".join(["image,x,y,frame", *rows]))
    assert main(words) == 0
    assert f"Duplicate (not filled): row(s) {len(rows) + 1} of" in capsys.readouterr().err
    out = folder.parent / "out"
    labels = tifffile.imread(out / "a_labels.tif")
    np.testing.assert_array_equal(labels, tracer.trace(IMAGE, MIDDLES))
    stack = tracer.trace(tifffile.imread(folder / "b.tif"), [(*MIDDLES[0], 1)] * 2)
    np.testing.assert_array_equal(tifffile.imread(out / "b_labels.tif"), stack)
    assert stack.any(axis=(1, 2)).tolist() == [False, True]
    table = list(csv.DictReader((out / "a_traces.csv").read_text().splitlines()))
    assert [int(row["row"]) for row in table] == list(range(2, len(MIDDLES) + 2))
    assert [int(row["area_px"]) for row in table] == np.bincount(labels.ravel())[1:].tolist()
    for name in ("a_overlay.png", "b_overlay_1.png"):
        assert np.ptp(np.asarray(Image.open(out / name)), axis=-1).any()  # It has coloured marks.
    assert main(words) == 0  # Its own results may be replaced.


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a.tif,5,5,0\nb.tif,500,5,0", "ow 3"),
        ("a.tif,5,5,0\nb.tif,5,5,2", "ow 3"),
        ("a.tif,5,5,0\nc.tif,5,5,0", "ow 3"),
        ("a.tif,five,5,0", "ow 2"),
        ("", "no click"),
    ],
)
def test_bad_clicks_stop_before_anything_is_written(tracer_run, folder, refused, rows, message):
    assert message in refused(*command(tracer_run, folder, f"image,x,y,frame\n{rows}"))
    assert not (folder.parent / "out").exists()


@pytest.mark.parametrize(
    "clicks", [[(5, 5), (5, 900)], [(5, 5), (np.nan, 5)], [(5, 5, 0), (5, 5, 0.5)]]
)
def test_bad_clicks_in_python_name_their_row(tracer, clicks):
    with pytest.raises(siamjax.InputError, match="ow 1"):
        tracer.trace(IMAGE, clicks)


def test_a_users_own_labels_are_never_replaced(tracer_run, folder, refused):
    (folder.parent / "out").mkdir()
    tifffile.imwrite(own := folder.parent / "out/a_labels.tif", IDS)
    assert "could replace" in refused(*command(tracer_run, folder, "image,x,y\na,5,5"))
    np.testing.assert_array_equal(tifffile.imread(own), IDS)


def test_the_wrong_kind_of_run_is_explained(tracer_run, run, folder, refused):
    assert "--config=tracer" in refused(*command(run, folder, "image,x,y\na,5,5"))
    assert "needs clicks" in refused("predict", tracer_run, folder, f"--out={folder.parent}")


def test_a_damaged_record_is_explained(tracer_run, folder, refused):
    copy = shutil.copytree(tracer_run, folder.parent / "copy")
    record = json.loads((copy / "run.json").read_bytes())
    (copy / "run.json").write_text(json.dumps(record | {"meaning": {}}))
    assert "damaged" in refused(*command(copy, folder, "image,x,y\na,5,5"))


def test_combo_learns_to_walk_and_keeps_the_step_count_that_validated_best(tmp_path):
    made = [loose_cells(count=8, size=160, diameter=24, seed=seed) for seed in range(4)]
    images, ids = map(np.stack, zip(*made, strict=True))
    config = siamjax.load_config("ctc_combo")
    config.model.update(widths=(8, 16), batch_norm=True)
    config.combo.horizon, config.data.val_frames = 12, (2,)
    config.optimizer.learning_rate = 0.006
    config.train.update(steps=600, patch_size=24, validate_every=600)
    tracer = siamjax.train(config, tmp_path, images=images[:3], labels=ids[:3], progress=False)
    assert (
        tracer.method.steps == json.loads((tmp_path / "run.json").read_bytes())["meaning"]["steps"]
    )
    labels = tracer.trace(images[3], edge_clicks(find_cells(ids[3]), np.random.default_rng(0)))
    assert siamjax.evaluate(labels, ids[3], "ctc_seg")["ctc_seg"] > 0.6
