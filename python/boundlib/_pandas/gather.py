"""Copying a scan's numbers into their final arrays as they arrive, so that they are never in memory twice."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from boundlib._stream import Stream


def _dtype(kind: pa.DataType) -> Any:
    """The NumPy dtype that pandas gives this type, if it has one."""
    if pa.types.is_timestamp(kind):
        return None if kind.tz else np.dtype(f"datetime64[{kind.unit}]")
    return np.dtype(kind.to_pandas_dtype()) if pa.types.is_integer(kind) or kind == pa.float64() else None


def _detached(column: pa.Array) -> pa.Array:
    """A copy. A batch's columns share their memory, so one that is kept would keep the others."""
    if not pa.types.is_dictionary(column.type):
        return column if pa.types.is_nested(column.type) else pa.concat_arrays([column])
    keys = pa.concat_arrays([column.indices])
    return pa.DictionaryArray.from_arrays(keys, column.dictionary, ordered=column.type.ordered, safe=False)


def gather(stream: Stream, count: int, names: list[str]) -> tuple[pa.Table, dict[str, Any]]:
    """Those of these columns that NumPy can hold, as arrays; and the table, with mere nulls in their place.

    The stream has `count` rows, and no two columns of one name.
    """
    schema = stream.schema
    dtypes = {name: dtype for name in names if (dtype := _dtype(schema.field(name).type)) is not None}
    arrays = {name: np.empty(count, dtype) for name, dtype in dtypes.items()}
    chunks: dict[str, list[pa.Array]] = {name: [] for name in schema.names}
    start = 0
    for batch in stream:
        for (name, kept), column in zip(chunks.items(), batch.columns, strict=True):
            if name in arrays and column.null_count and arrays[name].dtype.kind in "iu":
                # Integers have no null, so this column's dtype depends on all its values.
                kept.append(pa.array(arrays.pop(name)[:start]))
            if name in arrays:
                arrays[name][start : start + len(batch)] = column.to_numpy(zero_copy_only=False)
            else:
                kept.append(_detached(column) if arrays else column)
        start += len(batch)
    if start != count:
        raise AssertionError(f"a scan of {count} rows gave {start}")
    nothing = pa.Array.from_buffers(pa.null(), count, [None])
    fields = [
        field.with_type(pa.null()).with_nullable(True) if field.name in arrays else field for field in schema
    ]
    columns = [nothing if f.name in arrays else pa.chunked_array(chunks[f.name], f.type) for f in schema]
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, schema.metadata)), arrays
