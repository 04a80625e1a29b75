"""Clicks from spreadsheets, Fiji and napari, as positions in the images that they name."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from siamjax.errors import InputError
from siamjax.io.calibration import microns
from siamjax.io.click_table import Column, Row, Table, read_table, row_error
from siamjax.io.layouts import PICTURES, SUFFIXES
from siamjax.io.point_rois import read_points
from siamjax.io.read import open_image, read_stack
from siamjax.io.stack import as_stack


class Click(NamedTuple):
    """One click, in pixels whose centres lie at whole numbers.

    Attributes:
        row: Its line in the table's file, or its number among the points of an ROI file; from 1.
        frame: From 0; None if the table has no such column.
    """

    row: int
    x: float
    y: float
    frame: int | None


class _Geometry(NamedTuple):
    """An image's axes with their lengths, and a pixel's (width, height) in `unit` if calibrated."""

    sizes: dict[str, int]
    unit: str = ""
    pixel: tuple[float, float] = (1, 1)


def _geometry(image: Path, axes: str) -> _Geometry:
    if image.suffix.lower() in PICTURES:  # They have no frames and no calibration.
        return _Geometry({})
    array, stored, scale = open_image(image)
    axes = as_stack(array, axes, name=str(image)).axes if axes else stored
    sizes, per_unit = dict(zip(axes, array.shape, strict=True)), microns(1, scale.unit)
    if not (scale.width and scale.height and per_unit):
        return _Geometry(sizes)
    return _Geometry(sizes, scale.unit, (scale.width / per_unit, scale.height / per_unit))


def _parts(name: str) -> tuple[str, ...]:
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", name))
    return tuple(part for part in parts if part not in ("", ".", ".."))


class _Finder:
    """Finds the image that a name means: the one that shares most of the end of its path."""

    def __init__(self, table: Path, images: Sequence[Path]) -> None:
        self._table, self._example = table, images[0].name
        self._folders: dict[Path, tuple[str, tuple[str, ...]]] = {}
        self._endings: dict[tuple[str, tuple[str, ...]], list[Path]] = {}
        for image in dict.fromkeys(images):
            *folders, name = _parts(str(image.absolute()))
            for kind, last in (("name", name), ("stem", Path(name).stem)):
                for start in range(len(folders) + 1):
                    ending = tuple(part.casefold() for part in (*folders[start:], last))
                    self._endings.setdefault((kind, ending), []).append(image)

    def candidates(self, name: str) -> list[Path]:
        """The images that fit a name equally well."""
        exact = _parts(name)[-64:]
        parts = tuple(part.casefold() for part in exact)
        for start in range(len(parts)):
            ending = parts[start:]
            if found := self._endings.get(("name", ending)) or self._endings.get(("stem", ending)):
                if len(ending) == 1 and start and parts[-2].isdecimal():  # 02/t1 is not 01/t1.
                    found = [f for f in found if not f.absolute().parent.name.isdecimal()]
                if len({file.parent for file in found}) == 1:  # They may differ in letter case.
                    return [f for f in found if exact[-1] in (f.name, f.stem)] or found
                return found
        return []

    def find(self, name: str, row: int) -> Path:
        """The one image that a row names."""
        found = self.candidates(name)
        if len(found) != 1:
            options = " or ".join("/".join(file.parts[-2:]) for file in found[:2])
            problem = (
                f"fits several images. Write {options}."
                if found
                else f"is not among the images given, such as {self._example}. Correct the name, "
                "delete the row, or give the folder that holds all the images."
            )
            raise row_error(self._table, row, f"the image '{name[:200]}' {problem}")
        if folders := _parts(name.casefold())[:-1]:
            other, known = self._folders.setdefault(found[0], (name, folders))
            if any(a != b for a, b in zip(folders[::-1], known[::-1], strict=False)):
                raise row_error(
                    self._table,
                    row,
                    f"'{name}' and '{other}' lie in different folders, but only {found[0]} has "
                    "that name. Keep the rows of one folder, or write the path alike.",
                )
        return found[0]


def _rows_by_image(table: Table, images: Sequence[Path]) -> dict[Path, list[Row]]:
    finder = _Finder(table.path, images)
    column = table.image
    if not column and table.label:  # Fiji's Label is "title:more"; elsewhere it may be a class.
        title = table.rows[0].cell(table.label).partition(":")[0]
        if table.fiji == "yes" or title.lower().endswith(SUFFIXES) or finder.candidates(title):
            column = table.label
    if not column:
        if len(images) > 1:
            raise InputError(
                f"{table.path} does not say which of the {len(images)} images each click is on. "
                f"Add a column 'image' with names such as {images[0].name}, or give one image."
            )
        return {images[0]: table.rows}
    known: dict[str, Path] = {}
    groups: dict[Path, list[Row]] = {}
    for row in table.rows:
        name = table.text(row, column)
        if column is table.label:
            name = name.partition(":")[0]
        if name not in known:
            known[name] = finder.find(name, row.line)
        groups.setdefault(known[name], []).append(row)
    return {image: groups[image] for image in images if image in groups}


def _first_frames(table: Table) -> dict[str, int]:
    """For each column that counts frames, the number of the first."""
    first = {name: int(name == "slice") for name in table.frames}
    if (column := table.frames.get("frame")) and not column.unit and column.title != "frame":
        if table.fiji == "yes":
            first["frame"] = 1
        elif table.fiji == "maybe" and all(table.number(row, column) for row in table.rows):
            row = table.rows[0]
            raise row_error(
                table.path,
                row.line,
                f"{column.title} is '{row.cell(column)}', which may count from 0 or, as in Fiji, "
                "from 1. Name the column frame if it counts from 0, or Slice if from 1.",
            )
    return first


def _index(table: Table, row: Row, column: Column, first: int) -> int:
    value = table.number(row, column)
    if value < first or not value.is_integer():
        raise row_error(
            table.path,
            row.line,
            f"{column.title} is '{row.cell(column)}', but this column counts frames in whole "
            f"numbers from {first}. Correct it.",
        )
    return int(value) - first


def _frames(
    table: Table, rows: list[Row], image: Path, axes: str, first: dict[str, int]
) -> list[int | None]:
    """Each row's frame. Several columns address a hyperstack, whose frames count in file order."""
    indices = [{n: _index(table, r, c, first[n]) for n, c in table.frames.items()} for r in rows]
    if len(table.frames) < 2:
        return [next(iter(index.values()), None) for index in indices]
    sizes = {a: n for a, n in _geometry(image, axes).sizes.items() if a not in "YXS"}
    along = [axis for axis in sizes if axis != "C"]
    if "frame" not in table.frames:  # napari's axes are the file's.
        names = dict(zip(sizes, table.frames, strict=True)) if len(sizes) == len(first) else None
    elif set(along) == {"T", "Z"}:
        names = {"T": "frame", "Z": "slice"}
    else:
        used = [name for name in table.frames if any(index[name] for index in indices)]
        if len(used) < 2 and len(along) < 2:
            return [max(index.values()) for index in indices]
        names = None
    if names is None:
        raise InputError(
            f"{table.path} has the columns {', '.join(c.title for c in table.frames.values())}, "
            f"which do not fit the axes of {image}. Put one column frame, from 0, in their place."
        )
    frames: list[int | None] = []
    for row, index in zip(rows, indices, strict=True):
        frame = 0
        for axis in along:
            if index[names[axis]] >= sizes[axis]:
                column = table.frames[names[axis]]
                raise row_error(
                    table.path,
                    row.line,
                    f"{column.title} is '{row.cell(column)}', but {image} has only {sizes[axis]} "
                    f"along {axis}. Correct it, or delete the row.",
                )
            frame = frame * sizes[axis] + index[names[axis]]
        frames.append(frame)
    return frames


