"""The size, shape and brightness of all objects of a frame, from sums over their runs."""

import math

import numpy as np

from siamjax.exports.runs import band_runs, bands, group_starts

Columns = dict[str, np.ndarray]

_STEPS_DOWN = {"below": 0, "below_left": -1, "below_right": 1}
_MERGE: dict[str, np.ufunc] = {  # All other columns add up.
    **dict.fromkeys(("label", "left", "top", "min"), np.minimum),
    **dict.fromkeys(("right", "bottom", "max"), np.maximum),
}


def _merged(columns: Columns) -> Columns:
    """One row per id, in order, without the background."""
    rows = np.flatnonzero(columns["label"] > 0)
    rows = rows[np.argsort(columns["label"][rows], kind="stable")]
    starts = group_starts(columns["label"][rows])
    return {
        name: _MERGE.get(name, np.add).reduceat(column[rows], starts)
        for name, column in columns.items()
    }


def _band_totals(image: np.ndarray, plane: np.ndarray, rows: slice) -> Columns:
    runs, offsets = band_runs(plane, rows)
    area, x = (runs.stop - runs.start).astype(float), (runs.start + runs.stop - 1) / 2
    y = runs.y.astype(float)
    columns = {
        "label": runs.label,
        "left": runs.start,
        "top": runs.y,
        "right": runs.stop,
        "bottom": runs.y + 1,
        "area": area,
        "runs": np.ones(len(area)),
        "x": area * x,
        "y": area * y,
        "xx": area * x * x + (area**3 - area) / 12,
        "yy": area * y * y,
        "xy": area * x * y,
    }
    band, lower = plane[rows], plane[rows.start + 1 : rows.stop + 1]
    for name, step in _STEPS_DOWN.items():  # Pixels whose neighbour there is not of their object
        here, there = (slice(max(-s, 0), -s if s > 0 else None) for s in (step, -step))
        ends = np.ones(band.shape, bool)
        np.not_equal(band[: len(lower), here], lower[:, there], out=ends[: len(lower), here])
        columns[name] = np.diff(np.flatnonzero(ends).searchsorted(np.r_[offsets, band.size]))
    values = image[rows].reshape(band.size, -1)
    columns["sum"] = np.add.reduceat(values, offsets, dtype=float)
    columns["min"] = np.minimum.reduceat(values, offsets)
    columns["max"] = np.maximum.reduceat(values, offsets)
    return _merged(columns)


def totals(image: np.ndarray, labels: np.ndarray) -> Columns:
    """For each object its `label`, `area`, box, moments, and `sum`, `min` and `max` per channel."""
    with np.errstate(invalid="ignore"):  # NaN and infinite pixels show in their object's row.
        found = [_band_totals(image, labels[..., 0], rows) for rows in bands(labels)]
        return _merged({name: np.concatenate([f[name] for f in found]) for name in found[0]})


def perimeter(sums: Columns, height: float, width: float) -> np.ndarray:
    """Crofton's estimate from four directions, for pixels of this height and width.

    For each direction: the times that its lines leave the object, by the distance between those
    lines, by the angle that it stands for.
    """
    angle, spacing = math.atan2(height, width), height * width / math.hypot(height, width)
    return np.asarray(
        sums["runs"] * height * angle
        + sums["below"] * width * (math.pi / 2 - angle)
        + (sums["below_left"] + sums["below_right"]) * spacing * math.pi / 4
    )


def axis_lengths(sums: Columns, height: float, width: float) -> tuple[np.ndarray, np.ndarray]:
    """The major and minor axis of the ellipse that has the pixel centres' second moments."""
    area, origin = sums["area"], {"x": sums["left"], "y": sums["top"]}

    def covariance(a: str, b: str) -> np.ndarray:
        # Moving to the box's corner is exact, and keeps the digits of a small object far out.
        first_a, first_b = (sums[axis] - area * origin[axis] for axis in (a, b))
        second = sums[a + b] - origin[a] * sums[b] - origin[b] * first_a
        return np.asarray((second - first_a * first_b / area) / area)

    xx, yy = covariance("x", "x") * width**2, covariance("y", "y") * height**2
    mean, spread = (xx + yy) / 2, np.hypot((xx - yy) / 2, covariance("x", "y") * width * height)
    return 4 * np.sqrt(mean + spread), 4 * np.sqrt(np.maximum(mean - spread, 0))
