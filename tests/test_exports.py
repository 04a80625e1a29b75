import csv
import dataclasses
import json
from unittest import mock

import numpy as np
import pytest
import roifile
import shapely
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO
from skimage.measure import regionprops

from siamjax.exports import contours, runs
from siamjax.exports.coco import write_coco
from siamjax.exports.geojson import write_geojson
from siamjax.exports.rois import write_rois
from siamjax.exports.table import write_table
from siamjax.io.calibration import Calibration
from siamjax.io.outlines import read_outlines
from siamjax.io.read import read_stack
from siamjax.io.stack import as_stack

# pycocotools calls NumPy in an old way.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

WRITERS = {"a.zip": write_rois, "a.geojson": write_geojson}
IDS = np.array([0, 3, 7, 2**32 - 1], np.uint32)
NESTED = np.pad(np.pad(np.pad(np.pad([[7]], 1), 1, constant_values=7), 1), 1, constant_values=7)


@st.composite
def label_images(draw):
    """Noise, which is full of holes, parts and pixels that meet only at a corner."""
    random = np.random.default_rng(draw(st.integers(0, 999)))
    shape = draw(st.integers(1, 14)), draw(st.integers(1, 14))
    return random.choice(IDS, shape, p=random.dirichlet([2, 5, 1, 1]))


@pytest.fixture(scope="module", autouse=True)
def seams_between_bands_and_batches():
    with mock.patch.object(runs, "BAND", 40), mock.patch.object(contours, "_BATCH", 16):
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("exports")


def stack(array, axes="YX", calibration=None):
    return as_stack(np.asarray(array), axes, calibration, name="a.tif")


def table(folder, image, labels):
    write_table(folder / "a.csv", image, labels)
    with (folder / "a.csv").open(encoding="ascii", newline="") as file:
        return [{name: float(cell) for name, cell in row.items()} for row in csv.DictReader(file)]


def masks(labels):
    return {int(label): labels == label for label in np.unique(labels) if label}


@given(label_images())
def test_the_table_agrees_with_regionprops(folder, labels):
    image = np.random.default_rng(0).integers(-30_000, 30_000, (*labels.shape, 2), np.int16)
    rows = table(folder, stack(image, "YXC", Calibration(0.5, 2)), stack(labels))
    assert [row["label"] for row in rows] == list(masks(labels))
    for row, mask in zip(rows, masks(labels).values(), strict=True):
        (own,), (scaled,) = (regionprops(mask * 1, spacing=s) for s in (None, (0.5, 2)))
        top, left, bottom, right = own.bbox
        expected = {"perimeter_px": own.perimeter_crofton, "bbox_x": left, "bbox_y": top}
        expected |= {"bbox_width": right - left, "bbox_height": bottom - top}
        expected |= {"touches_border": int(mask.sum() > mask[1:-1, 1:-1].sum())}
        expected |= {"area_px": own.area, "y": own.centroid[0], "x": own.centroid[1]}
        expected |= {"area_um2": scaled.area, "y_um": scaled.centroid[0]}
        expected |= {"x_um": scaled.centroid[1]}
        for unit, region in (("px", own), ("um", scaled)):
            expected[f"major_axis_{unit}"] = region.axis_major_length
            expected[f"minor_axis_{unit}"] = region.axis_minor_length
        for name in ("mean", "min", "max"):
            expected |= {f"{name}_c{c}": getattr(image[mask, c], name)() for c in (0, 1)}
        assert {name: row[name] for name in expected} == pytest.approx(expected, 1e-8, 1e-5)


@pytest.mark.parametrize(("height", "width"), [(0.2, 0.2), (0.1, 0.3), (0.4, 0.2)])
def test_a_disc_of_known_size(folder, height, width):
    y, x = np.ogrid[0:25:height, 0:25:width]
    disc = np.hypot(y - 12.03, x - 12.07) < 10
    (row,) = table(folder, stack(disc, "YX", Calibration(height, width)), stack(disc))
    found = [row[name] for name in ("area_um2", "perimeter_um", "major_axis_um", "minor_axis_um")]
    assert found == pytest.approx([100 * np.pi, 20 * np.pi, 20, 20], rel=0.01)


def test_where_and_when_an_object_is(folder):
    labels = np.zeros((3, 2, 4, 4), np.uint16)
    image = stack(np.full(labels.shape, np.nan), "TZYX", Calibration(depth=1.5, interval=300))
    assert not table(folder, image, stack(labels, "TZYX"))
    header = (folder / "a.csv").read_text()
    assert header.startswith("frame,t_index,z_index,time_s,z_um,label,x,y,area_px,")
    labels[2, 1, 1, 2] = 9
    (row,) = table(folder, image, stack(labels, "TZYX"))
    assert list(row.values())[:9] == [5, 2, 1, 600, 1.5, 9, 2, 1, 1]
    assert np.isnan(row["mean_c0"])
    assert (folder / "a.csv").read_text().startswith(header)


@given(label_images())
@example(NESTED)
@example(np.zeros((2, 2), np.uint16))
def test_exports_read_back_to_the_same_ids(folder, labels):
    for name, write in WRITERS.items():
        write(folder / name, stack(labels))
        assert (read_outlines(folder / name, stack(labels)).frame(0)[..., 0] == labels).all()


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("axes", ["T", "Z", "I", "TZ", "ZT", "RT", "RTZ"])
def test_stacks_read_back(folder, name, axes):
    array = np.random.default_rng(0).choice(IDS, (*(2, 3, 4)[: len(axes)], 2, 3))
    labels = stack(array, axes + "YX")
    WRITERS[name](folder / name, labels)
    found = read_outlines(folder / name, labels)
    assert (found.sizes, found.dtype) == (labels.sizes, np.uint32)
    assert np.array_equal(list(found), list(labels))


