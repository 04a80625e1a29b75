"""Kill a training command at random moments, and compare its end with an unbroken run's.

python benchmarks/kills.py [--kills=20] [--seed=0]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import tifffile

import siamjax
from siamjax.checkpoints import Run
from siamjax.synthetic import cell_sheet

LAUNCH = Path(__file__).resolve().parents[1] / "launch.py"
TINY = ("model.widths=(4,4)", "train.patch_size=16", "data.val_frames=(3,)", "augment.sigma=(4,6)")


def tiny_command(folder: Path, *settings: str) -> list[str]:
    """`membranes` at a size that takes milliseconds a step, on data that this writes."""
    words = [sys.executable, str(LAUNCH), "train", "--config=membranes"]
    for name, array in zip(("images", "labels"), cell_sheet(frames=4, size=64), strict=True):
        tifffile.imwrite(folder / f"{name}.tif", array, photometric="minisblack")
        words.append(f"--{name}={folder / name}.tif")
    return words + [f"--config.{setting}" for setting in (*TINY, *settings)]


def wait_for(happened: Callable[[], object], process: subprocess.Popen) -> None:
    while not happened():
        if process.poll() is not None:
            raise RuntimeError(f"The command ended too soon, with status {process.returncode}.")
        time.sleep(0.002)


def kill(command: list[str], run: Path, phase: str, delay: float) -> bool:
    """Kill it `delay` seconds into `start`, `training` or `saving`. True if a save was cut off."""
    began = time.time()

    def new(pattern: str) -> bool:
        try:
            return any(path.stat().st_mtime > began for path in run.glob(pattern))
        except FileNotFoundError:
            return False

    signs = {"training": "tensorboard/*", "saving": "checkpoints/.draft"}
    with subprocess.Popen([*command, f"--workdir={run}"], stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: phase == "start" or new(signs[phase]), process)
            time.sleep(delay)
            if process.poll() is not None:
                raise RuntimeError("The command ended before it could be killed.")
        finally:
            process.kill()
    return new(signs["saving"])


def weights(run: Path, checkpoint: str = "latest") -> np.ndarray:
    """All of a run's weights and batch norm statistics, in one row."""
    leaves = jax.tree.leaves(siamjax.load(run, checkpoint=checkpoint).variables)
    return np.concatenate([np.ravel(leaf) for leaf in leaves])


def figures(run: Path) -> list[dict[str, float]]:
    """The metrics log without its times."""
    return [{n: x for n, x in row.items() if n != "seconds"} for row in Run(run).metrics()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng, steps = np.random.default_rng(args.seed), 50 * args.kills + 200
    with tempfile.TemporaryDirectory() as name:
        whole, broken = Path(name, "whole"), Path(name, "broken")
        command = tiny_command(Path(name), f"train.steps={steps}", "train.validate_every=50")
        subprocess.run([*command, f"--workdir={whole}"], check=True, capture_output=True)
        interval = Run(whole).metrics()[-1]["seconds"] * 50 / steps
        longest, cut = {"start": 5.0, "training": 3 * interval, "saving": 0.2}, 0
        for number in range(1, args.kills + 1):
            phase = rng.choice(list(longest), p=[0.15, 0.45, 0.4])
            cut += (in_save := kill(command, broken, phase, rng.uniform(0, longest[phase])))
            where = "in a save" if in_save else f"aimed at {phase}"
            print(f"Kill {number}, {where}: checkpoints {Run(broken).saved()}", flush=True)
        subprocess.run([*command, f"--workdir={broken}"], check=True, capture_output=True)
        gaps = [abs(weights(whole, n) - weights(broken, n)).max() for n in ("latest", "best")]
        same = figures(whole) == figures(broken)
    print(f"{args.kills} kills, {cut} of them in a save. The metrics are the same: {same}.")
    print(f"Largest difference of a weight: {gaps[0]} in the latest, {gaps[1]} in the best.")
    sys.exit(any(gaps) or not same)


if __name__ == "__main__":
    main()
