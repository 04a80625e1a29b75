"""The `cells` preset from files to measured objects, on synthetic cells."""

import csv
import dataclasses
import json
import shutil
import tracemalloc

import numpy as np
import pytest
import roifile
import tifffile
import zarr
from PIL import Image
from pycocotools.coco import COCO
from scipy import ndimage

import siamjax
from siamjax.cli import main
from siamjax.data.collection import Collection
from siamjax.data.instances import build_instances, plain_background, without_margin
from siamjax.imaging.scaling import scale_frame
from siamjax.io.pairs import read_pairs
from siamjax.synthetic import loose_cells, moving_cells
from siamjax.training import feed

IMAGE, IDS = loose_cells(count=24, diameter=22, seed=9)
SMALL = ["model.widths=(12,16,24)", "train.patch_size=64", "train.steps=400", "data.val_frames=3"]


def f1(found, truth=IDS):
    return siamjax.evaluate(found, truth, "instance_f1")["instance_f1"]


@pytest.fixture(scope="module")
def cells_run(tmp_path_factory):
    data, run = tmp_path_factory.mktemp("data"), tmp_path_factory.mktemp("cells")
    for index in range(4):
        image, ids = loose_cells(count=24, size=160 + 16 * index, diameter=22, seed=index)
        tifffile.imwrite(data / f"{index}.tif", image)
        Image.fromarray(ids).save(data / f"{index}_masks.png")
    paths = [f"--images={data}", f"--labels={data}", f"--workdir={run}"]
    assert main(["--config=cells", *paths, *(f"--config.{flag}" for flag in SMALL)]) == 0
    return run


@pytest.fixture(scope="module")
def cells(cells_run):
    return siamjax.load(cells_run)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    for name, image in zip("abc", (IMAGE, IMAGE.T, IMAGE[::-1]), strict=True):
        tifffile.imwrite(tmp_path / f"in/{name}.tif", image)
    return tmp_path / "in"


def test_touching_cells_are_parted_by_the_stored_cuts(cells, cells_run):
    assert f1(ndimage.label(IDS > 0)[0]) < 0.9 < 0.95 < f1(cells.segment(IMAGE))
    row = json.loads((cells_run / "metrics.jsonl").read_text().splitlines()[-1])
    assert cells.cuts == tuple(row[name] for name in cells.cuts._fields)
    assert row["val_instance_f1"] > 0.85


def test_depth_sign_offset_a_hot_pixel_and_grey_as_rgb_change_nothing(cells, tmp_path):
    expected, deep = cells.segment(IMAGE), IMAGE.astype(np.uint16) * 16 + 30_000
    hot = deep.copy()
    hot[0, 0] = 65_535
    for same in (deep, hot, IMAGE.astype(np.int16) - 200, IMAGE / 1e6 + 3):
        assert siamjax.evaluate(cells.segment(same), expected, "ctc_seg")["ctc_seg"] > 0.99
    Image.fromarray(IMAGE).convert("RGB").save(tmp_path / "a.png")
    siamjax.predict(cells, tmp_path / "a.png", tmp_path)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "a_labels.tif"), expected)


def test_blank_frames_noise_and_black_borders_hold_no_objects(cells):
    noise = np.random.default_rng(0).poisson(100, IMAGE.shape)
    assert np.isfinite(cells.predict(IMAGE * 0)).all()
    assert not cells.segment(np.stack([IMAGE * 0 + 7, noise])).any()
    found = cells.segment(np.pad(IMAGE, ((70, 0), (0, 90))))
    assert not found[:70].any() and not found[:, -90:].any()
    assert f1(found[70:, :-90]) > 0.85
    assert cells.segment(IMAGE[:37, :53]).shape == (37, 53)


def test_objects_on_under_one_percent_are_found(cells):
    image, ids = loose_cells(count=4, size=512, diameter=22, seed=3)
    assert np.mean(ids > 0) < 0.01
    assert f1(cells.segment(image), ids) == 1


def test_cells_across_tile_borders_keep_one_id(cells):
    image, tiled = np.tile(IMAGE, (2, 2)), dataclasses.replace(cells, tile=1)
    np.testing.assert_allclose(tiled.predict(image), cells.predict(image), atol=1e-4)
    np.testing.assert_array_equal(tiled.segment(image), cells.segment(image))


