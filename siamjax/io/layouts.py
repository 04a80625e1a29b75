"""Which files of a folder are images, and the layouts of the Cell Tracking Challenge and DAVIS.

The root of a challenge set holds sequences (`01/t000.tif`), gold masks for some of their frames
(`01_GT/SEG/man_seg000.tif`) and perhaps results (`01_RES/mask000.tif`). That of DAVIS holds
`JPEGImages/480p/bear/00000.jpg` and `Annotations/480p/bear/00000.png`.
"""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from natsort import natsorted

from siamjax.errors import InputError
from siamjax.io import names
from siamjax.io.ome_zarr import is_zarr

TIFF = (".tif", ".tiff", ".btf")
PICTURES = (".png", ".jpg", ".jpeg", ".bmp")
SUFFIXES = (*TIFF, *PICTURES)
OUTLINES = (".roi", ".zip", ".geojson")

_FRAME = re.compile(r"t(\d+)")
_MASK = re.compile(r"man_(?:seg|track)(\d+)")
_SLICE_MASK = re.compile(r"man_seg_\d+_\d+")
_PREDICTION = re.compile(r"(?:t|mask|man_seg|man_track)(\d+)")
_OVERLAY = re.compile(r"(.*)_overlay(?:_\d+)?\.png", re.DOTALL)

log = logging.getLogger(__name__)

# Files by sequence, then by frame number. A folder that names no sequence has the key "".
Numbered = dict[str, dict[int, Path]]


def is_folder(path: Path) -> bool:
    """Whether a path is a folder of images, rather than one image."""
    return path.is_dir() and not is_zarr(path)


