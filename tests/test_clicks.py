import csv
import zipfile
from pathlib import Path

import numpy as np
import pytest
import roifile
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from siamjax import InputError
from siamjax.io.click_table import MAX_CHARACTERS
from siamjax.io.clicks import Click, read_clicks, require_inside

ONE = [Path("data/a.png")]
SET = [Path("set/01/t001.png"), Path("set/01/t002.png"), Path("set/02/t001.png")]


@pytest.fixture
def read(tmp_path):
    def call(text, images=ONE):
        (tmp_path / "clicks.csv").write_bytes(text.encode())
        return read_clicks(tmp_path / "clicks.csv", images)

    return call


@pytest.fixture
def places(read):
    """The (x, y, frame) of a table's clicks on one image."""
    return lambda text, images=ONE: [click[1:] for click in read(text, images)[images[0]]]


def tiff(folder, shape=(40, 60), **options):
    tifffile.imwrite(folder / "a.tif", np.zeros(shape, np.uint8), **options)
    return [folder / "a.tif"]


coordinates = st.floats(-0.5, 9999)


@given(
    clicks=st.lists(
        st.tuples(st.sampled_from(SET), coordinates, coordinates, st.integers(0, 5000)), min_size=1
    ),
    order=st.permutations(range(5)),
    delimiter=st.sampled_from(",;\t"),
    mark=st.sampled_from(".,"),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    titles=st.integers(0, 2),
)
def test_round_trip(
    tmp_path_factory, clicks, order, delimiter, mark, case, ending, encoding, titles
):
    rows = [[case(title) for title in ("image", "x (px)", " y", "frame", "note")]]
    expected = {image: [] for image in SET}
    for row, (image, x, y, frame) in enumerate(clicks, titles + 2):
        numbers = (f"{value:.20f}".replace(".", mark) for value in (x, y))
        rows.append([case(str(image)), *numbers, frame, 'a "b"; c, é'])
        expected[image].append(Click(row, round(x, 20), round(y, 20), frame))
    path = tmp_path_factory.mktemp("table") / "clicks.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator=ending)
        writer.writerows([["Plate 3"]] * titles + [[row[i] for i in order] for row in rows])
    found = read_clicks(path, SET)
    assert list(found.items()) == [item for item in expected.items() if item[1]]


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n12.5,3\n1234,7",
        "sep=;\nY ; X \n\n3; 12,5\n;\n7 ;1 234\n",
        'x_px,y [pixels]\n12.5 px,3\n"1,234.0",7e0\n',
        "x;y\n12,500;3,0\n1.234,0;7\n",
        "# x,y\n12.5,3,\n# more\n# x,y\n1234,7\n",
        "x (µm),y (µm),x,y,label\n1,1,12.5,3,cell\n2,2,1234,7\n",
        "index,axis-0,axis-1\r\n0.0,3.0,12.5\r\n1.0,7.0,1234.0\r\n",
        "index,Axis 0,Axis 1\n0,\uff13,12.5\n1,7,1234\nTotal,10,1246.5\n",
    ],
)
def test_spellings_of_the_same_clicks(places, text):
    assert places(text) == [(12.5, 3, None), (1234, 7, None)]


def test_rows_are_the_lines_of_the_file(read):
    clicks = read('Title\n\nx,y,note\n1,2,"two\nlines"\n\n3,4,\n')[ONE[0]]
    assert [click.row for click in clicks] == [4, 7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "is empty"),
        ("x,y\n,\n", "header but no clicks"),
        ("1,2\n3,4\n", "no header with the columns x and y; row 1"),
        ("Title\nx,z\n3,4\n", "row 2 is 'x,z'"),
        ("x,y,X\n1,2,3\n", "row 1: it has x twice"),
        ("x,y\n1,2\n3\n", "row 3: y is empty"),
        ("x,y,frame\n1,2,\n", "row 2: frame is empty"),
        ("image,x,y\n,1,2\n", "row 2: image is empty"),
        *((f"x,y\n{v},2\n", f"row 2: x is '{v}'") for v in ("ten", "NaN", "inf", "1e999", "1_0")),
        *((f"x,y,frame\n1,2,{v}\n", f"row 2: frame is '{v}'.*from 0") for v in ("1.5", "-1")),
        ("X,Y,Slice\n1,2,0\n", "row 2: Slice is '0'.*from 1"),
        ("X,Y,Frame\n1,2,3\n", "row 2: Frame is '3', which may count from 0 or"),
        ("x,y,frame (s)\n1,2,3\n", "row 1: .* not a plain count"),
        ("x;y\n1,234;5\n", "row 2: x is '1,234'.*Write 1234 or 1,2340"),
        ("x;y\n1.234;5\n", "row 2: x is '1.234'.*decimals or thousands"),
        ("x\ty\n1.234\t5,5\n", "row 2: x is '1.234'.*decimals or thousands"),
        ("x,y\n12,5,30,5\n", "row 2: .* has 4 cells"),
        ('x,y,note\n1,2,"open\n3,4,\n', "row 2: .*quotes"),
        ("x (um),y (um)\n1,2\n", "row 2: .*not in pixels"),
        ("image,x,y\na.png,1,2\nb.png,1,2\n", "row 3: the image 'b.png' is not among"),
        ("image,x,y\nold/a.png,1,2\nnew/a.png,1,2\n", "row 3: .*different folders"),
        (" ,Label,X,Y\n1,b.png:2,1,2\n", "row 2: the image 'b.png' is not among"),
        ("index,shape-type,vertex-index,axis-0,axis-1\n0,path,0,1,2\n", "points layer"),
    ],
)
def test_refusals_name_the_table_and_the_cause(read, text, message):
    with pytest.raises(InputError, match=rf"clicks\.csv.*{message}"):
        read(text)


