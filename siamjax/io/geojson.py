"""Outlines from GeoJSON in pixel coordinates, as QuPath exports it."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from siamjax.errors import InputError
from siamjax.io.polygons import Outline, Part, require_file
from siamjax.io.positions import Position, frame_at, long_axes, parse_name
from siamjax.io.stack import Stack
from siamjax.io.stamps import MARK

_MEND = "Export it again with QuPath's File > Export objects as GeoJSON."
_AREAS = ("Polygon", "MultiPolygon")
_NO_AREAS = ("Point", "MultiPoint", "LineString", "MultiLineString")
# QuPath 0.2 gave the longer names, as a feature's id.
_CELLS = ("detection", "cell", "PathDetectionObject", "PathCellObject")
_REGIONS = ("tile", "tmaCore", "root", "PathTileObject", "TMACoreObject", "PathRootObject")
_MALFORMED = (AttributeError, LookupError, OverflowError, TypeError, ValueError)


def _ring(points: Any) -> np.ndarray:
    ring = np.asarray(points, float)
    if ring.ndim != 2 or ring.shape[1] < 2:
        raise ValueError("a ring is not a list of [x, y]")
    return ring[:, :2]


def _parts(geometry: dict[str, Any]) -> list[Part]:
    kind = geometry["type"]
    if kind == "GeometryCollection":
        return [part for member in geometry["geometries"] for part in _parts(member)]
    if kind in _NO_AREAS:
        return []
    if kind not in _AREAS:
        raise ValueError(f"its geometry has the type {kind!r:.40}")
    polygons = [geometry["coordinates"]] if kind == "Polygon" else geometry["coordinates"]
    return [list(map(_ring, rings)) for rings in polygons if len(rings)]


def _compact(member: dict[str, Any]) -> dict[str, Any]:
    """Shrink each object as it is parsed, since lists of numbers take ten times the memory."""
    member.pop("measurements", None)
    if member.get("type") in _AREAS:
        with contextlib.suppress(*_MALFORMED):  # Reported later, with the feature's name
            member.update(coordinates=_parts(member), type="MultiPolygon")
    return member


def _features(path: Path) -> list[Any]:
    require_file(path)
    try:
        content = json.loads(path.read_bytes(), object_hook=_compact)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the file.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or not JSON in UTF-8 ({error}). {_MEND}") from error
    features = content.get("features", [content]) if isinstance(content, dict) else content
    if not isinstance(features, list):
        raise InputError(f"{path} is JSON, but holds no list of features. {_MEND}")
    if not features and not (isinstance(content, dict) and content.get("generator") == MARK):
        raise InputError(f"{path} holds no features. {_MEND}")
    return features


def _frame(plane: dict[str, Any], name: str, image: Stack, what: str) -> int:
    z, t = (plane.get(axis, 0) for axis in "zt")  # QuPath leaves out the first plane.
    if any(index != int(index) or index < 0 for index in (z, t)):
        raise ValueError(f"its plane has z={z!r:.20} and t={t!r:.20}, which must count from 0")
    axes = long_axes(image).keys()
    if len(axes) > 1 and axes != {"T", "Z"} and (own := parse_name(name)):
        return frame_at(Position(own[0] + 1), image, what)  # A plane has no other axes.
    return frame_at(Position(z=int(z) + 1, t=int(t) + 1), image, what)


def _outline(feature: dict[str, Any], image: Stack, what: str) -> Outline | None:
    properties = feature.get("properties") or {}
    geometry = feature.get("geometry", feature)  # A bare geometry stands for itself.
    kind = properties.get("objectType") or properties.get("object_type") or feature.get("id")
    if not geometry or kind in _REGIONS or not (parts := _parts(geometry)):
        return None
    name = str(properties.get("name") or "")
    what += f" ({name[:60]!r})" if name else ""
    frame = _frame(geometry.get("plane") or {}, name, image, what)
    return Outline(what, name, frame, parts, may_be_region=kind not in _CELLS)


def geojson_outlines(path: Path, image: Stack) -> Iterator[Outline | None]:
    """Each feature as an outline, or None if it is no area. Nested features come last."""
    features = _features(path)
    for number, feature in enumerate(features, 1):
        what = f"{path}: feature {number}"
        try:
            features += (feature.get("properties") or {}).get("childObjects", [])
            yield _outline(feature, image, what)
        except InputError:
            raise
        except _MALFORMED as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{what} is not valid GeoJSON ({cause}). {_MEND}") from error
