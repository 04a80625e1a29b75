"""Segment images with a trained run."""

import argparse

from siamjax.cli.cache import keep_compiled_programs
from siamjax.cli.options import (
    add_output_options,
    add_reading_options,
    add_weight_options,
    file_options,
    path,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=path, help="the run folder")
    parser.add_argument("input", type=path, help="an image, a stack, or a folder of images")
    add_output_options(parser)
    add_weight_options(parser)
    add_reading_options(parser)


def run(args: argparse.Namespace) -> None:
    from siamjax.api.loading import load
    from siamjax.api.prediction import predict

    keep_compiled_programs()
    model = load(args.run, checkpoint=args.checkpoint)
    written = predict(model, args.input, args.out, tta=args.tta, **file_options(args))
    if not args.process:
        print(*written, sep="\n")
