import json
import zipfile

import numpy as np
import pytest
import roifile
import shapely
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from siamjax import InputError
from siamjax.io import polygons
from siamjax.io.outlines import has_outlines, read_outlines
from siamjax.io.read import read_stack
from siamjax.io.rois import MAX_ROI_BYTES
from siamjax.io.stack import as_stack

X, Y = np.meshgrid(np.arange(30) + 0.5, np.arange(20) + 0.5)


def blank(axes="", *sizes):
    return as_stack(np.zeros((*sizes, 20, 30), np.uint8), axes + "YX", name="a.tif")


def box(left=2, top=3, right=5, bottom=6, roitype=ROI_TYPE.RECT, **more):
    return ImagejRoi(roitype=roitype, left=left, top=top, right=right, bottom=bottom, **more)


def polygon(points, roitype=ROI_TYPE.POLYGON):
    roi = ImagejRoi.frompoints(points, name="cell")
    roi.roitype = roitype
    return roi


def composite(*path):
    return box(multi_coordinates=np.array(path, np.float32), shape_roi_size=len(path))


def feature(shape, plane=None, **properties):
    geometry = shapely.geometry.mapping(shape) | ({"plane": plane} if plane else {})
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def pixels(stack):
    return np.stack(list(stack))[..., 0]


@pytest.fixture(scope="module")
def rois(tmp_path_factory):
    def call(*found, image=None):
        path = tmp_path_factory.mktemp("rois") / "set.zip"
        roifile.roiwrite(path, found, name=map(str, range(len(found))))
        return pixels(read_outlines(path, image or blank()))

    return call


@pytest.fixture
def geojson(tmp_path):
    def call(content, image=None, encoding="utf-8"):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / "a.geojson").write_text(text, encoding=encoding)
        return pixels(read_outlines(tmp_path / "a.geojson", image or blank()))

    return call


@pytest.mark.parametrize("kind", [ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED, None])
def test_a_square_has_nine_pixels(tmp_path, kind):
    roi = box() if kind is None else polygon([(2, 3), (5, 3), (5, 6), (2, 6)], kind)
    roi.tofile(tmp_path / "a.ROI")
    labels = read_outlines(tmp_path / "a.ROI", blank())
    assert (labels.name, labels.shape) == (str(tmp_path / "a.ROI"), (1, 20, 30, 1))
    assert labels.frame(0)[3:6, 2:5].sum() == labels.frame(0).sum() == 9


@given(st.lists(st.tuples(st.integers(-20, 140), st.integers(-20, 100)), max_size=8))
def test_a_pixel_is_inside_if_its_centre_is(rois, quarters):
    shape = shapely.MultiPoint([(9, 9), (12, 9), (9, 12), *np.divide(quarters, 4)]).convex_hull
    expected = shapely.contains_xy(shape, X - 1e-10, Y - 1e-14)
    found = rois(polygon(np.array(shape.exterior.coords)))[0]
    assert ((found == expected) | shapely.dwithin(shape.exterior, shapely.points(X, Y), 1e-9)).all()


def test_a_centre_on_an_outline_goes_left_and_up(rois):
    upper, lower = polygon([(0, 0), (4, 0), (0, 4)]), polygon([(4, 0), (4, 4), (0, 4)])
    assert (rois(upper).sum(), rois(lower).sum()) == (10, 6)
    square = polygon([(1.5, 1.5), (2.5, 1.5), (2.5, 2.5), (1.5, 2.5)])
    assert np.argwhere(rois(square)[0]).tolist() == [[2, 2]]


@pytest.mark.parametrize("place", [(2, 3, 21, 12), (-4, 1, 9, 30), (2.25, 3.75, 10.5, 7.25)])
def test_ovals_and_rectangles(rois, place):
    x, y, width, height = place
    more = {"options": ROI_OPTIONS.SUB_PIXEL_RESOLUTION} if isinstance(x, float) else {}
    more |= {"xd": x, "yd": y, "widthd": width, "heightd": height}
    sides = [int(side) for side in (x, y, x + width, y + height)]
    u, v = (X - x) / width * 2 - 1, (Y - y) / height * 2 - 1
    assert (rois(box(*sides, ROI_TYPE.OVAL, **more)) == (np.hypot(u, v) < 1)).all()
    assert (rois(box(*sides, **more)) == (np.maximum(abs(u), abs(v)) < 1)).all()


def test_curves(rois):
    assert rois(box(0, 0, 10, 10, rounded_rect_arc_size=4)).sum() == 96
    parabola = composite(0, 0, 0, 2, 10, 36, 20, 0, 4)
    assert rois(parabola).sum() == pytest.approx(2 / 3 * 20 * 18, rel=0.03)
    circle = polygon([(15, 2), (23, 10), (15, 18), (7, 10)])
    circle.options |= ROI_OPTIONS.SPLINE_FIT
    assert rois(circle).sum() == pytest.approx(np.pi * 64, rel=0.07)


