"""Where a command's results go, checked before the first is written so that nothing is lost."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from siamjax.api.outputs import RASTERS, Outputs, joint_table
from siamjax.errors import InputError
from siamjax.exports import table
from siamjax.io import layouts
from siamjax.io.stamps import MARK, stamp_of
from siamjax.io.write import remove_drafts


def require_pixel_size(size: float | None) -> None:
    if size is not None and not 1e-6 <= size <= 1e6:
        raise InputError(f"The pixel size must be a length in µm, such as 0.65, not {size}.")


def without_results(files: Sequence[Path], source: Path, out: Path) -> list[Path]:
    """A folder's images without the results that an earlier call left among them."""
    if not layouts.is_folder(source) or not out.resolve().is_relative_to(source.resolve()):
        return list(files)
    endings = tuple(f"_{role}{kind}" for role in RASTERS for kind in (".tif", ".ome.zarr"))

    def named(file: Path) -> bool:
        return file.name.endswith((*endings, ".png")) or file.parent.name.endswith("_RES")

    return [
        file
        for file in files
        if not (named(file) and stamp_of(file).startswith(MARK))
        and not file.resolve().is_relative_to(out.resolve() / "coco")
    ]


def plan_outputs(
    source: Path,
    files: Sequence[Path],
    out: Path,
    roles: Sequence[str],
    exports: Sequence[str],
    *,
    command: str,
    zarr: bool,
    subject: str = "",
    pixel_size: float | None = None,
) -> list[Outputs]:
    """The outputs of each file, once it is sure that writing them loses nothing.

    Args:
        source: The file or folder that the user gave. Its subfolders recur in `out`.
        files: Its images.
        out: The folder for the results.
        roles: The kinds of file that each image gets.
        exports: Those that were asked for.
        command: A result of this command from the same input may be replaced.
        zarr: Whether images are OME-Zarr, not TIFF.
        subject, pixel_size: See `Outputs`.
    """
    require_pixel_size(pixel_size)
    if out.exists() and not out.is_dir():
        raise InputError(f"--out={out} is a file. Give a folder.")
    root = layouts.base(source) if layouts.is_folder(source) else source.parent
    stems = (file.relative_to(root).with_suffix("").as_posix() for file in files)
    plans = [
        Outputs(source, f, out, name, zarr, command, subject, pixel_size)
        for f, name in zip(files, stems, strict=True)
    ]
    owners: dict[str, Path] = {}
    for plan in plans:
        if (other := owners.setdefault(plan.name.casefold(), plan.file)) != plan.file:
            raise InputError(f"{other} and {plan.file} would get the same output name. Rename one.")
    inputs = {str(file.resolve()).casefold(): file for file in files}
    for plan, role in ((plan, role) for plan in plans for role in roles):
        if found := inputs.get(str(plan.path(role).resolve()).casefold()):
            raise InputError(f"An output would replace {found}. Choose another --out.")
    for plan in plans:
        for role in roles:
            plan.require_own(plan.path(role))
        if "objects" in roles:  # Labels in the other format have the same table and exports.
            plan.require_own(dataclasses.replace(plan, zarr=not zarr).path("labels"))
    if plans and layouts.is_folder(source) and (joint := joint_table(source, out)).exists():
        names = table.image_names(plans[0].require_own(joint))
        if names and not any((root / name).exists() for name in names):
            raise InputError(f"{joint} is the table of another folder. Choose another --out.")
    if "coco" in exports and plans:
        plans[0].whole().require_own(out / "coco/annotations.json")
        if source.resolve().is_relative_to(out.resolve() / "coco"):
            raise InputError(f"--export=coco would replace {source}. Choose another --out.")
    remove_drafts({plan.path(role) for plan in plans for role in roles})
    return plans
