"""A session with a tracer, and its server, on synthetic cells with simulated clicks."""

import http.client
import json
import urllib.parse

import numpy as np
import pytest
import roifile
import tifffile
import zarr

from benchmarks.browser import annotate
from siamjax.annotate.export import export_annotations
from siamjax.annotate.session import Session
from siamjax.data.cells import edge_clicks, find_cells
from siamjax.io.annotations import FILE, read_annotations
from siamjax.synthetic import loose_cells, moving_cells

STARTS = np.array([(25, 25, 28), (70, 30, 32), (45, 70, 30)])
PATHS = STARTS + np.arange(6)[:, None, None] * (2, 1, 0)
MOVIE, TRUTH = moving_cells(PATHS, size=112)
SQUARE = [[1, 1], [7, 1], [7, 7], [1, 7]]


@pytest.fixture(scope="module")
def movie_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("movie") / "movie.tif"
    tifffile.imwrite(path, MOVIE, imagej=True, metadata={"axes": "TYX"})
    return path


@pytest.fixture
def session(movie_file, tracer_run, tmp_path):
    with Session(movie_file, tmp_path / "work", tracer=tracer_run) as session:
        yield session


def finished(job):
    job.wait()
    assert job.state == "done", job.message
    return job.message


def test_clicks_one_by_one_give_the_masks_of_all_at_once(tracer, tracer_run, tmp_path):
    """In a crowd, and on shared edges, where each click's cell depends on the other clicks."""
    image, ids = loose_cells(count=70, size=256, seed=11)
    tifffile.imwrite(tmp_path / "a.tif", image)
    clicks = edge_clicks(find_cells(ids), np.random.default_rng(0)).tolist()
    with Session(tmp_path / "a.tif", tmp_path / "work", tracer=tracer_run) as session:
        editor, moved = session.editor, 0

        def check():
            frame = editor.frame(0)
            marks = [frame.marks[id] for id in sorted(frame.marks)]
            labels, traces = tracer.outline(image, [mark.click for mark in marks])
            own_ids = np.array([0, *(mark.id for mark in marks)])
            np.testing.assert_array_equal(frame.labels(flagged=True), own_ids[labels])
            # A confidence may shift in a crowd, and cross the threshold.
            pairs = [{mark.status, trace.status} for mark, trace in zip(marks, traces, strict=True)]
            differing = [pair for pair in pairs if len(pair) > 1]
            assert len(differing) <= 2 and all(pair == {"ok", "uncertain"} for pair in differing)

        for click in clicks:
            moved += len(editor.click(0, *click).changes[0].put) - 1
        assert moved > 10
        check()
        for id in range(1, 50, 4):
            editor.delete(0, id)
        check()


def test_a_click_leaves_drawn_outlines_alone_and_a_second_is_flagged(session):
    x, y = STARTS[0, :2].tolist()
    editor = session.editor
    drawn = editor.draw(0, np.add(SQUARE, (x + 8, y)).tolist()).changes[0].put[0]
    traced = editor.click(0, x, y).changes[0].put[0]
    assert editor.frame(0).marks == {1: drawn, 2: traced}
    labels = editor.frame(0).labels(flagged=True)
    assert (labels == 1).sum() == 36 and labels[y, x] == 2
    editor.click(0, x + 1, y)
    assert [mark.status for mark in editor.frame(0).marks.values()].count("duplicate") == 1


def test_following_gives_what_python_gives_and_is_one_step(session, tracer):
    for x, y, _ in STARTS.tolist():
        session.editor.click(0, x, y)
    assert finished(session.follow(0)) == "Followed 3 cells through 5 frames."
    labels = np.array([session.editor.frame(n).labels(flagged=True) for n in range(6)])
    clicks = [(x, y, 0) for x, y, _ in STARTS]
    np.testing.assert_array_equal(labels, tracer.follow(MOVIE, clicks)[0])
    assert (labels == TRUTH)[TRUTH > 0].mean() > 0.9
    session.editor.delete(3, 2, onward=True)
    assert [2 in session.editor.frame(n).marks for n in range(6)] == [True] * 3 + [False] * 3
    session.editor.undo()
    session.editor.undo()
    assert list(session.editor.counts) == [0]


