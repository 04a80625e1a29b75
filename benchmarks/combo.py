"""The CoMBO paper's protocol: k training images, one to validate, and the rest to test.

    python benchmarks/combo.py PhC-C2DH-U373 --out=runs/u373

For a tracer, each test cell gets one simulated click on a random boundary pixel, `--starts` times
over; `--config=cells` gets no clicks. With `all`, the splits are the folds of a five-fold
cross-validation. If `--test` is given and k is all the images, none validates. Each split's result
is saved, so the same command carries on after an interruption. `--config.KEY=VALUE` flags go to
`train`.
"""

import argparse
import functools
import json
import time
from pathlib import Path

import numpy as np
import tifffile
from command import siamjax
from scipy import ndimage

from siamjax import load
from siamjax.data.cells import Cell, edge_clicks, find_cells
from siamjax.imaging.geometry import fill
from siamjax.inference.segmenter import Segmenter
from siamjax.io.pairs import read_pairs
from siamjax.metrics import confusion, object_scores, pixel_scores, surface_distances
from siamjax.reports.experiments import saved, table, write_report
from siamjax.tracing.tracer import Tracer
from siamjax.tracing.verdicts import Trace

Case = tuple[np.ndarray, np.ndarray]  # An image with its channels last, and its cells' ids
FOLDS = 5


def read_cases(images: Path, labels: Path | None) -> list[Case]:
    return [
        (frame, mask[..., 0])
        for image, label in read_pairs(images, labels)
        if label
        for frame, mask in zip(image.frames, label.frames, strict=True)
    ]


def choose(count: int, shots: str, split: int) -> tuple[np.ndarray, np.ndarray]:
    """The training images followed by the validation image, and the test images."""
    if shots == "all":
        order = np.random.default_rng(0).permutation(count)
        test = order[split % FOLDS :: FOLDS]
        return np.roll(order[~np.isin(order, test)], split), test
    order = np.random.default_rng(split).permutation(count)
    return order[: int(shots) + 1], order[int(shots) + 1 :]


def train(cases: list[Case], folder: Path, flags: list[str], *, shots: str = "all") -> float:
    """Train on `shots` cases and validate on the next. Returns the seconds; NaN if it resumed.

    With `--clicks` among the flags, the cases' ids are not used.
    """
    (folder / "data").mkdir(parents=True, exist_ok=True)
    clicked = any(flag.startswith("--clicks=") for flag in flags)
    for index, (image, ids) in enumerate(cases):
        planes = np.moveaxis(image, -1, 0)
        options = {"photometric": "minisblack", "metadata": {"axes": "CYX"}}
        tifffile.imwrite(folder / f"data/{index}.tif", planes, **options)
        if not clicked:
            tifffile.imwrite(folder / f"data/{index}_mask.tif", ids)
    resumed, timing = (folder / "run").exists(), folder / "seconds.json"
    if not timing.exists():
        data = [f"--{name}={folder / 'data'}" for name in ("images", "labels")[: 2 - clicked]]
        held_out = f"--config.data.val_frames={() if shots == str(len(cases)) else len(cases) - 1}"
        _, seconds = siamjax("train", *data, f"--workdir={folder / 'run'}", held_out, *flags)
        timing.write_text(json.dumps(np.nan if resumed else seconds))
    return float(json.loads(timing.read_bytes()))


def write_clicks(path: Path, clicks: dict[str, np.ndarray]) -> None:
    """A click table from each image's name and its rows (x, y)."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [f"{name},{x:g},{y:g}\n" for name, points in clicks.items() for x, y in points]
    path.write_text("".join(["image,x,y\n", *rows]))


def image_scores(labels: np.ndarray, ids: np.ndarray) -> dict[str, float]:
    """The paper's four metrics on the whole foreground, then two on single objects."""
    pixels = pixel_scores(confusion(labels > 0, ids > 0))
    farthest = dict.fromkeys(("assd", "hd"), np.hypot(*ids.shape))
    distances = surface_distances(labels > 0, ids > 0) if labels.any() else farthest
    scores = pixels | distances | object_scores([labels], [ids])
    return {n: scores[n] for n in ("jaccard", "dice", "assd", "hd", "ctc_seg", "instance_f1")}


def trace_iou(trace: Trace, cell: Cell, ids: np.ndarray) -> float:
    """Of what a trace encloses, whether or not it was filled, with the cell that was clicked."""
    if not len(trace.outline):
        return 0.0
    corner, mask = fill(trace.outline[:, ::-1])
    shared = (ids[tuple(map(slice, corner, corner + mask.shape))][mask] == cell.id).sum()
    return float(shared / (mask.sum() + cell.mask.sum() - shared))


