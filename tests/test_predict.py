import dataclasses

import numpy as np
import pytest
import tifffile

import siamjax
from siamjax import InputError
from siamjax.cli import main


def test_the_command_writes_what_python_returns_as_a_32_bit_stack(
    run, model, movie, files, tmp_path
):
    assert main(["predict", str(run), str(files[0]), f"--out={tmp_path}"]) == 0
    with tifffile.TiffFile(tmp_path / "images_prob.tif") as tiff:
        assert tiff.is_imagej and len(tiff.pages) == 5
        written = tiff.asarray()
    assert written.dtype == np.float32 and 0 <= written.min() < written.max() <= 1
    np.testing.assert_array_equal(written, model.predict(movie[0]))


def test_each_frame_sees_its_neighbours_whatever_the_batches(model, movie):
    images = movie[0]
    whole = model.predict(images)
    single = dataclasses.replace(model, batch_size=1)
    np.testing.assert_allclose(single.predict(images), whole, atol=1e-5)
    np.testing.assert_allclose(single.predict(images[:2])[0], whole[0], atol=1e-5)
    np.testing.assert_allclose(single.predict(images[3:])[1], whole[4], atol=1e-5)
    assert np.abs(single.predict(images[4]) - whole[4]).max() > 1e-3


def test_averaging_over_flips_and_turns(model, movie):
    images = movie[0][:2, :36, :52]  # Other sizes are padded first, on two sides only.
    views = [
        np.rot90(model.predict(np.rot90(images[:, ::flip], k, (1, 2))), -k, (1, 2))[:, ::flip]
        for k in range(4)
        for flip in (1, -1)
    ]
    np.testing.assert_allclose(model.predict(images, tta=True), np.mean(views, axis=0), atol=1e-5)


def test_the_pixel_type_makes_no_difference(model, movie):
    wide = (movie[0].astype(np.uint16) * 16 + 2000).astype(">u2")
    np.testing.assert_allclose(model.predict(wide), model.predict(movie[0]), atol=1e-4)
    assert np.isfinite(model.predict(movie[0] * 0)).all()


def test_wrong_arrays_are_named(model, movie):
    colour = np.dstack([movie[0][0]] * 2 + [movie[0][1]])
    with pytest.raises(InputError, match=r"3 channel.*takes 1"):
        model.predict(colour)
    np.testing.assert_array_equal(model.predict(colour, channel=2), model.predict(movie[0][1]))
    with pytest.raises(InputError, match="NaN"):
        model.predict(movie[0] * np.nan)
    with pytest.raises(InputError, match="shape"):
        model.predict(np.zeros(9))


@pytest.mark.parametrize("sequence", [False, True])
def test_a_folder_gives_one_file_per_image(model, movie, tmp_path, sequence):
    images = movie[0][:3]
    for number, image in enumerate(images, start=9):
        tifffile.imwrite(tmp_path / f"t{number}.tif", image)
    written = siamjax.predict(model, tmp_path, tmp_path / "out", sequence=sequence)[:-1:3]
    assert [path.name for path in written] == ["t9_prob.tif", "t10_prob.tif", "t11_prob.tif"]
    expected = model.predict(images) if sequence else [model.predict(image) for image in images]
    np.testing.assert_allclose([tifffile.imread(path) for path in written], expected, atol=1e-5)


def test_no_output_replaces_an_input_or_another_output(model, tmp_path):
    for name in ("a.tif", "a_prob.tif"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=r"would replace .*a_prob\.tif"):
        siamjax.predict(model, tmp_path, tmp_path)
    (tmp_path / "A.png").touch()
    with pytest.raises(InputError, match="same output name"):
        siamjax.predict(model, tmp_path, tmp_path / "out")
