"""The physical size of a pixel and the time between frames, and the names of their units."""

import math
import re
from typing import Any, NamedTuple

UNITS = {
    "px": "px|pix|pixels?",
    "µm": "[uµμ]m|microns?|micromet(?:er|re)s?",
    "nm": "nm|nanomet(?:er|re)s?",
    "mm": "mm|millimet(?:er|re)s?",
}
_MICRONS = {"å": 1e-4, "angstrom": 1e-4, "nm": 1e-3, "µm": 1, "mm": 1e3, "cm": 1e4, "inch": 25_400}
_MICRONS |= {"centimeter": 1e4, "m": 1e6, "meter": 1e6}
_SECONDS = {
    "[uµμ]s|microseconds?": 1e-6,
    "ms|msec|milliseconds?": 1e-3,
    "s|secs?|seconds?": 1,
    "mins?|minutes?": 60,
    "h|hrs?|hours?": 3600,
    "d|days?": 86_400,
}


def unit_name(unit: str) -> str:
    """One spelling for each unit of length."""
    unit = unit.replace("\\u00B5", "µ").strip().casefold()  # ImageJ writes the escape.
    return next((name for name, forms in UNITS.items() if re.fullmatch(forms, unit)), unit)


def _positive(value: Any) -> float | None:
    try:
        return float(value) if 0 < float(value) < math.inf else None
    except (TypeError, ValueError):
        return None


def microns(value: Any, unit: str) -> float | None:
    """A length from a file's metadata in µm; None if it or its unit means nothing."""
    return _positive((_positive(value) or 0) * _MICRONS.get(unit_name(unit), 0))


def seconds(value: Any, unit: str) -> float | None:
    """A duration from a file's metadata in seconds; None if it or its unit means nothing."""
    unit = unit.strip().lower()
    factor = next((n for forms, n in _SECONDS.items() if re.fullmatch(forms, unit)), 0)
    return _positive((_positive(value) or 0) * factor)


class Calibration(NamedTuple):
    """What a file says of its scale. None is unknown.

    Attributes:
        height: Of a pixel, in µm.
        width: The same; known if and only if `height` is.
        depth: The distance between planes along Z, in µm.
        interval: The time between frames along T, in seconds.
        unit: That in which the file gave its lengths, and Fiji measures.
    """

    height: float | None = None
    width: float | None = None
    depth: float | None = None
    interval: float | None = None
    unit: str = "µm"

    def describe(self) -> str:
        """In words; empty if nothing is known."""
        parts = [
            self.width and f"pixels {self.width:.6g} µm wide and {self.height:.6g} high",
            self.depth and f"planes {self.depth:.6g} µm apart",
            self.interval and f"frames {self.interval:.6g} s apart",
        ]
        return ", ".join(str(part) for part in parts if part)
