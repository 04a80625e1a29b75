"""How siamjax knows its own results. Other programs drop or spoil the stamp when they save one."""

import hashlib
from pathlib import Path

import tifffile
from PIL import Image

from siamjax.io import ome_zarr

MARK = "siamjax"
EXPORT = f"{MARK} export"  # The stamp of tables, outlines and pictures
_WITHIN = 80  # Bytes from a file's start or, for a zip's comment, its end
_SEALS = ".siamjax"  # A table has no room for a stamp, so this folder beside it has its digest.


def stamp(command: str, *keys: str) -> str:
    """That of an image which a command wrote. `keys` tell of which input and with which model."""
    return " ".join((MARK, command, *keys))


def digest(*facts: object) -> str:
    """A key for a stamp, which changes with any of these facts."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


def state(path: Path) -> list[tuple[str, int, int]]:
    """What changes when an image, which may be a folder, is saved again."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [(file.name, (found := file.stat()).st_size, found.st_mtime_ns) for file in files]


def chunk_sizes(path: Path) -> str:
    """A digest that changes when a Zarr image is painted on, which leaves its attributes alone."""
    sizes = sorted(file.stat().st_size for file in path.glob("0/**/[0-9]*") if file.is_file())
    return hashlib.sha256(repr(sizes).encode()).hexdigest()[:16]


def seal_of(table: Path) -> Path:
    """The empty file which tells that siamjax wrote a table of just this content."""
    with table.open("rb") as file:
        return table.parent / _SEALS / hashlib.file_digest(file, "sha256").hexdigest()[:24]


def stamp_of(path: Path) -> str:
    """A result's stamp; empty for any other file, and for none."""
    try:
        if path.is_dir():
            found = ome_zarr.attributes(path)
            return str(found["software"]) if found["chunk_sizes"] == chunk_sizes(path) else ""
        if path.suffix == ".tif":
            with tifffile.TiffFile(path) as tiff:
                return tiff.pages.first.software
        if path.suffix == ".png":
            with Image.open(path) as picture:
                if (software := picture.info.get("Software", "")).startswith(f"{MARK} "):
                    return str(software)
        if path.suffix == ".csv":
            return EXPORT * seal_of(path).exists()
        with path.open("rb") as file:
            if path.suffix == ".json":
                head = file.read(_WITHIN).decode().split('"')[5]  # COCO's description
                return head * head.startswith(MARK)
            file.seek(max(path.stat().st_size - _WITHIN, 0) if path.suffix == ".zip" else 0)
            return EXPORT * (MARK.encode() in file.read(_WITHIN))
    except Exception:  # A damaged file fails in many ways.
        return ""
