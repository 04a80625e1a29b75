import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from siamjax import InputError
from siamjax.io.names import follows
from siamjax.io.pairs import read_pairs
from siamjax.io.rasters import write_stack
from siamjax.io.read import list_images, read_stack
from siamjax.io.stack import as_stack
from siamjax.io.write import replacing

FRAMES = np.random.default_rng(0).integers(0, 255, (3, 10, 12), np.uint8)


def save(folder, *names, array=FRAMES[0]):
    folder.mkdir(exist_ok=True)
    for name in names:
        Image.fromarray(array).save(folder / name)
    return folder


@given(st.permutations("TZYXC"))
def test_any_order_of_axes(order):
    array = np.arange(2 * 3 * 4 * 5 * 2).reshape(2, 3, 4, 5, 2)
    stack = as_stack(array.transpose(["TZYXC".index(a) for a in order]), "".join(order), name="a")
    expected = array if order.index("T") < order.index("Z") else array.swapaxes(0, 1)
    np.testing.assert_array_equal(stack.frames, expected.reshape(6, 4, 5, 2))
    # A frame's predecessor is the same plane one time point earlier, or itself at the start.
    gaps = (stack.frames - stack.frames[stack.predecessors()])[:, 0, 0, 0]
    np.testing.assert_array_equal(gaps, np.where(stack.frames[:, 0, 0, 0] < 120, 0, 120))


