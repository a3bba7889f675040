"""What one value of a record means as a place: an x and a y, which on the globe are longitude and latitude."""

import math
import re
import struct
from collections.abc import Mapping
from typing import Any

from bayestream.errors import RecordError, describe
from bayestream.records.numbers import number_of

NUMBER = r"([-+]?\d{1,12}(?:\.\d{1,20})?(?:[eE][-+]?\d{1,2})?)"
DECIMAL = r"([-+]?\d{1,12}\.\d{1,20})"
X_KEYS, Y_KEYS = ("x", "longitude", "lon", "lng"), ("y", "latitude", "lat")
# WKT and GeoJSON give x first. People give the latitude first, and Socrata puts it after an address.
X_FIRST = re.compile(
    rf"(?:srid=\d+;)?point ?z?m? ?\( *{NUMBER} +{NUMBER}[^)]*\)$"
    rf"|(?:\{{.*)?\[ *{NUMBER} *, *{NUMBER}[^\]]*\](?:.*\}})?$",
    re.IGNORECASE | re.DOTALL,
)
Y_FIRST = re.compile(rf"(?:.*\s)?\( *{NUMBER}°? *, *{NUMBER}°? *\)$|{DECIMAL}(?: *[,;] *| +){DECIMAL}$", re.DOTALL)
# As PostGIS writes it, with or without the number of its projection.
WKB = re.compile(r"01010000(?:00|20[0-9a-f]{8})([0-9a-f]{32})", re.IGNORECASE)
LONGEST, FARTHEST = 500, 1e12
Point = tuple[float, float]
NOWHERE = math.nan, math.nan


def point_in(text: str) -> Point | None:
    text = text.strip()
    if binary := WKB.fullmatch(text):
        x, y = struct.unpack("<dd", bytes.fromhex(binary[1]))
        return (x, y) if abs(x) + abs(y) < FARTHEST else NOWHERE
    for pattern, order in ((X_FIRST, 1), (Y_FIRST, -1)) if len(text) < LONGEST else ():
        if found := pattern.match(text):
            x, y = [float(own) for own in found.groups() if own][::order]
            return x, y
    # An address that could not be placed has its lines, and no point after them.
    return NOWHERE if text.upper() == "POINT EMPTY" or "\n" in text else None


def point_of(value: Any) -> Point | None:
    """None if the value is not written as a point."""
    if isinstance(value, str):
        return point_in(value)
    if isinstance(value, Mapping):
        keys = {str(key).lower(): own for key, own in value.items()}
        if "coordinates" in keys:
            return point_of(keys["coordinates"] or [None, None])
        x, y = ([keys[key] for key in names if key in keys] for names in (X_KEYS, Y_KEYS))
        if keys.keys() <= {"human_address", "needs_recoding"}:
            return NOWHERE
        if not (x and y):
            raise RecordError(f"wrong type: expected a point, got {describe(value)}")
        value = x[0], y[0]
    return (number_of(value[0]), number_of(value[1])) if isinstance(value, list | tuple) and len(value) > 1 else None


def point_or_number(value: Any) -> Point:
    """A number has an infinite y."""
    return point_of(value) or (number_of(value), math.inf)
