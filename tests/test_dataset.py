import numpy as np
import pytest
import tifffile
from scipy import ndimage

from siamjax import InputError
from siamjax.data.cells import cell_ids
from siamjax.data.collection import Collection
from siamjax.data.dataset import build_dataset
from siamjax.data.labels import boundary_weights, foreground_is_membrane
from siamjax.imaging.scaling import scale_frame
from siamjax.io.pairs import read_pairs


def build(images, labels, sequence=False, **options):
    source = Collection(read_pairs(images, labels))
    return build_dataset(source, previous=source.predecessors(sequence=sequence), **options)


def test_either_value_may_mark_the_membranes(movie):
    images, labels = movie
    usual, inverted = (
        build(images, marks, boundaries=True, membrane_weight=5) for marks in (labels, 255 - labels)
    )
    assert (usual.meaning.membrane, inverted.meaning.membrane) == (0, 255)
    np.testing.assert_array_equal(usual.weights, np.where(labels, 1, 5))
    np.testing.assert_array_equal(inverted.weights, usual.weights)
    assert build(images, labels, boundaries=True, membrane_label=255).meaning.membrane == 255


@pytest.mark.parametrize("blank", [0, 255])
def test_blank_slices_of_a_boundary_map_are_unlabelled(movie, blank):
    labels = np.full_like(movie[1], blank)
    labels[[1, 3]] = movie[1][[1, 3]]
    dataset = build(movie[0], labels, boundaries=True)
    assert (dataset.train, dataset.meaning.membrane, dataset.previous[3]) == ((1, 3), 0, 2)
    assert not dataset.weights[0].any()


def test_a_crowded_frame_has_the_background_of_the_others():
    masks = np.ones((3, 40, 40), np.uint8)
    masks[:2, 10:14, 10:14] = masks[2, 20:22] = masks[2, :, 20:22] = 0  # The last is cut in four.
    source = Collection(read_pairs(masks, masks))
    np.testing.assert_array_equal(cell_ids(source, 2, None), masks[2] == 0)


def test_scattered_objects_are_not_membranes():
    blobs = np.zeros((40, 40), bool)
    blobs[5:9, 5:9] = blobs[20:22, 10:30] = True
    assert not foreground_is_membrane([blobs], [~blobs])


def test_class_weights_and_the_ignore_label(movie):
    labels = np.resize(np.array([3, 7, 255, 10], np.uint8), movie[0].shape)
    labels[2] = 255
    dataset = build(movie[0], labels, ignore_label=255, class_weights=(1, 2, 4))
    assert dataset.meaning.values == (3, 7, 10)
    assert dataset.labels[0][0, :4].tolist() == [0, 1, 0, 2]
    assert dataset.weights[0][0, :4].tolist() == [1, 2, 0, 4]
    assert dataset.train == (0, 1, 3, 4)


def test_the_split():
    labels = np.resize([0, 1], (30, 4, 6))
    assert build(labels, labels, val_stride=3).validation == tuple(range(0, 30, 3))
    assert build(labels, labels, val_frames=()).train == tuple(range(30))
    assert build(labels[0], labels[0]).train == (0,)
    dataset = build(labels[:4], labels[:4], val_frames=(2,))
    assert (dataset.train, dataset.previous) == ((0, 1, 3), [0, 0, 1, 2])


def test_files_are_neighbours_only_on_request_and_never_across_a_gap(tmp_path, movie):
    for number, image, label in zip((1, 2, 3, 9, 10), *movie, strict=True):
        tifffile.imwrite(tmp_path / f"t{number}.tif", image)
        if number != 2:
            tifffile.imwrite(tmp_path / f"t{number}_mask.tif", label)
    apart, joined = (build(tmp_path, tmp_path, sequence=flag) for flag in (False, True))
    assert (apart.previous, apart.meaning.paired) == ([0, 1, 2, 3, 4], False)
    assert (joined.previous, joined.train) == ([0, 0, 1, 3, 3], (0, 2, 3, 4))


