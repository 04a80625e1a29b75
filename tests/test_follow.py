"""Following cells through synthetic movies from simulated clicks, against the paths they took."""

import csv
import itertools
import weakref

import numpy as np
import pytest
import tifffile

import siamjax
from siamjax.cli import main
from siamjax.exports.ctc import write_ctc
from siamjax.synthetic import moving_cells
from siamjax.tracing.follow import follow

TIMES = range(10)
PATHS = np.array(
    [
        [
            (25 + 14 * t, 25, 30),  # Fast
            (130 + 13 * t, 75, 30),  # Leaves
            (35, 75, 30 * (t < 4)),  # Dies
            (60 - max(t - 4, 0) * 2 - 11 * (t > 4), 120, 34 if t < 5 else 25),  # Divides
            (71 + max(t - 4, 0) * 2, 120, 25 * (t > 4)),  # Its second daughter
            (110 + 6 * t, 140, 30),  # Brushes past the next
            (165 - 6 * t, 163, 30),
        ]
        for t in TIMES
    ]
)
MOVIE, IDS = moving_cells(PATHS)
CLICKED = [1, 2, 3, 4, 6, 7]
CLICKS = [(*PATHS[0, id - 1, :2], 0) for id in CLICKED]


def jaccard(a, b):
    return (a & b).sum() / (a | b).sum()


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def followed(tracer):
    return tracer.follow(MOVIE, CLICKS)


@pytest.mark.parametrize(("label", "id"), [(1, 1), (5, 6), (6, 7)])
def test_fast_and_touching_cells_keep_their_ids(followed, label, id):
    labels, tracks = followed
    assert min(jaccard(a == label, b == id) for a, b in zip(labels, IDS, strict=True)) > 0.75
    assert (tracks[label - 1].last_frame, tracks[label - 1].fate) == (9, "followed")


def test_cells_that_leave_die_or_divide_are_reported(followed):
    labels, (_, leaver, dead, mother, _, _, *daughters) = followed
    assert (leaver.fate, dead.fate, mother.fate) == ("left", "lost", "divided")
    assert (dead.last_frame, mother.last_frame) == (3, 4)
    assert leaver.last_frame in (4, 5)
    assert [(t.label, t.parent, t.first_frame, t.last_frame) for t in daughters] == [
        (7, 4, 5, 9),
        (8, 4, 5, 9),
    ]
    assert np.unique(labels[-1]).tolist() == [0, 1, 5, 6, 7, 8]
    for id in (4, 5):
        assert max(jaccard(labels[-1] == label, IDS[-1] == id) for label in (7, 8)) > 0.75


def test_a_cell_neither_jumps_to_an_unclicked_neighbour_nor_takes_it_for_a_daughter(tracer):
    labels, (track,) = tracer.follow(MOVIE, CLICKS[-1:])
    assert track.fate == "followed"
    assert min(jaccard(a == 1, b == 7) for a, b in zip(labels, IDS, strict=True)) > 0.75


@pytest.mark.parametrize("clicked", [1, 2])
def test_a_cell_that_dies_does_not_take_over_its_neighbour(tracer, clicked):
    paths = np.array([[(35, 48, 30 * (t < 2)), (63 - t, 48 + t, 30)] for t in range(6)])
    movie, ids = moving_cells(paths, size=96)
    labels, tracks = tracer.follow(movie, [(35, 48, 0), (63, 48, 0)][:clicked])
    assert tracks[0].fate == "lost"
    assert set(range(2, tracks[0].last_frame + 1)) <= {
        *tracks[0].uncertain_frames,
        *tracks[0].missed_frames,
    }
    assert np.count_nonzero((labels == 1) & (ids == 2)) < 20
    assert clicked == 1 or jaccard(labels[-1] == 2, ids[-1] == 2) > 0.8


def test_a_blank_frame_is_bridged_and_later_clicks_join(tracer):
    movie = MOVIE[:5].copy()
    movie[2] = 0
    clicks = [(*PATHS[1, 2, :2], 1), CLICKS[-1], (*PATHS[3, 6, :2], 3), (*PATHS[3, 0, :2], 3)]
    labels, tracks = tracer.follow(movie, clicks)
    found = [(t.label, t.first_frame, t.last_frame, t.missed_frames) for t in tracks]
    assert found == [(1, 1, 3, [2]), (2, 0, 4, [2]), (4, 3, 4, [])]  # The third is the second.
    assert jaccard(labels[4] == 2, IDS[4] == 7) > 0.75


def test_drawn_outlines_are_followed_backwards_and_no_frame_is_kept(tracer):
    alive = []

    def frames():
        for image in MOVIE[::-1]:
            assert sum(reference() is not None for reference in alive) <= 1
            alive.append(weakref.ref(frame := image[..., None].copy()))
            yield frame

    *_, last = steps = list(follow(tracer, frames(), (IDS[-1] == 1) * 70_000))
    assert (len(steps), list(last.traces)) == (9, [70_000])
    assert jaccard(last.labels == 70_000, IDS[0] == 1) > 0.75


def command(run, source, text):
    (table := source.parent / "clicks.csv").write_text(text)
    out = source.parent / "out"
    return ["trace", str(run), str(source), f"--clicks={table}", f"--out={out}", "--follow"], out


def table(header="x,y,frame", last="0"):
    return "\n".join([header, *(f"{x},{y},{last}" for x, y, _ in CLICKS)])


