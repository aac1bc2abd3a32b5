"""Python and NumPy values as Arrow columns.

Given a type, `pyarrow.array` quietly truncates 1.5, drops unknown struct fields and splits a string
into a list of letters. So values get their natural type here and the core casts them by its own
rules; where only pyarrow can build the type, its result is compared with what went in.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from boundlib._errors import InvalidTypeError, SchemaError
from boundlib._optional import is_instance

CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)
_FINER_UNITS = {"Y": "D", "M": "D", "W": "D", "h": "s", "m": "s"}


def from_columns(columns: Mapping[str, Any], target: pa.Schema | None) -> pa.Table:
    arrays = {}
    for name, values in columns.items():
        if not isinstance(name, str):
            raise SchemaError(f"column names must be text, not {name!r}")
        if not is_column(values):
            raise InvalidTypeError(
                f'column "{name}" is {values!r:.40}, not a list or an array; give one row as [{{...}}]'
            )
        arrays[name] = column(name, values, type_in(target, name))
    lengths = {len(array): name for name, array in arrays.items()}
    if len(lengths) > 1:
        sizes = ", ".join(f'"{name}" has {length} values' for length, name in lengths.items())
        raise SchemaError(f"the columns must be equally long, but {sizes}")
    return pa.table(arrays)


def from_rows(rows: Sequence[Any], target: pa.Schema | None, *, whole: bool) -> pa.Table:
    """In `whole` rows a missing key is null. In an update it would erase a value, so it is refused."""
    names: dict[str, None] = dict.fromkeys(target.names) if whole and target is not None else {}
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise InvalidTypeError(f"row {number} is of type {type(row).__name__}; each row must be a dict")
        if not row.keys() <= names.keys():
            names.update(dict.fromkeys(row))
    if not whole:
        for number, row in enumerate(rows):
            if len(row) != len(names):
                absent = next(name for name in names if name not in row)
                raise SchemaError(f'row {number} has no "{absent}"; give every row the same keys')
    return from_columns({name: [row.get(name) for row in rows] for name in names}, target)


def type_in(schema: pa.Schema | None, name: str) -> pa.DataType | None:
    """The column's type, unless there is none yet: a null type takes that of its first values."""
    index = -1 if schema is None else schema.get_field_index(name)
    kind = None if schema is None or index < 0 else schema.field(index).type
    return None if kind is not None and pa.types.is_null(kind) else kind


def _holds_null_type(kind: pa.DataType) -> bool:
    children = (kind.field(index).type for index in range(kind.num_fields))
    return pa.types.is_null(kind) or any(map(_holds_null_type, children))


def roomy(kind: pa.DataType) -> pa.DataType:
    """An inferred type, with room for later values: pyarrow gives decimals only the digits that it saw."""
    return pa.decimal128(38, kind.scale) if pa.types.is_decimal128(kind) else kind


def is_column(values: Any) -> bool:
    """Whether this is several values, as against one."""
    if isinstance(values, (str, bytes, bytearray, memoryview, Mapping, pa.Scalar)):
        return False
    return hasattr(values, "__len__") and getattr(values, "ndim", 1) > 0


def is_one_value(values: Any, target: pa.DataType | None) -> bool:
    """Whether this is a single value for a column: in a column of lists, a flat list is."""
    if not is_column(values):
        return True
    if isinstance(values, (pa.Array, pa.ChunkedArray)) or not _list_depth(target):
        return False
    if isinstance(values, list) and not values:
        return True
    depth = 0
    while is_column(values):
        values = next((value for value in values if value is not None), None)
        depth += 1
    return values is not None and depth <= _list_depth(target)


def _list_depth(kind: pa.DataType | None) -> int:
    if isinstance(kind, pa.FixedShapeTensorType):
        return len(kind.shape)
    if isinstance(kind, (pa.ListType, pa.LargeListType, pa.FixedSizeListType)):
        return 1 + _list_depth(kind.value_type)
    return 0


def one_value(name: str, value: Any, target: pa.DataType | None) -> pa.Array:
    """An array of just this value."""
    if isinstance(value, pa.Scalar):
        return pa.repeat(value, 1)
    value = as_numpy(value)
    if isinstance(value, (np.ndarray, np.datetime64, np.timedelta64)):
        return column(name, np.asarray(value)[np.newaxis], target)
    return column(name, [value], target)


def as_numpy(values: Any) -> Any:
    return values.numpy(force=True) if is_instance(values, "torch", "Tensor") else values


