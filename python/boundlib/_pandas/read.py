"""A table, or some of its rows, as a frame or a Series."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from boundlib import _native, _rows, _where
from boundlib._errors import InvalidError
from boundlib._pandas import columns, labels, literals, metadata
from boundlib._pandas.gather import gather
from boundlib._pandas.metadata import NOTE
from boundlib._stream import Progress
from boundlib._values import CONVERSION_ERRORS

# Given one of these options of `pyarrow.Table.to_pandas`, pyarrow chooses the dtypes of text and objects.
_DTYPE_OPTIONS = {
    "categories",
    "date_as_object",
    "maps_as_pydicts",
    "strings_to_categorical",
    "timestamp_as_object",
}
# pandas warns of a frame with more blocks of NumPy values than this.
_BLOCKS_MAX = 100
# Below this, holding the numbers twice costs less than making a block for each column.
_GATHERED_ROWS_MIN = 100_000


def read(
    snapshot: _native.TableSnapshot,
    names: list[str] | None,
    where: Any,
    rows: Any,
    progress: Progress,
    options: dict[str, Any],
) -> Any:
    """A Series if the table was written from one and is read with all its columns."""
    schema, described = snapshot.schema, metadata.of(snapshot.schema)
    wanted = None if names is None else metadata.with_index(schema, names)
    is_numbered = not metadata.index_fields(schema, described)
    numbers: Any = range(len(snapshot))
    ready: dict[str, Any] = {}
    if rows is not None:
        if where is not None:
            raise InvalidError("give where= or rows=, not both")
        numbers = _rows.resolved(rows, snapshot)
        table = _take(snapshot, numbers, wanted, progress)
    elif where is not None and is_numbered:
        table, numbers = _matching(snapshot, wanted, where, progress)
    else:
        stream = _where.scan(snapshot, wanted, where, numbers, progress)
        if (
            where is None
            and not options
            and len(numbers) >= _GATHERED_ROWS_MIN
            and _are_few(stream.schema.names)
        ):
            entries = metadata.entries(described)
            plain = [name for name in stream.schema.names if not metadata.dtype_note(entries.get(name, {}))]
            table, ready = gather(stream, len(numbers), plain)
        else:
            table = stream.to_table()
    if not len(table):
        # A scan that finds no rows brings no categories.
        table = pa.Table.from_batches(snapshot.take(b"", wanted))
    if options.pop("labels", False):
        table = _with_labels(table)
    frame = to_frame(
        table, row_labels(described, numbers, len(snapshot)) if is_numbered else None, options, ready
    )
    kind = None if options.get("ignore_metadata") else described.get(NOTE, {}).get("series")
    if kind is None or names is not None or frame.shape[1] != 1:
        return frame
    series = frame.iloc[:, 0]
    series.name = None if kind == "unnamed" and series.name == 0 else series.name
    return series


def _are_few(names: list[str]) -> bool:
    """Whether each of these columns can be a block of its own, found by its name."""
    return 0 < len(set(names)) == len(names) <= _BLOCKS_MAX


def _matching(
    snapshot: _native.TableSnapshot, names: list[str] | None, where: Any, progress: Progress
) -> tuple[pa.Table, Any]:
    """The rows that a filter keeps, and their numbers."""
    table, numbers = _where.numbered(snapshot, names, where, range(len(snapshot)), progress)
    if len(numbers) and numbers[-1] - numbers[0] + 1 == len(numbers):
        numbers = range(numbers[0], numbers[-1] + 1)
    return table, numbers


def _take(snapshot: _native.TableSnapshot, numbers: Any, names: list[str] | None, progress: Progress) -> Any:
    if isinstance(numbers, range) and numbers.step == 1:
        return _where.scan(snapshot, names, None, numbers, progress).to_table()
    return pa.Table.from_batches(snapshot.take(_rows.numbers(numbers, snapshot), names))


def _with_labels(table: pa.Table) -> pa.Table:
    """Value labels in place of codes, as categories."""
    batches = table.to_batches() or [pa.RecordBatch.from_pylist([], table.schema)]
    return pa.Table.from_batches([_native.with_labels(batch) for batch in batches])


def row_labels(described: dict[str, Any], numbers: Any, count: int) -> pd.Index:
    """The labels of these rows of a table of `count` rows that has no index among its columns."""
    every = metadata.numbering(described, count)
    if isinstance(numbers, range):
        start, step = every.start + numbers.start * every.step, numbers.step * every.step
        return pd.RangeIndex(start, start + len(numbers) * step, step)
    return pd.Index(numbers if every == range(count) else every.start + numbers * every.step, np.int64)


def to_frame(
    table: pa.Table, index: pd.Index | None, options: dict[str, Any], ready: dict[str, Any] | None = None
) -> pd.DataFrame:
    """`index` is for a table with none among its columns. `options` are pyarrow's.

    `ready` has the values of the columns that are converted already.
    """
    described = {} if options.get("ignore_metadata") else metadata.of(table.schema)
    entries, note = metadata.entries(described), described.get(NOTE, {})
    schema, table = table.schema, table.replace_schema_metadata()
    if levels := metadata.index_fields(schema, described):
        index = _index(table.select(levels), entries, note, options, ready or {})
        table = table.drop_columns(levels)
    names = table.column_names
    frame = _values(table, entries, options, ready or {})
    frame.index = frame.index if index is None else index
    frame.columns = _column_labels(names, schema, described)
    frame.attrs = literals.decode(note["attrs"]) if "attrs" in note else described.get("attributes") or {}
    if note.get("has_unique_labels") and frame.index.is_unique and frame.columns.is_unique:
        frame.flags.allows_duplicate_labels = False
    return frame


def _values(
    table: pa.Table, entries: dict[str, Any], options: dict[str, Any], ready: dict[str, Any]
) -> pd.DataFrame:
    """The columns with their dtypes. pyarrow converts together all those that it gets right."""
    mapper, has_own_dtypes = options.get("types_mapper"), not _DTYPE_OPTIONS.isdisjoint(options)
    decoded = {}
    for position, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        dtype = metadata.dtype_note(entries[name]) if name in entries else {}
        if has_own_dtypes and dtype.get("kind") in ("object", "string"):
            dtype = {}
        if name in ready:
            decoded[position] = columns.as_series(ready[name])
        elif (mapper is None or mapper(column.type) is None) and columns.needs_decoding(column, dtype):
            decoded[position] = columns.as_series(columns.decode(column, dtype))
    plain = table.select([position for position in range(table.num_columns) if position not in decoded])
    frame = plain.to_pandas(**options) if plain.num_columns else pd.DataFrame(index=range(len(table)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.PerformanceWarning)
        for position, series in decoded.items():
            frame.insert(position, table.field(position).name, series, allow_duplicates=True)
    return (
        frame.copy() if sum(series.dtype == "object" for series in decoded.values()) > _BLOCKS_MAX else frame
    )


def _index(
    table: pa.Table,
    entries: dict[str, Any],
    note: dict[str, Any],
    options: dict[str, Any],
    ready: dict[str, Any],
) -> Any:
    values = _values(table, entries, {"types_mapper": options.get("types_mapper")}, ready)
    levels, notes = [], [entries.get(name, {}).get(NOTE, {}) for name in table.column_names]
    for (name, series), each in zip(values.items(), notes, strict=True):
        label = literals.decode(each["label"]) if "label" in each else entries.get(name, {}).get("name")
        levels.append(columns.as_index(series.array).rename(label))
    if len(levels) == 1 and not note.get("is_multi"):
        return columns.with_frequency(levels[0], notes[0])
    index = pd.MultiIndex.from_arrays(levels)
    return index.set_levels(list(map(columns.with_frequency, index.levels, notes)), verify_integrity=False)


def _column_labels(names: list[str], schema: pa.Schema, described: dict[str, Any]) -> pd.Index:
    entries, note = metadata.entries(described), described.get(NOTE, {}).get("labels")
    if note is not None:
        notes = [entries.get(name, {}).get(NOTE, {}) for name in names]
        if note["are_text"]:
            return labels.decode(note, names)
        if all("label" in each for each in notes):
            return labels.decode(note, [each["label"] for each in notes])
    elif described.get("column_indexes"):
        # Written by pyarrow, which parses the labels from the names, and fails for some dtypes.
        try:
            blank = pa.schema([(name, pa.int8()) for name in schema.names], schema.metadata).empty_table()
            return blank.to_pandas(types_mapper={pa.int8(): pd.Int8Dtype()}.get).columns
        except (*CONVERSION_ERRORS, SyntaxError, KeyError):
            pass
    return pd.Index(names)