def images_in(folder: Path, suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    """A folder's images in natural order, without side files and the overlays of results."""
    files = {
        file.name: file
        for file in folder.iterdir()
        if not file.name.startswith(".")
        and (file.suffix.lower() in suffixes if file.is_file() else is_zarr(file))
    }
    results = {name.removesuffix(".tif").removesuffix(".ome.zarr") for name in files}
    return [
        files[name]
        for name in natsorted(files, key=str.casefold)
        if not ((overlay := _OVERLAY.fullmatch(name)) and f"{overlay[1]}_labels" in results)
    ]


def images_below(
    folder: Path, suffixes: tuple[str, ...] = SUFFIXES, _above: tuple[Path, ...] = ()
) -> list[Path]:
    """A folder's own images or, if it has none, those of its subfolders by the same rule."""
    if (here := folder.resolve()) in _above:  # A link that leads back
        return []
    return images_in(folder, suffixes) or [
        file
        for inner in natsorted(folder.iterdir(), key=lambda path: path.name.casefold())
        if inner.is_dir() and not inner.name.startswith((".", "__MACOSX"))
        for file in images_below(inner, suffixes, (*_above, here))
    ]


def base(path: Path, *, labels: bool = False) -> Path:
    """For a DAVIS root the folder of its videos, or of their masks; any other path itself."""
    sizes = natsorted(folder for folder in (path / "JPEGImages").glob("[!.]*") if folder.is_dir())
    if not sizes:
        return path
    return path / "Annotations" / sizes[0].name if labels else sizes[0]


def _listed(root: Path, name: str) -> set[str]:
    """The videos of one of a DAVIS root's lists, whose lines are names or paths of frames."""
    folders = (base(root).name, "2016", "2017")
    lists = (path for f in folders if (path := root / f"ImageSets/{f}/{name}.txt").is_file())
    lines = next((path.read_text(encoding="utf-8-sig") for path in lists), "").splitlines()
    return {Path(line.split()[0]).parent.name or line.strip() for line in lines if line.strip()}


def of_videos(files: Sequence[Path], source: Path, videos: Sequence[str]) -> list[Path]:
    """The files of these videos. `train` and `val` are a DAVIS root's lists.

    Without its list, either means the videos that the other leaves or, if there are none, all.
    """
    wanted, folders = set(videos), {file.absolute().parent.name for file in files}
    found = folders | {file.stem for file in files}
    for name, other in (("train", "val"), ("val", "train")):
        if name in wanted - found:
            listed = _listed(source, name) or folders - _listed(source, other)
            if not listed:
                log.warning("%s has only its %s videos, so those are used.", source, other)
            wanted = wanted - {name} | (listed or folders)
    if missing := sorted(wanted - found):
        raise InputError(f"{source} has no frames of the video(s) {names.some(missing)}.")
    return [f for f in files if not wanted or wanted & {f.absolute().parent.name, f.stem}]


def in_sequence(name: str) -> bool:
    """Whether a file's place shows it to be a frame of a challenge set or of a DAVIS video."""
    file = Path(name)
    *_, root, _, folder, _ = ("", "", "", *file.absolute().parts)
    return root == "JPEGImages" or bool(folder.isdecimal() and _FRAME.fullmatch(file.stem))


def frame_number(file: Path) -> int | None:
    """The 5 of `t005.tif`, if a file is named as the challenge's frames are."""
    return int(match[1]) if (match := _FRAME.fullmatch(file.stem)) else None


def _subfolders(root: Path, pattern: str) -> dict[str, Path]:
    """The folders that a glob finds below a root, by the number of their sequence."""
    folders = natsorted(folder for folder in root.glob(pattern) if folder.is_dir())
    return {number: folder for folder in folders if (number := _sequence(folder))}


def _sequence(folder: Path) -> str:
    """The "01" of `01`, `01_RES` or `01_GT/SEG`; empty for other folders."""
    if folder.name in ("SEG", "TRA"):
        folder = folder.parent
    match = re.fullmatch(r"(\d+)(?:_GT|_ST|_RES)?", folder.name)
    return match[1] if match else ""


def _sequences(root: Path) -> dict[str, Path]:
    """A root's sequence folders. One with images of its own is a root only if it has gold masks."""
    if not root.is_dir() or (images_in(root) and not gold_folders(root)):
        return {}
    return _subfolders(root, "*[0-9]")


def gold_folders(root: Path) -> dict[str, Path]:
    """A root's folders of gold masks, by sequence; none for any other path."""
    return _subfolders(root, "*_GT/SEG")


def root_frames(root: Path) -> list[Path]:
    """The frames of all sequences of a root, in natural order; none for any other path."""
    if (videos := base(root)) != root:
        return images_below(videos)
    files = (file for folder in _sequences(root).values() for file in images_in(folder))
    return [file for file in files if _FRAME.fullmatch(file.stem.casefold())]


def skipped(root: Path, files: Sequence[Path]) -> list[Path]:
    """The subfolders, and the files of sequences, that hold images and are not among `files`."""
    if base(root) != root:
        return []
    if files[0].parent == root:
        inner = (path for path in natsorted(root.glob("[!.]*")) if is_folder(path))
        return [folder for folder in inner if os.access(folder, os.R_OK) and images_in(folder)]
    read = set(files)
    others = (file for folder in _sequences(root).values() for file in images_in(folder))
    return [file for file in others if file not in read and not _PREDICTION.match(file.stem)]


def _by_number(
    files: Sequence[Path], role: Sequence[str], stem: re.Pattern[str]
) -> dict[int, Path]:
    found: dict[int, Path] = {}
    for name, file in names.by_name(files, role).items():
        if match := stem.fullmatch(name):
            other = found.setdefault(int(match[1]), file)
            if other != file:
                raise InputError(f"{other} and {file} have the same frame number. Move one away.")
    return found


def _listing(path: Path, subfolders: dict[str, Path]) -> dict[str, list[Path]]:
    """The images of a root's subfolders, of a plain folder, or the one file, by sequence."""
    if subfolders:
        return {sequence: images_in(folder) for sequence, folder in subfolders.items()}
    if is_folder(path):
        return {_sequence(path.absolute()): images_in(path)}
    return {_sequence(path.absolute().parent): [path]} if path.is_file() else {}


def masks(path: Path) -> Numbered:
    """The gold masks of a root, or the challenge's masks in a folder or file."""
    found = {}
    for sequence, files in _listing(path, gold_folders(path)).items():
        if slices := [file for file in files if _SLICE_MASK.fullmatch(file.stem.casefold())]:
            raise InputError(
                f"{slices[0]} labels one slice of a 3-D frame, and such masks are not read. Use a "
                "2-D set, or save each labelled slice with its mask, as in a.tif and a_mask.tif."
            )
        own = [file for file in files if _MASK.fullmatch(file.stem.casefold())]
        if own:
            found[sequence] = _by_number(own, ("",), _MASK)
    return found


def frames(path: Path, *, scoring: bool) -> Numbered:
    """The numbered frames, or for `scoring` predictions, of a root, a folder or a file."""
    folders = (scoring and _subfolders(path, "*_RES")) or _sequences(path)
    role, stem = (names.OBJECTS, _PREDICTION) if scoring else (("",), _FRAME)
    found = {}
    for sequence, files in _listing(path, folders).items():
        # Predictions may lie beside the masks; silver masks count as predictions on their own.
        for prefixes in (("t", "mask"), ("man_",)):
            chosen = [file for file in files if file.name.casefold().startswith(prefixes)]
            if numbered := _by_number(chosen, role, stem):
                found[sequence] = numbered
                break
    return found
