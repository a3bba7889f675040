"""Finds the columns that hold places, their placeholders, and the sizes of map cell to try."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise, product
from statistics import mean
from typing import NamedTuple

import numpy as np

from bayestream.errors import RecordError
from bayestream.kernels.jit import Array
from bayestream.offline.drafting.identifiers import CODE_NAMES, COUNT_NAMES, ID_NAMES
from bayestream.offline.drafting.proposals import Proposal, categorical
from bayestream.offline.drafting.sample import Column
from bayestream.records.points import NOWHERE, point_of

LONGITUDE = r"\w*longitud\w*|lon|lng|long|l(?:ä|ae)nge\w*|lengte\w*|долгота|经度|經度|経度|경도"
LATITUDE = r"\w*latitud\w*|lat|breite\w*|breedte\w*|широта|纬度|緯度|위도"
EAST, NORTH = r"x|x ?coord\w*|\w*easting|rechtswert|utm ?[xe]", r"y|y ?coord\w*|\w*northing|hochwert|utm ?[yn]"
# A value this many spreads beyond the bulk is nowhere near.
FAR = 10
# Cells across the bulk of the map.
ACROSS = {"large": 10, "small": 40, "huge": 4, "tiny": 120}


class Place(NamedTuple):
    columns: list[str]
    # [row, x or y], with NaN for placeholders.
    points: Array
    placeholders: list[float]

    def fields(self) -> list[Proposal]:
        """The first two are taken for granted."""
        spread = mean(map(_spread, self.points.T))
        columns = self.columns if len(self.columns) > 1 else self.columns[0]
        extra = {"placeholders": self.placeholders} if self.placeholders else {}
        return [
            categorical(f"{size}_cell", columns, cell=float(f"{spread / cells:.1g}"), **extra)
            for size, cells in ACROSS.items()
        ]

    def is_same_as(self, other: "Place") -> bool:
        both = ~np.isnan(self.points + other.points).any(axis=1)
        if both.sum() < 3:
            return False
        with np.errstate(invalid="ignore", divide="ignore"):
            alike = np.abs(np.corrcoef(self.points[both].T, other.points[both].T)[:2, 2:])
        return bool((alike.max(axis=1) > 0.98).all())


def places_in(columns: list[Column]) -> Iterator[Place]:
    """Those that are named as places come first."""
    numeric, taken = [own for own in columns if len(own.known) and own.distinct > 2], set[str]()
    named = [
        (pair, is_sure)
        for axes, is_sure in (((LONGITUDE, LATITUDE), True), ((EAST, NORTH), False))
        for pair in product(*([own for own in numeric if own.is_named(names)] for names in axes))
    ]
    side_by_side = [pair for pair in pairwise(columns) if all(own in numeric and _may_be_an_axis(own) for own in pair)]
    for (x, y), is_sure in (*named, *((pair, None) for pair in side_by_side)):
        if x is not y and taken.isdisjoint([x.name, y.name]):
            assert x.numbers is not None and y.numbers is not None
            place = _place([x.name, y.name], np.column_stack([x.numbers, y.numbers]))
            if place and (is_sure or _looks_like_a_map(place.points, is_sure is None)):
                taken |= {x.name, y.name}
                yield place
    for column in columns:
        if (points := _points(column)) is not None and (place := _place([column.name], points)):
            is_list = any(isinstance(value, list) for value in column.values)
            yield from [place] * (not is_list or _looks_like_a_map(place.points, False) or column.is_named("coord\\w*"))


def _may_be_an_axis(column: Column) -> bool:
    is_otherwise = column.is_named(f"{ID_NAMES}|{CODE_NAMES}|{COUNT_NAMES}")
    rises = np.mean(np.diff(column.known) >= 0)
    return not is_otherwise and column.distinct > 20 and bool(0.1 < rises < 0.9)


def _looks_like_a_map(points: Array, is_unnamed: bool) -> bool:
    """A town is small beside its distance from the origin, and about as wide as it is long."""
    spreads, centres = np.array([*map(_spread, points.T)]), np.abs(np.nanmedian(points, axis=0))
    if spreads.max() > 8 * spreads.min():
        return False
    if centres.max() <= 180 and centres.min() <= 90:
        is_precise = np.mean(np.abs(points * 1000 - np.round(points * 1000)) > 1e-6) > 0.3
        return bool(is_precise and spreads.max() < (1 if is_unnamed else 15) and centres.max() > 5 * spreads.max())
    return bool(1e4 < centres.max() < 1e8 and centres.max() > (5 if is_unnamed else 1) * spreads.max() > 500)


def _points(column: Column) -> Array | None:
    def point(value: object) -> tuple[float, float] | None:
        with suppress(RecordError):
            return point_of(value)
        return None

    filled = [value for value, text in zip(column.values, column.texts, strict=True) if text][:200]
    is_longer = any(isinstance(value, list) and len(value) > 3 for value in filled)
    if is_longer or not column.some or sum(bool(point(value)) for value in filled) < 0.5 * len(filled):
        return None
    return np.array([point(value) or NOWHERE for value in column.values])


def _place(columns: list[str], points: Array) -> Place | None:
    """A placeholder is a value that is far from the others, and either recurs or is round."""
    if min(len(_distinct(axis)) for axis in points.T) < 3:
        return None
    placeholders, is_real = set[float](), ~np.isnan(points.sum(axis=1))
    centres, reach = [np.median(_distinct(axis)) for axis in points.T], FAR * max(map(_spread_of_distinct, points.T))
    for axis, centre in zip(points.T, centres, strict=True):
        is_far = np.abs(axis - centre) > reach
        values, counts = np.unique(axis[is_far], return_counts=True)
        order = np.argsort(-counts, kind="stable")
        placeholders |= {*values[order][(counts[order] > 1) | (values[order] % 1 == 0)][:3].tolist()}
        is_real &= ~is_far
    # On a wider map, the point where both are zero is still no place.
    if (points == 0).all(axis=1).sum() > 1 or min(np.abs(centres)) > reach:
        placeholders.add(0.0)
    is_real &= ~np.isin(points, [*placeholders]).any(axis=1)
    points = np.where(is_real[:, None], points, np.nan)
    has_extent = min(len(_distinct(axis)) for axis in points.T) >= 2
    return Place(columns, points, sorted(placeholders)) if has_extent else None


def _distinct(axis: Array) -> Array:
    return np.unique(axis[~np.isnan(axis)])


def _spread_of_distinct(axis: Array) -> float:
    """So that a placeholder in most of the rows counts once."""
    return float(np.ptp(np.quantile(_distinct(axis), [0.2, 0.8])))


def _spread(axis: Array) -> float:
    return float(np.ptp(np.nanquantile(axis, [0.05, 0.95]))) or float(np.ptp(_distinct(axis)))
