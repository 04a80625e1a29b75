"""The errors that a user can mend. The command line prints them without a traceback."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path


class InputError(ValueError):
    """A file, array, flag or setting is wrong; the message names it and the mend."""


class DivergedError(InputError):
    """Training produced a loss or weights that are not finite."""


class DamagedError(InputError):
    """A checkpoint cannot be read, or is not as it was saved."""


class Terminated(SystemExit):
    """Training got SIGTERM, and has saved. Uncaught, it ends Python quietly with status 143."""

    code: int


class SomeFailedError(InputError):
    """Some files of a folder could not be used. `written` lists the results of the others."""

    def __init__(self, message: str, written: Sequence[Path] = ()) -> None:
        super().__init__(message)
        self.written = list(written)


def require_packages(what: str, *names: str) -> None:
    """Refuse to go on without these optional packages, which are imported by their own names."""
    if not all(map(importlib.util.find_spec, (*(n.partition(".")[0] for n in names), *names))):
        raise InputError(f"{what} needs more packages. Run: pip install {' '.join(names)}")