def column(name: str, values: Any, target: pa.DataType | None) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, (pa.Array, pa.ChunkedArray)):
        return values
    values = as_numpy(values)
    try:
        if isinstance(values, np.ndarray) and values.dtype != object:
            return _from_numpy(values, target)
        if is_instance(values, "polars", "Series"):
            return values.to_arrow()
        if is_instance(values, "pandas", "Series") or is_instance(values, "pandas", "Index"):
            return pa.array(values)
        if hasattr(values, "__arrow_c_array__") or hasattr(values, "__arrow_array__"):
            return pa.array(values)
        return _from_objects(values, target)
    except CONVERSION_ERRORS as error:
        goal = "one Arrow type" if target is None else f"type {target}"
        raise SchemaError(f'column "{name}" can\'t be converted to {goal}: {error}') from None


def _from_numpy(values: Any, target: pa.DataType | None) -> pa.Array | pa.ChunkedArray:
    if not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    if values.dtype.kind == "M" and (unit := np.datetime_data(values.dtype)[0]) in _FINER_UNITS:
        values = values.astype(f"datetime64[{_FINER_UNITS[unit]}]")
    if values.ndim == 1:
        return pa.array(values)
    flat = pa.array(values.reshape(-1))
    if isinstance(target, pa.FixedShapeTensorType) or (values.ndim > 2 and target is None):
        rows = pa.FixedSizeListArray.from_arrays(flat, math.prod(values.shape[1:]))
        return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(flat.type, values.shape[1:]), rows)
    for size in reversed(values.shape[1:]):
        flat = pa.FixedSizeListArray.from_arrays(flat, size)
    return flat


def _natural(values: Any) -> pa.Array | pa.ChunkedArray:
    """The type that pyarrow infers, except where it would cut a time short."""
    try:
        array = pa.array(values)
    except OverflowError:
        if not all(value is None or isinstance(value, int) for value in values):
            raise
        array = pa.array(values, pa.uint64())
    kind = array.type
    if pa.types.is_date(kind) and any(isinstance(value, datetime) for value in values):
        raise ValueError("it mixes dates and datetimes")
    if pa.types.is_timestamp(kind) and any(getattr(value, "nanosecond", 0) > 0 for value in values):
        return pa.array(values, pa.timestamp("ns", kind.tz))
    if pa.types.is_duration(kind) and any(getattr(value, "nanoseconds", 0) > 0 for value in values):
        return pa.array(values, pa.duration("ns"))
    return array.cast(roomy(kind)) if pa.types.is_decimal128(kind) else array


def _from_objects(values: Any, target: pa.DataType | None) -> pa.Array | pa.ChunkedArray:
    """pandas' marks for a missing value are nulls. So is NaN, except among floats."""
    is_float = target is not None and pa.types.is_floating(target)
    try:
        array = _converted(values, target)
        if target is None or is_float or not pa.types.is_floating(array.type):
            return array
    except CONVERSION_ERRORS:
        pass
    pandas = sys.modules.get("pandas")
    marks = (id(pandas.NA), id(pandas.NaT)) if pandas else ()

    def is_missing(value: Any) -> bool:
        return id(value) in marks or (not is_float and isinstance(value, float) and math.isnan(value))

    return _converted([None if is_missing(value) else value for value in values], target)


def _converted(values: Any, target: pa.DataType | None) -> pa.Array | pa.ChunkedArray:
    if target is None or _holds_null_type(target):
        return _natural(values)
    try:
        natural = _natural(values)
    except CONVERSION_ERRORS:
        pass
    else:
        # Python has one kind of float, so rounding it to a narrower one is the only way to write that.
        narrows = pa.types.is_floating(natural.type) and pa.types.is_floating(target)
        structured = pa.types.is_nested(target) or isinstance(target, pa.BaseExtensionType)
        if natural.type == target or not (narrows or structured):
            return natural
    if isinstance(target, pa.FixedShapeTensorType):
        values = [None if value is None else np.ravel(value) for value in values]
    array = pa.array(values, target)
    for given, kept in zip(values, array.to_pylist(), strict=True):
        if not _same(given, kept):
            raise ValueError(f"{given!r:.60} would become {kept!r:.60}")
    return array


def _same(given: Any, kept: Any) -> bool:
    if isinstance(given, (np.ndarray, np.generic)):
        given = given.tolist()
    elif isinstance(given, pa.Scalar):
        given = given.as_py()
    if isinstance(given, float) and isinstance(kept, float):
        return math.isfinite(given) == math.isfinite(kept)
    if isinstance(given, Mapping) and isinstance(kept, dict):
        return given.keys() <= kept.keys() and all(_same(given[key], kept[key]) for key in given)
    if isinstance(kept, (list, tuple)):
        given = list(given.items()) if isinstance(given, Mapping) else given
        return is_column(given) and len(given) == len(kept) and all(map(_same, given, kept))
    return bool(given == kept)