def test_the_command_writes_every_format(cells_run, cells, tmp_path):
    movie, out = np.stack([IMAGE, IMAGE.T]), tmp_path / "out"
    scale = {"axes": "TYX", "unit": "um", "finterval": 300}
    tifffile.imwrite(tmp_path / "a.tif", movie, imagej=True, resolution=(2, 2), metadata=scale)
    words = ["predict", str(cells_run), str(tmp_path / "a.tif"), f"--out={out}"]
    assert main([*words, "--export=rois,geojson,coco,overlay"]) == 0
    expected = cells.segment(movie)
    count = sum(frame.max() for frame in expected)
    for role, array in (("labels", expected), ("prob", cells.predict(movie))):
        with tifffile.TiffFile(out / f"a_{role}.tif") as tiff:
            np.testing.assert_array_equal(tiff.asarray(), array)
            assert (tiff.pages.first.resolution, tiff.imagej_metadata["finterval"]) == ((2, 2), 300)
    table = (out / "a_objects.csv").read_text()
    rows = list(csv.DictReader(table.splitlines()))
    assert sum(float(row["area_um2"]) for row in rows) == np.count_nonzero(expected) / 4
    assert (len(rows), float(rows[-1]["time_s"])) == (count, 300)
    assert len(roifile.roiread(out / "a_objects.zip")) == count
    assert len(json.loads((out / "a_objects.geojson").read_bytes())["features"]) == count
    assert len(COCO(out / "coco/annotations.json").anns) == count
    assert np.ptp(np.asarray(Image.open(out / "a_overlay_1.png")), axis=-1).any()
    assert main([*words, "--zarr"]) == 0
    np.testing.assert_array_equal(zarr.open_group(out / "a_labels.ome.zarr")["0"], expected)
    assert (out / "a_objects.csv").read_text() == table


def test_evaluate_takes_the_labels_of_a_result_folder(cells, folder, tmp_path):
    siamjax.predict(cells, folder / "a.tif", tmp_path / "out", export="overlay,rois")
    (tmp_path / "truth").mkdir()
    tifffile.imwrite(tmp_path / "truth/a.tif", IDS)
    assert f1(tmp_path / "out", tmp_path / "truth") == f1(cells.segment(IMAGE))


@pytest.mark.parametrize("out", ["out", "in"])
def test_a_bad_file_loses_no_other_and_a_repeat_does_only_what_is_left(
    cells_run, folder, refused, out
):
    out = folder.parent / out
    words, good = ["predict", cells_run, folder, f"--out={out}"], (folder / "b.tif").read_bytes()
    (folder / "b.tif").write_bytes(good[:5000])
    tifffile.imwrite(folder / "bb.tif", np.stack([IMAGE, IMAGE * np.nan]), photometric="minisblack")
    assert "2 of 4 files failed: b.tif, bb.tif" in refused(*words)
    assert {file.name[0] for file in out.glob("?_*")} == {"a", "c"}

    def written():
        return {file.name: file.stat().st_ino for file in out.glob("?_*")}

    before = written()
    (folder / "b.tif").write_bytes(good)
    (folder / "bb.tif").unlink()
    (out / ".123-b_prob.tif").touch()  # As a killed process leaves it
    assert main(list(map(str, words))) == 0
    assert before.items() < written().items() and len(written()) == 9
    tifffile.imwrite(folder / "a.tif", IMAGE[:, ::-1].copy(), description="saved again")
    before = written()
    assert main(list(map(str, words))) == 0
    assert {name[0] for name, _ in written().items() - before.items()} == {"a"}


def test_another_model_does_not_keep_earlier_results(cells, folder, tmp_path):
    siamjax.predict(cells, folder, tmp_path)
    strict = dataclasses.replace(cells, cuts=cells.cuts._replace(min_size=10**6))
    siamjax.predict(strict, folder, tmp_path)
    assert not tifffile.imread(tmp_path / "c_labels.tif").any()


def test_no_result_of_an_earlier_model_stays_beside_a_later_ones(cells, folder, tmp_path):
    siamjax.predict(cells, folder / "a.tif", out := tmp_path / "out", export="rois")
    classes = dataclasses.replace(cells.meaning, diameter=None)
    siamjax.predict(dataclasses.replace(cells, meaning=classes), folder / "a.tif", out)
    assert {path.name for path in out.glob("a_*")} == {"a_prob.tif", "a_classes.tif"}


