"""Files as microscopists save them, `inspect`, and results read back by each format's library."""

import json
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
import tifffile
import zarr
from ome_zarr_models.v04.image import Image as OmeImage
from PIL import Image
from test_layouts import paired, save

import siamjax
from siamjax import InputError
from siamjax.cli import main
from siamjax.data.collection import Collection
from siamjax.data.labels import separate_cells
from siamjax.io.calibration import Calibration
from siamjax.io.pairs import read_pairs
from siamjax.io.rasters import WHOLE, raster
from siamjax.io.read import list_images, read_stack
from siamjax.io.stack import as_stack
from siamjax.io.stamps import stamp_of
from siamjax.synthetic import loose_cells

ARRAY = np.random.default_rng(0).integers(0, 4096, (3, 2, 2, 9, 11), np.uint16)  # TZCYX
FRAMES = np.moveaxis(ARRAY, 2, -1).reshape(6, 9, 11, 2)
SCALE = Calibration(0.65, 0.5, 2.0, 300.0)
_, IDS = loose_cells(count=8, size=96, diameter=20)

# What formats/README.md says of each file: frames, height, width, channels
SAMPLES = {
    "xyzc_8bit_spheres.tif": (25, 50, 50, 2),
    "xyc_16bit__nuclei_tubulin_crop.tif": (1, 156, 163, 2),
    "xyt_8bit_polyp.tif": (3, 313, 313, 1),
    "xyz_16bit__spots.tif": (17, 88, 89, 1),
    "xy_rgb__cells.tif": (1, 257, 280, 3),
    "time-series.ome.tif": (7, 167, 439, 1),
    "181003_multi_pos_time_course_1_MMStack.ome.tif": (20, 256, 256, 1),
    "shapes_lzw_predictor3.tif": (1, 72, 128, 3),
    "EdU.tif": (1, 707, 707, 3),
    "BigTIFFMotorola.tif": (1, 64, 64, 3),
    "microtubules_thresh_1bit.tif": (11, 512, 512, 1),
    "cancer_cell_migration_crop.tif": (48, 130, 130, 1),
    "histo.jpg": (1, 300, 500, 3),
}


def test_every_real_sample_reads(real_data):
    for file in sorted((real_data / "formats").glob("*.*")):
        if file.suffix == ".md":
            continue
        found = siamjax.inspect(file)
        if file.name in SAMPLES:
            shape = tuple(found[key] for key in ("frames", "height", "width", "channels"))
            assert shape == SAMPLES[file.name]
        if ".tif" in file.suffix:
            stack, expected = read_stack(file), tifffile.imread(file)
            expected = np.moveaxis(expected, -3, -1) if "C" in stack.axes else expected
            expected = expected.reshape(*stack.shape[:3], -1)[..., : stack.shape[3]]
            np.testing.assert_array_equal(stack.frames, expected)
    drawn = real_data / "formats/xy_16bit__h2b_withROIs.tif"
    for image, labels in ((drawn, drawn), (drawn.with_stem("EdU"), drawn.with_name("EduROIs.zip"))):
        assert siamjax.inspect(image, labels)["labels"]["kind"] == "objects"
    mask = real_data / "formats/davis2017_tennis_palette_mask.png"
    assert siamjax.inspect(mask)["as_labels"]["values"] == [0, 1, 2, 255]
    assert siamjax.inspect(mask.with_name("bbbc039_rgba_mask.png"))["as_labels"]["objects"] > 100


