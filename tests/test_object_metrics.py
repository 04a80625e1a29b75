import collections
import itertools
import json

import numpy as np
import pytest
import tifffile
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import ndimage, optimize, spatial
from skimage import segmentation

from siamjax import InputError, evaluate
from siamjax.cli import main
from siamjax.data.labels import separate_cells
from siamjax.metrics import object_scores, objects, surface_distances, surfaces
from siamjax.synthetic import loose_cells

COUNTS = "instance_tp,instance_fp,instance_fn"
SHAPES = st.lists(st.integers(1, 7), min_size=2, max_size=3)


def counts(prediction, truth, **options):
    return tuple(evaluate(np.array(prediction), np.array(truth), COUNTS, **options).values())


def official_cases(real_data, names):
    folder, cases = real_data / "metric-cases", collections.defaultdict(dict)
    for row in json.loads((folder / "expected.json").read_bytes()):
        if row["metric"] in names:
            key = row["files"]["pred"], row["files"]["truth"], json.dumps(row["params"])
            cases[key][row["metric"]] = row["value"]
    assert cases
    for (*files, params), expected in cases.items():
        paths = [folder / file for file in files]
        yield paths, list(map(tifffile.imread, paths)), json.loads(params), expected


def assert_mean(results, expected, case=None):
    means = {name: np.mean([result[name] for result in results]) for name in expected}
    assert means == pytest.approx(expected, abs=1e-9, rel=0), case


def test_object_scores_equal_the_official_values(real_data):
    for paths, arrays, params, expected in official_cases(real_data, objects.NAMES):
        volume = paths[0].name.startswith("volume")
        if volume or arrays[0].ndim == 2:
            arrays = [array[None] for array in arrays]
        if params.pop("pooling", None) == "mean_of_frames":
            groups = [[frame] for frame in range(len(arrays[0]))]
            direct = [object_scores(arrays[0][g], arrays[1][g], **params) for g in groups]
        else:
            groups, direct = [None], [object_scores(*arrays, **params)]
        assert_mean(direct, expected, paths)
        read = [evaluate(*paths, list(expected), frames=g, volume=volume, **params) for g in groups]
        assert_mean(read, expected, paths)


def test_distances_equal_the_official_values(real_data):
    for paths, (predicted, truth), params, expected in official_cases(real_data, surfaces.NAMES):
        if None in expected.values():
            with pytest.raises(InputError, match="empty"):
                surface_distances(predicted > 0, truth > 0, **params)
            with pytest.raises(InputError, match="no distance"):
                evaluate(*paths, list(expected), **params)
        else:
            assert_mean([surface_distances(predicted > 0, truth > 0, **params)], expected, paths)
            read = evaluate(*paths, list(expected), volume=truth.ndim == 3, **params)
            assert_mean([read], expected, paths)


@given(
    shapes=st.lists(SHAPES, min_size=1, max_size=3),
    iou=st.sampled_from([0, 0.05, 0.1, 0.2, 1 / 3, 0.5, 0.7, 1]),
    noise=st.floats(0, 1),
    seed=st.integers(0, 999),
)
def test_object_scores_equal_the_definition(shapes, iou, noise, seed):
    rng, ids = np.random.default_rng(seed), [0, 1, 2, 7, -3, 2**62, 2**62 + 1]
    truths = [rng.choice(ids, shape) for shape in shapes]
    found = [np.where(rng.random(t.shape) < noise, rng.choice(ids, t.shape), t) for t in truths]
    seg, tp, predicted = [], 0, 0
    for pair in zip(truths, found, strict=True):
        true, ours = ([image == i for i in set(image.flat) - {0}] for image in pair)
        ious, covers = np.zeros((2, len(true), len(ours)))
        for (i, t), (j, p) in itertools.product(enumerate(true), enumerate(ours)):
            ious[i, j], covers[i, j] = (t & p).sum() / (t | p).sum(), p[t].mean()
        seg += list((ious * (covers > 0.5)).sum(axis=1))
        close = ious >= iou
        tp += close[optimize.linear_sum_assignment(close, maximize=True)].sum()
        predicted += len(ours)
    fp, fn = predicted - tp, len(seg) - tp
    ratios = (2 * tp / (2 * tp + fp + fn), tp / (tp + fp + fn)) if tp else (0, 0)
    expected = dict(zip(objects.NAMES, (np.mean(seg or 0), tp, fp, fn, *ratios), strict=True))
    assert_mean([object_scores(found, truths, iou=iou)], expected)


@given(shape=SHAPES, share=st.floats(0.1, 1), seed=st.integers(0, 999))
def test_distances_equal_the_definition(shape, share, seed):
    rng = np.random.default_rng(seed)
    masks, spacing = rng.random((2, *shape)) < share, rng.uniform(0.1, 3, len(shape))
    assume(masks[0].any() and masks[1].any())
    table = spatial.distance.cdist(
        *(np.argwhere(mask & ~ndimage.binary_erosion(mask)) * spacing for mask in masks)
    )
    there, back = table.min(axis=1), table.min(axis=0)
    both = [*there, *back]
    values = max(both), np.percentile(both, 95), np.mean(both), there.mean(), back.mean()
    expected = dict(zip(surfaces.NAMES, values, strict=True))
    assert_mean([surface_distances(*masks, spacing=spacing)], expected)


