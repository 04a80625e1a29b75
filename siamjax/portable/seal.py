"""How `export` knows its own files: each ends in a digest of the rest, which any edit spoils."""

import hashlib
import os
from pathlib import Path

_MARK, _DIGITS = b"siamjax model sha256 ", 64
BLANK = _MARK + b"0" * _DIGITS


def sealed(data: bytes) -> bytes:
    """Fill in the digest of a file that ends in `BLANK`."""
    rest = data[:-_DIGITS]
    return rest + hashlib.sha256(rest).hexdigest().encode()


def is_sealed(path: Path) -> bool:
    """Whether a path is an export, and as it was written."""
    if not path.is_file() or path.stat().st_size < len(BLANK):
        return False
    with path.open("rb") as file:
        file.seek(-len(BLANK), os.SEEK_END)
        if not file.read().startswith(_MARK):
            return False
    data = path.read_bytes()
    return sealed(data) == data
