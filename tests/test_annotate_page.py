"""The page in headless Chromium, on a synthetic movie, with a simulated mouse and keyboard.

If SIAMJAX_SCREENSHOTS names a folder, each step of the loop leaves a picture there.
"""

import os
import queue
from pathlib import Path

import numpy as np
import pytest
import tifffile
from playwright.sync_api import expect

import siamjax
from benchmarks.browser import CHROMIUM, Tab, annotate, chromium
from siamjax.cli import main
from siamjax.data.cells import find_cells
from siamjax.io.annotations import Mark, paint_marks, read_annotations
from siamjax.synthetic import moving_cells

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH or SIAMJAX_CHROMIUM")

STARTS = np.array([(28 + 44 * (n % 4), 34 + 56 * (n // 4), 26 + n % 5 * 2) for n in range(12)])
PATHS = STARTS + np.arange(5)[:, None, None] * (1, 2, 0)
PATHS[3:, 5, 2] = 0  # One cell vanishes.
MOVIE, TRUTH = moving_cells(PATHS)
CELLS = find_cells(TRUTH[0])
WAIT = 120_000  # Milliseconds, which only a failure uses up

SMALL = """
import siamjax

def get_config():
    config = siamjax.load_config("{preset}")
    config.model.widths = (12, 24, 32)
    config.train.update(steps={steps}, validate_every={steps}, patch_size=48, average=0.9)
    config.trace.views = 2
    return config
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def pixel(tab, canvas, point):
    """The colour that a layer shows at a point of the image, after the next repaint."""
    script = """async ([id, x, y]) => {
      await new Promise(requestAnimationFrame);
      const canvas = document.getElementById(id), { left, top } = canvas.getBoundingClientRect();
      return [...canvas.getContext("2d").getImageData(x - left, y - top, 1, 1).data];
    }"""
    return tab.page.evaluate(script, [canvas, *tab.on_screen([point])[0]])


def test_from_no_labels_to_an_exported_automatic_result(browser, tmp_path):
    movie, work = tmp_path / "movie.tif", tmp_path / "work"
    tifffile.imwrite(movie, MOVIE, imagej=True, metadata={"axes": "TYX"})
    for preset, steps in (("tracer", 250), ("cells", 200)):
        (tmp_path / f"{preset}.py").write_text(SMALL.format(preset=preset, steps=steps))
    configs = [f"--{preset}-config={tmp_path / preset}.py" for preset in ("tracer", "cells")]

    def look(name):
        assert not tab.errors
        if folder := os.environ.get("SIAMJAX_SCREENSHOTS"):
            tab.page.screenshot(path=Path(folder) / f"{name}.png")

    def stored(frame):
        return read_annotations(work).frames["movie.tif", frame]

    with annotate(movie, f"--workdir={work}", *configs) as (address, _):
        tab = Tab(browser, address)
        look("1-start")
        for cell in CELLS[:4]:
            tab.drag(cell.outline[::4, ::-1] + 0.04 * (cell.outline[::4] - cell.centre)[:, ::-1])
        tab.shows("#draw-note", "4 outlines in 1 frame")
        look("2-drawn")

        tab.page.click("[data-do=trainTracer]")
        expect(tab.page.locator("[data-job=tracer]")).to_be_visible(timeout=WAIT)
        tab.drag(CELLS[4].outline[::4, ::-1])  # The page stays usable.
        tab.shows("#draw-note", "5 outlines")
        tab.shows("[data-job=tracer]", "%", 300)
        look("3-training")
        tab.shows("[data-job=tracer]", "The tracer is ready", 600)

        for cell in CELLS[5:]:
            tab.click(cell.centre[::-1])
        tab.shows("#click-note", "This frame: 12 outlines")
        assert pixel(tab, "outlines", CELLS[-1].centre[::-1] + 5)[3]
        look("4-clicked")
        tab.press("Delete")
        assert not pixel(tab, "outlines", CELLS[-1].centre[::-1] + 5)[3]
        tab.press("Control+z", "Control+Shift+z")
        assert 12 not in stored(0).marks
        tab.press("Control+z", "r")
        tab.drag(CELLS[-1].outline[::4, ::-1])
        assert stored(0).marks[12].source == "drawn"

        tab.press("k", "f")
        tab.shows("[data-job=follow]", "Followed 12 cells through 4 frames", 120)
        followed = stored(4).labels(flagged=True)
        assert stored(0).complete and (followed == TRUTH[4])[TRUTH[4] > 0].mean() > 0.8
        tab.press("n")
        tab.shows("#selection.flagged", "Cell")
        look("5-flag")
        flags = sum(mark.flagged for n in range(5) for mark in stored(n).marks.values())
        tab.press("a", "0")
        assert sum(mark.flagged for n in range(5) for mark in stored(n).marks.values()) == flags - 1

        tab.page.click("[data-do=trainCells]")
        tab.shows("#cells-note", "It finds", 600)
        tab.press("End")
        tab.shows("#frame-number", "Frame 4")
        shown = tab.page.request.get(f"{address}api/frames/4/automatic", timeout=WAIT).json()[
            "marks"
        ]
        tab.shows("#cells-note", f"It finds {len(shown)} objects")
        look("6-automatic")
        tab.press("e")
        tab.page.check("[value=geojson]")
        expect(tab.page.locator("[value=annotations]")).to_be_checked()  # They have the tracks.
        tab.page.check("[value=automatic]")
        tab.page.fill("[name=size]", "0.5")
        look("7-export")
        tab.page.click("button[value=export]")
        tab.shows("[data-job=export]", "Exported to", 300)
        look("8-exported")
        assert all(url.startswith(address) for url in tab.requests)

    result = tifffile.imread(work / "export-1/movie_labels.tif")
    assert siamjax.evaluate(result, TRUTH, metrics="instance_f1")["instance_f1"] > 0.9
    np.testing.assert_array_equal(result, siamjax.load(work / "cells-1").segment(MOVIE))
    drawn = paint_marks([Mark(source="drawn", **mark) for mark in shown], 192, 192)
    np.testing.assert_array_equal(drawn, result[4])
    table = np.genfromtxt(work / "export-1/movie_objects.csv", delimiter=",", names=True)
    assert table["area_um2"].sum() == np.count_nonzero(result) / 4
    assert (work / "export-1/movie_objects.geojson").exists()


def test_page_command_and_python_agree_and_tabs_lose_nothing(browser, tracer, tracer_run, tmp_path):
    name, work = "<img src=x onerror=alert(1)> é.tif", tmp_path / "work"
    tifffile.imwrite(tmp_path / name, MOVIE[0])
    with annotate(tmp_path / name, f"--workdir={work}", f"--tracer={tracer_run}") as (url, server):
        tab, other = Tab(browser, url), Tab(browser, url)
        assert tab.page.inner_text("#frame-name") == tab.page.inner_text("#title") == name
        tab.page.mouse.move(500, 400)
        tab.page.mouse.wheel(0, 120)
        tab.drag([(90, 90), (95, 92), (100, 95)])  # It pans, as the tool is the click tool.
        for number, cell in enumerate(CELLS):
            (tab, other)[number % 2].click(cell.centre[::-1])
        tab.shows("#click-note", "12 outlines")
        tab.page.reload()
        tab.loaded()
        tab.shows("#click-note", "12 outlines")

        tab.click(CELLS[0].centre[::-1] + 3)  # It selects, but with Shift it is a click.
        expect(tab.page.locator("#selection-name")).to_have_text("Cell 1", timeout=WAIT)
        tab.page.keyboard.down("Shift")
        tab.click(CELLS[1].centre[::-1] + 3)
        tab.page.keyboard.up("Shift")
        tab.shows("#selection-name", "Cell 13")
        tab.press("Control+z")

        before = pixel(other, "picture", (5, 5))
        other.press("l")
        other.page.fill("#white", "0.3")
        assert pixel(other, "picture", (5, 5))[0] > before[0]

        expect(other.page.locator("[data-do=redo]")).to_be_enabled(
            timeout=WAIT
        )  # It has caught up.
        server.kill()
        expect(other.page.locator("#offline")).to_be_visible(timeout=WAIT)
        other.page.keyboard.press("Delete")
        other.shows("#toast", "That was not done")
        other.shows("#click-note", "12 outlines")
        assert not tab.errors + other.errors

    frame = read_annotations(work).frames[name, 0]
    clicks = [frame.marks[id].click for id in range(1, 13)]
    np.testing.assert_allclose(clicks, [cell.centre[::-1] for cell in CELLS], atol=0.5)
    (tmp_path / "clicks.csv").write_text("x,y\n" + "".join(f"{x},{y}\n" for x, y in clicks))
    words = [
        tracer_run,
        tmp_path / name,
        f"--clicks={tmp_path}/clicks.csv",
        f"--out={tmp_path}/out",
    ]
    assert main(["trace", *map(str, words)]) == 0
    by_command = tifffile.imread(next((tmp_path / "out").glob("*_labels.tif")))
    np.testing.assert_array_equal(frame.labels(flagged=True), by_command)
    np.testing.assert_array_equal(by_command, tracer.trace(MOVIE[0], clicks))


def test_the_browser_gets_the_address_from_a_private_file(browser, tmp_path, monkeypatch):
    tifffile.imwrite(movie := tmp_path / "movie.tif", MOVIE[0])
    opened = queue.Queue()

    def serve(_, __, announce):
        with annotate(movie, f"--workdir={tmp_path}/other") as (address, _):
            announce(address)
            (file,) = (tmp_path / "work").glob("*.html")
            assert (opened.get(timeout=60), file.stat().st_mode & 0o077) == (file.as_uri(), 0)
            (page := browser.new_page()).goto(file.as_uri(), wait_until="commit")
            expect(page.locator("canvas").first).to_be_attached(timeout=WAIT)

    monkeypatch.setattr("siamjax.annotate.server.serve", serve)
    monkeypatch.setattr("webbrowser.open", opened.put)
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    assert main(["annotate", str(movie), f"--workdir={tmp_path}/work"]) == 0
    assert not list((tmp_path / "work").glob("*.html"))
