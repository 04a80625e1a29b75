"""Outline cells from one click each, with a trained tracer."""

import argparse

from siamjax.cli.options import add_reading_options, path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=path, help="the run folder of a tracer")
    parser.add_argument("input", type=path, help="an image, a stack, or a folder of images")
    parser.add_argument(
        "--clicks",
        type=path,
        required=True,
        help="a table with the columns x, y and, where needed, image and frame",
    )
    parser.add_argument("--out", type=path, required=True, help="the folder for the results")
    add_reading_options(parser, sequence=False)


def run(args: argparse.Namespace) -> None:
    from siamjax.api.tracing import trace

    reading = {"axes": args.axes or "", "channel": args.channel}
    print(*trace(args.run, args.input, args.clicks, args.out, **reading), sep="\n")
