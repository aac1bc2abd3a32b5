"""The stores of the real tables. Each call opens its store afresh, and a write ends durable."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import vortex

import boundlib

from ..harness import Bench, flush
from ..real import loaded

ROW_GROUP_ROWS = 122_880
"""DuckDB's own, which suits it and Polars."""


@dataclass(frozen=True)
class Store:
    file: str
    """Contenders that differ only in how they read share a file."""
    write: Callable[[pa.Table, Path], object]
    scan: Callable[[Path, list[str] | None], Iterable[Any]]
    take: Callable[[Path, Any], pa.Table]


def _library(file: str, reading: dict[str, Any] | None = None, **writing: Any) -> Store:
    def write(table: pa.Table, path: Path) -> None:
        with boundlib.open(path, "x") as library:
            library.write("t", table, **writing)

    def scan(path: Path, columns: list[str] | None) -> Iterable[Any]:
        with boundlib.open(path, **reading or {}) as library:
            yield from library["t"].scan(columns=columns)

    def take(path: Path, rows: Any) -> pa.Table:
        with boundlib.open(path, **reading or {}) as library:
            return library["t"].take(rows)

    return Store(file, write, scan, take)


def _scan_parquet(path: Path, columns: list[str] | None) -> Iterable[Any]:
    with pq.ParquetFile(path) as file:
        yield from (file.read_row_group(n, columns) for n in range(file.num_row_groups))


def _vortex(*, mapped: bool) -> Store:
    def take(path: Path, rows: Any) -> pa.Table:
        indices = vortex.array(pa.array(np.sort(rows).astype(np.uint64)))
        return vortex.open(str(path), memory_map=mapped).to_arrow(indices=indices).read_all()

    return Store(
        "vortex",
        lambda table, path: (vortex.io.write(table, str(path)), flush(path)),
        lambda path, columns: vortex.open(str(path), memory_map=mapped).to_arrow(columns),
        take,
    )


STORES = {
    "boundlib": _library("blib"),
    "boundlib-plain": _library("plain.blib", compression="none"),
    "boundlib-columns": _library("columns.blib", layout="columns"),
    "boundlib-threads": _library("blib", {"io": "threads"}),
    "boundlib-depth1": _library("blib", {"queue_depth": 1}),
    "parquet": Store(
        "parquet",
        lambda table, path: (pq.write_table(table, path, ROW_GROUP_ROWS, compression="zstd"), flush(path)),
        _scan_parquet,
        lambda path, rows: pq.read_table(path).take(rows),
    ),
    "vortex": _vortex(mapped=False),
    "vortex-mapped": _vortex(mapped=True),
    "lance": Store(
        "lance",
        lambda table, path: (lance.write_dataset(table, path), flush(path)),
        lambda path, columns: lance.dataset(path).to_batches(columns=columns),
        lambda path, rows: lance.dataset(path).take(np.sort(rows)),
    ),
}


def stored(bench: Bench, table: str, store: str) -> Path:
    """The store's file of that table, built unless an earlier suite or run left it."""
    kind = STORES[store]
    return bench.kept(f"real-{table}.{kind.file}", lambda path: kind.write(loaded(bench, table), path))