def test_ids_follow_the_file_and_no_object_is_hidden(rois):
    line, text = box(roitype=ROI_TYPE.LINE), box(subtype=ROI_SUBTYPE.TEXT)
    found = rois(box(), line, text, box(0, 0, 10, 10))
    assert np.bincount(found.ravel()).tolist() == [500, 9, 91]


def test_a_copy_of_an_exported_roi_gets_an_id_of_its_own(rois):
    names = ["frame0000_id1", "frame0000_id1", "new", "frame0000_id70000"]
    found = rois(*(box(n, 0, n + 1, 1, name=name) for n, name in enumerate(names)))
    assert found[0, 0, :4].tolist() == [1, 2, 3, 70_000]


@pytest.mark.parametrize(
    ("image", "position", "frame"),
    [
        (blank("T", 4), {"position": 3}, 2),
        (blank("I", 4), {"name": "0004-0005-0003"}, 3),
        (blank("Z", 4), {"z_position": 1, "t_position": 2}, 1),
        (blank("TC", 4, 2), {"c_position": 2, "z_position": 1, "t_position": 4}, 3),
        (blank("TZ", 4, 3), {"z_position": 2, "t_position": 3}, 7),
        (blank("ZT", 3, 4), {"z_position": 2, "t_position": 3}, 6),
        (blank("TZ", 4, 3), {"position": 8}, 7),
        (blank("C", 2), {"position": 2}, 0),
    ],
)
def test_positions(rois, image, position, frame):
    assert rois(box(**position), image=image).any(axis=(1, 2)).nonzero()[0].tolist() == [frame]


def test_frames_that_imagej_shows_as_channels(rois, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((3, 20, 30), np.uint8), imagej=True)
    roi = box(c_position=3, z_position=1, t_position=1)
    assert rois(roi, image=read_stack(tmp_path / "a.tif", axes="TYX"))[2].any()


