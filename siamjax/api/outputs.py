"""Each input's result files: their names and stamps, the tables and the exports."""

import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from siamjax.errors import InputError
from siamjax.exports import table
from siamjax.io import layouts
from siamjax.io.rasters import WHOLE, raster, zarr_place
from siamjax.io.read import read_stack
from siamjax.io.stack import Stack
from siamjax.io.stamps import EXPORT, stamp, stamp_of
from siamjax.io.write import remove

EXPORTS = ("rois", "geojson", "coco", "overlay")
RASTERS = ("prob", "labels", "classes")
_ENDINGS = {
    "objects": "objects.csv",
    "traces": "traces.csv",
    "tracks": "tracks.csv",
    "rois": "objects.zip",
    "geojson": "objects.geojson",
}
_OUTLINES = ("rois", "geojson")


def export_roles(exports: Sequence[str]) -> list[str]:
    """The exports that are one file for each input."""
    return [name for name in exports if name in _OUTLINES]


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
        source: The file or folder that the user gave.
        file: The input.
        out: The folder of all results.
        name: The input's path below the folder that the user gave, without its suffix.
        zarr: Whether images are OME-Zarr, not TIFF.
        command: The one that writes them.
        subject: What they show, if one input can have several such results.
        pixel_size: In µm, in place of the input's.
    """

    source: Path
    file: Path
    out: Path
    name: str
    zarr: bool
    command: str
    subject: str = ""
    pixel_size: float | None = None

    def calibrated(self, image: Stack) -> Stack:
        """The input, with the scale that its results get."""
        if self.pixel_size is None:
            return image
        scale = image.calibration._replace(height=self.pixel_size, width=self.pixel_size)
        return dataclasses.replace(image, calibration=scale)

    def path(self, role: str) -> Path:
        if role == "mask":  # As DAVIS names them
            return self.out / f"{self.name}.png"
        ending = _ENDINGS.get(role) or f"{role}.{'ome.zarr' if self.zarr else 'tif'}"
        return self.out / f"{self.name}_{ending}"

    def stamp(self, *keys: str) -> str:
        """That of its images. It names the input by the way there, so both may move together."""
        try:
            way = os.path.relpath(self.file.resolve(), self.out.resolve())
        except ValueError:  # On another drive
            way = str(self.file.resolve())
        digest = hashlib.sha256(os.fsencode(way + self.subject))
        return stamp(self.command, digest.hexdigest()[:12], *keys)

    def whole(self) -> "Outputs":
        """For what is made once of all the source's files, and bears its stamp."""
        return dataclasses.replace(self, file=self.source)

    def images(self) -> list[Path]:
        """The paths that any model's images of this input may have, in either format."""
        forms = (dataclasses.replace(self, zarr=zarr) for zarr in (False, True))
        return [form.path(role) for form in forms for role in RASTERS]

    def require_own(self, path: Path) -> Path:
        """A path to write to, if it is free or holds an earlier result of this input."""
        if not path.exists() or (found := stamp_of(path)).startswith((self.stamp(), EXPORT)):
            return path
        cause = f"which is not as `{self.command}` left it"
        if path.suffix == ".csv":
            cause += ", or was copied without the hidden folder beside it"
        if found.startswith(stamp(self.command)):
            cause = f"which is the result of another input than {self.file}"
            cause += f" with {self.subject}" if self.subject else ""
        raise InputError(
            f"An output could replace {path}, {cause}. Choose another --out, or move it away."
        )

    def overlay(self, frame: int, count: int) -> Path:
        """The picture of one of `count` frames."""
        return self.out / f"{self.name}_overlay{f'_{frame}' if count > 1 else ''}.png"

    def remove_exports(self, count: int) -> None:
        """Delete the table, outlines and pictures of earlier labels, unless they were changed."""
        pictures = (self.overlay(n, count) for n in range(count))
        for path in (*map(self.path, (*_OUTLINES, "objects")), *pictures):
            if stamp_of(path) == EXPORT:
                path.unlink()

    def remove_images(self, present: str) -> None:
        """Delete this command's images of the input whose stamp is not `present`."""
        for path in self.images():
            if (found := stamp_of(path)) != present and found.startswith(self.stamp()):
                remove(path)

    @contextlib.contextmanager
    def writing_objects(
        self, image: Stack, exports: Sequence[str], *keys: str
    ) -> Iterator[Callable[[int, np.ndarray], None]]:
        """Takes each frame's index and 2-D ids. The table and the outlines follow at its end."""
        self.remove_exports(len(image))
        with raster(
            self.path("labels"), self.calibrated(image), None, stamp=self.stamp(*keys)
        ) as put:
            yield lambda frame, ids: put(frame, WHOLE, ids[..., None])
        self.write_table(image)
        self.write_outlines(image, exports)

    def write_table(self, image: Stack) -> None:
        """Measure the written objects, in all the input's channels."""
        every_channel = self.calibrated(read_stack(self.file, axes=image.axes))
        table.write_table(self.path("objects"), every_channel, self.labels(image))

    def write_outlines(self, image: Stack, exports: Sequence[str]) -> None:
        """Export the written objects."""
        if "rois" in exports:
            from siamjax.exports.rois import write_rois

            write_rois(self.path("rois"), self.labels(image))
        if "geojson" in exports:
            from siamjax.exports.geojson import write_geojson

            write_geojson(self.path("geojson"), self.labels(image))

    def labels(self, image: Stack) -> Stack:
        """The written label image, with the axes of `image`, which it may have had to change."""
        stored = read_stack(self.path("labels"))

        def frame(index: int) -> np.ndarray:
            t, z = zarr_place(image, index)
            return stored.frame(t * stored.sizes.get("Z", 1) + z if self.zarr else index)

        return dataclasses.replace(
            stored, sizes=image.sizes, calibration=self.calibrated(image).calibration, frame=frame
        )


def write_coco(results: Iterable[tuple[Outputs, Stack, Sequence[int]]], plan: Outputs) -> Path:
    """One COCO data set of results, each with its image and frames. `plan` is any of the call's."""
    from siamjax.exports import coco

    items = ((own.name, image, own.labels(image), frames) for own, image, frames in results)
    return coco.write_coco(plan.out / "coco", items, plan.whole().stamp())


def joint_table(source: Path, out: Path) -> Path:
    return out / f"{source.resolve().name}_all-objects.csv"  # No image's result is named so.


def join_tables(
    files: Sequence[Path], plans: Sequence[Outputs], *, objects: bool = True
) -> list[Path]:
    """For a folder, write one table of the objects that some of its `files` have got."""
    if not (plans and layouts.is_folder(source := plans[0].source)):
        return []
    root, places = layouts.base(source), {file: place for place, file in enumerate(files)}
    parts = [
        (plan.file.relative_to(root).as_posix(), places[plan.file], plan.path("objects"))
        for plan in plans
    ]
    path = joint_table(source, plans[0].out)
    if not objects:  # A model of classes may have replaced one of objects.
        path.unlink(missing_ok=True)
        return []
    table.join_tables(path, parts)
    return [path]
