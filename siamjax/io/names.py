"""What file names say: which files belong together, and which follow one another."""

import itertools
import logging
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from siamjax.errors import InputError

# The suffixes of each role, best first. "" is a name without any of them.
_MASKS = ("masks", "mask", "labels", "label", "seg", "gt", "rois", "roiset", "roi", "objects")
IMAGES = ("", *_MASKS)
LABELS = (*_MASKS, "", "classes")
PREDICTIONS = ("classes", "prob", *LABELS)
OBJECTS = ("labels", *PREDICTIONS)  # Predictions for a truth of instance ids

_SUFFIX = re.compile(rf"(.*?)(?:[-_ .]({'|'.join(filter(None, PREDICTIONS))}))?", re.DOTALL)
# As in a.ome.tif, and in the a.tif.geojson and a.tif_mask.png that scripts make
_INNER_TYPE = re.compile(r"\.(?:ome|tiff?|png|jpe?g)(?=$|[-_ .])")

log = logging.getLogger(__name__)


def _split(stem: str) -> tuple[str, str]:
    """A name without its letter case, and the suffix that tells its role."""
    match = _SUFFIX.fullmatch(_INNER_TYPE.sub("", unicodedata.normalize("NFC", stem.casefold())))
    assert match
    return match[1], match[2] or ""


def by_name(
    files: Sequence[Path], role: Sequence[str], root: Path | None = None
) -> dict[str, Path]:
    """For each name, without suffix and letter case, the file that best fits a role.

    A name includes the subfolders below `root`.
    """
    candidates: dict[str, list[tuple[int, Path]]] = {}
    for file in files:
        name, suffix = _split(
            file.relative_to(root).with_suffix("").as_posix() if root else file.stem
        )
        if suffix in role:
            candidates.setdefault(name, []).append((role.index(suffix), file))
    best = {}
    for name, found in candidates.items():
        (rank, best[name]), *others = sorted(found)
        if others and others[0][0] == rank:
            raise InputError(f"{best[name]} and {others[0][1]} have the same name. Move one away.")
    return best


def companions(files: Sequence[Path]) -> list[Path]:
    """The masks and results, such as `a_mask.png` and `a_prob.tif`, of other files among these."""
    parts = {file: _split(file.with_suffix("").as_posix()) for file in files}
    images = {name for name, suffix in parts.values() if not suffix}
    crops = ("", "roi", "rois")  # a_roi.tif may be a part of the picture.
    return [f for f, (name, suffix) in parts.items() if suffix not in crops and name in images]


def some(items: Sequence[object], most: int = 20) -> str:
    """The first items, for a message."""
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest


def follows(before: str, after: str) -> bool:
    """Whether two files of one folder differ only in one number, which rises by one."""
    if Path(before).parent != Path(after).parent:
        return False
    first, second = (re.split(r"(\d+)", Path(name).stem) for name in (before, after))
    changes = [(a, b) for a, b in zip(first, second, strict=False) if a != b]
    if len(first) != len(second) or len(changes) != 1:
        return False
    a, b = changes[0]
    return a.isdecimal() and b.isdecimal() and int(b) == int(a) + 1


def report_gaps(files: Sequence[str]) -> None:
    """Of files that are meant to be consecutive within each folder, name those that are not."""
    gaps = [
        after
        for before, after in itertools.pairwise(files)
        if Path(before).parent == Path(after).parent and not follows(before, after)
    ]
    if gaps:
        log.warning("A new sequence starts after each gap in the numbering: %s.", some(gaps, 5))
