"""The child process that trains or exports. Its task is one line of JSON on standard input."""

import json
import os
import signal
import sys
import threading
from typing import Any

import siamjax
from siamjax.annotate.export import export_annotations
from siamjax.annotate.jobs import ERROR
from siamjax.config import checked


def _train(config: dict[str, Any], **options: Any) -> None:
    siamjax.train(checked(config), **options)


def _predict(**options: Any) -> None:
    siamjax.predict(**options)


def _end_with_parent() -> None:
    """The pipe closes however the server ends, even if it is killed."""
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C is for the server, which stops this.
    task, options = json.loads(sys.stdin.readline())
    if hasattr(os, "nice"):
        os.nice(10)  # Clicks come first.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    tasks: dict[str, Any] = {"train": _train, "predict": _predict, "export": export_annotations}
    try:
        tasks[task](**options)
    except (siamjax.InputError, OSError) as error:
        sys.exit(f"\n{ERROR}{error}")
