"""Outline, click and follow cells in a browser, and train an automatic model from them."""

import argparse
import contextlib
import os
import sys
from pathlib import Path

from siamjax.cli.cache import keep_compiled_programs
from siamjax.cli.options import add_reading_options, path
from siamjax.errors import require_packages


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=path, help="an image, a stack, or a folder of images")
    parser.add_argument(
        "--workdir", type=path, required=True, help="the folder for outlines, models and exports"
    )
    parser.add_argument("--tracer", type=path, help="the run folder of a tracer to start with")
    for name in ("tracer", "cells"):
        parser.add_argument(
            f"--{name}-config",
            type=path,
            default=name,
            help=f"a config file to train with, in place of the preset {name}",
        )
    parser.add_argument("--port", type=int, default=0, help="by default, any that is free")
    parser.add_argument("--no-browser", action="store_true", help="only print the page's address")
    add_reading_options(parser)


def run(args: argparse.Namespace) -> None:
    import tempfile
    import threading
    import webbrowser

    require_packages("`annotate`", "starlette", "uvicorn")
    # The server shares a GPU with the processes that train, so neither may reserve most of it.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    from siamjax.annotate.server import listen, serve
    from siamjax.annotate.session import Session

    def announce(address: str) -> None:
        print(f"Open {address}\nEvery edit is saved in {args.workdir}. Ctrl+C stops.", flush=True)
        if sys.stdout.isatty() and not args.no_browser:
            # Other users could read the address in a browser's command line, but not in this file.
            handle, name = tempfile.mkstemp(".html", ".open-", session.workdir)
            stack.callback(os.unlink, name)
            with os.fdopen(handle, "w", encoding="ascii") as page:
                page.write(f'<!doctype html><meta http-equiv="refresh" content="0;url={address}">')
            threading.Thread(
                target=webbrowser.open, args=[Path(name).as_uri()], daemon=True
            ).start()

    keep_compiled_programs()
    names = ("tracer", "tracer_config", "cells_config", "axes", "channel", "sequence")
    options = {name: getattr(args, name) for name in names}
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(listen(args.port))
        session = stack.enter_context(Session(args.input, args.workdir, **options))
        serve(session, listener, announce)
