"""Running siamjax as its users do, so that times include start-up and compiling."""

import subprocess
import sys
import time
from pathlib import Path


def siamjax(*words: object) -> tuple[str, float]:
    """The command's output, and the seconds from its start to its end."""
    command = [sys.executable, Path(__file__).parents[1] / "launch.py", *words]
    start = time.perf_counter()
    result = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True)
    return result.stdout, time.perf_counter() - start
