"""Time from a click to its drawn outline, and between repaints, measured in headless Chromium.

    python benchmarks/click_latency.py RUN IMAGE MASK [--side=4096 --objects=1000]

RUN is a tracer. Clicks are simulated, at the centres of the cells of MASK. With --side, the image
is repeated to fill a square of that size. The first --objects cells are clicked before the page
opens, and the timed clicks fall among them. The clock runs from the release of the mouse button,
through tracing and saving, until the browser has rendered the frame with the outline.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from browser import Tab, annotate, chromium

from siamjax.annotate.session import Session
from siamjax.data.cells import find_cells

_WATCH = """async () => {
  const { on, state } = await import("./state.js");
  let released = null, marks = state.marks;
  window.times = [];
  addEventListener("pointerup", (event) => (released = event.timeStamp), true);
  on("state", () => {
    if (marks === (marks = state.marks)) return;
    const start = released;
    requestAnimationFrame(() => setTimeout(() => times.push(performance.now() - start)));
  });
}"""
_REVEAL = """async ([x, y]) => {
  const { fit, pan, toScreen, view, zoom } = await import("./view.js");
  fit();
  if (view.scale < 1) {
    zoom(1 / view.scale);
    pan(view.width / 2 - toScreen(x, y)[0], view.height / 2 - toScreen(x, y)[1]);
  }
}"""
_MOVE = """async (kind) => {
  const { fit, pan, zoom } = await import("./view.js");
  const stamps = [];
  fit();
  await new Promise((wake) => setTimeout(wake, 500));
  for (let i = 0; i < 120; i++) {
    if (kind === "Pan") pan(i < 60 ? 4 : -4, 0);
    else zoom(i < 60 ? 1.04 : 1 / 1.04);
    stamps.push(await new Promise(requestAnimationFrame));
  }
  return stamps;
}"""


def _summary(what: str, times: object) -> None:
    median, high, most = np.percentile(times, (50, 90, 100))
    print(f"{what}: median {median:.0f} ms, 90% within {high:.0f} ms, longest {most:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "image", "mask"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--side", type=int)
    parser.add_argument("--objects", type=int, default=0)
    parser.add_argument("--count", type=int, default=30, help="the number of timed clicks")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the first clicks for reruns")
    args = parser.parse_args()
    image = tifffile.imread(args.image)
    clicks = np.array([cell.centre[::-1] for cell in find_cells(tifffile.imread(args.mask))])
    if args.side:
        corners = np.mgrid[: args.side : image.shape[1], : args.side : image.shape[0]]
        clicks = (corners.reshape(2, -1).T[:, None] + clicks).reshape(-1, 2)
        clicks = clicks[(clicks < args.side - 1).all(axis=1)]
        image = np.pad(image, [(0, args.side - side) for side in image.shape], "wrap")
    clicks = np.random.default_rng(0).permutation(clicks[: args.objects + args.count + 1]).tolist()

    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        tifffile.imwrite(file := folder / "image.tif", image)
        with Session(file, folder / "work", tracer=args.run) as session:
            while len(session.journal.past) > args.objects:
                session.editor.undo()
            for click in clicks[len(session.journal.past) : args.objects]:
                session.editor.click(0, *click)
        words = file, f"--workdir={folder / 'work'}", f"--tracer={args.run}"
        with annotate(*words) as (address, _), chromium() as browser:
            tab = Tab(browser, address)
            tab.page.evaluate(_WATCH)
            for click in clicks[args.objects :]:
                tab.page.evaluate(_REVEAL, click)
                tab.page.wait_for_timeout(300)
                tab.page.mouse.click(*tab.on_screen([click])[0])
                tab.page.wait_for_timeout(200)
                tab.saved()
            first, *times = tab.page.evaluate("times")
            print(f"{image.shape} pixels, {args.objects} objects. First click: {first:.0f} ms")
            _summary(f"{len(times)} later clicks", times)
            for kind in ("Pan", "Zoom"):
                _summary(f"{kind}, between repaints", np.diff(tab.page.evaluate(_MOVE, kind)))


if __name__ == "__main__":
    main()
