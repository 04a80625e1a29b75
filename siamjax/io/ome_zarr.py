"""Reading OME-Zarr images (versions 0.1 to 0.5) plane by plane, at their full resolution."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from siamjax.io.calibration import Calibration, microns, seconds, unit_name
from siamjax.io.lazy import Blocks, Opened

_LETTERS = {"time": "T", "channel": "C"}


def attributes(path: Path) -> dict[str, Any]:
    """The OME attributes of a Zarr group; none for any other path. This spares importing zarr."""
    try:
        if (path / "zarr.json").is_file():
            found = json.loads((path / "zarr.json").read_bytes()).get("attributes", {})
        else:
            found = json.loads((path / ".zattrs").read_bytes())
        return dict(found.get("ome", found))
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def is_zarr(path: Path) -> bool:
    """Whether a path is one Zarr image. A plate, or a set of series, is a folder of them."""
    found = attributes(path)
    several = found.keys() & {"plate", "bioformats2raw.layout"}
    return "multiscales" in found or (path.suffix == ".zarr" and path.is_dir() and not several)


def _axes(image: dict[str, Any]) -> list[tuple[str, str]]:
    """Each axis's letter and unit. Version 0.3 has only names, and earlier ones not even those."""
    axes: list[Any] = [{"name": a} if isinstance(a, str) else a for a in image.get("axes", "tczyx")]
    return [(_LETTERS.get(a.get("type"), a["name"][0].upper()), a.get("unit", "")) for a in axes]


def _calibration(image: dict[str, Any]) -> Calibration:
    scale = np.ones(len(axes := _axes(image)))
    for part in (image, image["datasets"][0]):
        for change in part.get("coordinateTransformations") or ():
            scale *= change.get("scale", 1)
    stated = {letter: (size, unit) for size, (letter, unit) in zip(scale, axes, strict=True)}
    height, width, depth = (microns(*stated.get(letter, (0, ""))) for letter in "YXZ")
    interval, unit = seconds(*stated.get("T", (0, ""))), unit_name(stated["X"][1])
    return Calibration(width and (height or width), width, depth, interval, unit)


def open_zarr(path: Path) -> Opened:
    """The first image of an OME-Zarr group, or a bare Zarr array, whose axes are unnamed."""
    import zarr

    array: Any = zarr.open(path, mode="r")
    if image := next(iter(attributes(path).get("multiscales", ())), None):
        array, calibration = array[image["datasets"][0]["path"]], _calibration(image)
        letters = "".join(letter for letter, _ in _axes(image))
    elif isinstance(array, zarr.Group):
        raise ValueError("this Zarr group describes no image")
    else:
        calibration, letters = Calibration(), {3: "QYX"}.get(array.ndim, "TCZYX"[-array.ndim :])
        letters = letters.replace("CZ", "TZ") if array.ndim == 4 else letters
    grid = array.shape[:-2]

    def read(number: int) -> np.ndarray:
        return np.asarray(array[np.unravel_index(number, (1, *grid))[1:]])

    kept = [n for n, size in enumerate(grid) if size != 1]
    blocks = Blocks(str(path), tuple(grid[n] for n in kept), array.shape[-2:], array.dtype, read)
    return Opened(blocks, "".join(letters[n] for n in (*kept, -2, -1)), calibration)
