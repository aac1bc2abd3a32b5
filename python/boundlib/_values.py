"""Python and NumPy values as Arrow columns.

Given a type, `pyarrow.array` quietly truncates 1.5, drops unknown struct fields and splits a string
into a list of letters. So values get their natural type here and the core casts them by its own
rules; where only pyarrow can build the type, its result is compared with what went in.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from boundlib._errors import InvalidTypeError, SchemaError
from boundlib._optional import is_instance

CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)
TORCH_DTYPE = b"torch_dtype"
"""The metadata of a float32 column that came from tensors of a narrower dtype has its name under this key."""
UNTYPED = {b"boundlib:untyped": b"true"}
"""The metadata by which the core knows a type that was chosen with no value to go by."""
_FINER_UNITS = {"Y": "D", "M": "D", "W": "D", "h": "s", "m": "s"}
_ZONED_TIMES = "times with a zone"
_SORTS: list[tuple[Any, str]] = [
    ((bytes, bytearray, memoryview), "bytes"),
    (str, "text"),
    (date, "dates"),
    ((timedelta, np.timedelta64), "durations"),
]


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
    fields = [
        pa.field(name, array.type, metadata=(dtype := _narrow_float(columns[name])) and {TORCH_DTYPE: dtype})
        for name, array in arrays.items()
    ]
    return pa.Table.from_arrays(list(arrays.values()), schema=pa.schema(fields))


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
    """The column's type, unless there is none yet."""
    index = -1 if schema is None else schema.get_field_index(name)
    return (
        None if schema is None or index < 0 or is_untyped(schema.field(index)) else schema.field(index).type
    )


def is_untyped(field: pa.Field) -> bool:
    """Whether the column will take the type of its first values."""
    return pa.types.is_null(field.type) or UNTYPED.keys() <= (field.metadata or {}).keys()


def open_to_change(schema: pa.Schema) -> pa.Schema:
    """The target for a table that may evolve. Nested values get the types that they show by themselves."""

    def needs_telling(kind: pa.DataType) -> bool:
        return pa.types.is_map(kind) or isinstance(kind, pa.BaseExtensionType) or _is_narrow_float(kind)

    fields = [
        field.with_type(pa.null())
        if field.type.num_fields and not _holds(field.type, needs_telling)
        else field
        for field in schema
    ]
    return pa.schema(fields, schema.metadata)


def may_be_rounded(data: Any, target: pa.Schema) -> bool:
    """Whether this may have Python floats that are headed for a narrower type."""
    if isinstance(data, Mapping):
        kinds = [type_in(target, name) for name in data if isinstance(name, str)]
    else:
        kinds = target.types if isinstance(data, (list, tuple, Iterator)) else []
    plain = (getattr(kind, "storage_type", kind) for kind in kinds if kind is not None)
    return any(_holds(kind, _is_narrow_float) for kind in plain)


def _is_narrow_float(kind: pa.DataType) -> bool:
    return bool(pa.types.is_float32(kind) or pa.types.is_float16(kind))


def _holds(kind: pa.DataType, is_wanted: Callable[[pa.DataType], bool]) -> bool:
    children = (kind.field(index).type for index in range(kind.num_fields))
    return is_wanted(kind) or any(_holds(child, is_wanted) for child in children)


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
    if not is_instance(values, "torch", "Tensor"):
        return values
    return (values.float() if _narrow_float(values) else values).numpy(force=True)


def _narrow_float(values: Any) -> str | None:
    """The name of a tensor's dtype, if that is a float which NumPy and Arrow lack, such as bfloat16."""
    if not (is_instance(values, "torch", "Tensor") and values.is_floating_point()):
        return None
    name = str(values.dtype).removeprefix("torch.")
    return None if name in ("float16", "float32", "float64") else name


def column(name: str, values: Any, target: pa.DataType | None) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, (pa.Array, pa.ChunkedArray)):
        return values
    values = as_numpy(values)
    is_pandas = is_instance(values, "pandas", "Series") or is_instance(values, "pandas", "Index")
    try:
        if is_pandas and isinstance(values.dtype, np.dtype) and values.dtype.kind in "OS":
            return _from_objects(values.tolist(), target)
        if isinstance(values, np.ndarray) and values.dtype != object:
            return from_numpy(values, target)
        if is_instance(values, "polars", "Series"):
            return values.to_arrow()
        if is_pandas or hasattr(values, "__arrow_c_array__") or hasattr(values, "__arrow_array__"):
            return pa.array(values)
        if is_instance(next((value for value in values if value is not None), None), "torch", "Tensor"):
            values = [None if value is None else np.asarray(as_numpy(value))[()] for value in values]
        return _from_objects(values, target)
    except CONVERSION_ERRORS as error:
        goal = "one Arrow type" if target is None else f"type {target}"
        raise SchemaError(f'column "{name}" can\'t be converted to {goal}: {error}') from None


def from_numpy(values: Any, target: pa.DataType | None) -> pa.Array | pa.ChunkedArray:
    if not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    if values.dtype.kind == "M" and (unit := np.datetime_data(values.dtype)[0]) in _FINER_UNITS:
        values = values.astype(f"datetime64[{_FINER_UNITS[unit]}]")
    if values.dtype.kind in "SU":
        # pyarrow would end each value at its first NUL.
        flat = pa.array(values.reshape(-1).tolist(), pa.binary() if values.dtype.kind == "S" else pa.string())
    else:
        flat = pa.array(values.reshape(-1))
    if values.ndim == 1:
        return flat
    if values.ndim > 2 and (target is None or isinstance(target, pa.FixedShapeTensorType)):
        names = target.dim_names if target is not None and len(target.shape) == values.ndim - 1 else None
        rows = pa.FixedSizeListArray.from_arrays(flat, math.prod(values.shape[1:]))
        return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(flat.type, values.shape[1:], names), rows)
    for size in reversed(values.shape[1:]):
        flat = pa.FixedSizeListArray.from_arrays(flat, size)
    return flat


