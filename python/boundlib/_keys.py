"""The ways to give keys."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from boundlib import _changes, _native, _rows, _values
from boundlib._errors import InvalidError, InvalidTypeError, SchemaError
from boundlib._optional import is_instance


def as_batch(keys: Any, snapshot: _native.TableSnapshot, by: list[str] | None) -> pa.RecordBatch:
    """A column for each of `by`, or of the table's key, from values, tuples, or a table that has them."""
    names, schema = snapshot.key_names(by), snapshot.schema
    if _is_table(keys):
        batch = _changes.for_update(keys, schema)
        if absent := [name for name in names if name not in batch.schema.names]:
            raise SchemaError(f'the keys lack the column "{absent[0]}"; add it')
        return batch.select(names)
    if isinstance(keys, (str, bytes)) or not isinstance(keys, Iterable):
        raise InvalidTypeError(f"keys are a list or an array, not {keys!r:.60}; get() takes one key")
    keys = keys if hasattr(keys, "__getitem__") else list(keys)
    if len(names) == 1 and not isinstance(next(iter(keys), None), tuple):
        columns = [keys]
    else:
        tuples = [key if isinstance(key, (tuple, list)) else (key,) for key in keys]
        if odd := [key for key in tuples if len(key) != len(names)]:
            raise InvalidError(f"a key is a tuple with a value for each of {names}, not {odd[0]!r:.60}")
        columns = [[key[position] for key in tuples] for position in range(len(names))]
    return _changes.in_one_piece(_values.from_columns(dict(zip(names, columns, strict=True)), schema))


def _is_table(keys: Any) -> bool:
    frames = (is_instance(keys, package, "DataFrame") for package in ("pandas", "polars"))
    return isinstance(keys, (Mapping, pa.Table, pa.RecordBatch)) or any(frames)


def get_many(snapshot: _native.TableSnapshot, keys: Any, columns: Any, by: Any, missing: str) -> pa.Table:
    by = _rows.optional_names(by)
    batch = as_batch(keys, snapshot, by)
    return pa.Table.from_batches(snapshot.get_many(by, batch, _rows.optional_names(columns), missing))


def get(snapshot: _native.TableSnapshot, key: Any, columns: Any, by: Any) -> dict[str, Any] | None:
    """`Table.get` for whatever the extension did not convert itself."""
    by = _rows.optional_names(by)
    return snapshot.get(by, as_batch([key], snapshot, by), _rows.optional_names(columns))
