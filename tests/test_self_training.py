"""Annotations and traces as labels, on synthetic cells and simulated clicks."""

import json
import shutil

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import siamjax
from siamjax.api.plans import plan_training
from siamjax.cli import main
from siamjax.data.cells import build_cells, find_cells
from siamjax.data.collection import Collection
from siamjax.data.instances import build_instances
from siamjax.exports.contours import rings_by_id
from siamjax.io.annotations import FILE, Change, Edit, Header, Mark, read_annotations
from siamjax.io.pairs import read_pairs
from siamjax.synthetic import loose_cells, moving_cells

IMAGES, IDS = map(np.stack, zip(*(loose_cells(seed=seed) for seed in (11, 12, 13)), strict=True))
TINY = {"model.widths": (8, 16), "train.steps": 100, "train.patch_size": 48, "train.batch_size": 4}
TINY |= {"model.stem": 1, "augment.elastic": "none", "optimizer.learning_rate": 0.03}
FLAGS = ["--config=cells", *(f"--config.{key}={value}" for key, value in TINY.items())]


def marks(ids, status="ok"):
    return [Mark(id, "traced", rings, status) for id, rings in rings_by_id(ids).items()]


def annotate(folder, frames, images=IMAGES, **reading):
    """A record of `frames`, each its marks and whether it is complete, on one stack."""
    tifffile.imwrite(folder / "movie.tif", images, photometric="minisblack")
    changes = [
        Change("movie.tif", n, IDS.shape, put, (), done) for n, (put, done) in frames.items()
    ]
    (work := folder / "work").mkdir(exist_ok=True)
    header = Header("../movie.tif", **reading)
    (work / FILE).write_bytes(header.line() + Edit("", tuple(changes)).line())
    return work


def taught(folder, frames):
    source = Collection(read_pairs(folder / "movie.tif", annotate(folder, frames)))
    return build_instances(source, previous=[0, 1, 2], diameter=32, percentiles=(1, 99.9))[0]


def test_only_complete_frames_teach_all_else_as_background(tmp_path):
    some = IDS[1] * (IDS[1] % 2)
    data = taught(tmp_path, {0: (marks(IDS[0]), True), 1: (marks(some), False)})
    assert data.train == (0, 1)
    assert (
        siamjax.inspect(tmp_path / "movie.tif", tmp_path / "work")["labels"]["labelled_frames"] == 2
    )
    np.testing.assert_array_equal(data.labels[1] > 0, some > 0)
    assert data.weights[0].all()
    assert data.weights[1][some > 0].all()
    unclicked = (IDS[1] > 0) & ~ndimage.binary_dilation(some > 0, iterations=2)
    assert data.weights[1][unclicked].mean() < 0.01
    assert data.weights[1][IDS[1] == 0].mean() > 0.3


def test_flagged_traces_and_their_cells_are_not_taught_even_in_a_complete_frame(tmp_path):
    cut, missed = sorted(find_cells(IDS[0]), key=lambda cell: -cell.mask.sum())[:2]
    good = IDS[0] * ~np.isin(IDS[0], (cut.id, missed.id))
    half = IDS[0] * (IDS[0] == cut.id) * (np.arange(192) < cut.centre[1])
    failed = Mark(missed.id, "traced", [], "missed", click=missed.outline[0, ::-1].tolist())
    put = [*marks(good), *marks(half, "uncertain"), failed]
    data = taught(tmp_path, {0: (put, True)})
    np.testing.assert_array_equal(data.labels[0] > 0, good > 0)
    assert not data.weights[0][half > 0].any()
    rest = (IDS[0] > 0) & ~ndimage.binary_dilation(good > 0, iterations=2)
    assert data.weights[0][rest].mean() < 0.05
    assert data.weights[0][IDS[0] == 0].mean() > 0.8
    cells = build_cells(data.source).cells
    assert sum(cell.mask.sum() for cell in cells) == np.count_nonzero(good)