def _in_pixels(table: Table, rows: list[Row], image: Path, axes: str) -> list[list[float]]:
    """Each row's (x, y), converted where the header names the unit of the image's calibration."""
    columns = table.x, table.y
    points = np.array([[table.number(row, column) for column in columns] for row in rows])
    pixels = ("px", "") if table.fiji == "no" else ("px",)
    if all(column.unit in pixels for column in columns):
        return points.tolist()
    sizes, unit, pixel = _geometry(image, axes)
    calibrated = unit not in ("", "px") and pixel != (1, 1)
    # Coordinates beyond the image's extent in its own unit can only be pixels.
    if calibrated and not any(column.unit for column in columns):
        if (points <= np.multiply(pixel, (sizes["X"], sizes["Y"])) + max(pixel)).all():
            raise row_error(
                table.path,
                rows[0].line,
                f"X is '{rows[0].cell(table.x)}', which may be in pixels or, as Fiji measures on "
                f"{image}, in {unit} ({pixel[0]:.4g} to a pixel). Name the columns 'X (px)' and "
                f"'Y (px)', or 'X ({unit})' and 'Y ({unit})'.",
            )
    elif unit not in ("", "px") and table.x.unit == table.y.unit == unit:
        points /= pixel
    elif other := [column for column in columns if column.unit not in ("", "px")]:
        convertible = f", or give both in {unit}, the unit of {image}" if calibrated else ""
        raise row_error(
            table.path,
            rows[0].line,
            f"'{other[0].title}' is '{rows[0].cell(other[0])}', which is not in pixels. Convert "
            f"the coordinates to pixels and name the columns x and y{convertible}.",
        )
    return points.tolist()


