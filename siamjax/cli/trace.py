"""Outline cells from one click each, with a trained tracer."""

import argparse

from siamjax.cli.cache import keep_compiled_programs
from siamjax.cli.options import add_output_options, add_reading_options, file_options, path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=path, help="the run folder of a tracer")
    parser.add_argument("input", type=path, help="an image, a stack, or a folder of images")
    parser.add_argument(
        "--clicks",
        type=path,
        required=True,
        help="a table with the columns x, y and, where needed, image and frame",
    )
    parser.add_argument(
        "--follow", action="store_true", help="follow each cell through the later frames"
    )
    add_output_options(parser)
    add_reading_options(parser)


def run(args: argparse.Namespace) -> None:
    from siamjax.api.tracing import trace

    keep_compiled_programs()
    written = trace(
        args.run, args.input, args.clicks, args.out, follow=args.follow, **file_options(args)
    )
    print(*written, sep="\n")
