"""Tiling and the numbering of objects, against whole frames and against scikit-image."""

import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import segmentation

from siamjax import runtime
from siamjax.imaging import objects
from siamjax.imaging.scaling import level
from siamjax.inference.network import Network
from siamjax.inference.programs import _enlarge
from siamjax.inference.tiling import spans
from siamjax.models import SiamUNet, UNet
from siamjax.streams import ahead
from siamjax.training.feed import boxes
from siamjax.training.tuning import Case, tune, with_margin


@given(st.integers(1, 5000), st.integers(1, 2000), st.integers(1, 7), st.sampled_from([2, 16, 48]))
def test_tiles_cover_each_pixel_once_and_with_its_halo(size, most, blocks, unit):
    halo = blocks * unit
    tiles = spans(size, most=most, halo=halo, unit=unit)
    assert [n for tile in tiles for n in range(size)[tile.kept]] == list(range(size))
    assert len({tile.side for tile in tiles}) == 1
    for tile in tiles:
        assert tile.start % unit == tile.side % unit == 0
        assert tile.side <= max(most, 4 * halo)
        assert tile.start == 0 or tile.inner.start >= halo
        assert size <= tile.read.stop < size + unit or tile.side - tile.inner.stop >= halo


@given(st.integers(1, 300), st.integers(1, 300), st.integers(20, 100))
def test_training_windows_cover_a_frame(height, width, side):
    covered = np.zeros((height, width), bool)
    for box in boxes(covered.shape, side):
        covered[box] = True
        assert max(covered[box].shape) <= side
    assert covered.all()


@pytest.mark.parametrize(
    ("module", "options"),
    [
        (UNet(3, (4, 4, 4), "zero", stem=2), {"binning": 2}),
        (SiamUNet(2, (4, 4, 4), "reflect"), {"tta": True, "batch_size": 3}),
        (UNet(2, (4, 4, 4), "valid"), {}),
    ],
)
def test_tiled_equals_whole(module, options):
    rng, size = np.random.default_rng(0), 5 * module.reach * options.get("binning", 1)
    frames = [level(rng.random((size + 3, size + 37, 1)), (0, 100)) for _ in range(2)]
    like = jax.eval_shape(
        module.init, jax.random.key(0), *[np.ones((1, 64, 64, 1))] * module.frames
    )
    variables = jax.tree.map(lambda x: rng.normal(0.02, 0.25, x.shape).astype("f4"), like)
    whole, tiled = (Network(module, variables, tile=tile, **options) for tile in (0, 1))
    assert len(list(tiled.pieces([frames], (1, size + 3, size + 37)))) >= 4
    expected = whole.whole(*frames)
    assert expected[..., 0].std() > 0.01
    np.testing.assert_allclose(tiled.whole(*frames), expected, atol=1e-5)


