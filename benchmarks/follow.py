"""Following cells through a whole Cell Tracking Challenge sequence, from clicks in one frame.

    python benchmarks/follow.py PhC-C2DH-U373 --out=runs/u373-follow

For each sequence, a tracer trains on the gold masks of the other. Each cell of the sequence's first
gold frame gets one simulated click on a random boundary pixel, and `trace --follow` does the rest.
In each later gold frame, the mask that holds a cell's tracking marker is compared with the pixels
of that cell's id: a lost cell or a wrong id scores 0. Each result is saved, so the same command
carries on after an interruption. `--config.KEY=VALUE` flags go to `train`.
"""

import argparse
import csv
import functools
from pathlib import Path

import numpy as np
import tifffile
from combo import write_clicks
from command import siamjax

from siamjax.data.cells import edge_clicks, find_cells
from siamjax.io import layouts
from siamjax.metrics import confusion, pixel_scores
from siamjax.reports.experiments import saved, table


def holder(labels: np.ndarray, marker: np.ndarray) -> int:
    """The id that covers over half of a marker, as the challenge matches them; or 0."""
    counts = np.bincount(labels[marker], minlength=1)
    return int(counts.argmax()) if 2 * counts.max() > marker.sum() else 0


def lines_of(table: Path) -> dict[int, int]:
    """For each track the first one of its cell. An only child is the same cell after a gap."""
    rows = np.loadtxt(table, int, ndmin=2)
    lines: dict[int, int] = {}
    for track, _, _, parent in rows[np.argsort(rows[:, 1])].tolist():
        lines[track] = lines[parent] if parent and (rows[:, 3] == parent).sum() == 1 else track
    return lines


def test(root: Path, sequence: str, run: Path, out: Path, seed: int) -> dict[str, float]:
    gold, marks = (layouts.masks(root / f"{sequence}_GT" / n)[sequence] for n in ("SEG", "TRA"))
    frames = layouts.frames(root / sequence, scoring=False)[sequence]
    lines, start = lines_of(root / f"{sequence}_GT/TRA/man_track.txt"), min(gold)

    def markers(time: int) -> dict[int, np.ndarray]:
        ids = tifffile.imread(marks[time])
        return {lines[track]: ids == track for track in np.unique(ids[ids > 0]).tolist()}

    cells = find_cells(first := tifffile.imread(gold[start]))
    clicks = edge_clicks(cells, np.random.default_rng(seed))
    write_clicks(table := out / "clicks.csv", {frames[start].name: clicks})
    words = "trace", run, root / sequence, f"--clicks={table}", f"--out={out}", "--follow"
    _, seconds = siamjax(*words)
    numbers = {cell.id: number for number, cell in enumerate(cells, start=1)}
    right = {line: numbers.get(holder(first, marker)) for line, marker in markers(start).items()}
    held, switches, own, jaccards, unclicked = dict(right), 0, [], [], 0
    for time in sorted(time for time in frames if time > start):
        labels = tifffile.imread(out / f"{frames[time].stem}_labels.tif")
        truth = tifffile.imread(gold[time]) if time in gold else np.zeros_like(labels)
        for line, marker in markers(time).items():
            id, cell = holder(labels, marker), holder(truth, marker)
            switches += bool(id) and id != held.get(line)
            held[line] = id or held.get(line)
            if right.get(line):
                own.append(id == right[line])
            if cell and right.get(line):
                counts = confusion(labels == right[line], truth == cell)
                jaccards.append(float(pixel_scores(counts)["jaccard"]))
            unclicked += bool(cell) and not right.get(line)
    with (out / f"{sequence}_tracks.csv").open() as file:
        fates = [row["fate"] for row in csv.DictReader(file)]
    return {
        "jaccard per cell": float(np.mean(jaccards)),
        "worst jaccard": min(jaccards),
        "cells clicked": len(cells),
        "gold masks of them": len(jaccards),
        "gold masks of others": unclicked,
        "id switches": switches,
        "markers": len(own),
        "markers with right id": sum(own),
        **{f"tracks {fate}": fates.count(fate) for fate in ("lost", "left", "divided")},
        "seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("root", type=Path, help="a set with the sequences 01 and 02")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--starts", type=int, default=3, help="sets of random clicks")
    args, flags = parser.parse_known_args()
    results: dict[str, list[dict[str, float]]] = {"02": [], "01": []}
    for known, unknown in (("01", "02"), ("02", "01")):
        run = args.out / f"tracer-{known}"
        data = f"--images={args.root / known}", f"--labels={args.root}"
        siamjax("train", "--config=tracer", *data, f"--workdir={run}", *flags)
        for seed in range(args.starts):
            out = args.out / f"followed-{unknown}-start{seed}"
            measure = functools.partial(test, args.root, unknown, run, out, seed)
            results[unknown].append(saved(out / "result.json", measure))
    print(table({f"followed through {name}": runs for name, runs in results.items()}))


if __name__ == "__main__":
    main()
