import collections
import json

import jax
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import siamjax
from siamjax import InputError
from siamjax.metrics import confusion, isbi_scores, pixel_scores, thin_borders


def official_rows(folder, prefix):
    rows = json.loads((folder / "expected.json").read_bytes())
    return [row for row in rows if row["metric"].startswith(prefix)]


def test_isbi_scores_equal_the_official_values(real_data):
    folder, cases = real_data / "metric-cases", collections.defaultdict(dict)
    for row in official_rows(folder, "v_"):
        cases[row["files"]["pred"], row["files"]["truth"]][row["metric"]] = row["value"]
    assert len(cases) == 25
    for (prediction, truth), expected in cases.items():
        scores = siamjax.evaluate(folder / prediction, folder / truth, list(expected))
        for name, value in expected.items():
            assert scores[name] == pytest.approx(value, abs=1e-9, rel=0), (prediction, name)


def test_thinning_equals_the_official_images(real_data):
    folder = real_data / "metric-cases"
    rows = official_rows(folder, "thinned_labels")
    assert rows
    for row in rows:
        ours = thin_borders(tifffile.imread(folder / row["files"]["pred"]) > 0.5)
        theirs = tifffile.imread(folder / row["value"])
        np.testing.assert_array_equal(ours == 0, theirs == 0)
        assert len(set(zip(ours.flat, theirs.flat, strict=True))) == len(np.unique(theirs))


def thin_with_a_queue(cells):
    """The definition, one pixel at a time."""
    labels, (height, width) = ndimage.label(cells)[0], cells.shape
    if not cells.any():
        return np.ones_like(labels)

    def around(y, x):
        places = [(y, x - 1), (y - 1, x), (y, x + 1), (y + 1, x)]
        return [(j, i) for j, i in places if 0 <= j < height and 0 <= i < width]

    border = [(y, x) for x in range(width) for y in range(height) if not cells[y, x]]
    queue = [pixel for pixel in border if any(cells[other] for other in around(*pixel))]
    seen = set(queue)
    for pixel in queue:
        found = {labels[other] for other in around(*pixel)} - {0}
        labels[pixel] = found.pop() if len(found) == 1 else 0
        fresh = [other for other in around(*pixel) if not cells[other] and other not in seen]
        seen.update(fresh)
        queue.extend(fresh)
    return labels


@settings(max_examples=150)
@given(
    shape=st.tuples(st.integers(1, 30), st.integers(1, 30)),
    smoothness=st.floats(0, 2),
    share=st.floats(0, 1),
    seed=st.integers(0, 999),
)
def test_thinning_equals_the_queue(shape, smoothness, share, seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).random(shape), smoothness)
    cells = noise > np.quantile(noise, share)
    np.testing.assert_array_equal(thin_borders(cells), thin_with_a_queue(cells))


def test_a_merge_and_a_split_show_in_their_own_parts():
    truth = np.array([[1, 1, 1, 0, 1, 1, 1, 0, 1, 1, 1]])
    merged = isbi_scores(np.array([[1, 1, 1, 1, 1, 1, 1, 0, 1, 1, 1]]), truth)
    assert merged["v_rand_thin_split"] == merged["v_info_thin_split"] == pytest.approx(1)
    assert merged["v_rand_thin_merge"] == pytest.approx(27 / 45)
    assert merged["v_rand_thin"] == pytest.approx(2 * 27 / (27 + 45))
    assert merged["v_info_thin_merge"] == pytest.approx(1 - 2 / 3 * np.log(2) / np.log(3))
    split = isbi_scores(np.array([[1, 0, 1, 0, 1, 1, 1, 0, 1, 1, 1]]), truth)
    assert split["v_rand_thin_merge"] == split["v_info_thin_merge"] == pytest.approx(1)
    assert split["v_rand_thin_split"] == pytest.approx(21 / 27)