@pytest.mark.parametrize("name", WRITERS)
def test_objects_beyond_sixteen_bits(folder, name):
    labels = np.zeros((2, 70_000), np.uint16)
    labels[0, 100:40_000], labels[1, 100:40_000:2], labels[1, 45_001], labels[:, -3:] = 1, 1, 2, 3
    WRITERS[name](folder / name, stack(labels))
    assert (read_outlines(folder / name, stack(labels)).frame(0)[..., 0] == labels).all()


def test_rois_as_roifile_reads_them(folder):
    labels = np.zeros((2, 9, 9), np.uint16)
    labels[0], labels[1, 1:4, 2:5] = NESTED, 3
    write_rois(folder / "a.zip", stack(labels, "TYX"))
    nested, square = roifile.roiread(folder / "a.zip")
    assert (nested.name, nested.position) == ("frame0000_id7", 1)
    assert len(nested.coordinates(multi=True)) == 5
    assert (square.name, square.position) == ("frame0001_id3", 2)
    assert sorted(square.coordinates().tolist()) == [[2, 1], [2, 4], [5, 1], [5, 4]]


@given(label_images())
@example(NESTED)
def test_geojson_is_valid_and_exact(folder, labels):
    write_geojson(folder / "a.geojson", stack(labels))
    features = json.loads((folder / "a.geojson").read_text())["features"]
    for feature, (label, mask) in zip(features, masks(labels).items(), strict=True):
        shape, (y, x) = shapely.from_geojson(json.dumps(feature)), mask.nonzero()
        assert feature["properties"]["name"] == f"frame0000_id{label}"
        assert shape.is_valid
        assert shape.equals(shapely.union_all(shapely.box(x, y, x + 1, y + 1)))
        assert all(part.exterior.is_ccw for part in shapely.get_parts(shape))


@given(label_images())
@example(NESTED)
def test_coco_masks_decode_exactly(folder, labels):
    coco = COCO(write_coco(folder, [("a", stack(labels), stack(labels), [0])]))
    for entry, (label, mask) in zip(coco.anns.values(), masks(labels).items(), strict=True):
        y, x = mask.nonzero()
        assert (coco.annToMask(entry) == mask).all()
        assert (entry["label"], entry["area"], entry["iscrowd"]) == (label, mask.sum(), 0)
        assert entry["bbox"] == [x.min(), y.min(), np.ptp(x) + 1, np.ptp(y) + 1]


def test_coco_names_never_collide(tmp_path):
    names = ["a", "A", "a-2", "b/a", "b_a", "../a", "c_0001"]
    grey = np.arange(9, dtype=np.uint8)[:, None, None] * np.ones((2, 3), np.uint8)
    items = [(name, stack(grey[n]), stack(grey[n]), [0]) for n, name in enumerate(names)]
    items.append(("c", stack(grey[6:], "TYX"), stack(grey[6:], "TYX"), np.array([1, 2])))
    coco = COCO(write_coco(tmp_path, iter(items)))
    assert len({file.name.lower() for file in (tmp_path / "images").iterdir()}) == 9
    for level, record in enumerate(coco.imgs.values()):
        with Image.open(tmp_path / "images" / record["file_name"]) as picture:
            assert np.array_equal(picture, grey[level])
        assert [entry["label"] for entry in coco.imgToAnns[record["id"]]] == [level][:level]
    assert not COCO(write_coco(tmp_path, [])).imgs


@pytest.mark.parametrize(("channels", "mode"), [(1, "L"), (2, "RGB"), (5, "RGB")])
def test_coco_pictures_are_stretched_to_eight_bits(tmp_path, channels, mode):
    image = np.full((100, 100, channels), 33_000, np.float32)
    image[:3, :3], image[50, 50], image[60, 60] = 33_100, 65_535, np.nan
    write_coco(tmp_path, [("a", stack(image, "YXC"), stack(np.zeros((100, 100), int)), [0])])
    with Image.open(tmp_path / "images/a.png") as picture:
        assert picture.mode == mode
        assert np.atleast_3d(picture)[[0, 9, 60], [0, 9, 60], 0].tolist() == [255, 0, 0]


def test_a_failed_export_leaves_no_file(tmp_path):
    broken = dataclasses.replace(stack(NESTED), frame=mock.Mock(side_effect=OSError))
    for write in (*WRITERS.values(), lambda path, labels: write_table(path, labels, labels)):
        with pytest.raises(OSError):
            write(tmp_path / "a", broken)
    assert not list(tmp_path.iterdir())


def test_real_labels(real_data, folder):
    stem = real_data / "formats/xy_8bit__mitocheck_incenp_t1"
    image = read_stack(stem.with_suffix(".tif"))
    labels = read_stack(stem.with_name(f"{stem.name}_labels.tif"))
    regions = regionprops(labels.frame(0)[..., 0], image.frame(0)[..., 0])
    means = [row["mean_c0"] for row in table(folder, image, labels)]
    assert means == pytest.approx([region.intensity_mean for region in regions])
    for name, write in WRITERS.items():
        write(folder / name, labels)
        assert (read_outlines(folder / name, image).frame(0) == labels.frame(0)).all()