def test_an_empty_frame_trains_only_if_complete_and_each_flag_changes_the_fingerprint(tmp_path):
    first, doubted = (marks(IDS[0]), False), marks((IDS[0] == 0) * 99, "leaking")
    plain, empty, complete, flagged = (
        taught(tmp_path, frames)
        for frames in (
            {0: first, 1: (doubted, False)},
            {0: first, 2: ([], True)},
            {0: (first[0], True)},
            {0: (first[0] + doubted, True)},
        )
    )
    assert (plain.train, empty.train) == ((0,), (0, 2))
    assert len({data.fingerprint for data in (plain, empty, complete, flagged)}) == 4


def test_the_record_tells_train_its_images_and_how_to_read_them(tmp_path):
    two = np.stack([IMAGES * 0, IMAGES], axis=1)
    work = annotate(tmp_path, {1: (marks(IDS[1]), False)}, two, axes="TCYX", channel=1)
    small = ["model.widths=(4,4)", "train.patch_size=16", "train.steps=1", "trace.views=1"]
    words = ["train", "--config=tracer", f"--labels={work}", f"--workdir={tmp_path / 'run'}"]
    for _ in range(2):  # The second finds the same experiment.
        assert main([*words, *(f"--config.{setting}" for setting in small)]) == 0
    record = json.loads((tmp_path / "run/run.json").read_bytes())
    assert (record["config"]["data"]["channel"], record["data"]["train_frames"]) == (1, [1])


def test_annotations_that_cannot_be_trained_on_are_refused(tmp_path, refused):
    words = ["train", f"--labels={tmp_path / 'work'}", f"--workdir={tmp_path / 'run'}"]
    annotate(tmp_path, {})
    assert "no outlines yet" in refused(*words, "--config=cells")
    annotate(tmp_path, {0: (marks(IDS[0], "uncertain"), True)})
    assert "no outline that is not flagged" in refused(*words, "--config=tracer")
    assert "--config=cells" in refused(*words, "--config=membranes")
    shutil.copy(tmp_path / "movie.tif", other := tmp_path / "other.tif")
    assert "such as movie.tif" in refused(*words, "--config=cells", f"--images={other}")
    (namesake := tmp_path / "day2/movie.tif").parent.mkdir()
    tifffile.imwrite(namesake, IMAGES[::-1], photometric="minisblack")
    assert "which was annotated" in refused(*words, "--config=cells", f"--images={namesake}")
    annotate(tmp_path, {0: (marks(IDS[0]), True)}, IMAGES[:, :100])
    assert "(3, 192, 192) when it was annotated" in refused(*words, "--config=cells")
    assert not (tmp_path / "run").exists()


@pytest.fixture
def clicked(tmp_path, tracer_run):
    """The command for a folder with a click on every cell, and a stray one; those of each image."""
    (tmp_path / "in").mkdir()
    clicks, rows = [], ["image,x,y"]
    for index, (image, ids) in enumerate(zip(IMAGES, IDS, strict=True)):
        tifffile.imwrite(tmp_path / f"in/{index}.tif", image)
        empty = np.unravel_index(ndimage.distance_transform_edt(ids == 0).argmax(), ids.shape)
        clicks.append(np.round([*(cell.centre for cell in find_cells(ids)), empty])[:, ::-1])
        rows += [f"{index}.tif,{x},{y}" for x, y in clicks[-1]]
    (tmp_path / "clicks.csv").write_text("\n".join(rows))
    paths = {"images": "in", "clicks": "clicks.csv", "workdir": "run", "tracer": tracer_run}
    return ["train", *FLAGS, *(f"--{name}={tmp_path / to}" for name, to in paths.items())], clicks


