import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

import siamjax
from siamjax import InputError
from siamjax.cli import main
from siamjax.io.pairs import read_pairs
from siamjax.io.read import list_images
from siamjax.io.videos import first_labels, mask_files, read_videos, require_all_frames
from siamjax.propagation.first_mask import FirstMask, the_object
from siamjax.propagation.views import View
from siamjax.synthetic import moving_cells

SMALL = ["model.widths=(8,12,16)", "train.patch_size=32", "optimizer.learning_rate=0.02"]
SMALL = [f"--config.{s}" for s in (*SMALL, "video.first_steps=150", "train.steps=150")]
FRAMES = 10


@pytest.fixture(scope="module")
def video():
    """The first cell crosses the frame and grows, past a second that looks the same."""
    paths = np.linspace([(20, 30, 18), (50, 62, 20)], [(70, 38, 26), (46, 66, 20)], FRAMES)
    images, ids = moving_cells(paths, size=96)
    return images[:, :80], ids[:, :80]


@pytest.fixture
def davis(video, tmp_path):
    root, (images, ids) = tmp_path / "DAVIS", video
    for name, turn in (("east", 1), ("west", -1)):
        for kind, frames in (("JPEGImages", images), ("Annotations", (ids == 1) * np.uint8(255))):
            (folder := root / kind / "480p" / name).mkdir(parents=True)
            for index, frame in enumerate(frames[..., ::turn]):
                if kind == "JPEGImages":
                    colour = np.dstack([frame, frame, 255 - frame])
                    Image.fromarray(colour).save(folder / f"{index:05d}.jpg", quality=95)
                else:
                    Image.fromarray(frame).save(folder / f"{index:05d}.png")
    (lists := root / "ImageSets/480p").mkdir(parents=True)
    (lists / "train.txt").write_text("west\n")
    (lists / "val.txt").write_text(
        "/JPEGImages/480p/east/00000.jpg /Annotations/480p/east/0.png \n"
    )
    return root


def jaccard(found, truth):
    return min((a & b).sum() / (a | b).sum() for a, b in zip(found, truth, strict=True))


def test_one_of_two_like_cells_is_followed_by_each_interface(video, tmp_path, refused):
    images, ids = video
    tifffile.imwrite(movie := tmp_path / "movie.tif", images.astype(np.uint16) * 16 + 100)
    Image.fromarray(ids[0] * 300).save(mask := tmp_path / "first.png")
    options = [f"--labels={mask}", *SMALL, "--label=300"]
    assert main(["propagate", str(movie), f"--out={tmp_path}/a", *options]) == 0
    found = tifffile.imread(tmp_path / "a/movie_labels.tif")
    np.testing.assert_array_equal(found[0], (ids[0] == 1) * 300)
    assert jaccard(found == 300, ids == 1) > 0.75

    other = f"--out={tmp_path}/a", *options, "--label=600"
    assert "could replace" in refused("propagate", movie, *other)

    run = tmp_path / "run"
    assert main(["train", "--config=video", f"--images={movie}", f"--workdir={run}", *options]) == 0
    assert main(["predict", str(run), str(movie), f"--out={tmp_path}/b"]) == 0
    model, pixels = siamjax.load(run), tifffile.imread(movie)
    np.testing.assert_array_equal(
        tifffile.imread(tmp_path / "b/movie_prob.tif"), model.predict(pixels)
    )
    assert jaccard(tifffile.imread(tmp_path / "b/movie_labels.tif") == 300, ids == 1) > 0.75
    brighter = np.concatenate([pixels[:1], pixels[1:] * 4 + 9000])
    assert jaccard(model.segment(brighter) == 300, ids == 1) > 0.7
    dropped = model.segment(np.insert(pixels, 4, 4000, axis=0)) == 300
    assert not dropped[4].any() and jaccard(np.delete(dropped, 4, axis=0), ids == 1) > 0.75
    tifffile.imwrite(movie, pixels[1:])
    assert "has no first mask" in refused("predict", run, movie, f"--out={tmp_path}/c")