def click_word(table: str | Path) -> str:
    """What `Click.row` counts in this file: "point" in ImageJ's ROIs, and otherwise "row"."""
    return "point" if Path(table).suffix.lower() in (".roi", ".zip") else "row"


def read_clicks(table: Path, images: Sequence[Path], *, axes: str = "") -> dict[Path, list[Click]]:
    """The clicks of each image that has any, in the order of `images` and then of the rows.

    `axes` overrides those of the images. Positions are checked later, by `require_inside`.
    """
    if click_word(table) == "point":
        if len(images) > 1:
            raise InputError(
                f"{table} does not say which of the {len(images)} images its points are on. "
                "Give one image, or a table with the columns image, x and y."
            )
        points = read_points(table, read_stack(images[0], axes=axes))
        return {images[0]: [Click(row, *point) for row, point in enumerate(points, 1)]}
    content = read_table(table)
    first = _first_frames(content)
    clicks = {}
    for image, rows in _rows_by_image(content, images).items():
        places = _in_pixels(content, rows, image, axes), _frames(content, rows, image, axes, first)
        clicks[image] = [
            Click(row.line, x, y, frame) for row, (x, y), frame in zip(rows, *places, strict=True)
        ]
    return clicks


def require_inside(
    clicks: Sequence[Click], shape: tuple[int, int, int], *, table: str, image: str
) -> None:
    """Refuse the first click that misses an image of `(frames, height, width)`."""
    count, height, width = shape

    def fits(x: float, y: float) -> bool:
        return -0.5 <= x <= width and -0.5 <= y <= height  # Fiji counts from the corner.

    word = click_word(table)
    for row, x, y, frame in clicks:
        mend = f"Correct it, or delete the {word}."
        if not fits(x, y):
            if word == "row" and all(fits(click.y, click.x) for click in clicks):
                mend = "All its clicks would fit with x and y swapped: x runs to the right, y down."
            problem = (
                f"the click at x={x:g}, y={y:g} is outside {image}, which is {width} pixels wide "
                f"and {height} high."
            )
        elif frame is None and count > 1:
            problem = f"the click has no frame, but {image} has {count}."
            mend = "Add a column frame, from 0."
        elif frame is not None and not 0 <= frame < count:
            problem = (
                f"frame {frame}, counted from 0, is not in {image}, whose last is {count - 1}."
            )
        else:
            continue
        raise InputError(f"{table}, {word} {row}: {problem} {mend}")