def test_the_best_pair_gives_way_to_two_worse_ones():
    assert counts([[2, 1, 1, 1, 1, 1]], [[1, 1, 1, 1, 1, 2]], iou=0.2) == (2, 0, 0)


@pytest.mark.parametrize(("side", "shift"), [(1, 0), (2, 1)])
def test_a_sheet_of_many_small_objects(side, shift):
    ids = np.random.default_rng(0).permutation(230**2).reshape(230, 230) * 10**12 + 1
    truth = np.pad(np.kron(ids, np.ones((side, side), int)), 1)
    assert counts(np.roll(truth, shift, (0, 1)), truth, iou=0.1) == (230**2, 0, 0)
    assert evaluate(truth, truth, "dice") == {"dice": 1}


def test_grey_pictures_are_still_refused(movie):
    images, truth = movie
    smooth = ndimage.gaussian_filter(truth * 257.0, (0, 1, 1)).astype(np.uint16)
    for picture in (images, images * np.uint16(257), smooth, smooth >> 8):
        with pytest.raises(InputError, match="grey picture"):
            evaluate(picture, truth, "ctc_seg")
    square = np.pad(np.full((20, 20), 255), 8)
    with pytest.raises(InputError, match="grey picture"):
        evaluate(ndimage.gaussian_filter(square, 0.6), square, "dice")


def test_ids_are_objects_but_masks_are_their_parts():
    assert counts([[1, 1, 2, 2]], [[5, 5, 3, 3]]) == (2, 0, 0)
    for mask in ([[255, 0, 255]], [[True, False, True]], [[0.9, 0.5, 0.6]]):
        assert counts(mask, [[1, 0, 2]]) == counts(mask, [[7, 0, 7]]) == (2, 0, 0)
    scattered = [[[1, 0, 1]], [[2, 0, 0]]]  # The second frame shows that 1 is an id.
    assert counts(scattered, scattered, frames=[0]) == (1, 0, 0)


CELLS = separate_cells(loose_cells(count=12, diameter=16)[1] > 0)
COLOURS = np.array([(255, 255, 255), *((9 * n, 200 - n, 30) for n in range(12))], np.uint8)
MASKS = {
    "ilastik": (CELLS > 0) + 1,
    "black on white": (CELLS == 0) * 255,
    "ids on 1": CELLS + 1,
    "colours on white": COLOURS[CELLS],
    "three recurring values": (CELLS % 3 + 1) * (CELLS > 0),
    "one channel": CELLS[..., None],
}


@pytest.mark.parametrize("truth", MASKS.values(), ids=MASKS)
def test_a_truth_is_read_as_training_reads_it(truth):
    assert counts(CELLS, truth) == (CELLS.max(), 0, 0)
    assert counts(truth, truth)[1:] == (0, 0)
    assert evaluate(CELLS, truth, "jaccard") == {"jaccard": 1}


@pytest.mark.parametrize("kind", ["a hole", "a sheet with a gap"])
def test_an_ordinary_truth_is_never_inverted(kind):
    truth = np.full((40, 40), kind != "a hole")
    truth[10:30, 10:30] = True
    truth[15, 15] = False
    ids = truth * (1 + (np.arange(40) > 20))
    assert evaluate(ids, truth, "jaccard") == {"jaccard": 1}
    assert counts(truth.astype(float), truth) == (1, 0, 0)


def test_a_blank_file_has_the_background_of_the_others(tmp_path):
    for name, ids in (("a", CELLS), ("b", 0 * CELLS)):
        for folder, array in (("found", ids), ("true", (ids > 0) + 1)):
            (tmp_path / folder).mkdir(exist_ok=True)
            tifffile.imwrite(tmp_path / folder / f"{name}.tif", array.astype(np.uint8))
    assert evaluate(tmp_path / "found", tmp_path / "true", "jaccard") == {"jaccard": 1}


def test_ids_are_scored_against_the_cells_of_either_kind_of_boundary_map(movie):
    ids, names = ndimage.label(movie[1][0])[0], "v_rand_thin,jaccard,instance_f1"
    usual, inverted = (evaluate(ids, truth, names) for truth in (movie[1][0], 255 - movie[1][0]))
    assert usual == inverted == dict.fromkeys(names.split(","), pytest.approx(1))


def test_touching_ids_are_not_merged_for_v_rand(movie):
    truth = movie[1][0]
    grown = segmentation.expand_labels(ndimage.label(truth)[0], 9)
    assert grown.all() and evaluate(grown, truth, "v_rand_thin")["v_rand_thin"] > 0.99


