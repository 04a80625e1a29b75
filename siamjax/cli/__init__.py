"""The command line: parsing and printing only. Each command imports the heavy parts itself."""

import argparse
import logging
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

from siamjax import __version__
from siamjax.cli import (
    ablate,
    annotate,
    demo,
    evaluate,
    export,
    inspect,
    predict,
    processes,
    propagate,
    trace,
    train,
)
from siamjax.errors import InputError, Terminated

_COMMANDS = {
    "demo": demo,
    "train": train,
    "predict": predict,
    "trace": trace,
    "propagate": propagate,
    "annotate": annotate,
    "ablate": ablate,
    "evaluate": evaluate,
    "inspect": inspect,
    "export": export,
}
_BROKEN_LINK = ("gloo", "nccl", "coordination", "connection")  # In JAX's errors


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="siamjax",
        description="Segment microscopy stacks and time-lapses from very few labels.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in _COMMANDS.items():
        command.add_arguments(
            commands.add_parser(
                name, help=command.__doc__, description=command.__doc__, allow_abbrev=False
            )
        )
    for name in ("train", "predict"):
        processes.add_arguments(commands.choices[name])
    if argv and argv[0] not in _COMMANDS and any(a.split("=")[0] == "--config" for a in argv):
        argv = ["train", *argv]
    args, rest = parser.parse_known_args(argv or ["--help"])
    args.overrides = rest
    if args.overrides and args.command not in ("train", "ablate", "propagate"):
        raise InputError(
            f"'{args.overrides[0]}' is not an option here. See `siamjax {args.command} --help`."
        )
    return args


def _explain(error: BaseException, joined: bool) -> tuple[int, str] | None:
    """The exit status and the message, unless the error is a fault of this program's."""
    if isinstance(error, KeyboardInterrupt):
        return 130, "interrupted. The same `train` or `predict` command carries on."
    if isinstance(error, Terminated):
        return error.code, "terminated. The same `train` command carries on."
    if isinstance(error, InputError | OSError):
        return 2, str(error)
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
        return 2, "out of memory. Use smaller batches, patches or images."
    if joined and any(word in str(error).lower() for word in _BROKEN_LINK):
        return 3, "another process has ended or cannot be reached. Start all again to carry on."
    return None


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 2 after a mistake that the user can mend."""
    log, handler, joined = logging.getLogger("siamjax"), logging.StreamHandler(), False
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    log.propagate = False  # Orbax gives the root logger a handler of its own.
    try:
        args = _parse(list(sys.argv[1:] if argv is None else argv))
        joined = processes.join(args)
        _COMMANDS[args.command].run(args)
    except (Exception, KeyboardInterrupt, Terminated) as error:
        if not (known := _explain(error, joined)) and not joined:
            raise
        status, message = known or (1, traceback.format_exc())
        print(f"siamjax: {message}", file=sys.stderr)
        if joined:
            from siamjax import cluster

            cluster.abandon(status)
        return status
    finally:
        log.removeHandler(handler)
        log.propagate = True
    return 0
