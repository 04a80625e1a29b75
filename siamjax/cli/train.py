"""Train a model, or resume its run."""

import argparse
from pathlib import Path

from siamjax.cli.cache import keep_compiled_programs
from siamjax.cli.options import add_reading_options, path
from siamjax.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=path, help="a preset, such as cells, or a config file")
    parser.add_argument("--images", type=path, help="an image, a stack, or a folder of images")
    parser.add_argument("--labels", type=path, help="their labels")
    parser.add_argument(
        "--workdir", type=path, required=True, help="the run folder; an existing run resumes"
    )
    parser.add_argument(
        "--partial", action="store_true", default=None, help="only some objects are labelled"
    )
    add_reading_options(parser)
    parser.epilog = "Change any setting with --config.KEY=VALUE, as in --config.train.steps=500."


def run(args: argparse.Namespace) -> None:
    from siamjax.cli.overrides import apply_overrides
    from siamjax.config import checked, load_config

    if args.config:
        config = load_config(args.config)
    elif Path(args.workdir, "run.json").exists():
        from siamjax.checkpoints import Run

        config = checked(Run(args.workdir).record()["config"])
    else:
        raise InputError("A new run needs --config, such as --config=cells.")
    for name in ("images", "labels", "axes", "channel", "sequence", "partial"):
        if getattr(args, name) is not None:
            config.data[name] = getattr(args, name)
    config = apply_overrides(config, args.overrides)

    from siamjax.api.training import train

    keep_compiled_programs()
    model = train(config, args.workdir)
    print(f"The run is in {args.workdir}. Its best checkpoint is that of step {model.step}.")
