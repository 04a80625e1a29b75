"""Score a prediction against the truth."""

import argparse
import json
from typing import Any

from siamjax.cli.options import decimals, numbers, path
from siamjax.reports.tables import aligned


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prediction", type=path, help="probabilities or labels: a file or a folder")
    parser.add_argument("truth", type=path, help="labels: a file or a folder")
    parser.add_argument(
        "--metrics",
        help="names such as jaccard,v_rand_thin,ctc_seg,hd95; by default the pixel metrics",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--frames", type=numbers, help="score only these frames, as in 0,3,6")
    parser.add_argument("--label", type=int, help="the value to score; by default the foreground")
    parser.add_argument("--ignore-label", type=int, help="leave out truth pixels of this value")
    parser.add_argument(
        "--membrane",
        choices=("auto", "background", "foreground"),
        help="which part of the truth is membrane, for V_rand and V_info",
    )
    parser.add_argument(
        "--iou", type=float, help="the least IoU of a pair of objects; by default 0.5"
    )
    parser.add_argument(
        "--spacing",
        type=decimals,
        help="a pixel's size for distances, as Y,X or Z,Y,X; by default they are in pixel widths",
    )
    parser.add_argument(
        "--volume", action="store_true", help="take objects and distances in 3-D, not per frame"
    )
    parser.add_argument(
        "--per-video", action="store_true", help="a row for each video, with --metrics=davis"
    )
    parser.add_argument("--axes", help="the files' axes, one letter each, such as ZYX")


def _text(score: Any) -> str:
    if isinstance(score, list):
        return "  ".join(map(_text, score))
    return str(score) if isinstance(score, int) else f"{score:.4f}"


def run(args: argparse.Namespace) -> None:
    from siamjax.api.evaluation import evaluate

    names = ["metrics", "frames", "label", "ignore_label", "membrane", "axes"]
    names += ["iou", "spacing", "volume", "per_video"]
    options = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    scores = evaluate(args.prediction, args.truth, **options)
    if args.json:
        print(json.dumps(scores))
    elif args.per_video:
        videos = next(iter(scores.values()))
        rows = [[name, *(_text(score[name]) for score in scores.values())] for name in videos]
        print(aligned([["video", *scores], *rows]))
    else:
        print(aligned([[name, _text(score)] for name, score in scores.items()]))
