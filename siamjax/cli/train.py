"""Train a model, or resume its run."""

import argparse
from pathlib import Path

from siamjax.cli.cache import keep_compiled_programs
from siamjax.cli.options import add_training_data, numbers, path
from siamjax.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", type=path, help="cells, membranes, tracer, video, a paper's preset, or a file"
    )
    parser.add_argument(
        "--workdir", type=path, required=True, help="the run folder; an existing run resumes"
    )
    parser.add_argument("--init", type=path, help="fine-tune: start from this run's weights")
    add_training_data(parser)
    parser.add_argument("--label", type=int, help="for video: the object to take, of several")
    group = parser.add_argument_group("self-training, on traces in place of --labels")
    group.add_argument("--tracer", type=path, help="the run folder of a tracer")
    group.add_argument("--clicks", type=path, help="a table of clicks on the images")
    group.add_argument(
        "--complete",
        nargs="?",
        const=True,
        default=False,
        type=numbers,
        metavar="FRAMES",
        help="every cell has a click, in each clicked frame or in these, such as 0,5",
    )
    group.add_argument("--follow", action="store_true", help="train on the later frames too")
    parser.epilog = "Change any setting with --config.KEY=VALUE, as in --config.train.steps=500."


def run(args: argparse.Namespace) -> None:
    from siamjax.cli.overrides import with_flags
    from siamjax.config import checked, load_config

    tracing = args.tracer or args.clicks or args.complete or args.follow
    if tracing and (args.labels or not (args.tracer and args.clicks)):
        raise InputError(
            "--tracer, --clicks, --complete and --follow are for training on traces. Give both "
            "--tracer=RUN and --clicks=FILE, and no --labels."
        )
    if args.config:
        config = load_config(args.config)
    elif Path(args.workdir, "run.json").exists():
        from siamjax.checkpoints import Run

        config = checked(Run(args.workdir).record()["config"])
    elif args.init:
        from siamjax.api.fine_tuning import config_of

        config = config_of(args.init)
    else:
        raise InputError("A new run needs --config, such as --config=cells.")
    config = with_flags(config, args)

    from siamjax.api.self_training import self_train
    from siamjax.api.training import train

    keep_compiled_programs()
    if tracing:
        options = {name: getattr(args, name) for name in ("tracer", "clicks", "complete", "follow")}
        model = self_train(config, args.workdir, **options)
    else:
        model = train(config, args.workdir)
    if not args.process:
        print(f"The run is in {args.workdir}. {_result(args.workdir, model.step)}")


def _result(workdir: str, step: int) -> str:
    from siamjax.checkpoints import Run

    row = Run(workdir).rows()[step]
    scores = [f"{name[4:]} {x:.3f}" for name, x in row.items() if name.startswith("val_")]
    if not scores:
        return "No frame was held out, so it has no score; see --config.data.val_frames."
    return (
        f"Its best checkpoint, of step {step}, has on the validation frames: {', '.join(scores)}."
    )
