"""The annotation record and the edits that need no tracer: nothing is lost, whatever happens."""

import copy
import errno
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
import tifffile

from siamjax.annotate.editor import StaleError
from siamjax.annotate.export import export_annotations
from siamjax.annotate.session import Session
from siamjax.errors import InputError
from siamjax.io.annotations import FILE, Mark, read_annotations
from siamjax.io.pairs import read_pairs

PIXELS = np.random.default_rng(0).integers(0, 4096, (5, 40, 60), np.uint16)


def square(x, y, side=6):
    return [[x, y], [x + side, y], [x + side, y + side], [x, y + side]]


@pytest.fixture
def paths(tmp_path):
    (tmp_path / "lab").mkdir()
    tifffile.imwrite(tmp_path / "lab/movie.tif", PIXELS, photometric="minisblack")
    return tmp_path / "lab/movie.tif", tmp_path / "lab/work"


@pytest.fixture
def editor(paths):
    with Session(*paths) as session:
        yield session.editor


def test_the_documented_example_is_read(tmp_path):
    page = (Path(__file__).parents[1] / "docs/annotate.md").read_text(encoding="utf-8")
    (tmp_path / FILE).write_text(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
    frame = read_annotations(tmp_path).frames["movie.tif", 0]
    expected = np.zeros((40, 60))
    expected[5:8, 10:13] = 1
    np.testing.assert_array_equal(frame.labels(), expected)
    assert frame.complete


def test_a_drawn_outline_holds_the_pixels_whose_centres_it_encloses(editor):
    angles = np.linspace(0, 2 * np.pi, 11)[:-1] + 0.1
    star = np.c_[np.cos(angles), np.sin(angles)] * np.tile([22.3, 9.1], 5)[:, None] + (45.2, 20.1)
    editor.draw(2, star.tolist())
    rows, cols = np.indices((40, 60)) + 0.5
    expected = shapely.contains_xy(shapely.Polygon(star), cols, rows)
    np.testing.assert_array_equal(editor.frame(2).labels(), expected)


def test_undo_and_redo_retrace_every_state_also_after_a_restart(paths):
    rng, states = np.random.default_rng(1), [{}]
    with Session(*paths) as session:
        editor = session.editor
        for _ in range(40):
            frame, shape = int(rng.integers(3)), square(*rng.integers(30, size=2).tolist())
            id = min(editor.frame(frame).marks, default=None)
            match rng.integers(4 if id else 2):
                case 0:
                    editor.draw(frame, shape)
                case 1:
                    editor.complete(frame, not editor.frame(frame).complete)
                case 2:
                    editor.draw(frame, shape, id)
                case 3:
                    editor.delete(frame, id)
            states.append(copy.deepcopy(session.journal.state.frames))
            assert read_annotations(paths[1]).frames == states[-1]
    for step, expected in (("undo", states[-2::-1]), ("redo", states[1:])):
        with Session(*paths) as session:
            for state in expected:
                getattr(session.editor, step)()
                assert read_annotations(paths[1]).frames == state
            with pytest.raises(InputError, match=f"nothing to {step}"):
                getattr(session.editor, step)()


def test_a_write_that_was_cut_off_anywhere_costs_only_itself(paths):
    with Session(*paths) as session:
        session.editor.draw(0, square(1, 1))
        before = (paths[1] / FILE).read_bytes()
        session.editor.draw(0, square(20, 20))
    whole = (paths[1] / FILE).read_bytes()
    for end in (*range(len(before), len(whole), 17), len(whole) - 1):
        (paths[1] / FILE).write_bytes(whole[:end])
        with Session(*paths) as session:
            assert list(session.editor.frame(0).marks) == [1]
            session.editor.complete(0, True)
        frame = read_annotations(paths[1]).frames["movie.tif", 0]
        assert (list(frame.marks), frame.complete) == ([1], True)


def test_an_edit_that_does_not_reach_the_disk_has_not_happened(editor, paths, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", full)
        editor.draw(0, square(1, 1))
    assert not editor.frame(0).marks and not read_annotations(paths[1]).frames
    editor.draw(1, square(1, 1))
    assert list(read_annotations(paths[1]).frames) == [("movie.tif", 1)]


def test_an_edit_made_without_seeing_a_later_one_is_refused(editor):
    editor.draw(0, square(1, 1))
    editor.draw(0, square(9, 9), 1, seen=1)
    for stale in (lambda: editor.delete(0, 1, seen=1), lambda: editor.undo(seen=1)):
        with pytest.raises(StaleError):
            stale()
    editor.draw(1, square(1, 1))
    editor.delete(0, 1, seen=2)  # Another frame's edit is no matter.


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"version":1', '"version":2'), "newer siamjax"),
        (lambda text: text.replace('"rings"', '"ring"'), "Line 2 .* damaged"),
        (lambda text: text.replace('"frame":0', '"frame":9'), "Line 2 .* no frame 9"),
        (lambda text: "x,y\n1,2\n", "Line 1 .* not from `annotate`"),
        (lambda text: "", "is empty"),
    ],
)
def test_a_record_that_cannot_be_read_is_named_and_left_alone(paths, change, message):
    with Session(*paths) as session:
        session.editor.draw(0, square(1, 1))
    (paths[1] / FILE).write_text(text := change((paths[1] / FILE).read_text()))
    with pytest.raises(InputError, match=message):
        Session(*paths)
    assert (paths[1] / FILE).read_text() == text


