"""The ways to name rows and columns."""

from __future__ import annotations

from collections.abc import Iterable, Sized
from typing import Any

import numpy as np
import pyarrow as pa

from boundlib._errors import InvalidError, InvalidTypeError, OutOfRangeError
from boundlib._values import as_numpy

NUMBER_BYTES = 8


def numbers(rows: Any, table: Sized) -> bytes:
    """Row numbers as the bytes of an int64 array. Negative ones are left for the extension to resolve."""
    if isinstance(rows, slice):
        rows = span(rows, table)
    if isinstance(rows, range):
        # Checked first, so that range(10**12) is refused and not built.
        if rows and not -len(table) <= min(rows[0], rows[-1]) <= max(rows[0], rows[-1]) < len(table):
            raise OutOfRangeError(f"{rows} is out of range: the table has {len(table)} rows")
        return np.arange(rows.start, rows.stop, rows.step, dtype=np.int64).tobytes()
    array = _as_array(rows)
    if array.size == 0:
        return b""
    if array.dtype == bool and array.ndim == 1:
        if len(array) != len(table):
            raise OutOfRangeError(f"the mask has {len(array)} values, but the table has {len(table)} rows")
        array = np.flatnonzero(array)
    if array.dtype.kind not in "iu" or array.ndim > 1:
        if array.ndim <= 1 and all(type(number) is int for number in np.ravel(np.array(rows, object))):
            raise OutOfRangeError(f"a row number is out of range: the table has {len(table)} rows")
        raise InvalidTypeError(
            f"rows must be a flat list or array of whole numbers, or a slice, not {rows!r:.60}"
        )
    if array.dtype == np.uint64 and array.max() >= 2**63:
        raise OutOfRangeError(f"row {array.max()} is out of range: the table has {len(table)} rows")
    return np.asarray(array, np.int64).tobytes()


def resolved(rows: Any, table: Sized) -> Any:
    """Row numbers from 0 up, as a range or an int64 array."""
    if isinstance(rows, slice):
        return span(rows, table)
    array = np.frombuffer(numbers(rows, table), np.int64)
    return np.where((array < 0) & (array >= -len(table)), array + len(table), array)


def _as_array(rows: Any) -> Any:
    if isinstance(rows, (pa.Array, pa.ChunkedArray)):
        if pa.types.is_boolean(rows.type):
            rows = rows.fill_null(False)
        elif rows.null_count:
            raise InvalidError("row numbers can't be null; drop the nulls first")
    elif isinstance(rows, Iterable) and not hasattr(rows, "__getitem__"):
        rows = list(rows)
    try:
        return np.asarray(as_numpy(rows))
    except ValueError as error:
        raise InvalidTypeError(f"rows must be a flat list or array of whole numbers: {error}") from None


def span(rows: slice, table: Sized) -> range:
    """The rows of a slice, clamped to the table as a list would."""
    if rows.step == 0:
        raise InvalidError("a slice's step can't be zero")
    try:
        return range(len(table))[rows]
    except TypeError:
        raise InvalidTypeError(f"a range of rows is given by whole numbers, not {rows}") from None


def names(columns: str | Iterable[str]) -> list[str]:
    listed = list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
    for name in listed:
        if not isinstance(name, str):
            raise InvalidTypeError(f"columns are given by name, not as {name!r}")
    return listed


def optional_names(columns: str | Iterable[str] | None) -> list[str] | None:
    return None if columns is None else names(columns)
