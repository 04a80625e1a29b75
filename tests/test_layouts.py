from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from siamjax import InputError
from siamjax.io.names import follows
from siamjax.io.pairs import read_pairs
from siamjax.io.read import list_images

FRAMES = [f"{sequence}/t{number:03}.tif" for sequence in ("01", "02") for number in range(3)]
GOLD = ["01_GT/SEG/man_seg001.tif", "02_GT/SEG/man_seg002.tif"]


def save(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.eye(4, dtype=np.uint8)).save(folder / name)
    return folder


def paired(*sources, **options):
    """The ends of the paths of each labelled image and its labels."""
    return [
        ("/".join(Path(image.name).parts[-2:]), "/".join(Path(label.name).parts[-3:]))
        for image, label in read_pairs(*sources, **options)
        if label
    ]


@pytest.fixture
def root(tmp_path):
    others = ["01_ST/SEG/man_seg000.tif", "01_GT/TRA/man_track002.tif", "01/._t000.tif"]
    return save(tmp_path / "set [1]", *FRAMES, *GOLD, *others)


def test_a_root_lists_one_sequence_after_another(root):
    save(root, "10/t000.tif", "preview.png", "01/t000_labels.tif")
    found = [file.relative_to(root).as_posix() for file in list_images(root)]
    assert found == [*FRAMES, "10/t000.tif"]


def test_a_plain_folder_keeps_to_its_own_images(tmp_path):
    assert list_images(save(tmp_path, "a.tif", *FRAMES)) == [tmp_path / "a.tif"]


def test_a_root_brings_its_gold_masks(root, caplog):
    for labels in (None, root):
        assert [image.name for image, _ in read_pairs(root, labels)] == [
            str(root / name) for name in FRAMES
        ]
        assert paired(str(root), labels) == [("01/t001.tif", GOLD[0]), ("02/t002.tif", GOLD[1])]
    assert not caplog.text


def test_other_inputs_need_labels(root, tmp_path):
    for images in (root / "01", root / FRAMES[0], np.eye(4), save(tmp_path / "test", *FRAMES)):
        with pytest.raises(InputError, match=r"Training needs labels\. Give --labels=PATH\."):
            read_pairs(images, None)
    with pytest.raises(InputError, match="has no gold masks"):
        read_pairs(root, tmp_path / "test")
    with pytest.raises(InputError, match="typo does not exist"):
        read_pairs(tmp_path / "typo", None)


@pytest.mark.parametrize(
    ("labels", "pair"),
    [
        (".", ("01/t001.tif", GOLD[0])),
        ("01_GT/SEG", ("01/t001.tif", GOLD[0])),
        ("01_ST/SEG", ("01/t000.tif", "01_ST/SEG/man_seg000.tif")),
        ("01_GT/TRA", ("01/t002.tif", "01_GT/TRA/man_track002.tif")),
    ],
)
def test_a_sequence_pairs_by_number(root, labels, pair, caplog):
    assert paired(root / "01", root / labels) == [pair]
    assert not caplog.text


def test_masks_of_another_sequence_are_refused(root):
    with pytest.raises(InputError, match="has the sequence and number"):
        read_pairs(root / "01", root / "02_GT/SEG")


def test_a_mask_without_its_frame_is_reported(root, caplog):
    (root / "02/t002.tif").unlink()
    assert len(paired(root)) == 1
    assert "man_seg002.tif" in caplog.text


def test_slice_masks_are_refused(root):
    with pytest.raises(InputError, match=r"man_seg_000_012\.tif labels one slice of a 3-D"):
        read_pairs(save(root, "02_GT/SEG/man_seg_000_012.tif"))


@pytest.mark.parametrize("name", ["0{0}/t00{0}_labels.tif", "0{0}_RES/mask00{0}.tif"])
def test_predictions_pair_with_a_root_or_a_mask_folder(root, tmp_path, name, caplog):
    first, second = name.format(1), name.format(2)
    out = save(tmp_path / "out", first, "01/t001_prob.tif", "01/t001_overlay.png")
    with pytest.raises(InputError, match=r"man_seg002\.tif has no partner"):
        read_pairs(out, root, scoring=True)
    assert paired((out / first).parent, root, scoring=True) == [(first, GOLD[0])]
    save(out, second)
    assert paired(out, root, scoring=True) == [(first, GOLD[0]), (second, GOLD[1])]
    assert paired(out, root / "02_GT/SEG", scoring=True) == [(second, GOLD[1])]
    assert not caplog.text


@pytest.mark.parametrize("name", ["t001_labels.tif", "mask001.tif", "mask1.tif"])
def test_a_flat_folder_needs_one_sequence(root, tmp_path, name):
    out = save(tmp_path / "out", name, "t000_labels.tif", "t000_overlay_0.png")
    for source in (out, out / name):
        assert paired(source, root / "01_GT/SEG", scoring=True) == [(f"out/{name}", GOLD[0])]
    with pytest.raises(InputError, match=r"several sequences.*01_GT.SEG"):
        read_pairs(out, root, scoring=True)


def test_two_predictions_of_one_frame_are_refused(root, tmp_path):
    out = save(tmp_path / "out", "t001_labels.tif", "mask001.tif")
    with pytest.raises(InputError, match="same frame number"):
        read_pairs(out, root / "01_GT/SEG", scoring=True)


def test_the_overlays_of_trace_are_no_images(tmp_path, caplog):
    save(tmp_path, "a.tif", "a_labels.tif", "a_overlay.png", "a_overlay_12.png")
    (tmp_path / "a_traces.csv").touch()
    assert len(read_pairs(tmp_path, tmp_path)) == 1
    assert len(read_pairs(tmp_path, save(tmp_path / "truth", "a.png"), scoring=True)) == 1
    assert "overlay_" not in caplog.text and "overlay." not in caplog.text
    assert list_images(save(tmp_path, "b_overlay.png"))[-1].name == "b_overlay.png"


def test_frames_follow_only_within_a_sequence(caplog):
    assert follows("01/t001.tif", "01/t002.tif")
    assert not follows("01/t001.tif", "02/t002.tif")
    assert not caplog.text
