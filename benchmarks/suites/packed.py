"""The real tables with default settings: size, writes, scans and rows, beside plain pages and the peers."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import boundlib

from ..harness import Bench, Case, Target, evict, expect, flush, remove, size_on_disk
from ..real import NOISE_TABLES, REAL_TABLES, TWO_COLUMNS, arrow_file, loaded
from ..stores.whole import STORES, stored

LIBRARIES = ["boundlib", "boundlib-plain"]
PEERS = ["parquet", "vortex", "lance"]
READING_PEERS = [*PEERS, "vortex-mapped"]
TAKEN_ROWS = 10_000
COMMITS = 600
CORRECTED = {"lineitem": "l_partkey", "flights": "dep_delay", "floats": "x0", "embeddings": "id"}

_real = partial(Target, tables=REAL_TABLES)
TARGETS = [
    _real("size", "Size: below Parquet zstd", against=["parquet"], metric="file_bytes", at_most=1),
    _real("size", "Size: within 1.15x of Vortex", against=["vortex*"], metric="file_bytes", at_most=1.15),
    _real("scan-cold", "Cold scan: faster than Vortex", against=["vortex*"], speedup=1),
    _real("scan-again", "Second scan: faster than Vortex", against=["vortex*"], speedup=1),
    _real("columns-again", "2 columns, again: faster than Parquet", against=["parquet"], speedup=1),
    *(
        _real(
            f"columns-{state}",
            f"2 columns of the column layout, {state}: as fast as Vortex",
            subject="boundlib-columns",
            against=["vortex*"],
            speedup=1,
        )
        for state in ("cold", "again")
    ),
    _real("write", "Durable write: 1.2x Lance", against=["lance"], speedup=1.2),
    _real("take-cold", "10,000 rows, cold: as fast as plain pages", against=["boundlib-plain"], speedup=1),
    _real("take-cold", "10,000 rows, cold: 1.5x Vortex", against=["vortex*"], speedup=1.5),
    *(
        _real(work, f"{work}: within 1.5x of plain pages", against=["boundlib-plain"], at_most=1.5)
        for work in ("row", "commit", "update")
    ),
    *(
        Target(
            work,
            f"Noise, {work}: within 1.1x of plain pages",
            against=["boundlib-plain"],
            at_most=1.1,
            tables=NOISE_TABLES,
        )
        for work in ("write", "scan-cold", "scan-again", "take-cold", "row", "commit", "update")
    ),
]


class Comparison:
    def __init__(self, bench: Bench, name: str) -> None:
        self.bench, self.name, self.table = bench, name, loaded(bench, name)
        self.path = partial(stored, bench, name)
        self.rows = np.random.default_rng(1).choice(
            len(self.table), min(TAKEN_ROWS, len(self.table)), replace=False
        )

    def _entrants(self, real: list[str]) -> list[str]:
        return real if self.name in REAL_TABLES else LIBRARIES

    def _compare(self, operation: str, case: Callable[[str], Case], real: list[str], **options: Any) -> None:
        cases = {store: partial(case, store) for store in self._entrants(real)}
        # Noise is held to a tenth of plain pages' time, which takes more runs to see.
        options.setdefault("brief", self.name in NOISE_TABLES)
        self.bench.compare(operation, cases, table=self.name, **options)

    def size(self) -> None:
        stores = self._entrants([*LIBRARIES, "boundlib-columns", *PEERS])
        sizes = {s: size_on_disk(self.path(s)) for s in stores if self.bench.wants("size", self.name, s)}
        values = {store: {"file_bytes": n, "share": n / self.table.nbytes} for store, n in sizes.items()}
        self.bench.record("size", values, table=self.name, note="The share is of the Arrow size.")

    def _count(self, store: str, path: Path, columns: list[str] | None) -> int:
        return sum(len(batch) for batch in STORES[store].scan(path, columns))

    def _check_count(self, rows: int) -> None:
        expect(rows == len(self.table), "every row")

    def write(self, scratch: Path) -> None:
        path = scratch / "written"

        def case(store: str) -> Case:
            return Case(
                partial(STORES[store].write, self.table, path),
                partial(remove, path),
                lambda _: self._check_count(self._count(store, path, [CORRECTED[self.name]])),
            )

        self._compare("write", case, ["boundlib", *PEERS], size_bytes=self.table.nbytes)

    def scans(self) -> None:
        def case(columns: list[str] | None, again: bool, store: str) -> Case:
            path = self.path(store)
            scan = partial(self._count, store, path, columns)

            def before() -> None:
                evict(path)
                if again:
                    scan()

            return Case(scan, before, self._check_count)

        for state in ("cold", "again"):
            stores, again = ["boundlib", *READING_PEERS], state == "again"
            self._compare(f"scan-{state}", partial(case, None, again), stores, warmups=int(not again))
            if self.name in TWO_COLUMNS:
                two = partial(case, TWO_COLUMNS[self.name], again)
                self._compare(f"columns-{state}", two, [*stores, "boundlib-columns"], brief=True)

    def take(self) -> None:
        column = CORRECTED[self.name]

        def check(taken: pa.Table) -> None:
            expect(taken[column].sort().equals(self.table[column].take(self.rows).sort()), "those rows")

        def case(store: str) -> Case:
            path = self.path(store)
            return Case(partial(STORES[store].take, path, self.rows), partial(evict, path), check)

        stores = [*LIBRARIES, "boundlib-threads", "boundlib-depth1", *READING_PEERS]
        self._compare("take-cold", case, stores, warmups=1)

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


def prepare(bench: Bench) -> None:
    for name in filter(lambda name: bench.wants(table=name), (*REAL_TABLES, *NOISE_TABLES)):
        arrow_file(bench, name)
        for store in PEERS if name in REAL_TABLES else []:
            stored(bench, name, store)


def run(bench: Bench) -> None:
    for name in (*REAL_TABLES, *NOISE_TABLES):
        if bench.wants(table=name):
            with bench.guard(name), bench.scratch() as scratch:
                comparison = Comparison(bench, name)
                with bench.guard("size"):
                    comparison.size()
                comparison.scans()
                comparison.take()
                comparison.write(scratch)
                comparison.changes(scratch)