def test_a_cell_is_followed_backward_and_exported_in_every_format(session, tmp_path):
    session.editor.click(4, *PATHS[4, 1, :2].tolist())
    finished(session.follow(4, 1, backward=True))
    labels = np.array([session.editor.frame(n).labels(flagged=True) for n in range(6)])
    assert labels[:5][TRUTH[:5] == 2].mean() > 0.9 and not labels[5].any()
    finished(session.export("annotations", ["rois", "geojson", "coco", "overlay", "ctc"]))
    out = tmp_path / "work/export-1"
    np.testing.assert_array_equal(tifffile.imread(out / "movie_labels.tif"), labels)
    np.testing.assert_array_equal(tifffile.imread(out / "movie_RES/mask003.tif"), labels[3])
    assert (out / "movie_RES/res_track.txt").read_text() == "1 0 4 0\n"
    assert len(roifile.roiread(out / "movie_objects.zip")) == 5
    assert len(json.loads((out / "movie_objects.geojson").read_text())["features"]) == 5
    coco = json.loads((out / "coco/annotations.json").read_text())
    assert [found["area"] for found in coco["annotations"]] == labels[:5].sum((1, 2)).tolist()
    assert len(list(out.glob("movie_overlay_*.png"))) == 5
    export_annotations(out / ".annotations", tmp_path / "again", ["zarr"])
    stored = zarr.open(tmp_path / "again/movie_labels.ome.zarr/0")
    np.testing.assert_array_equal(stored[:], labels)


def test_a_job_that_is_stopped_or_fails_leaves_nothing(movie_file, tmp_path):
    movie = tmp_path / "movie.tif"
    movie.write_bytes(movie_file.read_bytes())
    with Session(movie, tmp_path / "work") as session:
        session.editor.draw(0, SQUARE)
        job = session.train("tracer")
        session.editor.draw(1, SQUARE)
        session.stop()
        job.wait()
        assert job.state == "stopped"
        movie.unlink()
        (job := session.export("annotations", [])).wait()
        assert job.state == "failed" and job.message.startswith(f"{movie} does not exist")
    assert [path.name for path in (tmp_path / "work").glob("[!.]*")] == [FILE]


def ask(address, path, body=None, **headers):
    """The status and the content of the reply. A path that starts with / has no token."""
    parts = urllib.parse.urlsplit(address)
    connection = http.client.HTTPConnection(parts.netloc)
    body = body if body is None or isinstance(body, str) else json.dumps(body)
    path = path if path.startswith("/") else parts.path + path
    connection.request("GET" if body is None else "POST", path, body, headers)
    reply = connection.getresponse()
    content = reply.read()
    connection.close()
    return reply.status, json.loads(content) if content.startswith(b"{") else content


@pytest.fixture(scope="module")
def server(movie_file):
    with annotate(movie_file, f"--workdir={movie_file.parent / 'work'}") as (address, _):
        assert ask(address, "api/draw", {"frame": 0, "points": SQUARE})[0] == 200
        yield address, movie_file.parent / "work"


