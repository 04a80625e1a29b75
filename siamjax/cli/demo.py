"""Train on a synthetic time-lapse, restore the model, and segment unseen frames."""

import argparse

from siamjax.cli.cache import keep_compiled_programs
from siamjax.cli.options import path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workdir", type=path, default="siamjax-demo", help="the folder for all it makes"
    )


def run(args: argparse.Namespace) -> None:
    from siamjax.api.demo import demo

    keep_compiled_programs()
    scores, picture = demo(args.workdir)
    print("Scores on the frames of an unseen synthetic time-lapse:")
    for name, score in scores.items():
        print(f"  {name}  {score:.4f}")
    print(f"Picture: {picture}")
