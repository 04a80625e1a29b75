"""The numbered folders of a workdir, such as `tracer-2`. None is ever written to twice."""

import contextlib
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

_UNFINISHED = ".unfinished"
SNAPSHOT = ".annotations"  # What a result was made from. Hidden, as `train` wants an empty folder.


def _numbered(workdir: Path, kind: str) -> dict[int, Path]:
    names = (re.fullmatch(rf"{kind}-(\d+)", path.name) for path in workdir.iterdir())
    return {int(name[1]): workdir / name[0] for name in names if name}


def latest(workdir: Path, kind: str) -> Path | None:
    """The last folder of a kind whose work came to its end."""
    found = _numbered(workdir, kind).items()
    done = [(n, path) for n, path in found if not (path / _UNFINISHED).exists()]
    return max(done)[1] if done else None


@contextlib.contextmanager
def fresh(workdir: Path, kind: str) -> Iterator[Path]:
    """The next folder of a kind. It is deleted if the block fails."""
    folder = workdir / f"{kind}-{max(_numbered(workdir, kind), default=0) + 1}"
    folder.mkdir()
    try:
        (folder / _UNFINISHED).touch()
        yield folder
    except BaseException:
        shutil.rmtree(folder)
        raise
    (folder / _UNFINISHED).unlink()
