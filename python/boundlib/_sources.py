"""Everything that can be written, as a stream of batches."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from boundlib import _native, _pandas, _values
from boundlib._errors import InvalidTypeError, SchemaError
from boundlib._optional import is_instance
from boundlib._stream import Stream

_ROWS_PER_BATCH = 16_384
_DUCKDB_ROWS_PER_BATCH = 131_072


def as_stream(data: Any, target: pa.Schema | None = None, *, whole: bool = True) -> Stream:
    """`target` is the schema that the data is headed for, and `whole` says that it has all its columns."""
    if isinstance(data, Stream):
        return data
    if isinstance(data, pa.RecordBatch):
        return Stream(data.schema, [data], len(data))
    if isinstance(data, _native.Table):
        snapshot = data._snapshot()
        return Stream(snapshot.schema, snapshot.scan(None, 0, len(snapshot)), len(snapshot))
    if (table := _in_memory(data, target, whole)) is not None:
        return Stream(checked(table.schema), _batches(table), len(table))
    if is_instance(data, "polars", "LazyFrame"):
        from boundlib import _polars

        return _polars.stream(data)
    if (reader := _reader(data)) is not None:
        return Stream(reader.schema, reader)
    if isinstance(data, Iterable) and not isinstance(data, (str, bytes, bytearray, memoryview, np.ndarray)):
        return _from_pieces(iter(data), target, whole)
    raise InvalidTypeError(
        f"can't make a table of {type(data).__name__}; give a data frame, Arrow data, a dict of columns or "
        "a list of row dicts (import_file reads files, and write_blob stores bytes)"
    )


def _batches(table: pa.Table) -> list[pa.RecordBatch]:
    if len(table) or not all(column.num_chunks for column in table.columns):
        return list(table.to_batches())
    # No rows, but perhaps categories.
    return [pa.RecordBatch.from_arrays([column.chunk(0) for column in table.columns], schema=table.schema)]


def checked(schema: pa.Schema) -> pa.Schema:
    """Refuses a name with a NUL character, at which Arrow's C interface would end it."""
    if "\0" in "".join(schema.names):
        name = next(name for name in schema.names if "\0" in name)
        raise SchemaError(f"the name of column {name!r:.60} has a NUL character; rename it")
    return schema


def _in_memory(data: Any, target: pa.Schema | None, whole: bool) -> pa.Table | None:
    if isinstance(data, pa.Table):
        return data
    if isinstance(data, Mapping):
        return _values.from_columns(data, target)
    if isinstance(data, (list, tuple)) and data and isinstance(data[0], Mapping):
        return _values.from_rows(data, target, whole=whole)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _values.from_columns({name: data[name] for name in data.dtype.names}, target)
    if _pandas.is_pandas(data):
        from boundlib._pandas import write

        return write.to_arrow(data, target, whole)
    if is_instance(data, "polars", "DataFrame") or is_instance(data, "polars", "Series"):
        from boundlib import _polars

        return _polars.to_arrow(data)
    return None


def _reader(data: Any) -> pa.RecordBatchReader | None:
    if isinstance(data, pa.RecordBatchReader):
        return data
    if is_instance(data, "duckdb", "DuckDBPyRelation") and hasattr(data, "to_arrow_reader"):
        return data.to_arrow_reader(_DUCKDB_ROWS_PER_BATCH)
    if is_instance(data, "pyarrow.dataset", "Dataset"):
        return data.scanner().to_reader()
    if is_instance(data, "pyarrow.dataset", "Scanner"):
        return data.to_reader()
    if isinstance(data, (pa.Array, pa.ChunkedArray)) and not pa.types.is_struct(data.type):
        raise InvalidTypeError('an array is a column, not a table; give it a name, as in {"name": array}')
    if hasattr(data, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(data)
    if hasattr(data, "__arrow_c_array__"):
        batch = pa.record_batch(data)
        return pa.RecordBatchReader.from_batches(batch.schema, [batch])
    return None


def _from_pieces(pieces: Iterator[Any], target: pa.Schema | None, whole: bool) -> Stream:
    """An iterator of batches, of frames or of row dicts. Its first piece settles the types."""
    head = list(itertools.islice(pieces, 1))
    if not head:
        if target is None:
            raise SchemaError("there are no rows to take the columns from; give schema=")
        return Stream(target, [], 0)
    pieces = itertools.chain(head, pieces)
    if isinstance(head[0], Mapping):
        rows = pieces
        pieces = iter(lambda: list(itertools.islice(rows, _ROWS_PER_BATCH)), [])
    elif isinstance(head[0], (list, tuple)) and head[0] and not isinstance(head[0][0], Mapping):
        raise InvalidTypeError("rows must be dicts, so that their values have names")
    first = as_stream(next(pieces), target, whole=whole)
    schema = first.schema
    rest = (as_stream(piece, schema if target is None else target, whole=whole) for piece in pieces)
    return Stream(schema, itertools.chain(first, itertools.chain.from_iterable(rest)))