def combine(own: np.ndarray, partner: np.ndarray) -> np.ndarray:
    """Halfway between two tracers' outlines. Where they disagree widely, the partner decides."""
    result = np.where(partner > 0, partner, own * ~np.isin(own, partner))
    for id, box in enumerate(ndimage.find_objects(partner), start=1):
        if box is None:
            continue
        box = tuple(slice(max(side.start - 32, 0), side.stop + 32) for side in box)
        masks = own[box] == id, partner[box] == id
        if pixel_scores(confusion(*masks))["jaccard"] > 0.7:
            distance = ndimage.distance_transform_edt
            inside = sum(distance(mask) - distance(~mask) for mask in masks) >= 0
            result[box][masks[1]] = 0
            result[box][inside & (result[box] == 0)] = id
    return result


def means(scores: list[dict[str, float]]) -> dict[str, float]:
    return {name: float(np.mean([score[name] for score in scores])) for name in scores[0]}


def test_without_clicks(model: Segmenter, cases: list[Case]) -> dict[str, float]:
    found, truths = [model.segment(image, axes="YXC") for image, _ in cases], [c[1] for c in cases]
    pooled = {f"pooled {name}": score for name, score in object_scores(found, truths).items()}
    return means(list(map(image_scores, found, truths))) | pooled


def test(run: Path, partner: Path | None, cases: list[Case], starts: int) -> dict[str, float]:
    tracer, other = load(run), partner and load(partner)
    if not isinstance(tracer, Tracer):
        return test_without_clicks(tracer, cases)
    tracer.outline(cases[0][0], [(0, 0)], axes="YXC")  # Compiles.
    rng, scores, traced, seconds = np.random.default_rng(0), [], [], 0.0
    for image, ids in cases:
        cells = find_cells(ids)
        for _ in range(starts):
            clicks, start = edge_clicks(cells, rng), time.perf_counter()
            labels, traces = tracer.outline(image, clicks, axes="YXC")
            seconds += time.perf_counter() - start
            scores.append(image_scores(labels, ids))
            if other:
                both = combine(labels, other.outline(image, clicks, axes="YXC")[0])
                scores[-1] |= {f"both {k}": v for k, v in image_scores(both, ids).items()}
            for trace, cell in zip(traces, cells, strict=True):
                traced.append((trace_iou(trace, cell, ids), trace.status != "ok", not trace.label))
    iou, flagged, unfilled = map(np.array, zip(*traced, strict=True))
    counts = {
        "traces": iou >= 0,
        "traces unfilled": unfilled,
        "traces under 0.5": iou < 0.5,
        "traces under 0.5 flagged": flagged[iou < 0.5],
        "traces over 0.8": iou > 0.8,
        "traces over 0.8 flagged": flagged[iou > 0.8],
    }
    result = means(scores) | {"ms per cell": 1000 * seconds / len(iou)}
    return result | {name: int(chosen.sum()) for name, chosen in counts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("images", type=Path, help="a Cell Tracking Challenge set, or a folder")
    parser.add_argument("--labels", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--config", default="tracer")
    parser.add_argument("--shots", default="1,3,5,all", help="the values of k")
    parser.add_argument("--splits", type=int, default=FOLDS)
    parser.add_argument("--starts", type=int, default=10)
    parser.add_argument("--test", type=Path, nargs=2, help="a fixed test set: images and labels")
    parser.add_argument("--partner", help="a config already run in --out, to score both together")
    args, flags = parser.parse_known_args()
    cases = read_cases(args.images, args.labels)
    results: dict[str, list[dict[str, float]]] = {}
    for shots in args.shots.split(","):
        for split in range(args.splits):
            known, unknown = choose(len(cases), shots, split)
            tested = read_cases(*args.test) if args.test else [cases[i] for i in unknown]
            if not tested:
                print(f"{len(cases)} labelled images are too few for k = {shots}.")
                break
            folder = args.out / f"{Path(args.config).stem}-k{shots}-split{split}"
            partner = args.partner and args.out / f"{args.partner}-k{shots}-split{split}/run"
            settings = [f"--config={args.config}", f"--config.seed={split}", *flags]
            seconds = train([cases[i] for i in known], folder, settings, shots=shots)
            measure = functools.partial(test, folder / "run", partner, tested, args.starts)
            scores = saved(folder / "result.json", measure) | {"train seconds": seconds}
            results.setdefault(f"k={shots}", []).append(scores)
    write_report(args.out / Path(args.config).stem, results)
    print(table(results))


if __name__ == "__main__":
    main()
