"""New values for some of a table's columns. In a dict, a scalar stands for that value in every row."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from boundlib import _rows, _sources, _values
from boundlib._errors import InvalidTypeError, LimitError, SchemaError
from boundlib._stream import Stream
from boundlib._where import is_expression

# Scalars are repeated for about this much at a time, whatever the table's length.
_REPEATED_BYTES = 8 << 20


def for_update(values: Any, target: pa.Schema, count: int | None = None) -> pa.RecordBatch:
    """A row of values for each of `count` rows, or one row for all if there are only scalars."""
    if isinstance(values, pa.RecordBatch):
        batch = values
    elif not isinstance(values, Mapping):
        batch = in_one_piece(_sources.as_stream(values, target, whole=False))
    else:
        columns, scalars = _converted(values, target)
        if not columns.num_columns:
            return in_one_piece(scalars)
        batch = in_one_piece(_joined(columns, scalars, list(values), len(columns)))
    if count not in (None, len(batch)):
        raise SchemaError(f"there are {count} rows to update, but values for {len(batch)}")
    return batch


def for_new_columns(data: Any, count: int) -> Stream:
    """The columns to add to a table of `count` rows."""
    if not isinstance(data, Mapping):
        return _sources.as_stream(data, pa.schema([]), whole=False)
    columns, scalars = _converted(data, pa.schema([]))
    return _joined(columns, scalars, list(data), len(columns) if columns.num_columns else count)


def _converted(values: Mapping[str, Any], target: pa.Schema) -> tuple[pa.Table, pa.Table]:
    """Those that are whole columns, and the scalars as one row."""
    columns, scalars = {}, {}
    for name, value in zip(_rows.names(values), values.values(), strict=True):
        if is_expression(value):
            raise InvalidTypeError(
                f'column "{name}" is given an expression, which only update() takes; pass computed values'
            )
        kind = _values.type_in(target, name)
        if _values.is_one_value(value, kind):
            scalars[name] = _values.one_value(name, value, kind)
        else:
            columns[name] = value
    return _values.from_columns(columns, target), _values.from_columns(scalars, target)


def _joined(columns: pa.Table, scalars: pa.Table, names: list[str], count: int) -> Stream:
    if not scalars.num_columns:
        return _sources.as_stream(columns)
    fields = {field.name: field for field in [*columns.schema, *scalars.schema]}
    schema = _sources.checked(pa.schema([fields[name] for name in names]))
    step = max(1, min(count, _REPEATED_BYTES // max(1, scalars.nbytes)))
    repeated = scalars.take(np.zeros(step, np.int64))

    def batches() -> Iterator[pa.RecordBatch]:
        for start in range(0, count, step):
            rows = min(step, count - start)
            parts = (columns.slice(start, rows), repeated.slice(0, rows))
            arrays = {name: part[name] for part in parts for name in part.column_names}
            yield from pa.table([arrays[name] for name in names], schema=schema).to_batches()

    return Stream(schema, batches(), count)


def in_one_piece(rows: Stream | pa.Table) -> pa.RecordBatch:
    stream = _sources.as_stream(rows)
    batches = stream.to_table().combine_chunks().to_batches()
    if len(batches) > 1:
        raise LimitError("a column of new values is over 2 GiB; update in parts, inside one transaction()")
    return batches[0] if batches else pa.RecordBatch.from_pylist([], stream.schema)
