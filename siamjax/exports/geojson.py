"""Objects as GeoJSON for QuPath, in pixel coordinates."""

import json
from pathlib import Path
from typing import Any

from siamjax.exports.contours import contours
from siamjax.io.polygons import Part
from siamjax.io.positions import long_axes, object_name
from siamjax.io.stack import Stack
from siamjax.io.stamps import MARK
from siamjax.io.write import writing_text


def _plane(labels: Stack, index: int) -> dict[str, int]:
    place, axes = labels.place(index), long_axes(labels)
    # QuPath's reader, Bio-Formats, takes the pages of a TIFF with no axes for time points.
    t = index if len(axes) == 1 and "Z" not in axes else place.get("T", 0)
    return {"c": -1, "z": place.get("Z", 0), "t": t}


def _geometry(parts: list[Part]) -> dict[str, Any]:
    polygons = [[[*ring.tolist(), ring[0].tolist()] for ring in part] for part in parts]
    if len(polygons) == 1:
        return {"type": "Polygon", "coordinates": polygons[0]}
    return {"type": "MultiPolygon", "coordinates": polygons}


def write_geojson(path: Path, labels: Stack) -> None:
    """Write a FeatureCollection with one detection per object."""
    with writing_text(path) as file:
        file.write(f'{{"type":"FeatureCollection","generator":"{MARK}","features":[')
        separator = "\n"
        for index, frame in enumerate(labels):
            plane = _plane(labels, index)
            for label, parts in contours(frame):
                feature = {
                    "type": "Feature",
                    "geometry": _geometry(parts) | {"plane": plane},
                    "properties": {
                        "objectType": "detection",
                        "name": object_name(index, label),
                        "measurements": {"label": label, "frame": index},
                    },
                }
                file.write(separator + json.dumps(feature, separators=(",", ":")))
                separator = ",\n"
        file.write("\n]}\n")