def test_a_workdir_serves_one_process_and_one_input(paths, refused, run):
    movie, work = paths
    with Session(*paths) as session:
        session.editor.draw(0, square(1, 1))
        assert "Another `annotate`" in refused("annotate", movie, f"--workdir={work}")
    before, other = (work / FILE).read_bytes(), shutil.copy(movie, movie.with_name("other.tif"))
    assert "holds annotations of" in refused("annotate", other, f"--workdir={work}")
    assert "annotated with --axes" in refused("annotate", movie, f"--workdir={work}", "--axes=CYX")
    assert "is in use" in refused("annotate", movie, f"--workdir={movie.parent}")
    assert "takes no clicks" in refused("annotate", movie, f"--workdir={work}", f"--tracer={run}")
    tifffile.imwrite(movie, PIXELS[:, :30], photometric="minisblack")
    assert "no such image" in refused("annotate", movie, f"--workdir={work}")
    assert (work / FILE).read_bytes() == before
    assert "does not exist" in refused("annotate", work / "no.tif", f"--workdir={work / 'new'}")
    assert "read as input" in refused("annotate", work.parents[1], f"--workdir={work / 'new'}")
    assert not (work / "new").exists()


def test_input_and_workdir_may_move_together_or_apart(paths, tmp_path):
    with Session(*paths) as session:
        session.editor.draw(0, square(1, 1))
    home = paths[0].parent.rename(tmp_path / "moved")
    assert read_annotations(home / "work").input == home / "movie.tif"
    with Session((home / "movie.tif").rename(tmp_path / "movie.tif"), home / "work") as session:
        assert list(session.editor.frame(0).marks) == [1]
    assert read_annotations(home / "work").input == tmp_path / "movie.tif"


def test_another_movie_of_the_same_name_does_not_get_the_outlines(paths, tmp_path):
    with Session(*paths) as session:
        session.editor.draw(0, square(1, 1))
    paths[0].unlink()
    tifffile.imwrite(other := tmp_path / "movie.tif", PIXELS[:, ::-1], photometric="minisblack")
    for use in (Session, read_pairs):
        with pytest.raises(InputError, match="other pixels"):
            use(other, paths[1])


def folder_of(folder, *names, pixels=PIXELS[0]):
    folder.mkdir()
    for name in names:
        tifffile.imwrite(folder / name, pixels, photometric="minisblack")
    return folder


def test_numbered_files_are_a_movie_but_are_paired_only_on_request(tmp_path, caplog):
    folder = folder_of(tmp_path / "in", "t1.tif", "t2.tif", "t10.tif")
    for sequence, previous in ((False, [0, 1, 2]), (True, [0, 0, 2])):
        with Session(folder, tmp_path / str(sequence), sequence=sequence) as session:
            edits = [session.editor.draw(frame, square(1, 1)) for frame in range(3)]
        assert [edit.changes[0].put[0].id for edit in edits] == [1, 2, 1]
        assert (session.library.movies, session.library.previous) == ([[0, 1], [2]], previous)
        assert caplog.text.count("gap in the numbering") == sequence


def test_stacks_are_not_joined_once_they_share_an_id(tmp_path):
    folder = folder_of(tmp_path / "in", "part1.tif", "part2.tif", pixels=PIXELS)
    with Session(folder, tmp_path / "work") as session:
        for frame in (0, 5):
            session.editor.draw(frame, square(1, 1))
    with pytest.raises(InputError, match="separate movies"):
        Session(folder, tmp_path / "work", sequence=True)
    with Session(folder, tmp_path / "work") as session:
        session.editor.undo()
    with Session(folder, tmp_path / "work", sequence=True) as session:
        assert len(session.library.movies) == 1


def test_undo_does_not_bring_back_the_outlines_of_a_removed_image(tmp_path):
    folder = folder_of(tmp_path / "in", "a.tif", "b.tif")
    with Session(folder, tmp_path / "work") as session:
        session.editor.draw(1, square(1, 1))
        session.editor.delete(1, 1)
    (folder / "b.tif").unlink()
    with Session(folder, tmp_path / "work") as session, pytest.raises(InputError, match="gone"):
        session.editor.undo()
    assert not read_annotations(tmp_path / "work").frames


def test_an_image_that_is_saved_anew_under_the_server_is_not_read(editor, paths):
    tifffile.imwrite(paths[0], PIXELS.astype(np.float32), photometric="minisblack")
    with pytest.raises(InputError, match="has changed"):
        editor.library.tile(0, 0, 0, 0)


