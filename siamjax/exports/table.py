"""A CSV table with one row of measurements per object."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from siamjax.exports.measure import Columns, axis_lengths, perimeter, totals
from siamjax.io.stack import Stack
from siamjax.io.write import path_cell, write_csv, writing_text

_ROWS = 4096  # Turned into text at once


def _when(image: Stack, index: int) -> dict[str, float]:
    place, scale = image.place(index), image.calibration
    columns: dict[str, float] = {"frame": index}
    if len(place) > 1:
        columns |= {f"{axis.lower()}_index": at for axis, at in place.items()}
    for name, axis, step in (("time_s", "T", scale.interval), ("z_um", "Z", scale.depth)):
        if step and axis in place:
            columns[name] = place[axis] * step
    return columns


def _geometry(sums: Columns, height: float, width: float, names: str) -> Columns:
    values = (
        sums["x"] / sums["area"] * width,
        sums["y"] / sums["area"] * height,
        sums["area"] * height * width,
        perimeter(sums, height, width),
        *axis_lengths(sums, height, width),
    )
    return dict(zip(names.split(), values, strict=True))


def _columns(image: Stack, labels: Stack, index: int) -> Columns:
    sums = totals(image.frame(index), labels.frame(index))
    (height, width, channels), scale = image.frame_shape, image.calibration
    count, area = len(sums["area"]), sums["area"]
    columns = {name: np.full(count, value) for name, value in _when(image, index).items()}
    columns["label"] = sums["label"].astype(np.int64)
    columns |= _geometry(sums, 1, 1, "x y area_px perimeter_px major_axis_px minor_axis_px")
    if scale.height and scale.width:
        names = "x_um y_um area_um2 perimeter_um major_axis_um minor_axis_um"
        columns |= _geometry(sums, scale.height, scale.width, names)
    left, top, right, bottom = (sums[side] for side in ("left", "top", "right", "bottom"))
    columns |= {
        "area_px": area.astype(np.int64),
        "bbox_x": left,
        "bbox_y": top,
        "bbox_width": right - left,
        "bbox_height": bottom - top,
        "touches_border": (left == 0) | (top == 0) | (right == width) | (bottom == height),
    }
    for channel in range(channels):
        columns[f"mean_c{channel}"] = sums["sum"][:, channel] / area
        columns |= {f"{name}_c{channel}": sums[name][:, channel] for name in ("min", "max")}
    return columns


def write_table(path: Path, image: Stack, labels: Stack) -> None:
    """Measure each object of `labels` on the raw values and the calibration of `image`."""
    with writing_text(path) as file:
        for index in range(len(labels)):
            columns = _columns(image, labels, index)
            if not index:
                file.write(",".join(columns) + "\n")
            line = ",".join("%.9g" if c.dtype.kind == "f" else "%d" for c in columns.values())
            for start in range(0, len(columns["label"]), _ROWS):
                cells = (column[start : start + _ROWS].tolist() for column in columns.values())
                file.writelines(line % row + "\n" for row in zip(*cells, strict=True))


def _lines(path: Path) -> Iterator[list[str]]:
    with path.open(encoding="utf-8", newline="") as file:
        yield from csv.reader(file)


def image_names(joint: Path) -> set[str]:
    """Those in a table of `join_tables`."""
    return {line[0] for line in _lines(joint)} - {"image"}


def join_tables(path: Path, parts: Sequence[tuple[str, int, Path]]) -> None:
    """One table from each image's name, index and table. Columns that it lacks stay empty."""
    headers = sorted((next(_lines(table)) for *_, table in parts), key=len, reverse=True)
    columns = list(dict.fromkeys(name for header in headers for name in header))

    def rows() -> Iterator[list[object]]:
        for name, index, table in parts:
            header = next(lines := _lines(table))
            for line in lines:
                yield [
                    path_cell(name),
                    index,
                    *map(dict(zip(header, line, strict=True)).get, columns),
                ]

    write_csv(path, ["image", "image_index", *columns], rows())