def test_a_stack_shares_one_threshold_but_slices_alone_do_not(movie):
    truth = np.stack([movie[1][0]] * 2)
    prediction = np.stack([(truth[0] > 0) * 0.25, 0.65 + (truth[1] > 0) * 0.25])
    scores, perfect = isbi_scores(prediction, truth), isbi_scores(truth[0] / 255, truth[0])
    assert scores["v_rand_thin_per_slice"] == [perfect["v_rand_thin"]] * 2
    assert scores["v_rand_thin"] < 0.7 < 0.99 < scores["v_rand_thin_slice_mean"]


def test_pixel_scores_by_hand_and_under_jit():
    truth = np.repeat([True, False, True, False], [4, 1, 2, 13])
    predicted = np.repeat([True, False], [5, 15])
    expected = {
        "pixel_error": 3 / 20,
        "accuracy": 17 / 20,
        "jaccard": 4 / 7,
        "dice": 8 / 11,
        "f1": 8 / 11,
        "precision": 4 / 5,
        "recall": 4 / 6,
        "fpr": 1 / 14,
    }
    assert siamjax.evaluate(predicted[None] * 0.6, truth[None] * 255) == pytest.approx(expected)
    batched = jax.jit(jax.vmap(lambda p, t: pixel_scores(confusion(p, t))))
    scores = batched(predicted[None], truth[None])
    assert {name: float(value[0]) for name, value in scores.items()} == pytest.approx(expected)


def test_empty_masks():
    empty, full, names = np.zeros((3, 3)), np.ones((3, 3)), "jaccard,dice,precision,recall"
    assert set(siamjax.evaluate(empty, empty, names).values()) == {1}
    assert set(siamjax.evaluate(empty, full, names).values()) == {0}
    assert set(siamjax.evaluate(full, empty, names).values()) == {0}


def test_membranes_may_be_either_value(movie):
    truth = movie[1]
    prediction = ndimage.gaussian_filter(truth / np.float32(255), (0, 1.5, 1.5))
    usual = siamjax.evaluate(prediction, truth, "v_rand_thin,v_info_thin")
    assert siamjax.evaluate(1 - prediction, 255 - truth, list(usual)) == pytest.approx(usual)
    literal = siamjax.evaluate(1 - prediction, 255 - truth, list(usual), membrane="background")
    assert literal != pytest.approx(usual)


def test_frames_labels_and_ignored_pixels():
    truth = np.array([[[1, 1, 2, 9]], [[1, 2, 2, 2]]])
    predicted = np.array([[[1, 2, 2, 2]], [[1, 1, 1, 2]]])

    def jaccard(**options):
        return siamjax.evaluate(predicted, truth, "jaccard", **options)["jaccard"]

    assert jaccard(ignore_label=9) == jaccard(ignore_label=9, label=2) == 2 / 5
    assert jaccard(label=2, frames=[0]) == 1 / 3
    assert jaccard(label=1, frames=[1]) == 1 / 3


def test_inputs_that_would_give_a_wrong_score_are_refused(movie):
    images, truth = movie
    for prediction, true, cause in [
        (images, truth, "grey picture"),
        (images * np.uint16(257), truth, "grey picture"),
        (truth, images, "grey picture"),
        (images / 100, truth, "from 0 to 1"),
        (truth, images / 255, "whole numbers"),
        (truth * np.nan, truth, "NaN"),
        (truth[:, 1:], truth, r"\(5, 63, 64\).*\(5, 64, 64\)"),
    ]:
        with pytest.raises(InputError, match=cause):
            siamjax.evaluate(prediction, true)


@pytest.mark.parametrize("true", [(0, 1), (0, 255), (1, 2)])
@pytest.mark.parametrize("predicted", [(0, 1), (0, 255), (1, 2), (0.1, 0.9), (False, True)])
def test_any_two_values_mean_the_same(true, predicted):
    prediction, truth = np.take(predicted, [[0, 0, 1, 1, 1]]), np.take(true, [[0, 0, 0, 1, 1]])
    for label, recall in [(None, 1), (true[1], 1), (true[0], 2 / 3)]:
        assert siamjax.evaluate(prediction, truth, "recall", label=label) == {"recall": recall}
