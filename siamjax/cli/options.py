"""Options that several commands share."""

import argparse
import os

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


def add_output_options(parser: argparse.ArgumentParser) -> None:
    """Where results go, and in which formats."""
    parser.add_argument("--out", type=path, required=True, help="the folder for the results")
    parser.add_argument(
        "--export", default="", help="also write objects as any of rois,geojson,coco,overlay"
    )
    parser.add_argument("--zarr", action="store_true", help="write images as OME-Zarr, not TIFF")