def test_a_folder_gets_one_table_of_all_its_images(cells, folder, tmp_path):
    (folder / "c.tif").unlink()
    tifffile.imwrite(
        folder / "=c.tif", IMAGE, imagej=True, resolution=(2, 2), metadata={"unit": "um"}
    )
    tifffile.imwrite(folder / "a_labels.tif", IDS)
    (folder / "b.tif").rename(folder / "a_label.tif")  # A picture, whatever its name
    *_, path = siamjax.predict(cells, folder, tmp_path / "out")
    assert path.name == "in_all-objects.csv"
    rows = list(csv.DictReader(path.read_text().splitlines()))
    areas = np.bincount(cells.segment(IMAGE).ravel())[1:]
    first, second = ([row for row in rows if row["image"] == n] for n in ("./=c.tif", "a.tif"))
    assert [float(row["area_um2"]) for row in first] == list(areas / 4)
    assert [(int(row["area_px"]), row["area_um2"]) for row in second] == [(a, "") for a in areas]
    assert {(row["image"], row["image_index"]) for row in rows[len(areas) :]} == {
        ("a.tif", "1"),
        ("a_label.tif", "2"),
    }
    (other := tmp_path / "other/in").mkdir(parents=True)
    tifffile.imwrite(other / "d.tif", IMAGE)
    with pytest.raises(siamjax.InputError, match="table of another folder"):
        siamjax.predict(cells, other, tmp_path / "out")


@pytest.mark.parametrize("name", ["a_objects.csv", "in_all-objects.csv"])
def test_an_edited_table_is_never_replaced(cells, folder, tmp_path, name):
    siamjax.predict(cells, folder, tmp_path)
    *kept, _ = (table := tmp_path / name).read_bytes().splitlines(keepends=True)
    table.write_bytes(b"".join(kept))
    with pytest.raises(siamjax.InputError, match=f"could replace .*{name}"):
        siamjax.predict(cells, folder, tmp_path, tta=True)


def test_corrected_labels_are_never_replaced(cells, folder, tmp_path):
    siamjax.predict(cells, folder, tmp_path)
    tifffile.imwrite(tmp_path / "b_labels.tif", IDS)
    with pytest.raises(siamjax.InputError, match=r"could replace .*b_labels"):
        siamjax.predict(cells, folder, tmp_path)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "b_labels.tif"), IDS)


@pytest.mark.parametrize("name", ["a_objects.zip", "a_objects.geojson", "coco/annotations.json"])
def test_corrected_outlines_are_never_replaced(cells, folder, tmp_path, name):
    for tta in (False, True):  # Its own may be.
        siamjax.predict(cells, folder / "a.tif", tmp_path, export="rois,geojson,coco", tta=tta)
    (tmp_path / name).write_text("saved by another program")
    with pytest.raises(siamjax.InputError, match=f"could replace .*{name}"):
        siamjax.predict(cells, folder / "a.tif", tmp_path, export="rois,geojson,coco")


def test_no_file_of_the_users_and_no_result_of_another_input_is_replaced(cells, folder, tmp_path):
    siamjax.predict(cells, folder, tmp_path / "out")
    with pytest.raises(siamjax.InputError, match="result of another input"):
        siamjax.predict(cells, shutil.copytree(folder, tmp_path / "other"), tmp_path / "out")
    with pytest.raises(siamjax.InputError, match="result of another input"):
        siamjax.predict(cells, tmp_path / "other/a.tif", tmp_path / "out", zarr=True)
    siamjax.predict(cells, folder / "a.tif", tmp_path / "out", export="coco")
    with pytest.raises(siamjax.InputError, match=r"annotations\.json, which is the result of"):
        siamjax.predict(cells, folder / "b.tif", tmp_path / "out", export="coco")
    for name in ("a_prob.tif", "a_objects.csv", "a_overlay.png"):
        (own := folder / name).write_text("mine")
        with pytest.raises(siamjax.InputError, match=f"could replace .*{name}"):
            siamjax.predict(cells, folder / "a.tif", folder, export="overlay")
        assert own.read_text() == "mine"
        own.unlink()


def test_painted_zarr_labels_are_never_replaced(cells, folder, tmp_path):
    siamjax.predict(cells, folder / "a.tif", tmp_path, zarr=True)
    zarr.open_group(tmp_path / "a_labels.ome.zarr", mode="r+")["0"][5:40, 5:40] = 99
    with pytest.raises(siamjax.InputError, match="could replace"):
        siamjax.predict(cells, folder / "a.tif", tmp_path, zarr=True, tta=True)


def test_exports_are_added_without_predicting_and_go_with_their_labels(cells, folder, tmp_path):
    [prob, *_] = siamjax.predict(cells, folder / "a.tif", tmp_path)
    before = prob.stat().st_ino
    exports = siamjax.predict(cells, folder / "a.tif", tmp_path, export="rois,overlay")[3:]
    assert prob.stat().st_ino == before and [path.exists() for path in exports] == [True] * 2
    siamjax.predict(cells, folder / "a.tif", tmp_path, tta=True)
    assert not any(path.exists() for path in exports)


def test_predictions_beside_the_truth_are_not_trained_on(cells, folder):
    siamjax.predict(cells, folder, folder, export="rois")
    tifffile.imwrite(folder / "a_gt.tif", IDS)
    found = [label and label.name for _, label in read_pairs(folder, folder)]
    assert found == [str(folder / "a_gt.tif"), None, None]


