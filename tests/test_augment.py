import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import siamjax
from siamjax import augment as aug
from siamjax.api.building import augmentation
from siamjax.synthetic import cell_sheet

KEY = jax.random.key(0)


def scipy_blur(plane, sigma):
    return ndimage.gaussian_filter(np.asarray(plane, float), sigma, truncate=3, mode="mirror")


def scipy_egt(image, sigma, alpha, beta):
    dy, dx = np.gradient(image.astype(float))
    return np.stack(
        [scipy_blur(d / np.abs(d).max(), sigma) * k for d, k in [(dy, beta), (dx, alpha)]]
    )


def scipy_warp(image, field, order=1):
    coords = np.indices(image.shape) + np.asarray(field)
    return ndimage.map_coordinates(image.astype(float), coords, order=order, mode="mirror")


@functools.partial(jax.jit, static_argnames="stride")
def dense_egt(image, sigma, alpha, beta, stride):
    """The displacement of each pixel as the train step finds it."""
    field = aug.egt_field(image, sigma=sigma, alpha=alpha, beta=beta, stride=stride)
    grid = jnp.indices(image.shape, jnp.float32)
    return aug.displace(grid, field, image.shape, stride=stride) - grid


def thesis_settings(**changes):
    return dataclasses.replace(augmentation(siamjax.load_config("isbi_siamunet")), **changes)


def sample_of(image, labels, weights=None):
    frame = jnp.asarray(image, jnp.float32)[..., None]
    weights = np.ones(labels.shape, np.float32) if weights is None else weights
    return aug.Sample((frame, frame), jnp.asarray(labels), jnp.asarray(weights))


def many(sample, options, count, **kwargs):
    one = functools.partial(aug.augment, sample=sample, settings=options, **kwargs)
    return jax.jit(jax.vmap(one))(jax.random.split(KEY, count))


def ramp_sample(image):
    """Its second frame holds each pixel's own row and column, and so shows where a warp read."""
    where = np.moveaxis(np.indices(image.shape, np.float32), 0, -1)
    frames = (np.dstack([image, image]).astype(np.float32), where)
    return aug.Sample(frames, np.zeros(image.shape, int), np.ones(image.shape, np.float32))


@given(shape=st.sampled_from([(1, 5), (2, 2), (17, 40)]), sigma=st.floats(0.25, 100, width=32))
def test_blur_with_a_traced_sigma_equals_scipy(shape, sigma):
    plane = np.random.default_rng(0).random(shape)
    blurred = jax.jit(aug.gaussian_blur)(plane, sigma)
    np.testing.assert_allclose(blurred, scipy_blur(plane, sigma), atol=1e-4)


@pytest.mark.parametrize(("stride", "tolerance"), [(1, 1e-3), (8, 0.2)])
def test_egt_equals_scipy(stride, tolerance):
    image = cell_sheet(frames=1, size=512)[0][0, :, :450]
    field = dense_egt(image, 70, 4000, -2500, stride)
    assert np.abs(field - scipy_egt(image, 70, 4000, -2500)).max() < tolerance


def test_egt_on_isbi_equals_scipy(real_data):
    stack = tifffile.imread(real_data / "isbi2012/train-volume.tif")
    for image in stack[::5]:  # The smallest sigma and largest alpha give the largest error.
        field = dense_egt(image, 70, 4000, -4000, thesis_settings().stride)
        assert np.hypot(*(field - scipy_egt(image, 70, 4000, -4000))).max() < 0.2


def test_egt_on_isbi_has_the_known_sizes_and_never_folds(real_data):
    stack = tifffile.imread(real_data / "isbi2012/train-volume.tif")
    options = thesis_settings(flip_rows=False, flip_cols=False, rotations=1, elastic_share=1.0)
    draw = jax.jit(functools.partial(aug.augment, settings=options))
    sizes = []
    for index, key in enumerate(jax.random.split(KEY, 60)):
        read = np.moveaxis(draw(key, ramp_sample(stack[index % 30])).frames[1], -1, 0)
        inner = read[:, 24:-24, 24:-24]  # Beyond the edge, reading is mirrored.
        (yy, yx), (xy, xx) = np.gradient(inner[0]), np.gradient(inner[1])
        assert (yy * xx - yx * xy).min() > 0
        length = np.hypot(*(read - np.indices((512, 512))))
        sizes.append((np.sqrt((length**2).mean()), length.max()))
    assert np.median(sizes, axis=0) == pytest.approx((3.1, 10), rel=0.15)


def test_a_constant_image_has_no_egt():
    field = aug.egt_field(np.full((20, 30), 7), sigma=5, alpha=3000, beta=3000)
    assert not aug.rescale_field(field, 3.0).any()


def test_random_fields_under_vmap_with_a_traced_sigma():
    sigmas, shape = jnp.array([3.0, 9.0]), (40, 30)
    rnt, rst = (
        jax.jit(jax.vmap(lambda sigma, make=make: make(KEY, shape, sigma=sigma, alpha=5.0)))(sigmas)
        for make in (aug.rnt_field, aug.rst_field)
    )
    uniform = jax.random.uniform(KEY, (2, *shape), minval=-1, maxval=1)
    for index, sigma in enumerate([3, 9]):
        blurred = np.stack([scipy_blur(plane, sigma) for plane in uniform])
        np.testing.assert_allclose(rnt[index], 5 * blurred / np.hypot(*blurred), atol=0.01)
        blurred = [scipy_blur(plane, sigma) for plane in jax.random.normal(KEY, (2, *shape))]
        np.testing.assert_allclose(rst[index], 5 * np.stack(blurred), atol=1e-4)


