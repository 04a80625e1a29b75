"""Runs `annotate`, and works its page with a simulated mouse in headless Chromium."""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Browser, expect, sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM = os.environ.get("SIAMJAX_CHROMIUM") or next(filter(None, map(shutil.which, _NAMES)), None)

_TO_SCREEN = """async (points) => {
  const { toScreen } = await import("./view.js");
  const { left, top } = document.getElementById("stage").getBoundingClientRect();
  return points.map((point) => toScreen(...point)).map(([x, y]) => [x + left, y + top]);
}"""


@contextlib.contextmanager
def annotate(*words: object) -> Iterator[tuple[str, subprocess.Popen]]:
    """The address and the process of the command, which is killed at the end."""
    command = [sys.executable, Path(__file__).parents[1] / "launch.py", "annotate", *words]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[1], server
        finally:
            server.kill()


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic"]
        with contextlib.closing(
            playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        ) as b:
            yield b


class Tab:
    """One page. Points are (x, y) in the image, with the first pixel's centre at (0, 0).

    Attributes:
        page: Playwright's.
        errors: Those that its scripts have raised.
        requests: The addresses that it has asked for.
    """

    def __init__(self, browser: Browser, address: str, **options: object) -> None:
        self.page = browser.new_page(**{"viewport": {"width": 1360, "height": 820}} | options)
        self.errors: list[str] = []
        self.requests: list[str] = []
        self.page.on("pageerror", lambda error: self.errors.append(error.stack))
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.goto(address)
        self.loaded()

    def loaded(self) -> None:
        self.page.wait_for_selector("#stage[aria-busy=false]", timeout=120_000)

    def on_screen(self, points: object) -> list[list[float]]:
        return self.page.evaluate(_TO_SCREEN, [[float(x) + 0.5, float(y) + 0.5] for x, y in points])

    def saved(self) -> None:
        expect(self.page.locator("#saved")).to_have_text("Saved", timeout=60_000)

    def click(self, point: object) -> None:
        self.page.mouse.click(*self.on_screen([point])[0])
        self.saved()

    def drag(self, points: object) -> None:
        first, *rest = self.on_screen(points)
        self.page.mouse.move(*first)
        self.page.mouse.down()
        for point in rest:
            self.page.mouse.move(*point)
        self.page.mouse.up()
        self.saved()

    def press(self, *keys: str) -> None:
        for key in keys:
            self.page.keyboard.press(key)
            self.saved()

    def shows(self, selector: str, text: str, seconds: float = 120) -> None:
        """Wait until an element has some text."""
        expect(self.page.locator(selector)).to_contain_text(text, timeout=1000 * seconds)
