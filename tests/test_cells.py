"""From masks to cells, and from cells to the two tracers' training examples."""

import jax
import numpy as np
import pytest
from scipy import ndimage
from skimage import measure

import siamjax
from siamjax.api.plans import plan_training
from siamjax.data.cells import build_cells
from siamjax.data.collection import Collection
from siamjax.data.labels import separate_cells
from siamjax.io.pairs import read_pairs
from siamjax.models import CoMBO
from siamjax.synthetic import loose_cells

TWO = np.zeros((20, 30), np.uint8)
TWO[2:8, 3:9], TWO[10:18, 15:25] = 1, 2


@pytest.mark.parametrize(
    "mask",
    [
        TWO,
        TWO.astype(np.uint32) * 2_000_000_000,
        TWO > 0,
        (TWO > 0) * 255,
        (TWO == 0) * 255,
        (TWO > 0) + 1,
        TWO.astype(np.float32),
    ],
    ids=["ids", "huge ids", "bool", "0/255", "dark cells", "1/2", "float"],
)
def test_masks_of_every_kind_give_the_same_cells(mask):
    np.testing.assert_array_equal(separate_cells(mask), TWO)


def test_touching_ids_stay_apart_and_ignored_pixels_are_no_cell():
    mask = np.array([[0, 7, 7, 3, 3, 0, 9, 9]] * 3)
    assert separate_cells(mask, ignore=9)[0].tolist() == [0, 1, 1, 2, 2, 0, 0, 0]


def test_cells_parted_by_membranes_are_not_taken_for_the_background():
    mask = np.full((21, 21), 255)
    mask[10], mask[:, 10] = 0, 0
    assert separate_cells(mask).max() == 4


def test_specks_and_frames_without_a_cell_are_left_out():
    masks = np.stack([TWO * 0, TWO])
    masks[1, 0, 20] = 1
    dataset = build_cells(Collection(read_pairs(masks, masks)))
    assert dataset.train == (1,)
    assert [cell.mask.sum() for cell in dataset.cells] == [36, 80]


@pytest.mark.parametrize("value", [0, 255])
def test_a_mask_with_no_cells_is_refused(value):
    with pytest.raises(siamjax.InputError, match="no cell in the array of labels"):
        build_cells(Collection(read_pairs(TWO, np.full_like(TWO, value))))


def test_the_combo_network_has_the_papers_parameters():
    patches = np.zeros((1, 64, 64, 2), np.float32)
    offsets, variables = jax.eval_shape(CoMBO().init_with_output, jax.random.key(0), patches)
    assert offsets.shape == (1, 30, 2)
    assert sum(leaf.size for leaf in jax.tree.leaves(variables)) == 972_060


def examples(preset, ids, tmp_path, **changes):
    """A batch from an image that shows its own mask, with the preset's changes of shape."""
    config = siamjax.load_config(preset)
    plain = {"augment.noise": 0, "augment.blur": 0, "augment.gamma": 0, "augment.shading": 0}
    config.update_from_flattened_dict(plain | changes)
    plan = plan_training(config, read_pairs((ids > 0) * 1.0, ids), tmp_path, print)
    draw = jax.jit(jax.vmap(plan.task.draw, (None, None, 0)))
    return jax.device_get(draw(plan.feed(0), jax.random.key(0), np.arange(48)))


def test_combo_targets_follow_the_warped_edge_counter_clockwise(tmp_path):
    rows, cols = np.indices((150, 160))
    batch = examples("ctc_combo", 1 * (np.hypot(rows - 70, (cols - 80) / 1.3) < 14), tmp_path)
    empty = 0
    for patch, target in zip(batch.inputs[0], batch.targets + 32, strict=True):
        mask, trail = patch[..., 0] > 0.5, np.argwhere(patch[..., 1])
        (edge, *_) = sorted(measure.find_contours(mask), key=len, reverse=True)
        visible = target[((target > 1) & (target < 62)).all(axis=1)]
        assert np.linalg.norm(visible[:, None] - edge, axis=-1).min(axis=1).max() < 1.8
        assert np.abs(np.diff(target, axis=0)).max(axis=1).mean() == pytest.approx(1, abs=0.08)
        (r0, c0), (r1, c1) = target[[0, 9]] - ndimage.center_of_mass(mask)
        assert r0 * c1 - c0 * r1 > 0
        if len(trail):
            assert patch[32, 32, 1] == 1
        if len(trail) > 12:  # It comes from behind.
            near = trail[np.abs(trail - 32).max(axis=1) <= 2].mean(axis=0) - 32
            assert near @ (target[3] - target[0]) < 0.5 or len(trail) > 70
        empty += not len(trail)
    assert 2 < empty < 16


def test_region_targets_are_the_one_cell_at_the_marker(tmp_path):
    ids = loose_cells(count=6, size=200, seed=3)[1]
    batch = examples("tracer", ids, tmp_path)
    seeded = 0
    for crop, mask, known, clicked in zip(batch.inputs[0], *batch.targets, strict=True):
        assert crop[..., 2 if clicked else 1].max() == 0
        if not clicked:
            marker = np.unravel_index(crop[..., 2].argmax(), mask.shape)
            bright = crop[..., 0] > (crop[..., 0].min() + crop[..., 0].max()) / 2
            assert bright[ndimage.binary_erosion(mask & known, iterations=3)].all()
            assert ndimage.binary_dilation(mask, iterations=2)[marker]
            seeded += 1
    assert 20 < seeded < 44