def test_files_that_are_no_tables(tmp_path):
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("sheet.xml", "<row>x y</row>" * 99)
    (tmp_path / "big.csv").write_text("x,y\n" + "1,2\n" * (MAX_CHARACTERS // 4))
    causes = {"book.xlsx": "CSV UTF-8", "big.csv": "16 MB", "no.csv": "not exist", "": "a CSV file"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name} .*{cause}"):
            read_clicks(tmp_path / name, ONE)


@pytest.mark.parametrize(
    ("name", "index"),
    [("t002.png", 1), ("T002", 1), ("02/t001", 2), (r"C:\Me\01\T001.PNG", 0), ("/x/t002.png", 1)],
)
def test_names_of_an_image(read, name, index):
    assert list(read(f"image,x,y\n{name},1,2\n", SET)) == [SET[index]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n", "which of the 3 images.*Add a column 'image'"),
        ("image,x,y\nt001.png,1,2\n", "row 2: .*Write 01/t001.png or 02/t001.png"),
        ("image,x,y\n02/t002.png,1,2\n", "row 2: .*not among"),
    ],
)
def test_an_image_is_never_guessed(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text, SET)


@pytest.mark.parametrize(
    ("text", "frame"),
    [
        (" ,Area,X,Y,Slice\n1,0,1.500,2.000,3\nMean,0,1.5,2,3\n", 2),
        (" \tLabel\tX\tY\tFrame\n1\ta.png:t:3/9\t1.500\t2.000\t3\n", 2),
        (" ;X;Y;Ch;Slice;Frame\n1;1,500;2,000;2;1;3\n", 2),
        ("X,Y,Frame\n1.5,2,0\n", 0),
        (" ,X,Y,Frame,image\n1,1.5,2,3,a\n", 2),
        ("X,Y,frame\n1.5,2,3\n", 3),
        ("Image,X,Y,Frame\na,1.5,2,3\n", 3),
        ("index,axis-0,axis-1,axis-2\n0.0,3.0,2.0,1.5\n", 3),
    ],
)
def test_each_program_counts_frames_its_own_way(places, text, frame):
    assert places(text) == [(1.5, 2, frame)]


def test_frames_of_a_hyperstack(places, tmp_path):
    images = tiff(tmp_path, (4, 3, 8, 8), imagej=True, metadata={"axes": "TZYX"})
    for text in (" ,X,Y,Slice,Frame\n1,5,6,2,3\n", "axis-0,axis-1,axis-2,axis-3\n2,1,6,5\n"):
        assert places(text, images) == [(5, 6, 7)]
        with pytest.raises(InputError, match="do not fit the axes"):
            places(text)
    with pytest.raises(InputError, match=r"row 2: Slice is '4'.*only 3 along Z"):
        places(" ,X,Y,Slice,Frame\n1,5,6,4,1\n", images)


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "micron"}},
        {"ome": True, "metadata": {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}},
    ],
)
def test_fiji_on_a_calibrated_image(places, tmp_path, options):
    images = tiff(tmp_path, **options)
    with pytest.raises(InputError, match=r"row 2: X is '10', which may be in pixels or.*µm"):
        places(" ,X,Y\n1,10,5\n", images)
    for text in (" ,X (um),Y (um)\n1,10,5\n", " ,X (px),Y (px)\n1,20,10\n", "x,y\n20,10\n"):
        assert places(text, images) == [(20, 10, None)]
    assert places(" ,X,Y\n1,50,5\n", images) == [(50, 5, None)]  # The image is 30 µm wide.