def test_bad_data_is_named(movie):
    images, labels = movie
    holed = images.astype(np.float32)
    holed[3, 5, 5] = np.inf
    for arrays, options, cause in [
        ((holed, labels), {}, "Frame 3 .* NaN or infinite"),
        ((labels, images), {}, "grey picture"),
        ((images, ndimage.uniform_filter(labels, (1, 2, 2))), {}, "grey picture"),
        (
            (images, np.indices(images.shape)[1] // 8 * 8 + np.arange(64) // 8),
            {},
            "64 different values",
        ),
        ((images, labels * 0), {}, "at least two classes"),
        ((images, labels / 510), {}, "fractions"),
        (movie, {"val_frames": (5,)}, r"val_frames names \[5\]"),
        (movie, {"val_frames": (0, 1, 2, 3, 4)}, "every labelled frame"),
        (movie, {"class_weights": (1, 2, 3)}, "3 values.* 2 classes"),
        (movie, {"boundaries": True, "membrane_label": 1}, "membrane_label is 1"),
    ]:
        with pytest.raises(InputError, match=cause):
            build(*arrays, **options)


def test_scaling_ignores_type_offset_hot_pixels_and_blank_borders(movie):
    frame = movie[0][0][..., None]
    clean = scale_frame(frame, (1, 99))
    for same in (frame.astype(np.uint16) * 16 + 30_000, frame.astype(np.int16) - 200, frame / 1e9):
        np.testing.assert_allclose(scale_frame(same, (1, 99)), clean, atol=1e-5)
    framed = np.pad(frame.astype(np.uint16), ((40, 0), (0, 0), (0, 0)))
    framed[0, 0] = 65_535
    np.testing.assert_allclose(scale_frame(framed, (1, 99))[40:], clean, atol=0.02)
    assert not scale_frame(frame * 0 + 9, (1, 99)).any()
    full = scale_frame(frame, (0, 100))
    assert (full.min(), full.max()) == (0, 1)


def test_the_middle_of_a_membrane_weighs_most_between_large_cells():
    row = np.repeat([1, 0, 1, 0, 1], [30, 6, 30, 6, 3]).astype(bool)
    cells = np.tile(row, (20, 1))
    cells[8:12, 10:14] = False  # A loose piece of membrane separates nothing.
    weights = boundary_weights(~cells, cells, ridge_weight=8, edge_weight=0.25)
    assert weights[0, 27:32].tolist() == [1, 0.25, 0.25, 0.25, 1]
    assert np.flatnonzero((weights > 1).any(axis=0)).tolist() == [32, 33, 68, 69]
    assert weights[0, 32] > 9 > weights[0, 68]
    assert weights[weights > 1].mean() == pytest.approx(9)


def test_the_fingerprint_tells_ignored_pixels_from_background(movie):
    images, labels = movie
    partial = np.where((labels == 0) & (images < 80), 9, labels)
    same, wider, other = (
        build(*arrays, ignore_label=9).fingerprint
        for arrays in (movie, (images.astype(np.uint16), labels), (images, partial))
    )
    assert same == wider != other


def test_scaling_finds_a_lone_object_and_ignores_bright_debris():
    frame = np.random.default_rng(0).normal(100, 3, (1000, 1000, 1))
    frame[500:520, 500:520] += 500
    assert scale_frame(frame, (1, 99.9))[505:515, 505:515].mean() == pytest.approx(1, abs=0.05)
    for corner in range(20, 980, 24):
        frame[corner : corner + 20, 100:120] += 500
        frame[corner : corner + 20, 300:320] += 500
        frame[corner : corner + 20, 830:850] += 500
    frame[:40, 700:740] += 10_000
    assert scale_frame(frame, (1, 99.9))[505:515, 505:515].mean() == pytest.approx(1, abs=0.05)
