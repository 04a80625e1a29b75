"""Train, predict and score a preset on ISBI 2012 with the thesis's split, through the command.

    python benchmarks/isbi.py FOLDER_OF_THE_STACKS --out=runs/isbi

Each seed's result is saved, and seeds that have one are not run again. `--config.KEY=VALUE` flags
go to `train`; give each set of them its own `--out`.
"""

import argparse
import functools
import json
from pathlib import Path

import numpy as np
from command import siamjax

from siamjax.reports.experiments import saved

METRICS = (
    "v_rand_thin_slice_mean,v_rand_thin,v_rand_thin_split,v_rand_thin_merge,v_info_thin,"
    "pixel_error,v_rand_thin_per_slice"
)


def measure(
    data: Path, folder: Path, flags: list[str], first: int
) -> dict[str, float | list[float]]:
    held_out = ",".join(map(str, range(first, 30, 3)))
    images, labels, run = data / "train-volume.tif", data / "train-labels.tif", folder / "run"
    resumed = run.exists()
    _, seconds = siamjax(
        "train",
        *flags,
        f"--images={images}",
        f"--labels={labels}",
        f"--workdir={run}",
        f"--config.data.val_frames={held_out}",
    )
    result: dict[str, float | list[float]] = {"train seconds": np.nan if resumed else seconds}
    for mode in ("tta", "no-tta"):
        # The latest checkpoint, so that the scored slices choose nothing.
        out = folder / mode
        options = (f"--out={out}", f"--{mode}", "--checkpoint=latest")
        _, result[f"{mode} predict seconds"] = siamjax("predict", run, images, *options)
        options = (f"--metrics={METRICS}", f"--frames={held_out}", "--json")
        scores, _ = siamjax("evaluate", out / "train-volume_prob.tif", labels, *options)
        result |= {f"{mode} {name}": value for name, value in json.loads(scores).items()}
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--config", default="membranes")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first", type=int, default=0, help="held out with every third after it")
    args, overrides = parser.parse_known_args()
    results = []
    for seed in range(args.seeds):
        folder = args.out / f"{Path(args.config).stem}-seed{seed}"
        flags = [f"--config={args.config}", f"--config.seed={seed}", *overrides]
        run = functools.partial(measure, args.data, folder, flags, args.first)
        results.append(saved(folder / "result.json", run))
    for name in results[0]:
        values = np.array([result[name] for result in results])
        seeds = f"  seeds {values.round(4)}" if values.ndim == 1 else ""
        print(f"{name}: mean {values.mean(axis=0).round(4)}{seeds}")


if __name__ == "__main__":
    main()