@pytest.mark.parametrize("options", [{}, {"resolution": (72, 72)}, {"imagej": True}])
def test_fiji_on_an_uncalibrated_image(places, tmp_path, options):
    assert places(" ,X,Y\n1,0.5,0.25\n", tiff(tmp_path, **options)) == [(0.5, 0.25, None)]


def test_clicks_reach_from_edge_to_edge():
    clicks = [Click(2, -0.5, -0.5, None), Click(3, 60, 40, 0)]
    require_inside(clicks, (1, 40, 60), table="c.csv", image="a.tif")


@pytest.mark.parametrize(
    ("click", "message"),
    [
        (Click(7, 5, 50, 0), "x=5, y=50 is outside a.tif.*swapped"),
        (Click(7, 61, 5, 0), "x=61, y=5 is outside a.tif.*Correct it"),
        (Click(7, -0.6, 5, 0), "outside"),
        (Click(7, float("nan"), 5, 0), "outside"),
        (Click(7, 5, 5, 3), "frame 3.*last is 2"),
        (Click(7, 5, 5, None), "no frame.*Add a column frame"),
    ],
)
def test_clicks_that_miss_the_image(click, message):
    with pytest.raises(InputError, match=rf"c\.csv, row 7: .*{message}"):
        require_inside([Click(2, 1, 1, 0), click], (3, 40, 60), table="c.csv", image="a.tif")


def test_axes_override_those_of_the_file(tmp_path):
    images = tiff(tmp_path, (4, 3, 8, 8), imagej=True, metadata={"axes": "ZCYX"})
    table = tmp_path / "clicks.csv"
    table.write_text(" ,X,Y,Slice,Frame\n1,5,6,2,3\n")
    assert read_clicks(table, images, axes="tzyx")[images[0]] == [Click(2, 5, 6, 7)]
    with pytest.raises(InputError, match="axes 'TYX' do not fit"):
        read_clicks(table, images, axes="TYX")


def points(*places, planes=None, kind=roifile.ROI_TYPE.POINT, **position):
    roi = roifile.ImagejRoi.frompoints(places, name=f"at {places[0][0]}", **position)
    roi.roitype = kind
    if planes:
        roi.counters, roi.counter_positions = np.zeros(len(places), np.uint8), np.array(planes)
    return roi


def test_points_of_a_hyperstack(tmp_path):
    images = tiff(tmp_path, (4, 3, 2, 9, 9), imagej=True, metadata={"axes": "TZCYX"})
    outline = points((0, 0), (4, 0), (4, 4), kind=roifile.ROI_TYPE.POLYGON)
    rois = [points((1.5, 2.25), (3, 4), planes=[12, 19]), outline, points((5, 6), z=1, t=2)]
    roifile.roiwrite(tmp_path / "a.zip", rois)
    expected = [Click(1, 1.5, 2.25, 5), Click(2, 3, 4, 9), Click(3, 5, 6, 7)]
    assert read_clicks(tmp_path / "a.zip", images) == {images[0]: expected}


def test_points_on_frames_that_imagej_shows_as_channels(tmp_path):
    images = tiff(tmp_path, (3, 9, 9), imagej=True)
    points((1, 2), planes=[3]).tofile(tmp_path / "a.roi")
    for axes, frame in (("", 0), ("TYX", 2)):
        assert read_clicks(tmp_path / "a.roi", images, axes=axes)[images[0]] == [(1, 1, 2, frame)]


@pytest.mark.parametrize(
    ("roi", "count", "message"),
    [
        (points((1, 2)), 1, "ROI 'at 1', point 1 has no position"),
        (points((1, 2), (3, 4), planes=[1, 6]), 1, "point 2 lies at position 6.*only 5"),
        (points((1, 2), (70, 4), position=0), 1, "point 2: .*outside.*delete the point"),
        (points((1, 2), (3, 4), kind=roifile.ROI_TYPE.POLYLINE), 1, "holds no points"),
        (points((1, 2), position=0), 2, "which of the 2 images"),
    ],
)
def test_points_that_do_not_fit(tmp_path, roi, count, message):
    images, path = tiff(tmp_path, (5, 40, 60)), tmp_path / "a.roi"
    roi.tofile(path)
    with pytest.raises(InputError, match=rf"a\.roi.*{message}"):
        clicks = read_clicks(path, images * count)[images[0]]
        require_inside(clicks, (5, 40, 60), table=str(path), image="a.tif")


def test_real_points(real_data, tmp_path):
    images = tiff(tmp_path)
    assert read_clicks(real_data / "formats/point.roi", images)[images[0]] == [(1, 68, 77.25, 0)]
    clicks = read_clicks(real_data / "formats/multipoint.roi", images)[images[0]]
    assert clicks[1] == pytest.approx((2, 139.3333, 59.3333, 0))
