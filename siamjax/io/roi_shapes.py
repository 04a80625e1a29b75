"""The rings that bound each kind of ImageJ ROI.

roifile's own coordinates are meant for display: they leave out curves and subpixel boxes.
"""

import math

import numpy as np
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from siamjax.io.polygons import Part

MOVE, LINE, QUADRATIC, CUBIC, CLOSE = range(5)  # The steps of a composite ROI's path
_POLYGONS = (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED)
_LONGEST = 2**16  # ImageJ stores a box in 16 bits.


def is_area(roi: ImagejRoi) -> bool:
    """Whether it encloses pixels, unlike lines, points, captions, inset pictures and scale bars."""
    return (
        roi.roitype in (*_POLYGONS, ROI_TYPE.RECT, ROI_TYPE.OVAL)
        and roi.subtype not in (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE)
        and roi.name != "|SB|"
    )


def _box(roi: ImagejRoi) -> np.ndarray:
    """A rectangle, with or without round corners, or an oval."""
    box = roi.left, roi.top, roi.right - roi.left, roi.bottom - roi.top
    x, y, width, height = (roi.xd, roi.yd, roi.widthd, roi.heightd) if roi.subpixelrect else box
    arc = math.inf if roi.roitype == ROI_TYPE.OVAL else roi.rounded_rect_arc_size
    a, b = min(arc, width) / 2, min(arc, height) / 2
    if min(a, b) <= 0:
        return np.array([(x, y), (x + width, y), (x + width, y + height), (x, y + height)])
    if not height <= _LONGEST:
        raise ValueError(f"it is {height:g} pixels high")
    # With a vertex on each row's centre line, the polygon has exactly the curve's pixels.
    rows = np.r_[y, np.arange(math.floor(y + 0.5), math.floor(y + height + 0.5)) + 0.5, y + height]
    rise = np.maximum(abs(rows - y - height / 2) - (height / 2 - b), 0) / b
    inset = a - a * np.sqrt(np.maximum(1 - rise**2, 0))
    return np.r_[np.c_[x + width - inset, rows], np.c_[x + inset, rows][::-1]]


def _spline(nodes: np.ndarray) -> np.ndarray:
    """ImageJ stores only the nodes, and spaces them by the root of their distance."""
    from scipy.interpolate import CubicSpline  # Slow to import, and rarely needed

    nodes = np.r_[nodes, nodes[:1]].astype(float)
    steps = np.maximum(np.hypot(*np.diff(nodes, axis=0).T) ** 0.5, 0.001)
    knots = np.r_[0, np.cumsum(steps)]
    places = np.linspace(0, knots[-1], max(200, 4 * len(nodes)))
    return np.asarray(CubicSpline(knots, nodes, bc_type="periodic")(places))


def _bezier(controls: list[list[float]]) -> list[list[float]]:
    points, along = np.array(controls)[:, None], np.linspace(0, 1, 33)[1:, None]
    while len(points) > 1:
        points = points[:-1] * (1 - along) + points[1:] * along
    return list(points[0].tolist())


def _path(values: list[float]) -> Part:
    rings: list[list[list[float]]] = []
    rest = iter(values)
    for step in rest:
        if step not in range(CLOSE + 1) or (step != MOVE and not rings):
            raise ValueError(f"its path has the step {step:g}")
        count = (1, 1, 2, 3, 0)[int(step)]
        points = [[next(rest, math.nan), next(rest, math.nan)] for _ in range(count)]
        if step == MOVE:
            rings.append([])
        rings[-1] += _bezier([rings[-1][-1], *points]) if count > 1 else points
    return [np.array(ring, np.float32) for ring in rings]


def rings_of(roi: ImagejRoi) -> Part:
    """The rings of an area. Raises ValueError if it is damaged."""
    if roi.multi_coordinates is not None:
        return _path(roi.multi_coordinates.tolist())
    if roi.roitype not in _POLYGONS:
        return [_box(roi)]
    points = np.asarray(roi.coordinates(), np.float32)
    if not len(points):
        raise ValueError("it has no vertices")
    return [_spline(points) if roi.options & ROI_OPTIONS.SPLINE_FIT else points]
