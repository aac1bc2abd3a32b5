"""The real tables by their shuffled `key`: building an index, lookups, corrections and upserts."""

import itertools
import json
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import duckdb
import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import boundlib

from ..harness import GIB, Bench, Case, Target, evict, expect, flush, remove
from ..real import BATCH_ROWS, REAL_TABLES, loaded

MANY_KEYS = 10_000
WARM_KEYS = {"boundlib": 2000, "sqlite": 2000, "duckdb": 20, "lance": 20}
CORRECTIONS = {"boundlib": 100, "sqlite": 100, "duckdb": 5, "lance": 2}
CORRECTED = {"lineitem": "l_partkey", "flights": "dep_delay"}
GROWTH = 10
GROWN = f"boundlib-x{GROWTH}"

TARGETS = [
    Target("build", "Build the index: as fast as Lance", against=["lance"], speedup=1),
    Target("row-cold", "One row, cold, with the open: as fast as SQLite", against=["sqlite"], speedup=1),
    Target("row-warm", "One row, warm: 2x SQLite", against=["sqlite"], speedup=2),
    Target("many-cold", "10,000 keys, cold: 4x SQLite", against=["sqlite"], speedup=4),
    Target("correct", "Correct one value, durably: as fast as SQLite", against=["sqlite"], speedup=1),
    *(
        Target(work, f"1%, {work}: 2x the best peer", against=["sqlite", "duckdb", "lance"], speedup=2)
        for work in ("upsert", "upsert-every-column")
    ),
    *(
        Target(
            work,
            "Ten times the rows: a lookup takes a level more, at most 1.5x as long",
            subject=GROWN,
            against=["boundlib"],
            at_most=1.5,
        )
        for work in ("row-cold", "row-warm")
    ),
    Target("size", "Index: under 10 bytes a row", metric="per_row", at_most=10),
    Target("size", "Index in key order: next to nothing", subject="in-order", metric="per_row", at_most=0.25),
]


class Store(Protocol):
    """An open store with one table. Every change ends durable."""

    def __init__(self, path: Path, *, writable: bool = False) -> None: ...
    def load(self, table: pa.Table) -> None: ...
    def build_index(self) -> None: ...
    def drop_index(self) -> None: ...
    def n_of(self, key: int) -> int:
        """Fetches the whole row, and returns its column `n`."""

    def value_of(self, key: int, column: str) -> Any: ...
    def many(self, keys: list[int]) -> Any: ...
    def correct(self, key: int, column: str, value: int) -> None: ...
    def changes(self, table: pa.Table) -> Any:
        """The rows in the form that `upsert` takes, which is not timed."""

    def upsert(self, changes: Any) -> None: ...
    def close(self) -> None: ...


class Boundlib(Store):
    def __init__(self, path: Path, *, writable: bool = False) -> None:
        self.library = boundlib.open(path, "a" if writable else "r")
        if "t" in self.library:
            self.table = self.library["t"]

    def load(self, table: pa.Table | Iterator[pa.RecordBatch]) -> None:
        self.table = self.library.write("t", table)

    def build_index(self) -> None:
        self.table.create_index("key", unique=True)

    def drop_index(self) -> None:
        self.table.drop_index("key")

    def n_of(self, key: int) -> Any:
        return self.table.get(key)["n"]  # type: ignore[index]

    def value_of(self, key: int, column: str) -> Any:
        return self.table.get(key)[column]  # type: ignore[index]

    def many(self, keys: list[int]) -> Any:
        return self.table.get_many(keys)

    def correct(self, key: int, column: str, value: int) -> None:
        self.table.update_by("key", [{"key": key, column: value}])

    def changes(self, table: pa.Table) -> Any:
        return table

    def upsert(self, changes: Any) -> None:
        self.table.upsert(changes)

    def close(self) -> None:
        self.library.close()


def _tuples(rows: pa.Table | pa.RecordBatch) -> list[Any]:
    """SQLite gets decimals as floats, and dates and times as integers."""

    def plain(column: Any) -> list[Any]:
        if pa.types.is_decimal(column.type):
            column = column.cast(pa.float64())
        elif pa.types.is_temporal(column.type):
            column = column.cast(pa.int32() if column.type == pa.date32() else pa.int64())
        return list(column.to_pylist() if column.null_count else column.to_numpy(False).tolist())

    return list(zip(*map(plain, rows.columns), strict=True))


