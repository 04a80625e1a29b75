"""Timing entrants in turns, each in a process of its own, so that drift and memory stay fair.

An entrant is a function in `entrants/`. It takes a folder that the race shares, and its options,
and returns the job to time: a function of the round's number that returns its output.
"""

import contextlib
import importlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_SHORTEST = 0.3  # Seconds of a turn. Quick jobs are repeated to fill it.


class Entrant(NamedTuple):
    name: str
    function: str  # As in `torch_modes.network`
    options: dict[str, Any]
    tolerance: float | None = None  # Of its output's relative distance from the first entrant's
    python: str = sys.executable


class Result(NamedTuple):
    name: str
    first: float  # Seconds of the first call, with any compiling
    seconds: list[float]
    peak: float  # GB, on the GPU if one is used
    error: float | None


def _peak() -> float:
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated() / 1e9
    if (jax := sys.modules.get("jax")) and (stats := jax.devices()[0].memory_stats()):
        return stats["peak_bytes_in_use"] / 1e9
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def _serve(function: str, options: str, folder: str, output: str) -> None:
    """Answer each round's number on stdin with the seconds per call and the peak memory."""
    answers, sys.stdout = sys.stdout, sys.stderr
    module, name = function.split(".")
    make = getattr(importlib.import_module(f"entrants.{module}"), name)
    job = make(Path(folder), **json.loads(options))
    for turn in map(int, sys.stdin):
        start, times = time.perf_counter(), []
        while not times or (turn and time.perf_counter() - start < _SHORTEST):
            began = time.perf_counter()
            result = job(turn)
            times.append(time.perf_counter() - began)
        if not turn:
            np.save(output, np.asarray(result, float))
        print(json.dumps([float(np.median(times)), _peak()]), file=answers, flush=True)


def _turn(process: subprocess.Popen, name: str, number: int) -> list[float]:
    print(number, file=process.stdin, flush=True)
    if not (answer := process.stdout.readline()):
        raise SystemExit(f"{name} failed.")
    return json.loads(answer)


def race(entrants: list[Entrant], rounds: int) -> tuple[list[Result], dict[str, Any]]:
    """The results, and the `case.json` that the first entrant may leave for the others."""
    with contextlib.ExitStack() as stack:
        folder, started = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        for index, entrant in enumerate(entrants):
            words = [entrant.function, json.dumps(entrant.options), folder, folder / f"{index}.npy"]
            shared = {
                "PYTHONPATH": str(Path(__file__).parents[1]),
                "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            }
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            command = [entrant.python, __file__, *words]
            process = subprocess.Popen(command, env=os.environ | shared, **pipes)
            first, peak = _turn(stack.enter_context(process), entrant.name, 0)
            error = None
            if entrant.tolerance:
                expected, found = np.load(folder / "0.npy"), np.load(words[-1])
                error = float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
                if not error <= entrant.tolerance:
                    raise SystemExit(f"{entrant.name} differs from the first by {error:.1e}.")
            started.append((process, Result(entrant.name, first, [], peak, error)))
        for number in range(1, rounds + 1):
            for index, (process, result) in enumerate(started):
                seconds, peak = _turn(process, result.name, number)
                result = result._replace(seconds=[*result.seconds, seconds], peak=peak)
                started[index] = process, result
        case = folder / "case.json"
        return [result for _, result in started], json.loads(
            case.read_bytes()
        ) if case.exists() else {}


if __name__ == "__main__":
    _serve(*sys.argv[1:])
