"""The real tables with default settings: size, writes, scans and rows, beside plain pages and the peers."""

import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import vortex

import boundlib

from ..harness import GIB, Bench, Case, Target, evict, expect, flush, remove, size_on_disk
from ..real import REAL_TABLES, TWO_COLUMNS, real_table

NOISE_TABLES = ("floats", "embeddings")
ROW_GROUP_ROWS = 122_880
TAKEN_ROWS = 10_000
COMMITS = 600
CORRECTED = {"lineitem": "l_partkey", "flights": "dep_delay", "floats": "x0", "embeddings": "id"}

_real = partial(Target, tables=REAL_TABLES)
TARGETS = [
    _real("size", "Size: below Parquet zstd", against=["parquet"], metric="file_bytes", at_most=1),
    _real("size", "Size: within 1.15x of Vortex", against=["vortex"], metric="file_bytes", at_most=1.15),
    _real("scan cold", "Cold scan: faster than Vortex", against=["vortex"], speedup=1),
    _real("scan again", "Second scan: faster than Vortex", against=["vortex"], speedup=1),
    _real("columns again", "2 columns, again: faster than Parquet", against=["parquet"], speedup=1),
    *(
        _real(
            f"columns {state}",
            f"2 columns of the column layout, {state}: as fast as Vortex",
            subject="boundlib columns",
            against=["vortex"],
            speedup=1,
        )
        for state in ("cold", "again")
    ),
    _real("write", "Durable write: 1.2x Lance", against=["lance"], speedup=1.2),
    _real("take cold", "10,000 rows, cold: as fast as plain pages", against=["boundlib plain"], speedup=1),
    _real("take cold", "10,000 rows, cold: 1.5x Vortex", against=["vortex"], speedup=1.5),
    *(
        _real(work, f"{work}: within 1.5x of plain pages", against=["boundlib plain"], at_most=1.5)
        for work in ("row", "commit", "update")
    ),
    *(
        Target(
            work,
            f"Noise, {work}: within 1.1x of plain pages",
            against=["boundlib plain"],
            at_most=1.1,
            tables=NOISE_TABLES,
        )
        for work in ("write", "scan cold", "scan again", "take cold", "row", "commit", "update")
    ),
]


@dataclass(frozen=True)
class Store:
    """Each call opens the store afresh, and a write ends durable."""

    write: Callable[[pa.Table, Path], object]
    scan: Callable[[Path, list[str] | None], Iterable[Any]]
    take: Callable[[Path, Any], pa.Table]


def _library(**options: Any) -> Store:
    def write(table: pa.Table, path: Path) -> None:
        with boundlib.open(path, "x") as library:
            library.write("t", table, **options)

    def scan(path: Path, columns: list[str] | None) -> Iterable[Any]:
        with boundlib.open(path) as library:
            yield from library["t"].scan(columns=columns)

    def take(path: Path, rows: Any) -> pa.Table:
        with boundlib.open(path) as library:
            return library["t"].take(rows)

    return Store(write, scan, take)


def _scan_parquet(path: Path, columns: list[str] | None) -> Iterable[Any]:
    with pq.ParquetFile(path) as file:
        yield from (file.read_row_group(n, columns) for n in range(file.num_row_groups))


def _take_vortex(path: Path, rows: Any) -> pa.Table:
    indices = vortex.array(pa.array(np.sort(rows).astype(np.uint64)))
    return vortex.open(str(path)).to_arrow(indices=indices).read_all()


LIBRARIES = {"boundlib": _library(), "boundlib plain": _library(compression="none")}
STORES = {
    **LIBRARIES,
    "boundlib columns": _library(layout="columns"),
    "parquet": Store(
        lambda table, path: (pq.write_table(table, path, ROW_GROUP_ROWS, compression="zstd"), flush(path)),
        _scan_parquet,
        lambda path, rows: pq.read_table(path).take(rows),
    ),
    "vortex": Store(
        lambda table, path: (vortex.io.write(table, str(path)), flush(path)),
        lambda path, columns: vortex.open(str(path)).to_arrow(columns),
        _take_vortex,
    ),
    "lance": Store(
        lambda table, path: (lance.write_dataset(table, path), flush(path)),
        lambda path, columns: lance.dataset(path).to_batches(columns=columns),
        lambda path, rows: lance.dataset(path).take(np.sort(rows)),
    ),
}


