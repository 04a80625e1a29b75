"""The flags that make a command one of several processes."""

import argparse
import logging

from siamjax.cli.cache import keep_compiled_programs
from siamjax.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several processes, each started with the same command")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    group.add_argument("--processes", type=int, metavar="N", help="how many there are")
    group.add_argument("--process", type=int, metavar="I", help="this one's number, from 0")


def join(args: argparse.Namespace) -> bool:
    """Join the other processes, if the flags ask for that."""
    flags = [getattr(args, name, None) for name in ("coordinator", "processes", "process")]
    if flags == [None] * 3:
        return False
    if None in flags:
        raise InputError("Give --coordinator, --processes and --process together, or none of them.")
    from siamjax import cluster

    keep_compiled_programs()  # Before the first program is compiled
    cluster.join(args.coordinator, args.processes, args.process)
    if args.process:
        logging.getLogger("siamjax").setLevel(logging.WARNING)
    return True
