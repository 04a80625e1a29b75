"""Running siamjax as its users do, so that times include start-up and compiling."""

import os
import subprocess
import sys
import time
from pathlib import Path

LAUNCH = Path(__file__).resolve().parents[1] / "launch.py"


def measured(*words: object, check: bool = True) -> tuple[str, float, float]:
    """The command's output, the seconds from its start to its end, and its peak memory in GB."""
    command = list(map(str, [sys.executable, LAUNCH, *words]))
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status and check:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    unit = 1 if sys.platform == "darwin" else 1024
    return output, time.perf_counter() - start, usage.ru_maxrss * unit / 1e9


def siamjax(*words: object) -> tuple[str, float]:
    """The command's output, and the seconds from its start to its end."""
    return measured(*words)[:2]
