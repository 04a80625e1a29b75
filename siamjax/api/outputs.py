"""Each input's result files: their names, that none replaces someone's work, and the exports."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from siamjax.errors import InputError
from siamjax.io import layouts
from siamjax.io.positions import MARK
from siamjax.io.rasters import stamp_of, zarr_place
from siamjax.io.read import read_stack
from siamjax.io.stack import Stack
from siamjax.io.write import remove_drafts

EXPORTS = ("rois", "geojson", "coco", "overlay")
_RASTERS = ("prob", "labels", "classes")
_ENDINGS = {
    "objects": "objects.csv",
    "traces": "traces.csv",
    "rois": "objects.zip",
    "geojson": "objects.geojson",
}
# Users make or correct such files too, so only an earlier result may be replaced.
_GUARDED = ("labels", "classes", "rois", "geojson")
_MARK_WITHIN = 80  # Bytes


def export_roles(exports: Sequence[str]) -> list[str]:
    """The exports that are one file for each input."""
    return [name for name in exports if name in _ENDINGS]


def export_names(export: str | Sequence[str]) -> list[str]:
    """The checked names of a list, or of text with commas."""
    words = export.split(",") if isinstance(export, str) else export
    names = sorted({word.strip().lower() for word in words} - {""})
    if unknown := set(names) - set(EXPORTS):
        raise InputError(f"--export takes {', '.join(EXPORTS)}, not '{min(unknown)}'.")
    return names


@dataclasses.dataclass(frozen=True)
class Outputs:
    """The results of one input file.

    Attributes:
        file: The input.
        out: The folder of all results.
        name: The input's path below the folder that the user gave, without its suffix.
        zarr: Whether images are OME-Zarr, not TIFF.
    """

    file: Path
    out: Path
    name: str
    zarr: bool

    def path(self, role: str) -> Path:
        ending = _ENDINGS.get(role) or f"{role}.{'ome.zarr' if self.zarr else 'tif'}"
        return self.out / f"{self.name}_{ending}"

    def overlay(self, frame: int, count: int) -> Path:
        """The picture of one of `count` frames."""
        return self.out / f"{self.name}_overlay{f'_{frame}' if count > 1 else ''}.png"

    def write_objects(self, image: Stack, exports: Sequence[str]) -> None:
        """The table and the outlines, from the label image that was written."""
        from siamjax.exports.table import write_table

        labels = self.labels(image)
        write_table(self.path("objects"), image, labels)
        if "rois" in exports:
            from siamjax.exports.rois import write_rois

            write_rois(self.path("rois"), labels)
        if "geojson" in exports:
            from siamjax.exports.geojson import write_geojson

            write_geojson(self.path("geojson"), labels)

    def labels(self, image: Stack) -> Stack:
        """The written label image, with the axes of `image`, which it may have had to change."""
        stored = read_stack(self.path("labels"))

        def frame(index: int) -> np.ndarray:
            t, z = zarr_place(image, index)
            return stored.frame(t * stored.sizes.get("Z", 1) + z if self.zarr else index)

        return dataclasses.replace(
            stored, sizes=image.sizes, calibration=image.calibration, frame=frame
        )


def write_coco(results: Iterable[tuple[Outputs, Stack, Sequence[int]]], out: Path) -> Path:
    """One COCO data set of these inputs' results, each with its image and the frames to take."""
    from siamjax.exports import coco

    items = ((own.name, image, own.labels(image), frames) for own, image, frames in results)
    return coco.write_coco(out / "coco", items)


def without_results(files: Sequence[Path], source: Path, out: Path) -> list[Path]:
    """A folder's images without the results that an earlier call left among them."""
    if not layouts.is_folder(source) or not out.resolve().is_relative_to(source.resolve()):
        return list(files)
    endings = tuple(f"_{role}{kind}" for role in _RASTERS for kind in (".tif", ".ome.zarr"))
    return [
        file
        for file in files
        if not (file.name.endswith(endings) and stamp_of(file).startswith("siamjax "))
        and not file.resolve().is_relative_to(out.resolve() / "coco")
    ]


def _require_own(path: Path, command: str) -> None:
    """Refuse a file without siamjax's mark, which other programs drop when they save it."""
    if not path.exists():
        return
    if path.suffix in (".tif", ".zarr"):
        own = stamp_of(path).startswith(stamp(command))
    else:
        with path.open("rb") as file:  # A zip's comment is at its end.
            file.seek(max(path.stat().st_size - _MARK_WITHIN, 0) if path.suffix == ".zip" else 0)
            own = MARK.encode() in file.read(_MARK_WITHIN)
    if not own:
        raise InputError(
            f"An output could replace {path}, which is not as `{command}` left it. Choose another "
            "--out, or move that file away."
        )


def plan_outputs(
    source: Path,
    files: Sequence[Path],
    out: Path,
    roles: Sequence[str],
    exports: Sequence[str],
    *,
    command: str,
    zarr: bool,
) -> list[Outputs]:
    """The outputs of each file, once it is sure that writing them loses nothing.

    Args:
        source: The file or folder that the user gave. Its subfolders recur in `out`.
        files: Its images.
        out: The folder for the results.
        roles: The kinds of file that each image gets.
        exports: Those that were asked for.
        command: A result of this command may be replaced; see `stamp`.
        zarr: Whether images are OME-Zarr, not TIFF.
    """
    if out.exists() and not out.is_dir():
        raise InputError(f"--out={out} is a file. Give a folder.")
    root = layouts.base(source) if layouts.is_folder(source) else source.parent
    plans = [Outputs(f, out, f.relative_to(root).with_suffix("").as_posix(), zarr) for f in files]
    owners: dict[str, Path] = {}
    for plan in plans:
        if (other := owners.setdefault(plan.name.casefold(), plan.file)) != plan.file:
            raise InputError(f"{other} and {plan.file} would get the same output name. Rename one.")
    inputs = {str(file.resolve()).casefold(): file for file in files}
    for plan, role in ((plan, role) for plan in plans for role in roles):
        if found := inputs.get(str(plan.path(role).resolve()).casefold()):
            raise InputError(f"An output would replace {found}. Choose another --out.")
        if role in _GUARDED:
            _require_own(plan.path(role), command)
    if "coco" in exports:
        _require_own(out / "coco/annotations.json", command)
    remove_drafts({plan.path(role) for plan in plans for role in roles})
    return plans


def stamp(command: str, key: str = "") -> str:
    """What marks an image as a result of a command; `key` tells of which model and input."""
    return f"siamjax {command} {key}".strip()
