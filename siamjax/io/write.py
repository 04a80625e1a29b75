"""Output files, which appear whole or not at all."""

import contextlib
import os
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

_DRAFT = re.compile(r"\.\d+-(?:old-)?(.*)", re.DOTALL)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)  # Another process may be at it too.
    else:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden path for a file or a folder, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft, old = (path.with_name(f".{os.getpid()}-{age}{path.name}") for age in ("", "old-"))
    try:
        yield draft
        if draft.is_dir() and path.exists():  # A folder cannot replace another in one step.
            path.replace(old)
        draft.replace(path)
    finally:
        _remove(draft)
        _remove(old)


def remove_drafts(paths: Collection[Path]) -> None:
    """Delete what a killed process left of its attempts at these outputs."""
    for folder in {path.parent for path in paths}:
        for found in folder.glob(".*"):
            if (draft := _DRAFT.fullmatch(found.name)) and folder / draft[1] in paths:
                _remove(found)