def test_the_command_writes_what_python_gives(tracer_run, followed, tmp_path, capsys, refused):
    tifffile.imwrite(tmp_path / "a.tif", MOVIE, photometric="minisblack")
    words, out = command(tracer_run, tmp_path / "a.tif", table())
    assert main(words) == 0
    said = capsys.readouterr().err
    assert all(
        line in said for line in ("Lost: 3 after frame 3", "Left the frame: 2", "Divided: 4")
    )
    np.testing.assert_array_equal(tifffile.imread(out / "a_labels.tif"), followed[0])
    masks = [tifffile.imread(out / f"a_RES/mask{time:03d}.tif") for time in TIMES]
    np.testing.assert_array_equal(np.stack(masks), followed[0], strict=True)
    lines = (out / "a_RES/res_track.txt").read_text().splitlines()
    assert lines[2:] == ["3 0 3 0", "4 0 4 0", "5 0 9 0", "6 0 9 0", "7 5 9 4", "8 5 9 4"]
    assert [row["fate"] for row in rows(out / "a_tracks.csv")][1:4] == ["left", "lost", "divided"]
    assert "holds followed cells" in refused(*words[:-1])
    tifffile.imwrite(out / "a_RES/mask003.tif", masks[2])  # A correction
    assert "mask003.tif" in refused(*words)


@pytest.mark.parametrize("clicks", [table("x,y,image", "01/t005.tif"), table()])
def test_a_challenge_sequence_is_followed_across_its_files(tracer_run, followed, tmp_path, clicks):
    for folder in ("set/01", "set/01_GT/SEG"):
        (tmp_path / folder).mkdir(parents=True)
    for time in range(3):
        tifffile.imwrite(tmp_path / f"set/01/t{time + 5:03d}.tif", MOVIE[time])
    tifffile.imwrite(tmp_path / "set/01_GT/SEG/man_seg007.tif", IDS[2])
    words, out = command(tracer_run, tmp_path / "set", clicks)
    assert main(words) == main([*words, "--export=overlay,coco", "--pixel-size=0.5"]) == 0
    for name in ("01/t007_labels.tif", "01_RES/mask007.tif"):
        np.testing.assert_array_equal(tifffile.imread(out / name), followed[0][2])
        assert siamjax.inspect(out / name)["pixel_size_um"] == [0.5, 0.5]
    assert (out / "01_RES/res_track.txt").read_text().startswith("1 5 7 0\n")
    assert (out / "01/t007_overlay.png").exists()
    first = [row for row in rows(out / "set_all-objects.csv") if row["label"] == "1"]
    assert [4 * float(row["area_um2"]) for row in first] == [
        (ids == 1).sum() for ids in followed[0][:3]
    ]
    assert siamjax.evaluate(out, tmp_path / "set", "ctc_seg")["ctc_seg"] > 0.85


def test_only_frames_that_follow_one_another_are_a_movie(tracer_run, tmp_path, refused):
    (folder := tmp_path / "in").mkdir()
    for name, frames in {"m1": [0, 1], "m2": [2, 3], "s9": 0, "s10": 1, "s12": 3}.items():
        tifffile.imwrite(folder / f"{name}.tif", MOVIE[frames], photometric="minisblack")
    words, out = command(tracer_run, folder, "image,x,y,frame\nm1.tif,25,25,0\ns9.tif,25,25,0")
    assert main(words) == 0
    assert sorted(p.name[:-11] for p in out.glob("*_labels.tif")) == ["m1", "s10", "s9"]
    assert sorted(p.name for p in out.glob("*_RES")) == ["in_RES", "m1_RES"]
    assert main([*words, "--sequence"]) == 0
    assert jaccard(tifffile.imread(out / "m2_labels.tif")[1] == 1, IDS[3] == 1) > 0.75
    words, _ = command(tracer_run, folder, "image,x,y\ns12.tif,25,25")
    assert "--follow needs a movie" in refused(*words)
    assert "Add --follow" in refused(*words[:-1], "--sequence")


def test_each_plane_of_a_hyperstack_is_its_own_movie(tracer_run, tmp_path):
    planes = np.stack([MOVIE[:3], MOVIE[:3, ::-1]], axis=1)
    tifffile.imwrite(tmp_path / "a.tif", planes, imagej=True, metadata={"axes": "TZYX"})
    words, out = command(tracer_run, tmp_path / "a.tif", "x,y,frame\n25,166,1")
    assert main(words) == 0
    labels = tifffile.imread(out / "a_labels.tif")
    assert not labels[:, 0].any()
    assert jaccard(labels[2, 1] == 1, IDS[2, ::-1] == 1) > 0.75
    assert len(list(out.glob("a-frame1_RES/mask*"))) == 3


def test_the_challenge_layout_has_no_gap_in_a_track(tmp_path):
    frames = np.array([[[3, 9]], [[0, 9]], [[3, 9]], [[4, 5]]])
    folder = write_ctc(tmp_path / "01_RES", frames, {4: 3, 5: 3}, first=998)
    lines = ["3 998 998 0", "4 1001 1001 10", "5 1001 1001 10", "9 998 1000 0", "10 1000 1000 3"]
    assert (folder / "res_track.txt").read_text().splitlines() == lines
    masks = [tifffile.imread(folder / f"mask{time:04d}.tif") for time in range(998, 1002)]
    assert list(itertools.chain(*np.concatenate(masks))) == [3, 9, 0, 9, 10, 9, 4, 5]