def test_the_thesis_protocol_at_another_size_reads_no_later_mask(davis, tmp_path, refused):
    tiny = ["model.widths=(8,12)", "model.dropout=0", "data.size=(40,48)", "train.steps=2"]
    run, flags = tmp_path / "run", [f"--config.{s}" for s in (*tiny, "optimizer.name=adamw")]
    assert main(["--config=davis_siamunet", f"--images={davis}", f"--workdir={run}", *flags]) == 0
    assert len(siamjax.checkpoints.Run(run).record()["data"]["train_frames"]) == FRAMES
    colour = np.asarray(Image.open(davis / "JPEGImages/480p/east/00003.jpg"))
    assert siamjax.load(run).predict(colour).shape == (80, 96)

    truth = shutil.copytree(davis, tmp_path / "truth")
    for later in sorted(davis.glob("Annotations/480p/east/*"))[1:]:
        later.write_bytes(b"no image")
    written = siamjax.propagate(davis, out := tmp_path / "out", init=run, steps=(300, 0))
    names = [f"{steps}-steps/east/{n:05d}.png" for steps in (0, 300) for n in range(FRAMES)]
    assert written == [out / name for name in names]
    before, after = (siamjax.evaluate(out / f"{n}-steps", truth, "davis") for n in (0, 300))
    # It cannot tell the two cells apart, which halves its score. Marking all would give 0.05.
    assert after["davis_j_mean"] > max(before["davis_j_mean"], 0.15)

    times = [path.stat().st_mtime_ns for path in written]
    siamjax.propagate(davis, out, init=run, steps=(0, 300))
    assert [path.stat().st_mtime_ns for path in written] == times
    words = "propagate", davis, f"--init={run}", f"--out={davis}/Annotations/480p"
    assert "could replace" in refused(*words)


def test_without_a_train_list_the_videos_of_val_stay_out_of_training(davis):
    (davis / "ImageSets/480p/train.txt").unlink()
    pairs = read_pairs(davis, videos=["train"])
    assert {Path(image.name).parent.name for image, _ in pairs} == {"west"}


def blank(path, value=0, shape=(80, 96)):
    Image.fromarray(np.full(shape, value, np.uint8)).save(path)


MASK, FRAME = "Annotations/480p/east/00000.png", "JPEGImages/480p/east/0000{}.jpg"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda root: (root / MASK).unlink(), "east has no first mask"),
        (lambda root: shutil.rmtree(root / "Annotations"), "has no first mask"),
        (lambda root: blank(root / MASK), "00000.png, is empty"),
        (lambda root: blank(root / MASK, 255), "covers the whole frame"),
        (lambda root: blank(root / MASK, shape=(9, 9)), "(1, 9, 9), but the video"),
        (lambda root: (root / FRAME.format(4)).unlink(), "00003.jpg and 00005.jpg"),
        (lambda root: (root / FRAME.format(0)).unlink(), "Frames are missing in"),
        (lambda root: (root / FRAME.format(9)).unlink(), "Frames are missing in"),
        (lambda root: blank(root / FRAME.format(4), shape=(9, 9, 3)), "Save all alike"),
        (
            lambda root: shutil.rmtree(root / "JPEGImages/480p/east"),
            "no frames of the video(s) east",
        ),
    ],
)
def test_a_broken_video_is_named_and_nothing_is_written(damage, cause, davis, tmp_path, refused):
    damage(davis)
    assert cause in refused("propagate", davis, f"--out={tmp_path}/out")
    assert not (tmp_path / "out").exists()