@pytest.mark.parametrize(
    ("action", "body", "status", "words"),
    [
        ("draw", "{", 400, "Send a JSON object"),
        ("draw", [1], 400, "Send a JSON object"),
        ("draw", {"frame": 0}, 400, "points"),
        ("draw", {"frame": 0, "points": SQUARE, "colour": 1}, 400, "colour"),
        ("draw", {"frame": "0", "points": SQUARE}, 400, "frame must be a whole number"),
        ("draw", {"frame": True, "points": SQUARE}, 400, "frame must be a whole number"),
        ("draw", {"frame": -1, "points": SQUARE}, 400, "no frame -1"),
        ("draw", {"frame": 0, "points": SQUARE[:2]}, 400, "3 to 20,000 points"),
        ("draw", {"frame": 0, "points": SQUARE * 5001}, 400, "3 to 20,000 points"),
        ("draw", {"frame": 0, "points": [*SQUARE, [1]]}, 400, "3 to 20,000 points"),
        ("draw", {"frame": 0, "points": [*SQUARE, [1, np.nan]]}, 400, "3 to 20,000 points"),
        ("draw", {"frame": 0, "points": [[500, 1], [600, 1], [600, 50]]}, 400, "under 4 pixels"),
        ("draw", {"frame": 0, "points": SQUARE, "id": 7}, 400, "no object 7"),
        ("draw", " " * (2**20 + 1), 413, "1,048,576 bytes"),
        ("click", {"frame": 0, "x": 112, "y": 5}, 400, "outside the image"),
        ("click", {"frame": 0, "x": np.nan, "y": 5}, 400, "outside the image"),
        ("click", {"frame": 0, "x": 5, "y": 5}, 400, "no tracer yet"),
        ("delete", {"frame": 1, "id": 1}, 400, "no object 1"),
        ("delete", {"frame": 0, "id": 1, "seen": 0}, 409, "changed elsewhere"),
        ("accept", {"frame": 0, "id": 1}, 400, "not flagged"),
        ("complete", {"frame": 6, "complete": True}, 400, "from 0 to 5"),
        ("redo", {}, 400, "nothing to redo"),
        ("train", {"model": "membranes"}, 400, "tracer or cells"),
        ("follow", {"frame": 0}, 400, "no tracer yet"),
        ("export", {"what": "automatic", "formats": []}, 400, "no automatic model"),
        ("export", {"what": "annotations", "formats": [{}]}, 400, "The formats are"),
        ("stop", {}, 400, "Nothing is running"),
        ("frame", {}, 404, "The actions are"),
        ("frames/6", None, 400, "no frame 6"),
        ("frames/0/tiles/0/1/0", None, 400, "no tile"),
        ("frames/0/tiles/99999999999/0/0", None, 400, "no tile"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_gets_a_clear_error_and_changes_nothing(server, action, body, status, words):
    address, work = server

    def state():
        return (work / FILE).read_bytes(), sorted(work.iterdir()), ask(address, "api/status")

    before = state()
    code, reply = ask(address, f"api/{action}", body)
    assert code == status and words in reply["error"]
    assert state() == before


def test_only_the_page_of_this_launch_is_answered(server):
    address, work = server
    before = (work / FILE).read_bytes()
    assert address.startswith("http://127.0.0.1:")
    for path in ("/", "/api/status", "/wrong/api/status", "/wrong/main.js"):
        assert ask(address, path)[0] == 403
    for headers in ({"Host": "example.test"}, {"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}):
        assert ask(address, "api/undo", {}, **headers)[0] == 403
        assert ask(address, "", **headers)[0] == 403
    for path in ("../server.py", "%2e%2e/server.py", FILE, "movie.tif", "api/undo"):
        assert ask(address, path)[0] in (404, 405)
    assert ask(address, "", Host="localhost:9000", Origin="http://localhost:9000")[0] == 200
    assert (work / FILE).read_bytes() == before


def test_a_killed_server_has_lost_nothing_and_frees_its_workdir(movie_file, tmp_path):
    with annotate(movie_file, f"--workdir={tmp_path}") as (address, _):
        for frame in range(6):
            assert ask(address, "api/draw", {"frame": frame, "points": SQUARE})[0] == 200
    assert len(read_annotations(tmp_path).frames) == 6
    with Session(movie_file, tmp_path) as session:
        assert session.status()["undo"] == "Draw 6"