@given(seed=st.integers(0, 99), reach=st.floats(0, 80), order=st.sampled_from([0, 1]))
def test_deform_equals_scipy_far_beyond_the_edge(seed, reach, order):
    rng = np.random.default_rng(seed)
    image, field = rng.integers(0, 100, (9, 14)), rng.uniform(-reach, reach, (2, 9, 14))
    field = np.round(field * 4) / 4 + 0.125  # Clear of the ties between two nearest pixels
    warped = aug.deform(image, jnp.asarray(field), order=order)
    np.testing.assert_allclose(warped, scipy_warp(image, field, order), atol=1e-3)


@settings(max_examples=16)
@given(turns=st.integers(0, 3), flip=st.tuples(st.booleans(), st.booleans()))
def test_turns_and_flips_equal_numpy(turns, flip):
    image = np.random.default_rng(0).random((6, 9))
    expected = np.flip(np.rot90(image, turns), tuple(np.flatnonzero(flip)))
    grid = aug.affine_grid(expected.shape, np.array([2.5, 4]), angle=turns * np.pi / 2, flip=flip)
    np.testing.assert_allclose(aug.resample(image, grid), expected, atol=1e-4)


def test_one_composed_grid_equals_deforming_and_then_turning():
    image = scipy_blur(np.random.default_rng(0).random((65, 65)), 4)
    field = aug.rnt_field(KEY, image.shape, sigma=20, alpha=3.0)
    grid = aug.affine_grid(image.shape, np.array([32, 32]), angle=np.radians(30))
    once = aug.resample(image, aug.displace(grid, field, image.shape))
    twice = ndimage.rotate(scipy_warp(image, field), 30, reshape=False, order=1, mode="mirror")
    assert np.abs(once - twice).mean() < 0.03 * image.std()


def test_the_default_settings_change_nothing(movie):
    sample = sample_of(movie[0][0], movie[1][0] // 255)
    result = aug.augment(KEY, sample, aug.Augmentation())
    jax.tree.map(np.testing.assert_array_equal, result, sample)


@pytest.mark.parametrize("elastic", ["egt", "rnt", "rst"])
def test_frames_and_labels_move_together(movie, elastic):
    labels = movie[1][0] // 255
    options = thesis_settings(elastic=elastic, sigma=(8, 12), alpha=(), zoom=0.2)
    batch = many(sample_of(labels, labels), options, 4, shape=(40, 48))
    np.testing.assert_array_equal(*batch.frames)
    clear = np.abs(batch.frames[0][..., 0] - 0.5) > 1e-4
    np.testing.assert_array_equal(batch.labels[clear], (batch.frames[0][..., 0] > 0.5)[clear])
    assert (batch.labels[0] != batch.labels[1]).mean() > 0.1


def test_strength_is_in_pixels_and_the_share_is_kept(movie):
    options = aug.Augmentation(elastic="egt", sigma=(4, 6), strength=(1.0, 1.0), elastic_share=0.7)
    read = many(ramp_sample(movie[0][0]), options, 200).frames[1]
    squares = (read - np.moveaxis(np.indices((64, 64)), 0, -1)) ** 2
    sizes = np.sqrt(squares.sum(axis=-1).mean(axis=(1, 2)))
    assert (sizes > 0).mean() == pytest.approx(0.7, abs=0.1)
    np.testing.assert_allclose(sizes[sizes > 0], 1, atol=0.06)


def test_warping_invents_no_class_and_no_label_for_ignored_pixels():
    labels = np.repeat([[0, 2, 1]], 16, axis=1).repeat(48, axis=0)
    sample = sample_of(labels == 1, labels, np.where(labels == 1, 0, 3).astype(np.float32))
    batch = many(sample, aug.Augmentation(rotations=36), 6, classes=3)
    used = batch.weights > 0
    assert set(np.unique(batch.labels[used])) == {0, 2}
    assert batch.frames[0][used].max() < 0.5001 and batch.frames[0][~used].min() > 0.4999
    np.testing.assert_allclose(batch.weights[used], 3, rtol=1e-5)


def test_intensity_changes_stay_in_their_ranges():
    image, keys = jnp.array([0.0, 0.25, 0.5, 1.0]), jax.random.split(KEY, 300)

    def draws(**amounts):
        return jax.vmap(lambda key: aug.jitter_intensity(key, image, **amounts))(keys)

    def extremes(values):
        return float(values.min()), float(values.max())

    np.testing.assert_allclose(draws()[0], image, atol=1e-6)
    assert extremes(draws(brightness=0.2) - image) == pytest.approx((-0.2, 0.2), abs=0.01)
    assert extremes(draws(contrast=1.0)[:, 3]) == pytest.approx((0.75, 1.5), abs=0.03)
    assert extremes(draws(gamma=1.0)[:, 1]) == pytest.approx((0.0625, 0.5), abs=0.01)
    assert (draws(noise=0.3) - image).std() == pytest.approx(0.3 / np.sqrt(3), rel=0.15)
