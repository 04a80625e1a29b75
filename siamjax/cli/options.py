"""Options that several commands share."""

import argparse
import os
from typing import Any

path = os.path.expanduser  # Shells leave the ~ of --flag=~/folder as it is.


def add_reading_options(parser: argparse.ArgumentParser, *, sequence: bool = True) -> None:
    """How to read images, where their metadata does not say."""
    parser.add_argument("--axes", help="the images' axes, one letter each, such as ZYX or TCYX")
    parser.add_argument("--channel", type=int, help="use only this channel, counted from 0")
    if sequence:
        parser.add_argument(
            "--sequence",
            action="store_true",
            default=None,
            help="the folder's numbered files are consecutive frames",
        )


def numbers(text: str) -> list[int]:
    return [int(word) for word in words(text.strip("()[] "))]


def decimals(text: str) -> list[float]:
    return [float(word) for word in words(text.strip("()[] "))]


def words(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


def add_training_data(parser: argparse.ArgumentParser) -> None:
    """The images and labels to learn from."""
    parser.add_argument("--images", type=path, help="an image, a stack, or a folder of images")
    parser.add_argument("--labels", type=path, help="their labels, or the --workdir of annotate")
    parser.add_argument(
        "--videos", type=words, help="only these subfolders, or DAVIS's train or val"
    )
    parser.add_argument(
        "--partial", action="store_true", default=None, help="only some objects are labelled"
    )
    parser.add_argument("--ignore-label", type=int, help="the value of pixels that have no label")
    add_reading_options(parser)


def add_weight_options(parser: argparse.ArgumentParser) -> None:
    """Which weights of a segmenter's run to take, and how to run them."""
    parser.add_argument(
        "--checkpoint", choices=("best", "latest"), default="best", help="by default the best"
    )
    parser.add_argument(
        "--tta",
        action=argparse.BooleanOptionalAction,
        help="average over 8 flips and turns, which is slower; by default as the run's config says",
    )


def add_output_options(parser: argparse.ArgumentParser) -> None:
    """Where results go, and in which formats."""
    parser.add_argument("--out", type=path, required=True, help="the folder for the results")
    parser.add_argument(
        "--export", default="", help="also write objects as any of rois,geojson,coco,overlay"
    )
    parser.add_argument("--zarr", action="store_true", help="write images as OME-Zarr, not TIFF")
    parser.add_argument(
        "--pixel-size", type=float, metavar="UM", help="in micrometres; by default as the files say"
    )


def file_options(args: argparse.Namespace) -> dict[str, Any]:
    """The reading and output options, as the keywords of `predict` and `trace`."""
    given = {name: getattr(args, name) for name in ("channel", "export", "zarr", "pixel_size")}
    return given | {"axes": args.axes or "", "sequence": bool(args.sequence)}