def _upsert_sql(names: list[str], source: str) -> str:
    settings = ", ".join(f'"{name}" = excluded."{name}"' for name in names if name != "key")
    return f"INSERT INTO t {source} ON CONFLICT (key) DO UPDATE SET {settings}"


class Sql(Store):
    """DuckDB finishes a statement only when its result is fetched."""

    connection: Any

    def build_index(self) -> None:
        self.connection.execute("CREATE UNIQUE INDEX by_key ON t (key)").fetchall()

    def drop_index(self) -> None:
        self.connection.execute("DROP INDEX by_key").fetchall()

    def n_of(self, key: int) -> Any:
        return self.connection.execute("SELECT * FROM t WHERE key = ?", (key,)).fetchall()[0][-2]

    def value_of(self, key: int, column: str) -> Any:
        return self.connection.execute(f"SELECT {column} FROM t WHERE key = ?", (key,)).fetchall()[0][0]

    def correct(self, key: int, column: str, value: int) -> None:
        self.connection.execute(f"UPDATE t SET {column} = ? WHERE key = ?", (value, key)).fetchall()

    def close(self) -> None:
        self.connection.close()


class Sqlite(Sql):
    """WAL with full sync, mmap, a 256 MiB cache, and reads inside one transaction."""

    def __init__(self, path: Path, *, writable: bool = False) -> None:
        self.connection = sqlite3.connect(path, isolation_level=None).cursor()
        for setting in ("synchronous = FULL", f"mmap_size = {64 * GIB}", "cache_size = -262144"):
            self.connection.execute(f"PRAGMA {setting}")
        if not writable:
            self.connection.execute("BEGIN")

    def load(self, table: pa.Table) -> None:
        self.connection.execute(f"CREATE TABLE t ({', '.join(table.column_names)})")
        self.connection.execute("BEGIN")
        for batch in table.to_batches():
            self.connection.executemany(
                f"INSERT INTO t VALUES ({','.join('?' * batch.num_columns)})", _tuples(batch)
            )
        self.connection.execute("COMMIT")
        self.connection.execute("PRAGMA journal_mode = WAL")

    def many(self, keys: list[int]) -> Any:
        query = "SELECT * FROM t WHERE key IN (SELECT value FROM json_each(?))"
        return self.connection.execute(query, (json.dumps(keys),)).fetchall()

    def changes(self, table: pa.Table) -> Any:
        return _upsert_sql(table.column_names, f"VALUES ({','.join('?' * table.num_columns)})"), _tuples(
            table
        )

    def upsert(self, changes: Any) -> None:
        self.connection.execute("BEGIN")
        self.connection.executemany(*changes)
        self.connection.execute("COMMIT")

    def close(self) -> None:
        database = self.connection.connection
        self.connection.close()
        database.close()


class DuckDb(Sql):
    def __init__(self, path: Path, *, writable: bool = False) -> None:
        self.connection = duckdb.connect(path, read_only=not writable)
        self.connection.execute("SET index_scan_max_count = 20000").fetchall()

    def load(self, table: pa.Table) -> None:
        self.connection.from_arrow(table).create("t")

    def many(self, keys: list[int]) -> Any:
        # Only a list of constants reaches the index.
        return self.connection.sql(
            f"SELECT * FROM t WHERE key IN ({','.join(map(str, keys))})"
        ).to_arrow_table()

    def changes(self, table: pa.Table) -> Any:
        self.connection.register("changes", table)
        return _upsert_sql(table.column_names, "SELECT * FROM changes")

    def upsert(self, changes: Any) -> None:
        self.connection.execute(changes).fetchall()


