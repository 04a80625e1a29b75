"""`cells` trained on a few-shot tracer's traces, beside `cells` trained on the true masks.

    python benchmarks/self_training.py PhC-C2DH-U373 --out=runs/u373

The splits and tracers are those of combo.py, and are shared with it in the same --out. Of the
images that the tracer has not met, half get one simulated click on a random boundary pixel of each
cell and train `cells`; the last of these validates. The other half test it, without clicks. Each
result is saved, so the same command carries on after an interruption.
"""

import argparse
import functools
from pathlib import Path

import numpy as np
from combo import FOLDS, choose, read_cases, test, train, write_clicks

from siamjax.data.cells import edge_clicks, find_cells
from siamjax.reports.experiments import saved, table, write_report

SOURCES = {
    "masks": "the true masks",
    "traces": "traces, in frames marked complete",
    "partial": "traces, in frames not marked complete",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("images", type=Path, help="a Cell Tracking Challenge set, or a folder")
    parser.add_argument("--labels", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--shots", default="3", help="the tracer's number of training images")
    parser.add_argument("--splits", type=int, default=FOLDS)
    parser.add_argument("--sources", default="masks,traces", help=f"any of {','.join(SOURCES)}")
    args, flags = parser.parse_known_args()
    cases = read_cases(args.images, args.labels)
    results: dict[str, list[dict[str, float]]] = {name: [] for name in args.sources.split(",")}
    for split in range(args.splits):
        known, unknown = (
            [cases[i] for i in part] for part in choose(len(cases), args.shots, split)
        )
        clicked, tested = unknown[: len(unknown) // 2], unknown[len(unknown) // 2 :]
        seed, name = f"--config.seed={split}", f"k{args.shots}-split{split}"
        tracer = args.out / f"tracer-{name}"
        train(known, tracer, ["--config=tracer", seed], shots=args.shots)
        rng = np.random.default_rng(split)
        clicks = {f"{n}.tif": edge_clicks(find_cells(c[1]), rng) for n, c in enumerate(clicked)}
        for source, found in results.items():
            folder, settings = args.out / f"from-{source}-{name}", ["--config=cells", seed, *flags]
            if source != "masks":
                write_clicks(file := folder / "clicks.csv", clicks)
                settings += [f"--tracer={tracer / 'run'}", f"--clicks={file}"]
            train(clicked, folder, settings + ["--complete"] * (source == "traces"))
            measure = functools.partial(test, folder / "run", None, tested, 0)
            found.append(saved(folder / "result.json", measure))
    write_report(args.out / "self-training", results)
    print(table(results))


if __name__ == "__main__":
    main()