@pytest.mark.parametrize(
    "options",
    [
        {
            "imagej": True,
            "resolution": (2, 1 / 0.65),
            "metadata": {"unit": "micron", "spacing": 2, "finterval": 5, "tunit": "min"},
        },
        {
            "ome": True,
            "bigtiff": True,
            "compression": "lzw",
            "metadata": {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.65}
            | {"PhysicalSizeZ": 2, "TimeIncrement": 300_000, "TimeIncrementUnit": "ms"},
        },
    ],
)
def test_hyperstacks_keep_their_axes_and_scale(tmp_path, options, capsys):
    options["metadata"]["axes"] = "TZCYX"
    tifffile.imwrite(path := tmp_path / "é [1].tif", ARRAY, photometric="minisblack", **options)
    stack = read_stack(path)
    np.testing.assert_array_equal(stack.frames, FRAMES)
    np.testing.assert_array_equal(read_stack(path, channel=1).frames, FRAMES[..., 1:])
    assert stack.calibration[:4] == pytest.approx(SCALE[:4])
    assert main(["inspect", str(path), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    expected = {"frames": 6, "height": 9, "width": 11, "channels": 2, "dtype": "uint16"}
    assert found.items() >= (expected | {"frame_axes": {"T": 3, "Z": 2}, "interval_s": 300}).items()
    assert main(["inspect", str(path)]) == 0
    assert "0.5 µm wide" in capsys.readouterr().out


def test_positions_are_sequences_of_their_own_and_a_file_gives_those_it_holds(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        for position in range(2):
            writer.write(ARRAY[:, position, 0], photometric="minisblack", metadata={"axes": "TYX"})
    assert read_stack(tmp_path / "a.ome.tif").predecessors().tolist() == [0, 0, 1, 3, 3, 4]
    parts = "".join(
        f'<TiffData FirstT="{t}" IFD="0" PlaneCount="1"><UUID FileName="t{t}.tif">u{t}</UUID>'
        "</TiffData>"
        for t in range(3)
    )
    for t in range(3):
        xml = (
            f'<?xml version="1.0"?><OME UUID="u{t}"><Image><Pixels DimensionOrder="XYZCT" '
            'SizeX="11" '
            f'SizeY="9" SizeZ="1" SizeC="1" SizeT="3" Type="uint16">{parts}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / f"t{t}.tif", ARRAY[t, 0, 0], description=xml, metadata=None)
    np.testing.assert_array_equal(read_stack(tmp_path / "t1.tif").frames[..., 0], ARRAY[1:2, 0, 0])


@pytest.mark.parametrize("options", [{"imagej": True, "truncate": True}, {"compression": "zlib"}])
def test_a_stack_is_read_one_frame_at_a_time(tmp_path, options):
    frames = np.arange(200, dtype=np.uint16)[:, None, None] * np.ones((256, 256), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", frames, metadata={"axes": "TYX"}, **options)
    tracemalloc.start()
    found = [frame.max() for frame in read_stack(tmp_path / "a.tif")]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == list(range(200))
    assert peak < frames.nbytes / 8


def test_absurd_sizes_are_refused_from_the_header(tmp_path, refused):
    tifffile.imwrite(tmp_path / "wide.tif", ARRAY[0, 0, 0], metadata=None)
    with tifffile.TiffFile(tmp_path / "wide.tif", mode="r+b") as tiff:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages.first.tags[tag].overwrite(2_000_000)
    xml = '<?xml version="1.0"?><OME><Image><Pixels SizeT="2000000000"></Pixels></Image></OME>'
    tifffile.imwrite(tmp_path / "long.tif", ARRAY[0, 0, 0], description=xml, metadata=None)
    png = bytearray(save(tmp_path, "a.png").joinpath("a.png").read_bytes())
    png[16:24] = struct.pack(">II", 500_000, 500_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    zarr.create_array(tmp_path / "a.zarr", shape=(10**6, 10**6), chunks=(64, 64), dtype="u1")
    for name in ("wide.tif", "long.tif", "a.png", "a.zarr"):
        assert "the limit is" in refused("inspect", tmp_path / name)


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.jpg"])
@pytest.mark.parametrize("kept", [0, 0.6, None])
def test_empty_cut_and_other_files_get_one_message(tmp_path, refused, name, kept):
    whole = save(tmp_path, name) / name
    Image.fromarray((IDS * 20).astype(np.uint8)).save(whole)
    data = whole.read_bytes()
    whole.write_bytes(b"x,y\n1,2\n" * 9 if kept is None else data[: int(kept * len(data))])
    assert f"{name} cannot be read as an image" in refused("inspect", whole)


def masks():
    colours = np.random.default_rng(1).integers(1, 255, (IDS.max() + 1, 3), np.uint8)
    colours[:5] = (0, 0, 0), (0, 0, 255), (255, 0, 0), (200, 200, 200), (0, 0, 200)
    palette = Image.fromarray(IDS.astype(np.uint8))
    palette.putpalette([9] * 768)
    yield palette
    yield Image.fromarray(colours[IDS])
    yield Image.fromarray(np.where(IDS[..., None], colours[IDS], np.uint8(255)))  # On white
    yield Image.fromarray(np.dstack([IDS, 0 * IDS, 0 * IDS, 0 * IDS + 255]).astype(np.uint8))
    yield Image.fromarray(np.dstack([IDS, 255 * (IDS > 0)]).astype(np.uint8))
    yield Image.fromarray(IDS * np.uint16(300))


@pytest.mark.parametrize("mask", list(masks()))
def test_masks_of_every_kind_give_the_same_objects(tmp_path, mask):
    mask.save(tmp_path / "a.png")
    [(_, labels)] = read_pairs(IDS, tmp_path / "a.png")
    found = separate_cells(labels.frame(0)[..., 0])
    np.testing.assert_array_equal(found, separate_cells(IDS))


@pytest.mark.parametrize("binary", [IDS > 0, np.uint8(IDS > 0), np.uint8(IDS > 0) * 255])
def test_a_binary_mask_gives_its_connected_parts(tmp_path, binary):
    Image.fromarray(binary).save(tmp_path / "a.png")
    found = siamjax.inspect(tmp_path / "a.png")["as_labels"]
    assert (found["kind"], found["objects"]) == ("binary", separate_cells(IDS > 0).max())


def test_davis_brings_its_masks_and_its_videos_are_sequences(tmp_path):
    frames = [f"{video}/{n:05}" for video in ("bear", "cow") for n in range(2)]
    save(tmp_path, *(f"JPEGImages/480p/{frame}.jpg" for frame in frames))
    save(tmp_path, *(f"Annotations/480p/{frame}.png" for frame in frames[:3]))
    assert paired(tmp_path, None) == [(f"{f}.jpg", f"480p/{f}.png") for f in frames[:3]]
    assert Collection(read_pairs(tmp_path, None)).predecessors(sequence=False) == [0, 0, 2, 2]
    found = siamjax.inspect(tmp_path)
    assert (found["layout"], found["frames"], found["labels"]["labelled_frames"]) == ("DAVIS", 4, 3)


def test_subfolders_pair_by_their_paths(tmp_path):
    images = save(tmp_path / "images", "A1/a.ome.tif", "B2/a.tif", ".hidden/a.tif")
    (images / "loop").symlink_to(images)
    labels = save(tmp_path / "masks", "B2/a.tif_mask.png", "A1/a.png")
    expected = [("A1/a.ome.tif", "masks/A1/a.png"), ("B2/a.tif", "masks/B2/a.tif_mask.png")]
    assert paired(images, labels) == expected


def test_inspect_lists_what_is_odd_in_a_folder(tmp_path):
    save(tmp_path, "a.tif", "b.png")
    tifffile.imwrite(tmp_path / "c.tif", ARRAY[:, 0, 0], photometric="minisblack")
    (tmp_path / "d.tif").touch()
    found = siamjax.inspect(tmp_path)
    assert (found["frames"], found["differing"]) == (5, [str(tmp_path / "c.tif")])
    assert "d.tif" in found["unreadable"][0]


def test_ome_zarr_0_5_reads(tmp_path):
    kinds = [
        ("t", "time", "minute"),
        ("c", "channel", ""),
        *((a, "space", "nanometer") for a in "zyx"),
    ]
    axes = [{"name": name, "type": kind, "unit": unit} for name, kind, unit in kinds]
    scale = {"type": "scale", "scale": [5, 1, 2000, 650, 500]}
    image = {"axes": axes, "datasets": [{"path": "s0", "coordinateTransformations": [scale]}]}
    group = zarr.create_group(tmp_path / "a.ome.zarr", attributes={"ome": {"multiscales": [image]}})
    group.create_array("s0", data=ARRAY.swapaxes(1, 2), chunks=(1, 1, 2, 4, 4))
    [path] = list_images(tmp_path)
    np.testing.assert_array_equal(read_stack(path).frames, FRAMES)
    assert read_stack(path).calibration[:4] == pytest.approx(SCALE[:4])


@pytest.mark.parametrize("name", ["a.tif", "a.ome.zarr"])
@pytest.mark.parametrize("axes", ["TZ", "ZT", "TR"])
def test_parts_written_in_any_order_read_back_with_their_scale(tmp_path, name, axes):
    like = as_stack(ARRAY, f"{axes}CYX", SCALE, name="a")
    for _ in range(2):  # The second replaces the first.
        with raster(path := tmp_path / name, like, "f4", channels=2, stamp="siamjax x") as put:
            for frame in reversed(range(6)):
                for box in (np.s_[4:9, 0:11], np.s_[0:4, 3:11], np.s_[0:4, 0:3]):
                    put(frame, box, FRAMES[frame][box])
    assert (list(tmp_path.iterdir()), stamp_of(path)) == ([path], "siamjax x")
    if name == "a.tif":
        np.testing.assert_array_equal(tifffile.imread(path), ARRAY)
    else:
        OmeImage.from_zarr(group := zarr.open_group(path, mode="r"))
        order = ["".join(axes + "CYX").replace("R", "Z").index(axis) for axis in "TCZYX"]
        np.testing.assert_array_equal(group["0"], ARRAY.transpose(order))
    found = read_stack(path).calibration
    assert (*found[:2], found.interval) == pytest.approx((0.65, 0.5, 300))


@pytest.mark.parametrize("highest", [65_535, 70_000])
def test_ids_get_a_type_that_holds_them(tmp_path, highest):
    ids = np.zeros((3, 1100, 2100), np.uint32)
    ids[1, 7:, 9:] = highest
    like = as_stack(ids, "TYX", SCALE, name="a")
    for name in ("a.tif", "a.ome.zarr"):
        with raster(tmp_path / name, like, None) as put:
            put(1, WHOLE, like.frame(1))
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        np.testing.assert_array_equal(tiff.asarray(), ids)
        assert (tiff.is_imagej, tiff.is_ome) == (highest < 65_536, highest > 65_535)
    assert read_stack(tmp_path / "a.tif").calibration[:4] == pytest.approx(SCALE[:4])
    np.testing.assert_array_equal(zarr.open_group(tmp_path / "a.ome.zarr")["2"], ids[:, ::4, ::4])


def test_outlines_are_no_classes(tmp_path, files):
    (path := tmp_path / "a.geojson").write_text(
        json.dumps(
            {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [[[0, 0], [9, 0], [9, 9], [0, 0]]]},
            }
        )
    )
    with pytest.raises(InputError, match="--config=cells"):
        siamjax.train("membranes", tmp_path / "run", images=IDS, labels=path)


def test_odd_but_whole_tiffs_read_in_order(tmp_path):
    frames = FRAMES[..., 0]
    with tifffile.TiffWriter(tmp_path / "a.stk") as writer:
        for index, frame in enumerate(frames):
            tags = [(65_000, "B", 40, bytes(40), True)]
            writer.write(
                frame, metadata=None, compression=["zlib", None][index % 2], extratags=tags
            )
    with tifffile.TiffFile(tmp_path / "a.stk", mode="r+b") as tiff:  # A vendor's tag leads nowhere.
        tiff.filehandle.seek(tiff.pages.first.tags[65_000].offset + 8)
        tiff.filehandle.write(struct.pack("<I", 2**30))
    np.testing.assert_array_equal(read_stack(tmp_path / "a.stk").frames[..., 0], frames)


def test_unnamed_channels_ask_for_the_axes(tmp_path, refused):
    tifffile.imwrite(tmp_path / "a.tif", np.dstack([IDS, IDS]))
    assert "--axes=YXC" in refused("inspect", tmp_path / "a.tif")
    assert siamjax.inspect(tmp_path / "a.tif", axes="YXC")["channels"] == 2


def test_images_that_are_not_read_are_reported(tmp_path, caplog):
    caplog.set_level("INFO")
    assert len(list_images(save(tmp_path / "plate", "map.png", "A1/a.tif"))) == 1
    assert len(list_images(save(tmp_path / "set", "01/t0.tif", "01/dapi.tif"))) == 1
    assert "A1" in caplog.text and "dapi.tif" in caplog.text


def test_a_background_that_is_not_0_beside_ignored_pixels():
    mask = np.ones((30, 30), int)
    mask[:, :3], mask[10:20, 10:20] = 255, 2
    np.testing.assert_array_equal(separate_cells(mask, 255), mask == 2)
    mask[22:], mask[:8] = 255, 255
    with pytest.raises(InputError, match="either may be the background"):
        separate_cells(mask, 255)
