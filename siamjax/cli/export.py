"""Write a segmenter as an ONNX model or a bioimage.io package."""

import argparse

from siamjax.cli.cache import keep_compiled_programs
from siamjax.cli.options import add_weight_options, decimals, path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=path, help="the run folder")
    parser.add_argument(
        "--out", type=path, required=True, help="model.onnx, or model.zip for a bioimage.io package"
    )
    add_weight_options(parser)
    parser.add_argument(
        "--neighbours",
        action="store_true",
        help="a SiamU-Net takes the previous, the current and perhaps the next frame as channels",
    )
    parser.add_argument(
        "--levels",
        type=decimals,
        default=(),
        metavar="LOW,HIGH",
        help="scale these pixel values to 0 and 1, not each image's percentiles",
    )
    parser.add_argument(
        "--all-classes", action="store_true", help="give every class, such as the objects' cores"
    )
    group = parser.add_argument_group("for a package")
    group.add_argument("--name", default="", help="the model's name")
    group.add_argument("--author", action="append", default=[], help="repeat it for several")
    group.add_argument("--license", default="", help="an SPDX identifier, such as CC-BY-4.0")


def run(args: argparse.Namespace) -> None:
    from siamjax.api.exporting import export
    from siamjax.api.loading import load

    keep_compiled_programs()
    written = export(
        load(args.run, checkpoint=args.checkpoint),
        args.out,
        tta=args.tta,
        neighbours=args.neighbours,
        levels=args.levels,
        all_classes=args.all_classes,
        name=args.name,
        authors=args.author,
        license=args.license,
    )
    print(written)
