"""A table in a library."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa

from boundlib import (
    _changes,
    _display,
    _found,
    _keys,
    _native,
    _pandas,
    _reads,
    _rows,
    _sources,
    _values,
    _where,
)
from boundlib._duckdb import NoticingDuckDB
from boundlib._errors import InvalidTypeError
from boundlib._optional import require
from boundlib._pandas import metadata as pandas_metadata
from boundlib._stream import Progress, reporter

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd
    import polars as pl
    import pyarrow.dataset as ds
    from numpy.typing import NDArray

Columns: TypeAlias = str | Iterable[str] | None
Rows: TypeAlias = Any
"""A list, a NumPy, Arrow or torch array of row numbers, a Boolean mask, a range or a slice.
A pandas Index, or a Series that is a mask, goes by its labels."""
Expression: TypeAlias = Any
"""SQL text, such as `"total < 0 and state = 'NY'"`, or an expression of PyArrow or Polars."""

_COUNTS = ("updated", "appended", "ignored")


class Table(_native.Table):
    """A table in a library, from `lib[name]`. It follows the library's changes, and keeps it open.

    `table[7]` is one row as a dict, `table[10:20]` is a `pyarrow.Table`, and `table["total"]` is a
    column. Rows are numbered as in a list: deleting one moves the later ones up.
    """

    __module__ = "boundlib"
    __slots__ = ("__weakref__",)

    @property
    def columns(self) -> list[str]:
        """The columns' names."""
        return list(self.schema.names)

    @property
    def label(self) -> str | None:
        """The table's description."""
        return _display.label(self.schema)

    @property
    def key(self) -> list[str] | None:
        """The columns of the table's key, if it has one."""
        return next((index["columns"] for index in self.indexes if index["key"]), None)

    @property
    def indexes(self) -> list[dict[str, Any]]:
        """For each index its "columns", whether it is "unique" and the "key", and its "size_bytes"."""
        names = ("columns", "unique", "key", "size_bytes")
        return [dict(zip(names, index, strict=True)) for index in self._snapshot().indexes()]

    def info(self) -> dict[str, Any]:
        """The table's rows, columns, size, layout and compression."""
        return self.library.info(self.name)

    def take(self, rows: Rows, columns: Columns = None) -> pa.Table:
        """These rows, in the order asked, fetched together. Rows may repeat."""
        snapshot = _found.snapshot_for(rows, self)
        numbers = _rows.numbers(_pandas.by_number(rows, snapshot), snapshot)
        names = _rows.optional_names(columns)
        return self._renumbered(pa.Table.from_batches(snapshot.take(numbers, names)), snapshot, names)

    def get_many(
        self,
        keys: Any,
        columns: Columns = None,
        *,
        by: Columns = None,
        missing: Literal["error", "ignore", "null"] = "error",
    ) -> pa.Table:
        """The rows with these keys, in the order asked, fetched together.

        `keys` is a list or an array; for a key of several columns, a list of tuples or a frame. `by` names
        other columns to go by, and gives all the rows that match each value.
        """
        snapshot, names = self._snapshot(), _rows.optional_names(columns)
        return self._renumbered(_keys.get_many(snapshot, keys, names, by, missing), snapshot, names)

    def scan(
        self,
        columns: Columns = None,
        where: Expression = None,
        start: int = 0,
        stop: int | None = None,
        *,
        progress: Progress = None,
    ) -> pa.RecordBatchReader:
        """Stream rows `start` to `stop` of the table as it is now, in bounded memory."""
        snapshot, names = self._snapshot(), _rows.optional_names(columns)
        rows = _rows.span(slice(start, stop), snapshot)
        stream = _where.scan(snapshot, names, where, rows, progress)
        return _reads.noting(
            self, snapshot, stream, names, is_head=where is None and not rows.start
        ).to_reader()

    def count(self, where: Expression = None) -> int:
        """The number of rows that match."""
        return _where.count(self._snapshot(), where)

    def explain(self, where: Expression = None, columns: Columns = None) -> dict[str, Any]:
        """What a read would do: the index that it uses, and the rows and pages that it reads, of how many."""
        return _where.explain(self._snapshot(), _rows.optional_names(columns), where)

    def head(self, rows: int = 5, where: Expression = None) -> pa.Table:
        """The first rows, or the first that match."""
        if where is not None:
            snapshot = self._snapshot()
            count = rows if rows >= 0 else max(0, _where.count(snapshot, where) + rows)
            return self._renumbered(_where.first(snapshot, None, where, count), snapshot)
        return self._slice(slice(rows))

    def tail(self, rows: int = 5, where: Expression = None) -> pa.Table:
        """The last rows, or the last that match."""
        if where is not None:
            snapshot = self._snapshot()
            numbers = _where.row_numbers(snapshot, where)[slice(-rows, None) if rows else slice(0)]
            return self._renumbered(pa.Table.from_batches(snapshot.take(numbers.tobytes(), None)), snapshot)
        return self._slice(slice(-rows, None) if rows else slice(0))

    def where(self, condition: Expression, *, progress: Progress = None) -> NDArray[np.int64]:
        """The numbers of the rows that match. A delete makes them stale."""
        snapshot = self._snapshot()
        return _found.traced(_where.row_numbers(snapshot, condition, progress), self, snapshot)

    def to_arrow(
        self, columns: Columns = None, where: Expression = None, *, progress: Progress = None
    ) -> pa.Table:
        """Read the table into memory."""
        snapshot, names = self._snapshot(), _rows.optional_names(columns)
        data = _where.scan(snapshot, names, where, range(len(snapshot)), progress).to_table()
        if where is not None:
            return self._renumbered(data, snapshot, names)
        _reads.note_labelled(self, snapshot)
        return data

    def to_pandas(
        self,
        columns: Columns = None,
        where: Expression = None,
        *,
        rows: Rows = None,
        progress: Progress = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Read the table, or just these `rows` of it, into pandas. Every row keeps its label.

        What was stored as a Series comes back as one. `labels=True` gives value labels in place of codes,
        as categories. Other `options` go to `pyarrow.Table.to_pandas`.
        """
        require("pandas", "pandas")
        from boundlib._pandas import read

        snapshot = _found.snapshot_for(rows, self)
        rows = _pandas.by_number(rows, snapshot)
        frame = read.read(snapshot, _rows.optional_names(columns), where, rows, progress, options)
        _reads.note_labelled(self, snapshot)
        if not pandas_metadata.index_fields(snapshot.schema):
            _found.remember_index(frame.index, self, snapshot)
        return frame

    def to_polars(
        self, columns: Columns = None, where: Expression = None, *, progress: Progress = None
    ) -> pl.DataFrame:
        """Read the table into Polars."""
        from boundlib import _polars

        return _polars.from_arrow(self.to_arrow(columns, where, progress=progress))

    def lazy(self) -> pl.LazyFrame:
        """The table as it is now, for queries that read only the columns and rows they need."""
        from boundlib import _lazy

        return _lazy.lazy(self._snapshot())

    def to_dataset(self) -> ds.Dataset:
        """The table as it is now, as a PyArrow dataset that reads only the columns and rows asked for."""
        from boundlib._dataset import Dataset

        return Dataset(self._snapshot())

    def to_dask(
        self, columns: Columns = None, where: Expression = None, *, partition_rows: int | None = None
    ) -> dd.DataFrame:
        """The table as it is now, as a Dask frame. Workers must see the file at the same path."""
        from boundlib import dask

        _reads.note_labelled(self, self._snapshot())
        return dask.read(self, columns, where, partition_rows=partition_rows)

    def update(self, rows: Rows | Expression, values: Any) -> None:
        """Set some columns of these rows. `values` has a row for each; in a dict, a scalar goes to all.

        An expression in a dict, such as `pc.field("total") * 2`, is computed from each row as it was.
        If a row is named twice, its last value wins.
        """
        if isinstance(values, Mapping) and any(map(_where.is_expression, values.values())):
            with self.library.transaction():
                return _found.change_unmoved(rows, self, lambda: self._update_computed(rows, values))
        if _needs_finding(rows):
            with self.library.transaction():
                return self.update(self._matching(rows), values)
        numbers = _rows.numbers(rows, self)
        batch = _changes.for_update(values, self._schema_for(values), len(numbers) // _rows.NUMBER_BYTES)
        _found.change_unmoved(rows, self, lambda: self._update(numbers, batch))

    def update_by(
        self, keys: str | Iterable[str], values: Any, missing: Literal["error", "ignore", "append"] = "error"
    ) -> dict[str, int]:
        """Set the other columns of `values` in the rows whose `keys` match, found by an index or a scan.

        `missing` says what to do with a key that is not in the table. A key that appears twice in
        `values`, or in the table, is an error. Returns the counts "updated", "appended" and "ignored".
        """
        counts = self._update_by(_rows.names(keys), values, missing)
        return dict(zip(_COUNTS, counts, strict=True))

    def upsert(self, changes: Any, *, progress: Progress = None) -> dict[str, int]:
        """Change the rows whose keys the table has, and add the others, all or none. Returns the counts.

        `changes` is anything that `append` takes. It may leave out columns if it adds no row.
        """
        schema = self._schema_for(changes)
        changes = _changes.for_update(changes, schema) if isinstance(changes, Mapping) else changes
        stream = _sources.as_stream(changes, schema, whole=False).reporting(progress, self.name)
        return dict(zip(_COUNTS, self._upsert(stream), strict=True))

    def create_index(
        self, columns: str | Iterable[str], *, unique: bool = False, progress: Progress = None
    ) -> None:
        """Index these columns, for lookups and filters. The first unique index becomes the table's key."""
        with reporter(progress, self.name, len(self)) as report:
            self._create_index(_rows.names(columns), bool(unique), report)

    def drop_index(self, columns: str | Iterable[str]) -> None:
        """Remove the index on these columns, which may be the key."""
        self._drop_index(_rows.names(columns))

    def delete(self, rows: Rows | Expression) -> int:
        """Remove these rows, and return how many there were. Later rows move up."""
        if not _needs_finding(rows):
            return _found.change_unmoved(rows, self, lambda: self._delete(_rows.numbers(rows, self)))
        with self.library.transaction():
            if _where.is_condition(rows):
                rows = _where.condition(self._snapshot(), rows)
                if rows.is_whole:
                    return self._delete_where(rows.for_core)
            rows = self._matching(rows)
            if isinstance(rows, range) and rows and rows.step == 1:
                return self._delete_range(rows.start, rows.stop)
            return self.delete(rows)

    def add_columns(self, data: Any, *, progress: Progress = None) -> None:
        """Add columns with a value for each row; in a dict, a scalar goes to all. Nothing is rewritten."""
        with self.library._bulk_transaction(self.name):
            stream = _changes.for_new_columns(_pandas.in_row_order(data, self._snapshot()), len(self))
            self._add_columns(stream.reporting(progress, self.name))
            self._set_pandas_metadata(pandas_metadata.after_adding(self.schema, stream.schema))

    def cast_columns(self, types: Mapping[str, pa.DataType | str]) -> None:
        """Give columns other types, as `{name: type}`. It fails if a value would change.

        Only those columns are written.
        """
        try:
            schema = _sources.checked(pa.schema(list(types.items())))
        except (AttributeError, TypeError, ValueError) as error:
            raise InvalidTypeError(f'give types by name, as in {{"qty": pa.float64()}}: {error}') from None
        with self.library.transaction():
            self._cast_columns(schema)
            self._set_pandas_metadata(pandas_metadata.after_casting(self.schema, schema.names))

    def drop_columns(self, columns: str | Iterable[str]) -> None:
        """Remove columns."""
        names = _rows.names(columns)
        with self.library.transaction():
            self._drop_columns(names)
            self._set_pandas_metadata(pandas_metadata.after_renaming(self.schema, dict.fromkeys(names)))

    def rename_columns(self, names: Mapping[str, str]) -> None:
        """Rename columns, given as `{old: new}`."""
        with self.library.transaction():
            self._rename_columns(list(zip(_rows.names(names), _rows.names(names.values()), strict=True)))
            self._set_pandas_metadata(pandas_metadata.after_renaming(self.schema, names))

    def set_metadata(
        self,
        metadata: Mapping[str, str | None] | None = None,
        /,
        *,
        columns: Mapping[str, Mapping[str, str | int | None]] | None = None,
        **entries: str | None,
    ) -> None:
        """Set entries of the table's metadata, such as `label`, and of its columns'. None removes one.

        >>> orders.set_metadata(label="Orders", columns={"total": {"label": "Total, EUR"}})
        """
        by_column = [(name, _as_text(changes)) for name, changes in (columns or {}).items()]
        self._set_metadata(_as_text({**(metadata or {}), **entries}), by_column)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Each row as a dict, by one scan."""
        snapshot = self._snapshot()
        return (row for batch in snapshot.scan(None, 0, len(snapshot)) for row in batch.to_pylist())

    def __contains__(self, column: object) -> bool:
        """Whether there is a column of this name."""
        return column in self.schema.names

    def __arrow_c_schema__(self) -> object:
        return self._engine_snapshot().schema.__arrow_c_schema__()

    @NoticingDuckDB
    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """A new scan at each call, so an engine can query the table any number of times."""
        return self._engine_snapshot().stream()

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.library._for_workers(self.name), self.name)

    def __repr__(self) -> str:
        return _display.table_text(self)

    def _repr_html_(self) -> str:
        return _display.table_html(self)

    def _select(self, key: Any) -> pa.Table | pa.ChunkedArray:
        """`table[key]` for every key but a row number, which the extension answers itself."""
        if isinstance(key, str):
            return self.to_arrow([key]).column(0)
        if isinstance(key, list) and key and isinstance(key[0], str):
            return self.to_arrow(key)
        if isinstance(key, slice) and key.step in (None, 1):
            return self._slice(key)
        if _where.is_expression(key):
            return self.to_arrow(where=key)
        return self.take(key)

    def _new_values(self, values: Any) -> pa.RecordBatch:
        return _changes.for_update(values, self._schema_for(values))

    def _schema_for(self, values: Any) -> pa.Schema:
        """The schema to convert new values for: the latest, if they may be rounded to one of its types."""
        schema = self.schema
        if not _values.may_be_rounded(values, schema):
            return schema
        with self.library.transaction():
            # Another writer may have removed the table, which an append then creates.
            return self.schema if self.name in self.library else schema

    def _renumbered(
        self, data: pa.Table, snapshot: _native.TableSnapshot, columns: list[str] | None = None
    ) -> pa.Table:
        _reads.note_renumbered(self, snapshot, len(data), columns)
        return data

    def _get(self, key: Any, columns: Columns, by: Columns) -> dict[str, Any] | None:
        return _keys.get(self._snapshot(), key, columns, by)

    def _slice(self, rows: slice) -> pa.Table:
        snapshot = self._snapshot()
        span = _rows.span(rows, snapshot)
        part = _where.scan(snapshot, None, None, span, None).to_table()
        numbered = pandas_metadata.with_numbers(part, span, len(snapshot))
        if numbered is part and span.start:
            return self._renumbered(part, snapshot)
        _reads.note_labelled(self, snapshot, span)
        return numbered

    def _append(self, data: Any, evolve: bool, progress: Progress) -> None:
        """`append` for whatever the extension did not convert itself."""
        schema = self._schema_for(data)
        target = _values.open_to_change(schema) if evolve else schema
        stream = _sources.as_stream(data, target).reporting(progress, self.name)
        self._describing(stream.schema, evolve, lambda: self._append_stream(stream, evolve))

    def _describing(self, appended: pa.Schema, evolve: bool, append: Callable[[], object]) -> None:
        """Makes an append, and keeps the "pandas" metadata true. Most appends leave it as it is."""

        def changed() -> str | None:
            return pandas_metadata.after_append(self.schema, len(self), appended, evolve=evolve)

        if changed() is None:
            append()
            return
        with self.library.transaction():
            metadata = changed()
            append()
            self._set_pandas_metadata(metadata)

    def _update_computed(self, rows: Rows | Expression, values: Mapping[str, Any]) -> None:
        rows = self._matching(rows) if _needs_finding(rows) else rows
        snapshot, numbers = self._snapshot(), _rows.numbers(rows, self)
        computed = {
            name: _where.computed(snapshot, value, numbers) if _where.is_expression(value) else value
            for name, value in values.items()
        }
        self.update(np.frombuffer(numbers, np.int64), computed)

    def _matching(self, rows: Rows | Expression) -> Rows:
        if _pandas.goes_by_label(rows):
            snapshot = self._snapshot()
            numbers = _pandas.by_number(rows, snapshot)
            _reads.check_labels(rows, numbers, self, snapshot)
            return numbers
        return _rows.span(rows, self) if isinstance(rows, slice) else self.where(rows)

    def _set_pandas_metadata(self, metadata: str | None) -> None:
        if metadata:
            self._set_metadata([("pandas", metadata)], [])


def _needs_finding(rows: Rows | Expression) -> bool:
    """Whether which rows these are depends on the table, so that finding them belongs to the change."""
    return _where.is_condition(rows) or isinstance(rows, slice) or _pandas.goes_by_label(rows)


def _as_text(entries: Mapping[str, str | int | None]) -> list[tuple[str, str | None]]:
    if not isinstance(entries, Mapping) or not all(
        isinstance(value, str | int | None) for value in entries.values()
    ):
        raise InvalidTypeError(
            f'metadata is a dict of text, such as {{"label": "Total"}}, not {entries!r:.60}'
        )
    return [(key, None if value is None else str(value)) for key, value in entries.items()]