def test_other_mistakes_are_named(davis, video, run, tmp_path, refused):
    frames, out = davis / "JPEGImages/480p/east", f"--out={tmp_path}/out"
    assert "--labels=FILE" in refused("propagate", frames, out)
    assert "two frames or more" in refused("propagate", frames / "00000.jpg", out)
    assert "is one mask" in refused("propagate", frames.parent, f"--labels={davis / MASK}", out)
    assert "one class from the background" in refused("propagate", davis, f"--init={run}", out)
    assert "--steps must be 1" in refused("propagate", davis, "--steps=0", out)
    assert "holds 2 videos" in refused(
        "--config=video", f"--images={davis}", f"--workdir={out[6:]}"
    )
    with pytest.raises(InputError, match=r"objects 1, 2\. Choose one"):
        siamjax.train("video", tmp_path / "run", images=video[0], labels=video[1])


def test_frames_may_be_numbered_in_even_steps_or_dated(tmp_path):
    def check(*names):
        require_all_frames([tmp_path / f"{name}.tif" for name in names])

    check("w1_t0", "w1_t5", "w1_t10")
    check("12h58", "12h59", "13h00")
    check("img_120000", "img_120030", "img_120100")
    with pytest.raises(InputError, match=r"missing between .*t5.tif and w1_t15"):
        check("w1_t0", "w1_t5", "w1_t15")
    with pytest.raises(InputError, match="same frame number"):
        check("t1", "t2", "t02")
    with pytest.raises(InputError, match=r"overview.tif is not named as the frames"):
        check("overview", "t1", "t2")
    with pytest.raises(InputError, match="several series"):
        check("pos1_t0", "pos1_t1", "pos1_t2", "pos2_t0", "pos2_t1")


@pytest.mark.parametrize(
    ("frame", "mask", "labels"),
    [
        ("in/t{}.tif", "in/a mask.png", "in/a mask.png"),
        ("in/t{}.tif", "in/t0_mask.png", "in"),
        ("in/01/t00{}.tif", "in/01_GT/SEG/man_seg000.tif", None),
        ("in/01/t00{}.tif", "in/01_GT/SEG/man_seg001.tif", "in/01_GT/SEG/man_seg001.tif"),
    ],
)
def test_the_first_mask_is_found_where_users_keep_it(frame, mask, labels, video, tmp_path):
    frames, (images, ids) = [tmp_path / frame.format(n) for n in range(3)], video
    for path, array in zip([tmp_path / mask, *frames], [ids[0] != 1, *images], strict=False):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(array).save(path)
    given, source = labels and tmp_path / labels, tmp_path / "in"
    (found,) = read_videos(list_images(source), mask=given.name if given else "")
    assert found.files == frames
    if "001" in mask:
        with pytest.raises(InputError, match="that of a later frame"):
            mask_files([found], source, given)
        return
    (file,) = mask_files([found], source, given)
    own, value = the_object(*first_labels(found, file), None)
    assert (own == (ids[0] == 1)).all() and value == 255  # Though it is black on white


@given(arrays(bool, st.tuples(st.integers(1, 6), st.integers(1, 6))))
def test_a_run_keeps_its_first_mask_exactly(mask):
    frame = np.zeros((*mask.shape, 1))
    np.testing.assert_array_equal(FirstMask.of(frame, mask, 1).mask_of(frame, ""), mask)


@given(st.integers(-15, 25), st.integers(-15, 35), st.integers(24, 70), st.sampled_from([32, 96]))
def test_a_view_reads_and_writes_the_same_places(top, left, side, size):
    view, (rows, cols) = View(top, left, side, size), np.indices((40, 50), np.float32)
    ramp, box = rows + 2 * cols, view.within(rows.shape)
    down, across = (np.indices((size, size)) + 0.5) * side / size - 0.5
    inner = np.s_[3:-3, 3:-3]  # The outermost pixels blend with what lies beyond.
    expected = top + down + 2 * (left + across)
    np.testing.assert_allclose(view.cut(ramp)[box][inner], expected[box][inner], atol=0.35)
    own = np.s_[max(top, 0) : top + side, max(left, 0) : left + side]
    pasted = view.paste(expected, ramp.shape)
    np.testing.assert_allclose(pasted[own][inner], ramp[own][inner], atol=0.35)
    pasted[own] = 0
    assert not pasted.any()
