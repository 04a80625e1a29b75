import collections
import json

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from scipy import ndimage

from siamjax import InputError, evaluate
from siamjax.cli import main
from siamjax.metrics import contour_accuracy


def test_j_and_f_equal_the_official_programs(real_data):
    folder, cases = real_data / "metric-cases", collections.defaultdict(dict)
    for row in json.loads((folder / "expected.json").read_bytes()):
        if row["metric"].startswith("davis_"):
            cases[row["files"]["pred"], row["files"]["truth"]][row["metric"]] = row["value"]
    assert len(cases) == 12
    for files, expected in cases.items():
        found = evaluate(*(folder / file for file in files), list(expected))
        for name, value in expected.items():
            np.testing.assert_allclose(found[name], value, atol=1e-9, err_msg=f"{files} {name}")


@given(arrays(bool, st.tuples(st.just(2), st.integers(1, 9), st.integers(1, 9))))
def test_f_equals_dilating_the_boundaries(masks):
    def boundary(mask):
        windows = (mask[r : r + 2, c : c + 2] for r, c in np.ndindex(mask.shape))
        return np.reshape([window.min() != window.max() for window in windows], mask.shape)

    ours, theirs = map(boundary, masks)
    expected = float(ours.any() == theirs.any())
    if ours.any() and theirs.any():
        p, r = ndimage.binary_dilation(theirs)[ours], ndimage.binary_dilation(ours)[theirs]
        expected = 2 / (1 / p.mean() + 1 / r.mean()) if p.any() else 0
    assert contour_accuracy(*masks) == pytest.approx(expected)


def bars(*widths, value=1):
    return np.array([[np.arange(20) < width] * 10 for width in widths], np.uint8) * np.uint8(value)


def test_the_first_and_last_frames_do_not_count_and_values_do_not_matter():
    truth = bars(10, 10, 10, 10, value=255)
    expected = {"davis_j_mean": 0.65, "davis_j_recall": 0.5, "davis_j_decay": 0.3}
    expected |= {
        "video_recall": 0.65,
        "video_precision": 1,
        "video_fpr": 0,
        "video_accuracy": 0.825,
    }
    for predicted in (bars(0, 8, 5, 0), bars(0, 8, 5, 0, value=255), bars(0, 8, 5, 0) * 0.9):
        assert evaluate(predicted, truth, list(expected)) == pytest.approx(expected)


def test_each_id_is_an_object_and_255_beside_them_is_background():
    truth = bars(4, 4, 4) + bars(8, 8, 8)
    truth[..., 18:] = 255
    name = "davis_j_mean_per_object"
    assert evaluate(bars(2, 2, 2) + bars(8, 8, 8), truth, name)[name] == pytest.approx([4 / 6, 0.5])
    assert evaluate(truth * (truth == 1), truth, name)[name] == [1, 0]
    assert evaluate(truth * (truth == 1), truth, name, label=2)[name] == [0]


def test_the_background_need_not_be_0():
    for truth in (
        bars(4, 4, 4) + 1,
        np.pad(np.zeros((3, 8, 4), int), ((0, 0), (1, 1), (1, 15)), constant_values=255),
    ):
        predicted = (truth == truth[0, 5, 2]) * np.uint8(255)
        assert evaluate(predicted, truth, "davis_j_mean") == {"davis_j_mean": 1}


def test_a_set_is_scored_video_by_video(tmp_path, capsys, refused):
    for video, width in (("a", 10), ("b", 5), ("for-training", None)):
        for index in range(4):
            places = {"set/JPEGImages/480p": 0, "set/Annotations/480p": 10, "out": width}
            for folder, own in places.items():
                if own is not None:
                    (tmp_path / folder / video).mkdir(parents=True, exist_ok=True)
                    Image.fromarray(bars(own)[0]).save(tmp_path / folder / video / f"{index}.png")
    words = ["evaluate", str(tmp_path / "out"), str(tmp_path / "set"), "--metrics=davis"]
    assert main([*words, "--per-video"]) == 0
    out, err = capsys.readouterr()
    table = [line.split()[:2] for line in out.splitlines()]
    assert table == [["video", "davis_j_mean"], ["a", "1.0000"], ["b", "0.5000"]]
    assert "1 video(s) have no prediction: for-training" in err
    assert main([*words, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["davis_j_mean"] == 0.75
    (tmp_path / "out/b/2.png").unlink()
    assert "2.png has no partner" in refused(*words)
    (tmp_path / "set/Annotations/480p/b/2.png").unlink()
    assert "Frames are missing between" in refused(*words)


def test_what_is_no_video_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", bars(5)[0])
    with pytest.raises(InputError, match="fewer than 3"):
        evaluate(tmp_path / "a.tif", tmp_path / "a.tif", "davis")
    with pytest.raises(InputError, match="marks no object"):
        evaluate(bars(1, 1, 1), bars(0, 1, 1), "davis")
    with pytest.raises(InputError, match="--label=2 is no object"):
        evaluate(bars(1, 1, 1), bars(1, 1, 1), "davis", label=2)
    with pytest.raises(InputError, match="Leave out --frames"):
        evaluate(bars(1, 1, 1), bars(1, 1, 1), "davis", frames=[1])
    with pytest.raises(InputError, match="--metrics=davis"):
        evaluate(bars(1, 1, 1), bars(1, 1, 1), "jaccard", per_video=True)
