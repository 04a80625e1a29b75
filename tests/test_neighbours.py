import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import siamjax
from siamjax import runtime
from siamjax.augment import Augmentation
from siamjax.data.collection import Collection, successors
from siamjax.data.dataset import build_dataset
from siamjax.imaging.alignment import align
from siamjax.io.pairs import read_pairs
from siamjax.models import SiamUNet
from siamjax.synthetic import cell_sheet
from siamjax.training.feed import make_feed
from siamjax.training.segmentation import segmentation_task


@given(st.integers(-25, 25), st.integers(-25, 25))
def test_alignment_undoes_a_shift_whatever_the_contrast(down, across):
    scene = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(300, 330, 1)), (3, 3, 0))
    frame, moved = (np.roll(scene, s, (0, 1))[25:-25, 25:-25] for s in ((0, 0), (down, across)))
    found = (align(2 * moved + 5, frame) - 5) / 2
    assert np.abs(found - frame)[26:-26, 26:-26].mean() < 0.3 * frame.std()  # Within a pixel


@pytest.mark.parametrize("shape", [(5, 90, 1), (64, 64, 2)])
def test_a_blank_or_narrow_frame_aligns_to_something_finite(shape):
    noise = np.random.default_rng(0).random(shape, np.float32)
    for pair in ((noise, 0 * noise), (0 * noise, noise)):
        assert (found := align(*pair)).shape == shape and np.isfinite(found).all()


def test_successors_stop_at_the_end_of_each_sequence():
    assert successors([0, 0, 1, 3, 3, 5]) == [1, 2, 2, 4, 4, 5]


@pytest.mark.parametrize("fusion", ["bottom", "shared", "input"])
def test_each_fusion_sees_all_three_frames_of_its_own_example(fusion):
    module = SiamUNet(2, (4, 4), neighbours=2, fusion=fusion)
    frames = list(np.random.default_rng(0).random((3, 2, 8, 8, 1), np.float32))
    variables = runtime.run_once(module.init, jax.random.key(0), *frames)
    gradients = runtime.run_once(jax.grad(lambda x: module.apply(variables, *x)[0].sum()), frames)
    assert [[bool(g.any()) for g in frame] for frame in gradients] == [[True, False]] * 3


def test_training_gives_both_neighbours_in_either_order():
    marks = np.eye(5, 8, dtype=int)[:, None].repeat(4, axis=1)  # Frame i is bright in column i.
    source = Collection(read_pairs(marks, marks))
    dataset = build_dataset(source, previous=source.predecessors(sequence=False))
    data = make_feed(dataset, frames=3, patch_size=0, steps=9, seed=0)(0)
    draw = segmentation_task(SiamUNet(neighbours=2), Augmentation()).draw
    batch = jax.jit(jax.vmap(draw, (None, None, 0)))(data, jax.random.key(0), jnp.arange(80))
    seen = set(zip(*(x[:, 0, :, 0].argmax(axis=1).tolist() for x in batch.inputs), strict=True))
    assert seen == {(n, *(max(n - 1, 0), min(n + 1, 4))[::s]) for n in range(5) for s in (1, -1)}


def test_files_of_a_sequence_get_the_neighbours_that_a_stack_gives(model, tmp_path):
    assert model.module.frames == 3
    images = cell_sheet(frames=4, size=64, diameter=20, seed=3)[0]
    (tmp_path / "in").mkdir()

    def predicted(count):
        for index in range(count):
            if not (path := tmp_path / f"in/t{index}.tif").exists():
                tifffile.imwrite(path, images[index])
        siamjax.predict(model, tmp_path / "in", tmp_path / "out", sequence=True)
        return [tifffile.imread(tmp_path / f"out/t{n}_prob.tif") for n in range(count)]

    for count in (3, 4):  # The third frame's result changes once the fourth is there.
        np.testing.assert_allclose(predicted(count), model.predict(images[:count]), atol=1e-5)
    assert np.abs(model.predict(images[:3])[2] - model.predict(images)[2]).max() > 1e-3


def test_an_aligning_model_sees_shifted_neighbours_in_place(model):
    image = cell_sheet(frames=1, size=192, diameter=30)[0][0]
    shifted, inner = (
        np.stack([np.roll(image, n, (0, 1)) for n in (-5, 0, 5)]),
        np.s_[32:-32, 32:-32],
    )
    errors = [
        np.abs(dataclasses.replace(model, align=on).predict(shifted)[1] - model.predict(image))
        for on in (True, False)
    ]
    assert errors[0][inner].mean() < errors[1][inner].mean() / 2


def test_a_model_that_only_met_the_same_frame_gets_no_neighbour(movie, tiny_config, tmp_path):
    config, (images, labels) = tiny_config({"augment.self_pair": 1, "train.steps": 2}), movie
    model = siamjax.train(config, tmp_path, images=images, labels=labels, progress=False)
    np.testing.assert_allclose(model.predict(images)[2], model.predict(images[2]), atol=1e-5)
