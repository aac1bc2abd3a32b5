"""DuckDB and SQLite."""

import json
import sqlite3
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import duckdb
import pyarrow as pa

from ..data import Rows
from ..harness import GIB, flush
from .base import Store
from .checks import opened


def _from_tuples(rows: list[Any], schema: pa.Schema) -> pa.Table:
    columns = zip(schema, zip(*rows, strict=True), strict=True)
    return pa.table({field.name: pa.array(values, field.type) for field, values in columns})


def _insert(schema: pa.Schema) -> str:
    return f"INSERT INTO t VALUES ({','.join('?' * len(schema))})"


class DuckDb(Store):
    """Rows are found by a join on the id, which is quicker for thousands than its index is."""

    def write(self, source: pa.RecordBatchReader) -> None:
        with duckdb.connect(self.path) as connection:
            connection.from_arrow(source).create("t")
        flush(self.path)

    def open(self, writable: bool = False) -> None:
        self._connection = duckdb.connect(self.path, read_only=not writable)

    def close(self) -> None:
        self._connection.close()

    def _among(self, rows: Rows) -> str:
        self._connection.register("wanted", pa.table({"id": rows}))
        return "id IN (SELECT id FROM wanted)"

    def take(self, rows: Rows) -> Any:
        query = f"SELECT * FROM t WHERE {self._among(rows)}"
        return self._connection.sql(query).to_arrow_table()

    def update(self, rows: Rows, new: pa.RecordBatch) -> None:
        query = f"UPDATE t SET {self.data.updated_column} = ? WHERE {self._among(rows)}"
        self._connection.execute(query, (new[self.data.updated_column][0].as_py(),)).fetchall()


def _sqlite_type(kind: pa.DataType) -> tuple[str, pa.DataType]:
    if pa.types.is_string(kind):
        return "TEXT", kind
    return ("REAL", kind) if pa.types.is_floating(kind) else ("INTEGER", pa.int64())


class Sqlite(Store):
    """WAL with full sync. Tuned: mmap, a 256 MiB cache, and reads inside one transaction."""

    opens_once = True
    _AMONG = "id IN (SELECT value FROM json_each(?))"

    def write(self, source: pa.RecordBatchReader) -> None:
        columns = [f"{field.name} {_sqlite_type(field.type)[0]}" for field in source.schema]
        columns[0] += " PRIMARY KEY"
        connection = sqlite3.connect(self.path)
        with connection:
            connection.execute(f"CREATE TABLE t ({', '.join(columns)})")
            for batch in source:
                connection.executemany(_insert(self.data.schema), self.single_rows(batch))
        # Only now, because a load through the WAL writes everything twice.
        connection.execute("PRAGMA journal_mode = WAL")
        connection.close()
        flush(self.path)

    def open(self, writable: bool = False) -> None:
        self._connection = sqlite3.connect(self.path, isolation_level=None)
        self._connection.execute("PRAGMA synchronous = FULL")
        if self.tuned:
            self._connection.execute(f"PRAGMA mmap_size = {64 * GIB}")
            self._connection.execute("PRAGMA cache_size = -262144")
            if not writable:
                self._connection.execute("BEGIN")

    def close(self) -> None:
        self._connection.close()

    def for_thread(self) -> AbstractContextManager[Store]:
        return opened(Sqlite(self.path, self.data, **self.settings))

    def take(self, rows: Rows) -> Any:
        query = f"SELECT * FROM t WHERE {self._AMONG}"
        return self._connection.execute(query, (json.dumps(rows.tolist()),)).fetchall()

    def row_reader(self) -> Callable[[int], Any]:
        execute = self._connection.cursor().execute
        return lambda n: execute("SELECT * FROM t WHERE id = ?", (n,)).fetchone()

    def update(self, rows: Rows, new: pa.RecordBatch) -> None:
        query = f"UPDATE t SET {self.data.updated_column} = ? WHERE {self._AMONG}"
        self._connection.execute(query, (new[self.data.updated_column][0].as_py(), json.dumps(rows.tolist())))

    def appender(self) -> Callable[[Any], object]:
        execute, query = self._connection.cursor().execute, _insert(self.data.schema)
        return lambda row: execute(query, row)

    def single_rows(self, batch: pa.RecordBatch) -> list[Any]:
        columns = [column.cast(_sqlite_type(column.type)[1]) for column in batch.columns]
        lists = [
            c.to_pylist() if c.null_count else c.to_numpy(zero_copy_only=False).tolist() for c in columns
        ]
        return list(zip(*lists, strict=True))

    def to_arrow(self, result: Any) -> pa.Table:
        return _from_tuples(result, self.data.schema)

    def rows_to_arrow(self, rows: list[Any]) -> pa.Table:
        return self.to_arrow(rows)