@pytest.mark.parametrize(
    "options",
    [
        {"photometric": "minisblack"},
        {"photometric": "minisblack", "metadata": None, "compression": "lzw"},
        {"photometric": "minisblack", "bigtiff": True, "byteorder": ">"},
        {"imagej": True, "metadata": {"axes": "TYX"}},
        {"ome": True, "metadata": {"axes": "ZYX"}},
    ],
)
def test_tiff_stacks(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", FRAMES.astype(np.uint16), **options)
    stack = read_stack(tmp_path / "a.tif")
    np.testing.assert_array_equal(stack.frames[..., 0], FRAMES)
    assert stack.predecessors().tolist() == [0, 0, 1]


def test_a_stack_written_frame_by_frame(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for frame in FRAMES:
            writer.write(frame)
    np.testing.assert_array_equal(read_stack(tmp_path / "a.tif").frames[..., 0], FRAMES)


def test_axes_and_channel_override_the_metadata(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, FRAMES, imagej=True)  # ImageJ takes these for channels.
    assert read_stack(path).frames.shape == (1, 10, 12, 3)
    np.testing.assert_array_equal(read_stack(path, channel=2).frames[0, ..., 0], FRAMES[2])
    [(image, label)] = read_pairs(path, path, axes="TYX")
    assert image.frames.shape == label.frames.shape == (3, 10, 12, 1)
    for options in ({"axes": "YX"}, {"channel": 3}):
        with pytest.raises(InputError, match=f"a.tif.*--{next(iter(options))}"):
            read_stack(path, **options)


def test_alpha_is_no_channel(tmp_path):
    grey_alpha = np.dstack([FRAMES[0]] * 3 + [FRAMES[0] * 0 + 255])
    save(tmp_path, "a.png", "a.tif", array=grey_alpha)
    for name in ("a.png", "a.tif"):
        [(image, label)] = read_pairs(tmp_path / name, tmp_path / name)
        assert image.frames.shape[-1] == 3
        np.testing.assert_array_equal(label.frames[0, ..., 0], FRAMES[0])


@pytest.mark.parametrize("kept", [0, 0.01, 0.4, 0.75, 0.95])
@pytest.mark.parametrize("options", [{"metadata": None, "compression": "zlib"}, {"imagej": True}])
def test_a_cut_off_file_is_refused_or_whole(tmp_path, options, kept):
    path, frames = tmp_path / "cut.tif", np.tile(FRAMES, (2, 9, 9))
    tifffile.imwrite(path, frames, photometric="minisblack", **options)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    try:
        assert read_stack(path).frames.size == frames.size
    except InputError as error:
        assert "cut.tif cannot be read" in str(error)


def test_folders_are_in_natural_order_without_side_files(tmp_path):
    save(tmp_path, "t10.tif", "t2.PNG", "t1.tif", "._t1.tif")
    (tmp_path / "Thumbs.db").touch()
    assert [path.name for path in list_images(tmp_path)] == ["t1.tif", "t2.PNG", "t10.tif"]
    assert follows("x1_t9.tif", "x1_t10.tif")
    assert not follows("t2.tif", "t10.tif") and not follows("a1.tif", "b2.tif")


def test_labels_pair_by_name(tmp_path, caplog):
    images = save(tmp_path / "images", "a.tif", "b.tif", "c.tif")
    labels = save(tmp_path / "labels", "A.PNG", "c_masks.tiff", "d.png")
    found = [label and label.name for _, label in read_pairs(images, labels)]
    assert found == [str(labels / "A.PNG"), None, str(labels / "c_masks.tiff")]
    assert "b.tif" in caplog.text and "d.png" in caplog.text
    with pytest.raises(InputError, match=r"d\.png has no partner"):
        read_pairs(images, labels, scoring=True)
    with pytest.raises(InputError, match=r"A\.PNG and .*a\.tif have the same name"):
        read_pairs(images, save(labels, "a.tif"))
    with pytest.raises(InputError, match="Name them alike"):
        read_pairs(images, save(tmp_path / "other", "1.png", "2.png", "3.png"))


def test_images_and_labels_in_one_folder(tmp_path):
    save(tmp_path, "a.tif", "a_mask.png", "a_prob.tif")
    for scoring, first in [(False, "a.tif"), (True, "a_prob.tif")]:
        [(image, label)] = read_pairs(
            tmp_path, tmp_path / "." / ".." / tmp_path.name, scoring=scoring
        )
        assert image.name.endswith(first) and label.name.endswith("a_mask.png")


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((4, 5), ""),
        ((3, 4, 5), "Q"),
        ((4, 5, 3), ""),
        ((2, 3, 4, 5, 3), "TZ"),
        ((3, 3, 4, 5), "TR"),
    ],
)
def test_written_stacks_read_back(tmp_path, shape, axes):
    array = np.random.default_rng(0).random(shape, np.float32)
    write_stack(tmp_path / "a.tif", as_stack(array, (axes + "YXC")[: array.ndim], name="a"))
    stack = read_stack(tmp_path / "a.tif")
    assert tuple(stack.sizes.values()) == shape[: len(axes)]
    np.testing.assert_array_equal(stack.frames.reshape(shape), array)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), replacing(path) as draft:
        draft.write_text("half")
        raise OSError("full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_no_page_of_a_tiff_is_dropped(tmp_path):
    path = tmp_path / "a.tif"
    for piece in (FRAMES[:2], FRAMES[2]):
        tifffile.imwrite(path, piece, append=True, photometric="minisblack")
    np.testing.assert_array_equal(read_stack(path).frames[..., 0], FRAMES)
    tifffile.imwrite(path, FRAMES[0, :5], append=True)
    with pytest.raises(InputError, match="differ in size"):
        read_stack(path)


def test_no_channel_and_no_bit_is_dropped(tmp_path):
    image = np.random.default_rng(0).integers(0, 4096, (10, 12, 4), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", image, photometric="rgb")
    imagecodecs.imwrite(tmp_path / "a.png", image)
    for name in ("a.tif", "a.png"):
        np.testing.assert_array_equal(read_stack(tmp_path / name).frames[0], image)


@pytest.mark.parametrize("name", ["a.png", "a.bmp"])
def test_a_palette_gives_an_image_its_greys_and_labels_their_indices(tmp_path, name):
    picture = Image.fromarray(FRAMES[0])
    picture.putpalette(np.arange(255, -1, -1).repeat(3).tolist())
    picture.save(tmp_path / name)
    [(image, label)] = read_pairs(tmp_path / name, tmp_path / name)
    np.testing.assert_array_equal(image.frames[0, ..., 0], 255 - FRAMES[0])
    np.testing.assert_array_equal(label.frames[0, ..., 0], FRAMES[0])


def test_labels_follow_the_order_of_axes_of_their_images(tmp_path):
    depth_last = np.moveaxis(FRAMES, 0, -1)
    [(image, label)] = read_pairs(depth_last, depth_last, axes="YXZ")
    np.testing.assert_array_equal([image.frames[..., 0], label.frames[..., 0]], [FRAMES] * 2)
    for axes in ("TZYX", "ZTYX"):
        tifffile.imwrite(tmp_path / f"{axes}.tif", np.ones((2, 2, 5, 6)), metadata={"axes": axes})
    with pytest.raises(InputError, match="order TZ"):
        read_pairs(tmp_path / "TZYX.tif", tmp_path / "ZTYX.tif")