def natural(values: Any) -> pa.Array | pa.ChunkedArray:
    """The type that pyarrow infers, except where it would change a value."""
    if isinstance(next((value for value in values if value is not None), None), UUID):
        # pyarrow takes these only from release 24.
        return pa.array([value.bytes if isinstance(value, UUID) else value for value in values], pa.uuid())
    try:
        array = pa.array(values)
    except OverflowError:
        if not all(value is None or isinstance(value, (int, np.integer)) for value in values):
            raise
        array = pa.array(values, pa.uint64())
    kind = array.type
    if pa.types.is_temporal(kind) or pa.types.is_binary(kind):
        _check_one_sort(values)
    elif pa.types.is_nested(kind) and _holds(kind, pa.types.is_temporal):
        check_kept(values, array)
    if pa.types.is_timestamp(kind) and any(getattr(value, "nanosecond", 0) > 0 for value in values):
        return pa.array(values, pa.timestamp("ns", kind.tz))
    if pa.types.is_duration(kind) and any(getattr(value, "nanoseconds", 0) > 0 for value in values):
        return pa.array(values, pa.duration("ns"))
    return array.cast(roomy(kind)) if pa.types.is_decimal128(kind) else array


def _check_one_sort(values: Any) -> None:
    """pyarrow makes every time in a column like the first, and encodes text that it finds among bytes."""
    sorts = {_sort_of(value) for value in values if value is not None and not _is_null_scalar(value)}
    if _ZONED_TIMES in sorts:
        raise ValueError("Arrow has no zone for a time of day; give datetimes, or drop the zone")
    if len(sorts) > 1:
        raise ValueError(f"it mixes {' and '.join(sorted(sorts))}; convert them to one kind")


def _is_null_scalar(value: Any) -> bool:
    return isinstance(value, pa.Scalar) and not value.is_valid


def _sort_of(value: Any) -> str:
    value = value.as_py() if isinstance(value, pa.Scalar) else value
    if isinstance(value, (datetime, np.datetime64)):
        return "naive datetimes" if getattr(value, "tzinfo", None) is None else "datetimes with a zone"
    if isinstance(value, time):
        return "times" if value.tzinfo is None else _ZONED_TIMES
    return next((name for kind, name in _SORTS if isinstance(value, kind)), "other values")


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
    if target is None or _holds(target, pa.types.is_null):
        return natural(values)
    try:
        inferred = natural(values)
    except CONVERSION_ERRORS:
        pass
    else:
        # Python has one kind of float, so rounding it to a narrower one is the only way to write that.
        narrows = pa.types.is_floating(inferred.type) and pa.types.is_floating(target)
        structured = pa.types.is_nested(target) or isinstance(target, pa.BaseExtensionType)
        if inferred.type == target or not (narrows or structured):
            return inferred
        if narrows and pa.types.is_float16(target):
            # Older releases of pyarrow make these only of NumPy's.
            with np.errstate(over="ignore"):
                halves = inferred.to_numpy(zero_copy_only=False).astype(np.float16)
            array = pa.array(halves, mask=inferred.is_null().to_numpy(zero_copy_only=False))
            check_kept(values, array)
            return array
    if isinstance(target, pa.FixedShapeTensorType):
        if odd := {np.shape(value) for value in values if np.ndim(value) > 1} - {tuple(target.shape)}:
            raise ValueError(f"a value has the shape {odd.pop()}")
        values = [None if value is None else np.ravel(value) for value in values]
    array = pa.array(values, target)
    check_kept(values, array)
    return array


def check_kept(values: Any, array: pa.Array | pa.ChunkedArray, *, are_keys_exact: bool = False) -> None:
    """Raises unless the array has these values. Unless `are_keys_exact`, a dict may have gained nulls."""

    def is_same(given: Any, kept: Any) -> bool:
        if isinstance(given, np.ndarray) and given.dtype.kind in "mM":
            given = pa.array(given.reshape(-1)).to_pylist()
        elif isinstance(given, (np.datetime64, np.timedelta64)):
            given = pa.array(np.array([given]))[0].as_py()
        elif isinstance(given, (np.ndarray, np.generic)):
            given = given.tolist()
        elif isinstance(given, pa.Scalar):
            given = given.as_py()
        if isinstance(given, float) and isinstance(kept, (float, np.float16)):
            return math.isfinite(given) == math.isfinite(kept)
        if isinstance(given, Mapping) and isinstance(kept, dict):
            has_keys = given.keys() == kept.keys() if are_keys_exact else given.keys() <= kept.keys()
            return has_keys and all(is_same(given[key], kept[key]) for key in given)
        if isinstance(kept, (list, tuple)):
            given = list(given.items()) if isinstance(given, Mapping) else given
            return is_column(given) and len(given) == len(kept) and all(map(is_same, given, kept))
        return bool(given == kept)

    for given, kept in zip(values, array.to_pylist(), strict=True):
        if not is_same(given, kept):
            raise ValueError(f"{given!r:.60} would become {kept!r:.60}")
