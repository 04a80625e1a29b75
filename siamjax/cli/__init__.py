"""The command line: parsing and printing only. Each command imports the heavy parts itself."""

import argparse
import logging
import sys
from collections.abc import Sequence
from typing import NoReturn

from siamjax import __version__
from siamjax.cli import annotate, demo, evaluate, inspect, predict, trace, train
from siamjax.errors import InputError

_COMMANDS = {
    "demo": demo,
    "train": train,
    "predict": predict,
    "trace": trace,
    "annotate": annotate,
    "evaluate": evaluate,
    "inspect": inspect,
}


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
    if argv and argv[0] not in _COMMANDS and any(a.split("=")[0] == "--config" for a in argv):
        argv = ["train", *argv]
    args, rest = parser.parse_known_args(argv or ["--help"])
    args.overrides = rest
    if args.overrides and args.command != "train":
        raise InputError(
            f"'{args.overrides[0]}' is not an option here. See `siamjax {args.command} --help`."
        )
    return args


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 2 after a mistake that the user can mend."""
    log, handler = logging.getLogger("siamjax"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    log.propagate = False  # Orbax gives the root logger a handler of its own.
    try:
        args = _parse(list(sys.argv[1:] if argv is None else argv))
        _COMMANDS[args.command].run(args)
    except (InputError, OSError) as error:
        print(f"siamjax: {error}", file=sys.stderr)
        return 2
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        print("siamjax: out of memory. Use smaller batches, patches or images.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(
            "siamjax: interrupted. The same `train` or `predict` command carries on.",
            file=sys.stderr,
        )
        return 130
    finally:
        log.removeHandler(handler)
        log.propagate = True
    return 0
