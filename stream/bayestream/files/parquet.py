"""Rows of Parquet files, with the types that warehouses write made plain."""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from bayestream.errors import BayestreamError
from bayestream.files.rows import Row


def parquet_rows(file: IO[bytes]) -> Iterator[Row]:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    try:
        for batch in ParquetFile(file if file.seekable() else io.BytesIO(file.read())).iter_batches(5000):
            for values in zip(*map(_values, batch.columns), strict=True):
                yield dict(zip(batch.schema.names, values, strict=True))
    except pa.ArrowException as error:
        raise BayestreamError(f"not a readable Parquet file: {error}") from None


def _values(column: Any) -> list[Any]:
    import pyarrow as pa
    from pyarrow.compute import CastOptions

    if (plain := _plain_type(column.type)) == column.type:
        return list(column.to_pylist())
    with suppress(pa.ArrowInvalid):
        return list(column.cast(options=CastOptions(plain, allow_time_truncate=True)).to_pylist())
    return list(map(_not_text, column.to_pylist()))


def _not_text(value: Any) -> Any:
    """In hexadecimal, as databases show such bytes. GeoParquet's points are then read as points."""
    return value.hex() if isinstance(value, bytes) else value


def _plain_type(kind: Any) -> Any:
    """Python's times stop at microseconds, and some writers do not mark their strings as text."""
    import pyarrow as pa
    from pyarrow import types

    if types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if types.is_struct(kind):
        return pa.struct([field.with_type(_plain_type(field.type)) for field in kind])
    if types.is_list(kind):
        return pa.list_(_plain_type(kind.value_type))
    if types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    if types.is_time64(kind) or types.is_duration(kind):
        return pa.time64("us") if types.is_time64(kind) else pa.duration("us")
    return pa.string() if types.is_binary(kind) or types.is_large_binary(kind) else kind