class Lance(Store):
    """With a B-tree index. It flushes nothing itself, so its new files are flushed for it."""

    def __init__(self, path: Path, *, writable: bool = False) -> None:
        self.path, self.durable = path, set(path.rglob("*") if writable else ())
        if path.exists():
            self.dataset = lance.dataset(path)

    def _flush(self) -> None:
        for path in set(self.path.rglob("*")) - self.durable:
            flush(path)
            self.durable.add(path)

    def load(self, table: pa.Table) -> None:
        self.dataset = lance.write_dataset(table, self.path)

    def build_index(self) -> None:
        self.dataset.create_scalar_index("key", "BTREE", name="by_key")
        self._flush()

    def drop_index(self) -> None:
        self.dataset.drop_index("by_key")
        self._flush()

    def n_of(self, key: int) -> Any:
        return self.value_of(key, "n")

    def value_of(self, key: int, column: str) -> Any:
        return self.dataset.to_table(filter=f"key = {key}")[column][0].as_py()

    def many(self, keys: list[int]) -> Any:
        return self.dataset.to_table(filter=f"key IN ({','.join(map(str, keys))})")

    def correct(self, key: int, column: str, value: int) -> None:
        self.dataset.update({column: str(value)}, where=f"key = {key}")
        self._flush()

    def changes(self, table: pa.Table) -> Any:
        return table

    def upsert(self, changes: Any) -> None:
        self.dataset.merge_insert("key").when_matched_update_all().when_not_matched_insert_all().execute(
            changes
        )
        self._flush()

    def close(self) -> None:
        del self.dataset


STORES: dict[str, type[Store]] = {"boundlib": Boundlib, "sqlite": Sqlite, "duckdb": DuckDb, "lance": Lance}


def _store(kind: type[Store], table: Any, path: Path) -> None:
    with closing(kind(path, writable=True)) as store:
        store.load(table)
        store.build_index()


def _with(table: pa.Table, **columns: Any) -> pa.Table:
    for name, values in columns.items():
        table = table.set_column(
            table.column_names.index(name),
            name,
            pa.chunked_array([values]) if isinstance(values, np.ndarray) else values,
        )
    return table


def _kept(bench: Bench, name: str, store: str) -> Path:
    file = f"keys-{name}.{'blib' if store == 'boundlib' else store}"
    return bench.kept(file, lambda path: _store(STORES[store], loaded(bench, name), path))


