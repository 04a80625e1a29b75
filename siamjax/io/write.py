"""Output files, which appear whole or not at all."""

import contextlib
import csv
import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from PIL.Image import Image
from PIL.PngImagePlugin import PngInfo

from siamjax.errors import InputError
from siamjax.io.stamps import seal_of

_DRAFT = re.compile(r"\.\d+-(?:old-)?(.*)", re.DOTALL)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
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
        remove(draft)
        remove(old)


@contextlib.contextmanager
def writing_text(path: Path) -> Iterator[TextIO]:
    """`replacing`, as an open text file. A table is sealed, so that later edits of it show."""
    with replacing(path) as draft:
        with draft.open("w", encoding="utf-8", newline="") as file:
            yield file
        if path.suffix == ".csv":
            (seal := seal_of(draft)).parent.mkdir(exist_ok=True)
            seal.touch()


def write_text(path: Path, text: str) -> None:
    with writing_text(path) as file:
        file.write(text)


def write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    with writing_text(path) as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(header)
        table.writerows(rows)


def path_cell(name: str) -> str:
    """A relative path for a table, in a form that no spreadsheet takes for a formula."""
    return name if name[0].isalnum() else f"./{name}"


def write_png(path: Path, picture: Image, stamp: str) -> None:
    (notes := PngInfo()).add_text("Software", stamp)
    with replacing(path) as draft:
        picture.save(draft, "PNG", compress_level=1, pnginfo=notes)


def require_unused(workdir: Path, what: str) -> None:
    """Refuse a file, or a folder with other content, as the place for a new `what`."""
    if workdir.is_file() or any(workdir.glob("[!.]*")):
        raise InputError(f"{workdir} is in use but is not {what}. Give a new or empty --workdir.")


def remove_drafts(paths: Collection[Path]) -> None:
    """Delete what a killed process left of its attempts at these outputs."""
    for folder in {path.parent for path in paths}:
        for found in folder.glob(".*"):
            if (draft := _DRAFT.fullmatch(found.name)) and folder / draft[1] in paths:
                remove(found)
