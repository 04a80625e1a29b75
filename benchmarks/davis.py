"""DAVIS 2016's validation videos: the thesis's three networks in two folds, and the preset video.

    python benchmarks/davis.py DAVIS2016 --out=runs/davis

Fold 0 is the videos at even places in the `val` list, and fold 1 the others. The networks train on
one fold and are fine-tuned on each first mask of the other; `video` has only those masks. Results
are saved, so the same command carries on. `--config.KEY=VALUE` flags go to `train`, or for `video`
to `propagate`; give each set of them its own `--out`.
"""

import argparse
import functools
import json
from pathlib import Path

import numpy as np
from command import siamjax

from siamjax.io.layouts import of_videos
from siamjax.io.read import list_images
from siamjax.reports.experiments import saved
from siamjax.reports.tables import aligned

ARMS = {
    "unet": ["--config=davis_unet"],
    "siamunet": ["--config=davis_siamunet"],
    "same-frame": ["--config=davis_siamunet", "--config.augment.self_pair=1"],
    "video": [],
}
COMPACT = [
    "--config.model.widths=(16,24,32,48,64)",
    "--config.model.stem=2",
    "--config.model.batch_norm=true",
    "--config.model.padding=zero",
    "--config.train.steps=800",
    # In so few steps, the thesis's SGD and dropout learn little.
    "--config.model.dropout=0",
    "--config.optimizer.name=muon",
    "--config.optimizer.learning_rate=0.005",
    "--config.optimizer.weight_decay=0.1",
    "--config.optimizer.schedule=linear",
    "--config.train.average=0.9",
]
STEPS = (10, 25, 50, 100)
Scores = dict[str, dict[str, float]]  # By metric, then by video


def scores(masks: Path, root: Path) -> Scores:
    return json.loads(
        siamjax("evaluate", masks, root, "--metrics=davis", "--per-video", "--json")[0]
    )


def thesis(
    root: Path, folder: Path, flags: list[str], known: list[str], unknown: list[str]
) -> dict:
    run, masks = folder / "run", folder / "masks"
    siamjax("train", f"--images={root}", f"--videos={','.join(known)}", f"--workdir={run}", *flags)
    options = f"--videos={','.join(unknown)}", f"--steps={','.join(map(str, STEPS))}"
    siamjax("propagate", root, f"--init={run}", f"--out={masks}", *options)
    return {f" {steps}": scores(masks / f"{steps}-steps", root) for steps in STEPS}


def video(root: Path, folder: Path, flags: list[str], names: list[str]) -> dict:
    masks = folder / "masks"
    siamjax("propagate", root, f"--videos={','.join(names)}", f"--out={masks}", *flags)
    return {"": scores(masks, root)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("root", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--arms", default=",".join(ARMS))
    parser.add_argument("--full", action="store_true", help="the thesis's networks, not compact")
    args, flags = parser.parse_known_args()
    names = sorted({f.parent.name for f in of_videos(list_images(args.root), args.root, ["val"])})
    folds, columns = (names[::2], names[1::2]), dict[str, Scores]()
    for arm in args.arms.split(","):
        for number, own in enumerate(folds):
            folder = args.out / f"{arm}-fold{number}"
            if arm == "video":
                measure = functools.partial(video, args.root, folder, flags, own)
            else:
                settings = [*ARMS[arm], *COMPACT * (not args.full), *flags]
                measure = functools.partial(
                    thesis, args.root, folder, settings, folds[1 - number], own
                )
            for steps, found in saved(folder / "result.json", measure).items():
                for metric, values in found.items():
                    columns.setdefault(arm + steps, {}).setdefault(metric, {}).update(values)

    def row(title: str, metric: str, videos: list[str]) -> list[str]:
        means = (np.mean([column[metric][name] for name in videos]) for column in columns.values())
        return [title, *(f"{mean:.3f}" for mean in means)]

    rows = [row(name, "davis_j_mean", [name]) for name in names]
    rows += [row(f"fold {number}", "davis_j_mean", own) for number, own in enumerate(folds)]
    rows += [row(metric, metric, names) for metric in next(iter(columns.values()))]
    print(aligned([["J", *columns], *rows]))


if __name__ == "__main__":
    main()
