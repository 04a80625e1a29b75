"""Take one object through each video, from the mask of its first frame."""

import argparse

from siamjax.cli.cache import keep_compiled_programs
from siamjax.cli.options import add_reading_options, numbers, path, words


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=path, help="a stack, a folder of frames, or a DAVIS set")
    parser.add_argument("--labels", type=path, help="the first mask, or a folder of such")
    parser.add_argument("--label", type=int, help="the object to take, if that mask has several")
    parser.add_argument("--out", type=path, required=True, help="the folder for the masks")
    parser.add_argument("--init", type=path, help="a run to fine-tune, such as one of davis_unet")
    parser.add_argument("--config", type=path, help="by default that run's, or else video")
    parser.add_argument(
        "--steps", type=numbers, default=(), help="on the first mask; several as in 10,25,50,100"
    )
    parser.add_argument("--videos", type=words, help="only these; of a DAVIS set, by default val")
    add_reading_options(parser, sequence=False)
    parser.epilog = (
        "Change any setting with --config.KEY=VALUE, as in --config.video.threshold=0.5."
    )


def run(args: argparse.Namespace) -> None:
    from siamjax.api.fine_tuning import config_of
    from siamjax.api.propagation import propagate
    from siamjax.cli.overrides import with_flags
    from siamjax.config import load_config

    base = (
        config_of(args.init)
        if args.init and not args.config
        else load_config(args.config or "video")
    )
    keep_compiled_programs()
    options = {"labels": args.labels, "steps": args.steps, "videos": args.videos or ()}
    written = propagate(args.input, args.out, config=with_flags(base, args), **options)
    print(f"{len(written)} file(s) of masks are in {args.out}.")
