"""Long work beside the page: one job at a time, with progress, and it can be stopped."""

import dataclasses
import json
import logging
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from siamjax.errors import InputError

log = logging.getLogger(__name__)

_BAR = re.compile(r"(\d+)%\|")  # As tqdm draws it
ERROR = "siamjax: "  # Starts the line of a child's plain message


class Stopped(Exception):
    """The user stopped the job."""


@dataclasses.dataclass
class Job:
    """Work in a thread.

    Attributes:
        number: Tells it from the jobs before.
        kind: `tracer`, `cells`, `follow` or `export`.
        state: `running`, `done`, `stopped` or `failed`.
        message: What it is doing, or what came of it.
        share: Of the work that is done, if that is known.
        left: The seconds to go, if they are known.
    """

    number: int
    kind: str
    message: str
    state: str = "running"
    share: float | None = None
    left: float | None = None

    def __post_init__(self) -> None:
        self.stopping = threading.Event()
        self._child: subprocess.Popen[str] | None = None
        self._began: tuple[float, float] | None = None

    def start(self, work: Callable[["Job"], str]) -> None:
        """Run `work`, which returns what to tell the user."""

        def run() -> None:
            try:
                self.message, self.state = work(self), "done"
            except Stopped:
                self.message, self.state = "Stopped. Nothing has changed.", "stopped"
            except (InputError, OSError) as error:
                self.message, self.state = str(error), "failed"
            except Exception as error:  # The page must not wait for ever.
                log.exception("The job failed.")
                self.message, self.state = f"Failed ({error!r}). See the terminal.", "failed"

        self._thread = threading.Thread(target=run)
        self._thread.start()

    def report(self, message: str, share: float | None = None) -> None:
        now = time.monotonic()
        self.message, self.share = message, share
        if not share:
            self._began = self.left = None
        elif not self._began:
            self._began = now, share
        elif share > self._began[1]:
            self.left = (now - self._began[0]) * (1 - share) / (share - self._began[1])

    def stop(self) -> None:
        self.stopping.set()
        if self._child:
            self._child.kill()

    def wait(self) -> None:
        self._thread.join()

    def in_child(self, task: str, message: str, **options: Any) -> None:
        """Run a task of `worker.py` in a process of its own, and read its progress bar."""
        # The child must import this very package, which in a checkout is not installed.
        start = "import sys; sys.path.insert(0, sys.argv[1]); import siamjax.annotate.worker as w"
        with subprocess.Popen(
            [sys.executable, "-P", "-c", f"{start}; w.main()", str(Path(__file__).parents[2])],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            env=os.environ | {"PYTHONIOENCODING": "utf-8", "TQDM_MININTERVAL": "0.5"},
        ) as child:
            assert child.stdin and child.stderr
            print(json.dumps([task, options], default=str), file=child.stdin, flush=True)
            self._child, lines = child, []
            if self.stopping.is_set():
                child.kill()
            for line in child.stderr:
                if bar := _BAR.search(line):
                    self.report(message, int(bar[1]) / 100)
                elif line.strip():
                    lines.append(line.rstrip())
            child.wait()  # Before its input is closed, which would end it
        if self.stopping.is_set():
            raise Stopped
        if child.returncode:
            if plain := [line.removeprefix(ERROR) for line in lines if line.startswith(ERROR)]:
                raise InputError(plain[-1])
            log.error("%s", "\n".join(lines))
            raise InputError(
                f"The work ended with status {child.returncode}, perhaps for lack of memory. "
                "See the terminal."
            )