@pytest.mark.parametrize(
    ("roi", "image", "message"),
    [
        (box(), blank("T", 4), "ROI '0' has no position, but a.tif has 4 frames"),
        (box(z_position=2), blank("TZ", 4, 3), "every axis"),
        (box(position=5), blank("T", 4), "position 5.*only 4 along T"),
        (box(position=2), blank(), "only one frame"),
        (box(z_position=2, t_position=2), blank("T", 4), "slice 2, time point 2"),
        (box(z_position=4, t_position=1), blank("TZ", 4, 3), "3 along Z"),
        (box(30, 0, 40, 9), blank(), "x=30 to 40.*outside a.tif"),
        (box(roitype=ROI_TYPE.LINE), blank(), "points and lines"),
        (polygon([(1, 1)], ROI_TYPE.POINT), blank(), "trace --clicks"),
        (polygon([(1, 1), (9, 9)]), blank(), "encloses a pixel"),
        (composite(0, 1, 1, 7), blank(), "damaged"),
        (composite(0, 1, 1, 1, 5), blank(), "coordinate that is missing"),
    ],
)
def test_rois_that_do_not_fit(rois, roi, image, message):
    with pytest.raises(InputError, match=rf"set\.zip.*{message}"):
        rois(roi, image=image)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.roi", None, "does not exist"),
        ("a.geojson", b"", "is empty"),
        ("a.roi", polygon([(1, 1), (5, 1), (5, 5)]).tobytes()[:70], "damaged"),
        ("a.zip", b"PK\3\4 cut off", "damaged"),
        ("a.zip", b"PK\5\6" + bytes(18), "no .roi files"),
        ("a.tif", b"no TIFF", "damaged"),
    ],
)
def test_files_that_cannot_be_read(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_outlines(tmp_path / name, blank())
    assert not has_outlines(tmp_path / name)


def test_side_files_in_a_zip_are_skipped_and_a_bomb_is_not_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("set/a.roi", box().tobytes())
        archive.writestr("__MACOSX/set/._a.roi", "resource fork")
    assert pixels(read_outlines(tmp_path / "a.zip", blank())).sum() == 9
    with zipfile.ZipFile(tmp_path / "a.zip", "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("b.roi", bytes(MAX_ROI_BYTES + 1))
    with pytest.raises(InputError, match="limit of 64,000,000 bytes"):
        read_outlines(tmp_path / "a.zip", blank())


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_OUTLINES", "MAX_VERTICES"])
def test_limits(rois, monkeypatch, limit):
    monkeypatch.setattr(polygons, limit, 1)
    with pytest.raises(InputError, match="over the limit of 1 "):
        rois(box(), box())


@pytest.mark.parametrize("tags", [{}, {"ROI": 1}, {"Overlays": 1}, {"Overlays": 2, "ROI": 1}])
def test_rois_in_a_tiff(tmp_path, tags):
    path, stored = tmp_path / "a.tiff", [box().tobytes(), box(9, 9, 11, 11).tobytes()]
    metadata = {key: stored[0] if key == "ROI" else stored[:n] for key, n in tags.items()}
    tifffile.imwrite(path, np.zeros((20, 30), np.uint8), imagej=True, metadata=metadata)
    assert has_outlines(path) == bool(tags)
    if tags:
        assert pixels(read_outlines(path, blank())).max() == max(tags.values())
    else:
        with pytest.raises(InputError, match="no ImageJ overlay"):
            read_outlines(path, blank())


RING = shapely.box(1, 1, 9, 9) - shapely.box(3, 3, 7, 7)
CELL = shapely.box(4, 4, 6, 6)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_forms_of_geojson(geojson, encoding):
    shape = RING | shapely.Point(20.2, 10.1).buffer(4.3)
    one = feature(shape, name="Zelle ä", measurements={"mean": float("nan")})
    for content in (one, [one], {"type": "FeatureCollection", "features": [one]}, one["geometry"]):
        assert (geojson(content, encoding=encoding) == shapely.contains_xy(shape, X, Y)).all()


def test_parts_that_overlap_are_joined(geojson):
    parts = [shapely.box(0, 0, 4, 2), shapely.box(1, 0, 2, 2), shapely.box(3, 0, 6, 2)]
    assert geojson(feature(shapely.GeometryCollection([*parts, shapely.Point(9, 9)]))).sum() == 12


@pytest.mark.parametrize("kind", ["detection", "cell", "annotation"])
def test_an_annotation_around_cells_is_no_cell(geojson, kind):
    cell, region = feature(CELL, objectType=kind), shapely.box(0, 0, 30, 20)
    tile = feature(shapely.box(9, 9, 12, 12), objectType="tile")
    assert geojson([feature(region, objectType="annotation"), cell, tile]).sum() == 4
    assert geojson(feature(region, childObjects=[cell])).sum() == 4
    assert geojson([cell, cell]).astype(bool).sum() == 4
    assert np.bincount(geojson([feature(RING), cell]).ravel())[1:].tolist() == [48, 4]
    assert geojson([feature(region, {"t": 1}), cell], blank("T", 2))[1].all()


@pytest.mark.parametrize(
    ("image", "plane", "frame"),
    [(blank("T", 3), None, 0), (blank("I", 3), {"z": 2}, 2), (blank("TZ", 2, 3), {"t": 1}, 3)],
)
def test_planes(geojson, image, plane, frame):
    assert geojson(feature(CELL, plane), image).any(axis=(1, 2)).nonzero()[0].tolist() == [frame]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"features": [', "damaged"),
        pytest.param("[" * 100_000, "damaged", id="nested"),
        ("7", "no list of features"),
        ({"type": "FeatureCollection", "features": []}, "no features"),
        ({"images": []}, "feature 1 .*lacks 'type'"),
        ([feature(CELL), 3], "feature 2 is not valid"),
        ({"type": "Polygon", "coordinates": [[1, 2], [3, 4]]}, r"not a list of \[x, y\]"),
        ({"type": "Polygon", "coordinates": [[[1, 2], [3, None], [5, 5]]]}, "missing"),
        (feature(shapely.LineString([(0, 0), (5, 5)])), "points and lines"),
        (feature(shapely.box(-9, 0, 0, 5), name="b"), r"feature 1 \('b'\) lies at x=-9"),
        (feature(shapely.box(0.1, 0.1, 0.4, 0.4)), "coordinates in pixels"),
        (feature(CELL, {"z": 1}), "slice 2.*only one frame"),
        (feature(CELL, {"z": -1}), "count from 0"),
    ],
)
def test_geojson_that_does_not_fit(geojson, content, message):
    with pytest.raises(InputError, match=rf"a\.geojson.*{message}"):
        geojson(content)


@pytest.mark.parametrize(
    "name", ["EduROIs.zip", "measure_shapes_rois.zip", "freehand.roi", "xy_16bit__h2b_withROIs.tif"]
)
def test_real_rois_have_the_area_of_their_polygons(real_data, name):
    path = real_data / "formats" / name
    found = pixels(read_outlines(path, read_stack(real_data / "formats/EdU.tif")))
    stored = roifile.roiread(path)
    shapes = [shapely.Polygon(roi.coordinates()) for roi in np.ravel(stored)]
    assert np.bincount(found.ravel())[1:] == pytest.approx(shapely.area(shapes), rel=0.03)