@pytest.mark.parametrize("module", [UNet(2, (1,) * 5, "zero"), UNet(2, (1, 1, 1), "valid", stem=2)])
def test_the_reach_is_how_far_one_bright_row_spreads(module):
    size = 4 * module.reach
    images = np.zeros((module.stride, size, size, 1), np.float32)
    for shift, image in enumerate(images):
        image[size // 2 + shift] = 1
    like = jax.eval_shape(module.init, jax.random.key(0), images)
    variables = jax.tree.map(lambda x: np.full(x.shape, (x.ndim > 1) / 4, x.dtype), like)
    padded = np.pad(images, ((0, 0), *[(module.margin,) * 2] * 2, (0, 0)), "reflect")
    farthest = 0
    for shift, logits in enumerate(np.asarray(runtime.jit(module.apply)(variables, padded))):
        rows = np.flatnonzero(logits.any(axis=(1, 2)))
        first, last = rows[[0, -1]] // module.stride * module.stride + (0, module.stride - 1)
        farthest = max(farthest, size // 2 + shift - (first + module.stride - 1))
        farthest = max(farthest, last - module.stride + 1 - size // 2 - shift)
    assert module.reach - module.stride <= farthest <= module.reach


def test_enlarging_is_bilinear():
    x = np.random.default_rng(0).random((1, 5, 7, 2), np.float32)
    expected = ndimage.zoom(x, (1, 3, 3, 1), order=1, grid_mode=True, mode="nearest")
    np.testing.assert_allclose(_enlarge(_enlarge(x, 3, 2), 3, 1), expected, atol=1e-6)


@given(st.integers(0, 10**6), st.sampled_from([50, 2**22]))
def test_each_pixel_joins_a_nearest_core_and_parts_without_one_are_objects(seed, band):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(30, 41)), 1.5)
    marks = objects.mark(field, field, objects.Cuts(0, 0.2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(objects, "_BAND", band)
        ids = objects.number(marks, 0)
    cores, count = ndimage.label(marks == 2)
    flooded = segmentation.watershed(np.zeros(ids.shape), cores, mask=marks > 0)
    rest, more = ndimage.label((marks > 0) & (flooded == 0))
    assert np.unique(ids[marks > 0]).tolist() == list(range(1, count + more + 1))
    assert not ids[marks == 0].any()
    assert len(set(zip(ids[rest > 0], rest[rest > 0], strict=True))) == more
    reached = cores > 0
    fronts = {id: cores == id for id in range(1, count + 1)}
    while not reached[flooded > 0].all():  # All cores spread one step at a time.
        fronts = {id: ndimage.binary_dilation(f, mask=marks > 0) for id, f in fronts.items()}
        new = np.any(list(fronts.values()), axis=0) & ~reached
        assert all(fronts[ids[place]][place] for place in map(tuple, np.argwhere(new)))
        reached |= new


def test_small_objects_go_and_specks_of_core_split_nothing():
    marks = np.zeros((12, 30), np.uint8)
    marks[1:9, 1:20], marks[2:8, 2:9], marks[4, 17], marks[9:11, 25:28] = 1, 2, 2, 2
    np.testing.assert_array_equal(objects.number(marks, 8), (marks > 0) & (np.arange(30) < 22))


def test_ids_never_wrap():
    marks = np.zeros((600, 600), np.uint8)
    marks[::2, ::2] = 2
    assert objects.number(marks, 0)[::2, ::2].ravel().tolist() == list(range(1, 90_001))


def test_tuning_parts_merged_objects_and_otherwise_keeps_the_start():
    ids = np.zeros((20, 40), int)
    ids[4:16, 4:20], ids[4:16, 20:36] = 1, 2
    inside, seam = 0.99 * (ids > 0), abs(np.arange(40) - 19.5) < 1
    for bridge, expected in ((0.1, 0.7), (0.8, 0.85)):
        case = Case(inside, inside * np.where(seam, bridge, 1), ids, ids >= 0)
        found = tune([case], objects.Cuts())
        assert (found["core_threshold"], found["threshold"]) == (expected, 0.5)
        assert (found["val_instance_f1"] == 1) == (expected == 0.7)  # Untuned, so not flattered


@pytest.mark.parametrize("labelled", [False, True])
def test_objects_at_the_edge_go_only_if_the_labels_leave_them_out(labelled):
    ids = np.zeros((80, 80), int)
    ids[30:60, :20], ids[:6, 40:70] = 1, 2
    inside = 0.99 * (ids > 0)
    case = Case(inside, inside, ids if labelled else ids % 2, ids >= 0)
    found = tune([case], with_margin([case], objects.Cuts(), 9))
    assert (found["margin"], found["val_instance_f1"]) == (0 if labelled else 9, 1)


def test_a_window_has_a_margin_only_along_its_frames_edges():
    ids = np.zeros((80, 80), int)
    ids[1:7, 30:40], ids[30:40, 73:79], ids[30:40, 30:40] = 1, 2, 3
    inside = 0.99 * (ids > 0)
    corner = Case(inside, inside, ids * (ids > 1), ids >= 0, beyond=(0, 0, 500, 500))
    found = tune([corner], with_margin([corner], objects.Cuts(), 9))
    assert (found["margin"], found["val_instance_f1"]) == (9, 1)


def test_working_ahead_keeps_order_passes_errors_on_and_is_bounded():
    made = []
    items = ahead((made.append(n) or 1 / (5 - n) for n in itertools.count()), depth=2)
    assert next(items) == 1 / 5
    assert len(made) <= 3
    assert list(itertools.islice(items, 4)) == [1 / 4, 1 / 3, 1 / 2, 1]
    with pytest.raises(ZeroDivisionError):
        next(items)