def test_a_record_that_another_program_changed_is_not_written_over(editor, paths):
    editor.draw(0, square(1, 1))
    header, edit = (paths[1] / FILE).read_bytes().splitlines(keepends=True)
    for content in (header, header + edit + edit):
        (paths[1] / FILE).write_bytes(content)
        with pytest.raises(InputError, match="Another program"):
            editor.draw(1, square(1, 1))
        assert (paths[1] / FILE).read_bytes() == content


def test_files_that_could_never_be_exported_are_refused_before_any_work(tmp_path):
    with pytest.raises(InputError, match="same output name"):
        Session(folder_of(tmp_path / "in", "a.tif", "a.tiff"), tmp_path / "work")
    assert not (tmp_path / "work").exists()


def test_tracks_keep_the_numbers_of_their_sequence_and_frames(tmp_path):
    with Session(folder_of(tmp_path / "02", "t005.tif", "t006.tif"), tmp_path / "work") as session:
        session.editor.draw(1, square(1, 1))
    export_annotations(tmp_path / "work", tmp_path / "out", ["ctc"])
    assert tifffile.imread(tmp_path / "out/02_RES/mask006.tif").sum() == 36
    assert (tmp_path / "out/02_RES/res_track.txt").read_text() == "1 6 6 0\n"


def test_tiles_show_the_frame_at_every_zoom(tmp_path):
    ramp = np.add.outer(np.arange(700), 2 * np.arange(1100)).astype(np.float32)
    tifffile.imwrite(tmp_path / "a.tif", ramp)
    low, high = np.percentile(ramp, (0.1, 99.9))
    with Session(tmp_path / "a.tif", tmp_path / "work") as session:
        corner, whole = session.library.tile(0, 0, 2, 1), session.library.tile(0, 2, 0, 0)
    means = ramp.reshape(175, 4, 275, 4).mean(axis=(1, 3))
    for tile, expected in ((corner, ramp[512:, 1024:]), (whole, means)):
        np.testing.assert_allclose(tile[0] / 16384 - 1, (expected - low) / (high - low), atol=2e-3)


def test_a_colour_picture_is_shown_in_its_own_hues(tmp_path):
    pink = (PIXELS[0, ..., None] // 32 * (1, 0.5, 0.75) + (120, 20, 70)).astype(np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", pink, photometric="rgb")
    with Session(tmp_path / "a.tif", tmp_path / "work") as session:
        red, green, blue = session.library.tile(0, 0, 0, 0)
    assert (red > blue).all() and (blue > green).all()


def seen(id, x=None, status="ok", parent=0):
    rings = [] if x is None else [np.ravel(square(x, 1)).tolist()]
    return {id: Mark(id, "followed", rings, status, 1, None, "key", parent)}


def contents(editor):
    frames = (editor.frame(n).marks.values() for n in range(5))
    return [[(mark.id, mark.source[0], mark.status) for mark in marks] for marks in frames]


def test_following_never_replaces_a_users_outline(editor):
    seeds = [editor.draw(0, square(x, 1)).changes[0].put[0] for x in (1, 20)]
    found = {n: seen(1, n) | seen(2, 20 + n) for n in range(1, 5)}
    editor.add_followed(0, seeds, found)
    editor.draw(2, square(3, 2), 1)
    editor.delete(3, 2)
    editor.draw(3, square(23, 1))
    before = contents(editor)
    assert editor.add_followed(0, seeds, found).endings == {"met": 2}
    assert list(map(sorted, contents(editor)[2:])) == [
        [(1, "d", "ok"), (2, "f", "ok")],
        [(1, "f", "ok"), (2, "f", "duplicate"), (3, "d", "ok")],
        [(1, "f", "ok")],
    ]
    editor.undo()
    assert list(map(sorted, contents(editor))) == list(map(sorted, before))
    editor.complete(1, True)
    assert not any(editor.add_followed(0, seeds, found).put.values())


def test_daughters_get_free_ids_and_an_ending_is_flagged_once(editor, paths):
    mother = editor.draw(0, square(1, 1)).changes[0].put[0]
    editor.draw(4, square(40, 20))  # While following ran, the user took the id 2.
    found = {1: seen(1, None, "divided") | seen(2, 1, parent=1) | seen(3, 10, parent=1)}
    for frame, status in ((2, "missed"), (3, "missed"), (4, "lost")):
        found[frame] = seen(2, 1, parent=1) | seen(3, None, status, parent=1)
    assert editor.add_followed(0, [mother], found).endings == {"divided": 1, "lost": 1}
    assert contents(editor)[2:] == [
        [(3, "f", "ok"), (4, "f", "lost")],
        [(3, "f", "ok")],
        [(2, "d", "ok"), (3, "f", "ok")],
    ]
    last = json.loads((paths[1] / FILE).read_text().splitlines()[-1])
    assert [mark["parent"] for mark in last["changes"][0]["put"]] == [0, 1, 1]