def test_clicks_train_a_model_that_needs_none(clicked, tracer, tmp_path, refused):
    words, clicks = clicked
    assert main([*words, "--complete=0,2"]) == 0
    frames = read_annotations(tmp_path / "run/traces").frames
    assert [frame.complete for _, frame in sorted(frames.items())] == [True, False, True]
    for index, (image, own) in enumerate(zip(IMAGES, clicks, strict=True)):
        labels, traces = tracer.outline(image, own)
        trusted = [trace.label for trace in traces if trace.status == "ok"]
        assert len(trusted) < len(own)
        kept = frames[f"{index}.tif", 0].labels()
        np.testing.assert_array_equal(kept, labels * np.isin(labels, trusted))
    image, truth = loose_cells(seed=14)
    found = siamjax.load(tmp_path / "run").segment(image)
    assert siamjax.evaluate(found, truth, "jaccard")["jaccard"] > 0.8
    assert main(["train", f"--workdir={tmp_path / 'run'}"]) == 0  # It reads the kept traces.
    assert "other images or labels" in refused(*words, "--complete")


def test_traced_labels_do_not_teach_unclicked_cells_as_background(tracer, tmp_path):
    tifffile.imwrite(image := tmp_path / "a.tif", IMAGES[0])
    rows = (f"{cell.centre[1]:.0f},{cell.centre[0]:.0f}" for cell in find_cells(IDS[0])[::2])
    (table := tmp_path / "clicks.csv").write_text("\n".join(["x,y", *rows]))
    traced, *_ = siamjax.trace(tracer, image, table, tmp_path / "out")
    plan = plan_training(siamjax.load_config("cells"), read_pairs(image, traced), tmp_path, print)
    unclicked = (IDS[0] > 0) & (tifffile.imread(traced) == 0)
    assert plan.dataset.weights[0][unclicked].mean() < 0.2 < plan.dataset.weights[0].mean()


def test_annotations_of_other_videos_stay_out_of_training(tmp_path):
    work = annotate(tmp_path, {0: (marks(IDS[0]), True)})
    assert len(read_pairs(tmp_path / "movie.tif", work, videos=["movie"])) == 1
    with pytest.raises(siamjax.InputError, match="no frames of the video"):
        read_pairs(tmp_path / "movie.tif", work, videos=["other"])


def test_wrong_options_for_self_training_are_refused(clicked, tmp_path, refused):
    words, _ = clicked
    assert "no --labels" in refused(*words, f"--labels={tmp_path}")
    assert "Give both" in refused(*words[:-1])
    assert "[3], but there are 3 frames" in refused(*words, "--complete=3")
    assert "--complete" in refused(*words, "--complete=some")
    assert "learns classes" in refused(*words, "--config=membranes")
    assert "Every trace is flagged" in refused(*words[:-1], f"--tracer={strict(words, tmp_path)}")
    assert not (tmp_path / "run").exists()


def strict(words, folder):
    """A copy of the command's tracer that trusts nothing."""
    run = shutil.copytree(words[-1].partition("=")[2], folder / "strict")
    record = json.loads((run / "run.json").read_bytes())
    record["config"]["trace"]["min_confidence"] = 1.0
    (run / "run.json").write_text(json.dumps(record))
    return run


def test_python_self_trains_on_a_followed_array(tracer, tmp_path, monkeypatch):
    paths = np.array([[(30 + 5 * t, 30, 30), (70, 70 - 2 * t, 30)] for t in range(4)])
    movie, ids = moving_cells(paths, size=96)
    given = {}
    monkeypatch.setattr("siamjax.api.self_training.train", lambda *_, **more: given.update(more))
    clicks = [(30, 30, 0), (70, 70, 0)]
    options = {"tracer": tracer, "images": movie, "clicks": clicks, "follow": True}
    siamjax.self_train("cells", tmp_path, complete=True, **options)
    source = Collection(read_pairs(given["images"], given["labels"]))
    assert [frame.complete for frame in source.marked.values()] == [True, False, False, False]
    assert siamjax.evaluate(np.stack(source.masks), ids, "ctc_seg")["ctc_seg"] > 0.85