class Comparison:
    def __init__(self, bench: Bench, name: str, scratch: Path) -> None:
        self.bench, self.name, self.scratch, self.table = bench, name, scratch, loaded(bench, name)
        self.keys, self.random = self.table["key"].to_numpy(), np.random.default_rng(1)

    def _path(self, store: str) -> Path:
        if store != GROWN:
            return _kept(self.bench, self.name, store)
        path = self.scratch / GROWN
        if not path.exists():
            _store(Boundlib, self._grown(), path)
        return path

    def _grown(self) -> Iterator[pa.RecordBatch]:
        """The table several times over. The first copy's keys are its own, times the number of copies."""
        for copy in range(GROWTH):
            yield from _with(self.table, key=self.keys * GROWTH + copy).to_batches(BATCH_ROWS)

    def _pick(self, store: str, count: int) -> tuple[list[int], list[int]]:
        """Some keys from all over the store, and the `n` of their rows."""
        rows = self.random.choice(len(self.keys), min(count, len(self.keys)), replace=False)
        keys = self.keys[rows]
        return (keys if store in STORES else keys * GROWTH + rows % GROWTH).tolist(), rows.tolist()

    def _open_copy(self, store: str) -> Store:
        path = self.scratch / store
        remove(path)
        (shutil.copytree if self._path(store).is_dir() else shutil.copyfile)(self._path(store), path)
        flush(path)
        return STORES[store](path, writable=True)

    def _compare(
        self, operation: str, case: Callable[[str], Case], stores: Iterable[str], **options: Any
    ) -> None:
        cases = {store: partial(case, store) for store in stores}
        self.bench.compare(operation, cases, table=self.name, **options)

    def size(self) -> None:
        if not self.bench.wants("size", self.name, "boundlib"):
            return
        # With uneven steps, since keys that count up by one take no room anyway.
        ascending = pc.cumulative_sum(self.table["key"]).to_numpy() + np.arange(len(self.keys))
        _store(Boundlib, pa.table({"key": ascending}), self.scratch / "ordered")
        sizes = {}
        for name, path in {"boundlib": self._path("boundlib"), "in-order": self.scratch / "ordered"}.items():
            with boundlib.open(path) as library:
                sizes[name] = {"per_row": library["t"].indexes[0]["size_bytes"] / len(self.keys)}
        self.bench.record("size", sizes, table=self.name, note="Bytes of index for each row.")

    def lookups(self) -> None:
        def cold(count: int, store: str) -> Case:
            asked: list[Any] = []
            path = self._path(store)

            def before() -> None:
                asked[:] = self._pick(store, count)
                evict(path)

            def run() -> Any:
                with closing(STORES.get(store, Boundlib)(path)) as opened:
                    return opened.n_of(asked[0][0]) if count == 1 else len(opened.many(asked[0]))

            return Case(
                run,
                before,
                lambda got: expect(got == (asked[1][0] if count == 1 else len(asked[1])), "those rows"),
            )

        def warm(store: str) -> Case:
            opened = STORES.get(store, Boundlib)(self._path(store))
            keys, rows = self._pick(store, WARM_KEYS[store.split("-")[0]])
            return Case(
                lambda: list(map(opened.n_of, keys)),
                check=lambda got: expect(got == rows, "those rows"),
                close=opened.close,
                count=len(keys),
            )

        self._compare("row-cold", partial(cold, 1), [*STORES, GROWN], warmups=1, brief=True)
        self._compare("row-warm", warm, [*STORES, GROWN], warmups=1, brief=True)
        self._compare("many-cold", partial(cold, MANY_KEYS), [*STORES, GROWN])
        remove(self.scratch / GROWN)

    def changes(self) -> None:
        def build(store: str) -> Case:
            opened = self._open_copy(store)
            (key,), (row,) = self._pick(store, 1)
            return Case(
                opened.build_index,
                opened.drop_index,
                lambda _: expect(opened.n_of(key) == row, "that row"),
                opened.close,
            )

        def correct(store: str) -> Case:
            opened, count, values = self._open_copy(store), CORRECTIONS[store], itertools.count()
            keys: list[int] = []

            def before() -> None:
                keys[:] = self._pick(store, count)[0]

            def run() -> None:
                for key in keys:
                    opened.correct(key, CORRECTED[self.name], next(values))

            def check(_: None) -> None:
                found = opened.value_of(keys[-1], CORRECTED[self.name])
                expect(found == next(values) - 1, "the new value")

            return Case(run, before, check, opened.close, count)

        def upsert(columns: list[str], store: str) -> Case:
            """Whole rows, of which those that the table has differ in `columns`."""
            opened, half = self._open_copy(store), max(1, len(self.keys) // 200)
            first_new_keys, ready = itertools.count(len(self.keys), half), {}

            def before() -> None:
                keys, numbers = self._pick(store, half)
                order, others = (
                    self.random.permutation(2 * half),
                    self.random.integers(len(self.keys), size=2 * half),
                )
                rows = self.table.take(np.concatenate([numbers, others[half:]])[order])
                keys = np.concatenate([keys, next(first_new_keys) + np.arange(half)])[order]
                new = {name: self.table[name].take(others) for name in columns}
                ready["rows"] = _with(rows, **{**new, "key": keys}).combine_chunks()
                ready["changes"] = opened.changes(ready["rows"])

            def check(_: None) -> None:
                for row in ready["rows"].select(["key", "n"]).slice(0, 4).to_pylist():
                    expect(opened.n_of(row["key"]) == row["n"], "the new values")

            return Case(lambda: opened.upsert(ready["changes"]), before, check, opened.close)

        self._compare("build", build, STORES)
        self._compare("correct", correct, STORES, warmups=1, brief=True)
        self._compare("upsert", partial(upsert, [CORRECTED[self.name], "n"]), STORES)
        self._compare("upsert-every-column", partial(upsert, self.table.column_names), STORES)


def prepare(bench: Bench) -> None:
    for name, store in itertools.product(REAL_TABLES, STORES):
        if store != "boundlib" and bench.wants(table=name, contender=store):
            _kept(bench, name, store)


def run(bench: Bench) -> None:
    for name in REAL_TABLES:
        if bench.wants(table=name):
            with bench.guard(name), bench.scratch() as scratch:
                comparison = Comparison(bench, name, scratch)
                with bench.guard("size"):
                    comparison.size()
                comparison.lookups()
                comparison.changes()
