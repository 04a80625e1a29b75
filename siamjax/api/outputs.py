"""Where each input's results go, so that none replaces another, an input, or someone's labels."""

from collections.abc import Sequence
from pathlib import Path

from siamjax.errors import InputError


def output_stems(
    source: Path, files: Sequence[Path], out: Path, *, proof: str, beside: str
) -> list[Path]:
    """For each file of `source`, the path to which its outputs add `_<ending>`.

    Args:
        source: The file or folder that the user gave. Its subfolders recur in `out`.
        files: Its images.
        out: The folder for the results.
        proof: The ending that every result of this command has.
        beside: An ending that users also give their own labels. Such a file is replaced only
            where one with `proof` shows it to be an earlier result.
    """
    if out.exists() and not out.is_dir():
        raise InputError(f"--out={out} is a file. Give a folder.")
    root = source if source.is_dir() else source.parent
    stems = [out / file.relative_to(root).with_suffix("") for file in files]
    owners: dict[str, Path] = {}
    for file, stem in zip(files, stems, strict=True):
        other = owners.setdefault(str(stem).casefold(), file)
        if other != file:
            raise InputError(f"{other} and {file} would get the same output name. Rename one.")
    if root.resolve() == out.resolve():
        for name in (f"{stem}_{Path(end).stem}" for stem in owners for end in (proof, beside)):
            if name in owners:
                raise InputError(f"An output would replace {owners[name]}. Choose another --out.")
    for stem in stems:
        if Path(f"{stem}_{beside}").exists() and not Path(f"{stem}_{proof}").exists():
            raise InputError(f"An output could replace {stem}_{beside}. Choose another --out.")
    return stems