def test_one_name_in_two_subfolders(cells, folder, tmp_path):
    for well in ("A1", "B2"):
        shutil.copytree(folder, tmp_path / "plate" / well)
    written = siamjax.predict(cells, tmp_path / "plate", tmp_path / "out")
    assert len(set(written)) == 19 and tmp_path / "out/B2/a_labels.tif" in written


def test_a_long_stack_needs_no_more_memory_than_a_short_one(cells, tmp_path):
    peaks = []
    for count in (20, 20, 200):  # The first compiles.
        tifffile.imwrite(path := tmp_path / f"{len(peaks)}.tif", np.tile(IMAGE, (count, 1, 1)))
        tracemalloc.start()
        siamjax.predict(cells, path, tmp_path)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 180 * IMAGE.size


def test_membranes_give_objects_too(model, movie):
    assert f1(model.segment(movie[0][4]), movie[1][4]) > 0.6


def instances(images, labels, **options):
    source = Collection(read_pairs(images, labels))
    return build_instances(source, previous=source.predecessors(sequence=False), **options)[0]


def test_the_scale_comes_from_the_objects_and_empty_frames_are_unlabelled():
    images, ids = (np.stack([x, x]).repeat(3, 1).repeat(3, 2)[:, :-2] for x in (IMAGE, IDS))
    ids[0] = 0
    dataset = instances(images, ids, diameter=22)
    assert (dataset.meaning.binning, dataset.train) == (3, (1,))
    assert dataset.frames[1].shape[:2] == dataset.labels[1].shape == IDS.shape


def test_unlabelled_cells_are_not_taught_as_background():
    image, ids = loose_cells(count=30, size=320, diameter=22)
    few = ids * (ids % 5 == 0)
    known = plain_background(scale_frame(image[..., None], (1, 99.9)), few, 22)
    assert known[few > 0].all()
    assert known[(ids > 0) & (few == 0)].mean() < 0.02 < 0.5 < known[ids == 0].mean()


def test_debris_that_reaches_beyond_the_unlabelled_border_stays_background():
    inner = [(x, y, 30) for x in (70, 110, 150, 190) for y in (80, 130, 180)]
    (image,), (ids,) = moving_cells(np.array([[*inner, (80, 0, 30), (160, 22, 30)]]), size=256)
    source = Collection(read_pairs(image, ids * (ids <= 12)))
    dataset, census = build_instances(source, previous=[0], diameter=32)
    assert census.margin > 20
    known = without_margin(dataset, census.margin).weights[0]
    assert known[ids == 13].mean() < 0.01 < 0.95 < known[ids == 14].mean()


def test_a_set_too_large_for_the_device_comes_in_turns(monkeypatch):
    monkeypatch.setattr(feed, "_WHOLE_BYTES", 0)
    monkeypatch.setattr(feed, "_TURN_PIXELS", 0)
    ids = np.zeros((9, 40, 40), int)
    for index, frame in enumerate(ids):
        frame[2 : 6 + index, 2:6] = 1
    dataset = instances(ids, ids, diameter=32, val_frames=(0,))
    first, second = (
        feed.make_feed(dataset, frames=1, patch_size=8, steps=100, seed=1) for _ in range(2)
    )
    turns = [first(step).labels.sum(axis=(1, 2)) // 4 - 4 for step in (0, 1, 50)]
    assert turns[0].tolist() == turns[1].tolist() and len(turns[0]) == 4
    assert sorted(np.concatenate(turns[1:])) == list(range(1, 9))
    np.testing.assert_array_equal(second(50).centres, first(50).centres)


def test_a_time_lapse_with_a_few_rois_trains_the_two_frame_model(tmp_path):
    movie = np.stack([np.roll(IMAGE, shift, 1) for shift in (-3, 0, 3)]).repeat(2, 1).repeat(2, 2)
    rois = [
        roifile.ImagejRoi.frompoints([(x, 9), (x + 50, 9), (x + 50, 60), (x, 60)]) for x in (9, 99)
    ]
    for roi in rois:
        roi.position = 2
    roifile.roiwrite(tmp_path / "RoiSet.zip", rois, name=["a", "b"])
    config = siamjax.load_config("cells")
    config.model.update(name="siamunet", widths=(4, 4))
    config.train.update(steps=2, batch_size=1, patch_size=32)
    config.data.partial = True
    model = siamjax.train(config, tmp_path / "run", images=movie, labels=tmp_path / "RoiSet.zip")
    assert model.takes_pairs and model.meaning.binning == 2
    assert not np.allclose(model.predict(movie)[1], model.predict(movie[1]))