def test_distances_heed_the_step_between_planes(tmp_path):
    for name, plane in (("found", 0), ("true", 2)):
        (volume := np.zeros((3, 9, 9), np.uint8))[plane, 4, 4] = 1
        scale = {"axes": "ZYX", "unit": "um", "spacing": 2.5}
        tifffile.imwrite(
            tmp_path / f"{name}.tif", volume, imagej=True, resolution=(2, 2), metadata=scale
        )
    assert evaluate(tmp_path / "found.tif", tmp_path / "true.tif", "hd", volume=True) == {"hd": 10}


def test_labels_and_ignored_pixels():
    assert counts([[2, 0, 1, 1, 0]], [[2, 2, 1, 0, 2]], label=2) == (1, 0, 1)
    assert counts([[1, 1, 1, 0, 1]], [[1, 9, 1, 0, 9]], ignore_label=9) == (2, 0, 0)
    assert counts([[1, 1, 1, 0, 1]], [[1, 9, 1, 0, 2]], ignore_label=9) == (2, 0, 0)
    assert counts([[1, 9, 1]], [[1, 9, 1]], ignore_label=9) == (2, 0, 0)
    predicted, truth = np.array([[1, 0, 2, 0, 0, 1]]), np.array([[1, 2, 0, 0, 0, 9]])
    assert evaluate(predicted, truth, "hd", ignore_label=9, label=1) == {"hd": 0}
    assert evaluate(predicted, truth, "hd", ignore_label=9) == {"hd": 1}


def test_volumes(tmp_path):
    rod = np.zeros((4, 5, 6), np.uint8)
    rod[:, 2, 2] = 1
    assert counts(rod, rod) == (4, 0, 0)
    assert counts(rod, rod, volume=True) == (1, 0, 0)
    assert counts([rod] * 3, [rod] * 3, volume=True) == (3, 0, 0)
    assert counts([rod] * 3, [rod] * 3, volume=True, axes="ZTYX") == (4, 0, 0)
    assert counts([rod] * 3, [rod] * 3, volume=True, frames=[0, 2]) == (1, 0, 0)
    short = rod * np.uint8([1, 0, 0, 0])[:, None, None]
    assert evaluate(short, rod, "hd", volume=True, spacing=(2, 1, 1), frames=[0, 2]) == {"hd": 4}
    folders = tmp_path / "predicted", tmp_path / "true"
    for folder, array in zip(folders, (short, rod), strict=True):
        folder.mkdir()
        for index, plane in enumerate(array):
            tifffile.imwrite(folder / f"{index}.tif", plane)
    assert evaluate(*folders, "hd,instance_fn", volume=True) == {"hd": 3, "instance_fn": 1}
    for folder in folders:
        tifffile.imwrite(folder / "4.tif", rod[0, 1:])
    with pytest.raises(InputError, match="planes of one size"):
        evaluate(*folders, "hd", volume=True)


def test_distances_are_averaged_over_the_frames_with_a_foreground():
    predicted, truth = np.zeros((2, 4, 1, 6), int)
    predicted[[0, 2], 0, [1, 4]] = truth[[0, 2, 3], 0, 0] = 1
    assert evaluate(predicted, truth, "hd", frames=[0, 1, 2], spacing=(1, 2)) == {"hd": 5}
    with pytest.raises(InputError, match="Only the truth has a foreground in frame 3"):
        evaluate(predicted, truth, "hd", frames=[2, 3])
    with pytest.raises(InputError, match="both empty"):
        evaluate(predicted, truth, "hd", frames=[1])


def test_wrong_arguments_are_refused():
    full = np.ones((3, 3), int)
    for call, cause in [
        (lambda: object_scores([full], [full], iou=50), "between 0 and 1"),
        (lambda: object_scores([full], [full, full]), "1 predicted images but 2"),
        (lambda: object_scores([full], [full[1:]]), r"\(3, 3\).*\(2, 3\)"),
        (lambda: object_scores(full, full), "lists of 2-D or 3-D"),
        (lambda: object_scores([full / 2], [full]), "whole numbers"),
        (lambda: surface_distances(full, full[1:]), "same shape"),
        (lambda: surface_distances(full * 0, full), "prediction is empty"),
        (lambda: surface_distances(full, full * 0), "truth is empty"),
        (lambda: surface_distances(full, full, spacing=(1, 0)), "positive"),
        (lambda: evaluate(full, full, "hd", volume=True), "several planes"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()


def test_the_command(files, capsys, refused):
    words = ["evaluate", str(files[1]), str(files[1]), "--metrics=instance_fp,ctc_seg,hd"]
    assert main([*words, "--json", "--volume", "--spacing=2,0.5,0.5", "--iou=0.9"]) == 0
    assert capsys.readouterr().out == '{"instance_fp": 0, "ctc_seg": 1.0, "hd": 0.0}\n'
    assert main(words) == 0
    assert capsys.readouterr().out.split()[1::2] == ["0", "1.0000", "0.0000"]
    assert "--volume" in refused(*words, "--spacing=2,1,1")
    assert "--iou" in refused(*words, "--iou=nan")