def _made(name: str, size_bytes: int) -> pa.Table:
    if name in REAL_TABLES:
        return real_table(name, size_bytes / GIB)
    random, width = np.random.default_rng(0), {"floats": 16, "embeddings": 768}[name]
    if name == "floats":
        return pa.table({f"x{n}": random.normal(size=size_bytes // 16 // width) for n in range(width)})
    rows = size_bytes // 8 // width
    vectors = pa.FixedSizeListArray.from_arrays(random.standard_normal(rows * width, np.float32), width)
    return pa.table({"id": np.arange(rows), "vector": vectors})


def _save(table: pa.Table, path: Path) -> None:
    with pa.ipc.new_file(path, table.schema) as file:
        file.write_table(table)


class Comparison:
    def __init__(self, bench: Bench, name: str) -> None:
        self.bench, self.name = bench, name
        source = bench.kept(f"{name}.arrow", lambda path: _save(_made(name, bench.size_bytes), path))
        self.table = pa.ipc.open_file(pa.memory_map(str(source))).read_all()
        stores = STORES if name in REAL_TABLES else LIBRARIES
        self.stores = {key: store for key, store in stores.items() if bench.wants(contender=key)}
        self.rows = np.random.default_rng(1).choice(
            len(self.table), min(TAKEN_ROWS, len(self.table)), replace=False
        )
        self.path = cache(self._path)

    def _path(self, store: str) -> Path:
        return self.bench.kept(f"packed-{self.name}-{store}", partial(self.stores[store].write, self.table))

    def _compare(
        self, operation: str, case: Callable[[str], Case], only: Iterable[str] = STORES, **options: Any
    ) -> None:
        if self.bench.wants(operation, self.name):
            cases = {store: case(store) for store in only if store in self.stores}
            self.bench.compare(operation, cases, table=self.name, **options)

    def size(self) -> None:
        if self.bench.wants("size", self.name):
            sizes = {store: size_on_disk(self.path(store)) for store in self.stores}
            values = {store: {"file_bytes": n, "share": n / self.table.nbytes} for store, n in sizes.items()}
            self.bench.record("size", values, table=self.name, note="The share is of the Arrow size.")

    def write(self, scratch: Path) -> None:
        def case(store: str) -> Case:
            path = scratch / "written"
            return Case(partial(self.stores[store].write, self.table, path), before=partial(remove, path))

        self._compare("write", case, size_bytes=self.table.nbytes)

    def scans(self) -> None:
        def case(columns: list[str] | None, again: bool, store: str) -> Case:
            def scan() -> int:
                return sum(len(batch) for batch in self.stores[store].scan(self.path(store), columns))

            def before() -> None:
                evict(self.path(store))
                if again:
                    scan()

            return Case(scan, before, lambda rows: expect(rows == len(self.table), "every row"))

        for state in ("cold", "again"):
            self._compare(f"scan {state}", partial(case, None, state == "again"), warmups=1)
            if self.name in TWO_COLUMNS:
                self._compare(
                    f"columns {state}", partial(case, TWO_COLUMNS[self.name], state == "again"), warmups=1
                )

    def take(self) -> None:
        column = CORRECTED[self.name]

        def check(taken: pa.Table) -> None:
            expect(taken[column].sort().equals(self.table[column].take(self.rows).sort()), "those rows")

        def case(store: str) -> Case:
            path = self.path(store)
            return Case(partial(self.stores[store].take, path, self.rows), partial(evict, path), check)

        self._compare("take cold", case, warmups=1)

    def changes(self, scratch: Path) -> None:
        column, rows, random = CORRECTED[self.name], self.rows.tolist(), np.random.default_rng(2)
        appended = [[row] for row in self.table.slice(0, COMMITS).to_pylist()]

        def update(table: Any) -> None:
            values = self.table[column].take(random.integers(len(self.table), size=len(rows)))
            table.update(self.rows, pa.table({column: values}))

        def case(work: Callable[[Any], object], store: str) -> Case:
            library = boundlib.open(shutil.copyfile(self.path(store), scratch / store), "a")
            flush(scratch / store)
            return Case(partial(work, library["t"]), close=library.close)

        works: dict[str, tuple[Callable[[Any], object], int]] = {
            "row": (lambda table: all(table[row] for row in rows), len(rows)),
            "commit": (lambda table: [table.append(row) for row in appended], len(appended)),
            "update": (update, 1),
        }
        for operation, (work, count) in works.items():
            self._compare(operation, partial(case, work), LIBRARIES, count=count, warmups=1)


def run(bench: Bench) -> None:
    for name in (*REAL_TABLES, *NOISE_TABLES):
        if bench.wants(table=name):
            comparison = Comparison(bench, name)
            with bench.scratch() as scratch:
                comparison.size()
                comparison.write(scratch)
                comparison.scans()
                comparison.take()
                comparison.changes(scratch)
