"""Rows that lie inside one JSON object, as GeoJSON, ArcGIS and Socrata give them."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

FEATURES = re.compile(
    r'"type"\s*:\s*"FeatureCollection"|"(?:objectId|display)FieldName"\s*:'
    r'|"features"\s*:\s*\[\s*\{\s*"(?:attributes|geometry|properties|type"\s*:\s*"Feature)"'
)
VIEW = re.compile(r'\{\s*"meta"\s*:\s*\{\s*"view"\s*:')
HOLDERS = ("properties", "attributes")


def is_wrapped(start: str) -> bool:
    """Not if other objects follow, a line each."""
    is_by_line = re.match(r"\{.*\}[ \t]*[\r\n]+\{", start)
    return start.startswith("{") and not is_by_line and bool(VIEW.match(start) or FEATURES.search(start))


def wrapped_rows(events: Iterable[Any], start: str, wanted: Iterable[str]) -> Iterator[dict[str, Any]]:
    """`events` are ijson's. A feature's properties become its columns, unless `wanted` names them by their path."""
    import ijson

    if VIEW.match(start):
        columns: list[Any] = next(ijson.items(events, "meta.view.columns"), [])
        for cells in ijson.items(events, "data.item"):
            # Socrata's own bookkeeping has the id -1.
            pairs = zip(columns, cells, strict=False)
            yield {column["name"]: _cell(column, cell) for column, cell in pairs if column.get("id") != -1}
        return
    is_by_path = any(name.startswith(tuple(f"{holder}." for holder in HOLDERS)) for name in wanted)
    for feature in ijson.items(events, "features.item"):
        if is_by_path:
            yield feature
        else:
            own: dict[str, Any] = next((feature[holder] for holder in HOLDERS if feature.get(holder)), {})
            yield {key: feature[key] for key in ("id", "geometry") if key in feature} | own


def _cell(column: dict[str, Any], cell: Any) -> Any:
    """A location comes as a list of its parts."""
    parts = column.get("subColumnTypes")
    return dict(zip(parts, cell, strict=False)) if parts and isinstance(cell, list) else cell
