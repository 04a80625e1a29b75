"""Every example of the manual runs, page by page, on small files of the names that it uses."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import siamjax
from siamjax.annotate.session import Session
from siamjax.cli import main
from siamjax.data.cells import find_cells
from siamjax.exports.rois import write_rois
from siamjax.io.stack import as_stack
from siamjax.synthetic import loose_cells

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"```(bash|python)\n(.*?)```", re.DOTALL)
TINY = ["model.widths=(4,4)", "optimizer.name=sgd", "augment.elastic=none", "train.patch_size=32"]
TINY += ["train.steps=2", "video.first_steps=2", "video.steps_per_frame=0", "predict.tta=false"]


def examples(page):
    """Each Python block, and the words of each `siamjax` command."""
    for kind, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if kind == "python":
            yield text
        else:
            lines = text.replace("\\\n", "").splitlines()
            yield from (shlex.split(line)[1:] for line in lines if line.startswith("siamjax "))


def shortened(words):
    """The command with a tiny network and few steps, and an ablation with its first run alone."""
    if words[0] == "ablate" and words[-1].startswith("--only="):
        words = [*words[:-1], words[-1].split(",")[0], "--seeds=1"]
    elif words[0] == "ablate":
        words = [
            *words,
            "--seeds=1",
            "--only=elastic=none" if "--vary" in words[-1] else "--only=plain",
        ]
    trains = words[0] in ("train", "ablate", "propagate")
    return words + [f"--config.{setting}" for setting in TINY if trains]


@pytest.fixture(scope="module")
def desk(tmp_path_factory, tracer_run, movie):
    folder, (image, ids) = tmp_path_factory.mktemp("desk"), loose_cells(count=5, size=96)
    sheet, membranes = (np.concatenate([stack, stack[:2]]) for stack in movie)
    files = {
        "images/a images/b new-images/a image frames/t0 frames/t1": image,
        "masks/a masks/b new-masks/a": ids,
        "stack train-volume": sheet,
        "labels train-labels": membranes,
        "out/stack_prob": np.float32(membranes / 255),
        "movie": np.stack([image] * 2),
        "nuclei truth": np.stack([ids] * 2),
    }
    for names, array in files.items():
        for path in (folder / f"{name}.tif" for name in names.split()):
            path.parent.mkdir(exist_ok=True)
            tifffile.imwrite(path, array, photometric="minisblack")
    write_rois(folder / "RoiSet.zip", as_stack(ids, "YX", name="ids"))
    mask = Image.fromarray(np.uint8(ids == 1) * 255)
    mask.save(folder / "first-mask.png")
    for video in ("train", "val"):
        for kind, picture, suffix in (
            ("JPEGImages", Image.fromarray(image), "jpg"),
            ("Annotations", mask, "png"),
        ):
            (frames := folder / f"DAVIS/{kind}/480p/{video}-1").mkdir(parents=True)
            for frame in range(3):
                picture.save(frames / f"{frame:05d}.{suffix}")
        (lists := folder / "DAVIS/ImageSets/2016").mkdir(parents=True, exist_ok=True)
        (lists / f"{video}.txt").write_text(f"{video}-1\n")
    shutil.copytree(folder / "DAVIS/Annotations/480p", folder / "video-masks")
    rows = [f"a.tif,{cell.centre[1]:.0f},{cell.centre[0]:.0f}" for cell in find_cells(ids)]
    (folder / "clicks.csv").write_text("\n".join(["image,x,y", *rows]))
    (folder / "first-clicks.csv").write_text("\n".join(["frame,x,y", *rows]).replace("a.tif", "0"))
    with Session(folder / "movie.tif", folder / "work") as session:
        session.editor.draw(0, [[10, 10], [40, 10], [40, 40], [10, 40]])
    shutil.copytree(tracer_run, folder / "runs/tracer")
    data = [
        f"--{flag}={folder / name}" for flag, name in (("images", "images"), ("labels", "masks"))
    ]
    assert (
        main(shortened(["train", "--config=cells", *data, f"--workdir={folder}/runs/cells"])) == 0
    )
    return folder


def run_python(text, capsys):
    Path("example.py").write_text(text, encoding="utf-8")
    if "get_config" in text:
        assert siamjax.load_config("example.py").augment.elastic == "rst"
    else:
        runpy.run_path("example.py")
        assert ("print(" in text) == bool(re.search(r"\d", capsys.readouterr().out))


def run_command(words, desk, capsys):
    flags = dict(word[2:].split("=", 1) for word in words if re.match("--.*=", word))
    if words[0] == "train":
        shutil.rmtree(flags["workdir"], ignore_errors=True)
    assert main(shortened(words)) == 0, capsys.readouterr().err
    assert capsys.readouterr().out
    assert Path(flags.get("out") or flags.get("workdir") or ".").exists()
    if flags.get("config") == "tracer":  # Two steps of training would find no cell.
        shutil.rmtree(flags["workdir"])
        shutil.copytree(desk / "runs/tracer", flags["workdir"])


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda p: p.stem)
def test_the_examples_run(page, desk, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(desk, tmp_path / "desk"))
    monkeypatch.setattr("siamjax.annotate.server.serve", lambda _, __, announce: announce("it"))
    repeated = [] if page == PAGES[0] else list(examples(PAGES[0]))
    for example in examples(page):
        if isinstance(example, str):
            run_python(example, capsys)
        elif example not in repeated:
            run_command(example, desk, capsys)


def test_every_link_of_the_manual_leads_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                titles = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8").lower())
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, (page, target, anchor)
