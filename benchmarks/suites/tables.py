"""Writing, scanning, taking and updating one large table, beside every peer and the device."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow as pa

from .. import charts
from ..data import TABLES, Dataset, selected
from ..harness import Bench, Case, Results, Target, fio, size_on_disk
from ..harness.targets import matches
from ..stores import CONTENDERS, PEERS, cases, kept_name, kept_store, store_at
from ..stores.base import Store
from ..stores.checks import check_store

_LAYOUTS = ["boundlib", "boundlib-columns"]
_SCANNERS = [*_LAYOUTS, "arrow-ipc*", "parquet*", "vortex*", "lance*", "duckdb", "hdf5"]
_WRITERS = [*_LAYOUTS, "arrow-ipc", "parquet*", "vortex", "lance", "duckdb*", "hdf5"]
_WRITERS += ["lmdb", "sqlite"]
_EDITORS = ["lance*", "duckdb*", "hdf5*", "lmdb*", "sqlite*"]
ENTRANTS = {
    "write": _WRITERS,
    "size": _WRITERS,
    "scan-cold": _SCANNERS,
    "scan-warm": _SCANNERS,
    "two-columns-cold": _SCANNERS,
    "take-cold": [*_LAYOUTS, "boundlib-threads", "boundlib-depth1", *PEERS],
    "take-warm": [*_LAYOUTS, *PEERS],
    "row-warm": ["boundlib", *_EDITORS],
    "update-cold": ["boundlib", *_EDITORS],
}

TARGETS = [
    Target("write", "Write: 85% of fio's rate", against=["fio"], speedup=0.85),
    Target("write", "Write: as fast as Arrow IPC", against=["arrow-ipc"], speedup=1),
    Target(
        "size",
        "File size: within 1.06x of the Arrow data",
        against=["arrow-data"],
        metric="size_bytes",
        at_most=1.06,
    ),
    Target("scan-cold", "Cold scan: 90% of fio's rate", against=["fio"], speedup=0.9),
    Target("scan-warm", "Warm scan: 3x Parquet", against=["parquet"], speedup=3),
    Target("scan-warm", "Warm scan: 3x tuned Parquet", against=["parquet-tuned"], speedup=3),
    Target("scan-warm", "Warm scan: as fast as Arrow IPC", against=["arrow-ipc"], speedup=1),
    Target("scan-warm", "Warm scan: as fast as mapped Arrow IPC", against=["arrow-ipc-*"], speedup=1),
    Target(
        "two-columns-cold",
        "Two cold columns, column layout: as fast as Lance and Parquet",
        subject="boundlib-columns",
        against=["lance*", "parquet*"],
        speedup=1,
    ),
    Target("take-cold", "Cold take: 4x the fastest peer", against=PEERS, speedup=4),
    Target("take-cold", "Cold take: 3x queue_depth=1", against=["boundlib-depth1"], speedup=3),
    Target("take-cold", "Cold take: within 1.25x of fio's time", against=["fio"], at_most=1.25),
    Target(
        "take-cold",
        "Cold take, thread pool: faster than every peer",
        subject="boundlib-threads",
        against=PEERS,
        speedup=1,
    ),
    Target("take-warm", "Warm take: 2x LMDB", against=["lmdb"], speedup=2),
    Target("take-warm", "Warm take: 2x tuned LMDB", against=["lmdb-tuned"], speedup=2),
    Target("row-warm", "Warm row: 5x SQLite", against=["sqlite"], speedup=5, tables=["tall"]),
    Target("row-warm", "Warm row: 5x tuned SQLite", against=["sqlite-*"], speedup=5, tables=["tall"]),
    Target(
        "update-cold",
        "Cold update: 4x SQLite, LMDB and HDF5",
        against=["sqlite*", "lmdb*", "hdf5*"],
        speedup=4,
    ),
    Target("update-cold", "Cold update: as fast as Lance", against=["lance*"], speedup=1),
]


def _entrants(bench: Bench, operation: str, table: str) -> list[str]:
    names = [name for name in CONTENDERS if matches(name, ENTRANTS[operation])]
    return [name for name in names if bench.wants(operation, table, name)]


def _stores(bench: Bench, operation: str, data: Dataset) -> dict[str, Store]:
    return {name: kept_store(bench, name, data) for name in _entrants(bench, operation, data.name)}


def _fio_file(bench: Bench) -> Path:
    return bench.kept("fio", lambda path: fio.fill(path, bench.size_bytes))


def prepare(bench: Bench) -> None:
    if bench.wants(contender="fio"):
        _fio_file(bench)
    for data in selected(bench, TABLES, bench.size_bytes):
        for operation in ENTRANTS:
            _stores(bench, operation, data)


def _write_case(bench: Bench, name: str, store: Store, source: pa.Table) -> Case:
    """What it writes becomes the store that the other operations read."""

    def check(_: None) -> None:
        check_store(store)
        file = kept_name(name, store.data)
        bench.discard(file)
        store.path.rename(bench.dir / file)
        bench.keep(file)

    return Case(lambda: store.write(source.to_reader()), check=check)


def _write(bench: Bench, operation: str, data: Dataset) -> None:
    names = _entrants(bench, operation, data.name)
    source = data.table() if names else None
    with bench.scratch() as scratch:
        writes = {
            name: _write_case(bench, name, store_at(scratch / name, name, data), source) for name in names
        }
        writes["fio"] = fio.sequential_write(scratch / "fio", bench.size_bytes)
        bench.compare(operation, writes, table=data.name, size_bytes=data.size_bytes)


def _size(bench: Bench, operation: str, data: Dataset) -> None:
    sizes = {name: size_on_disk(s.path) for name, s in _stores(bench, operation, data).items()}
    if sizes:
        sizes["arrow-data"] = data.size_bytes
    values = {n: {"size_bytes": s, "of_arrow_data": s / data.size_bytes} for n, s in sizes.items()}
    bench.record(operation, values, table=data.name)


def _read(bench: Bench, operation: str, data: Dataset, work: Callable[[Store], cases.Work]) -> None:
    make = cases.cold if operation.endswith("cold") else cases.Warmer().case
    reads = {name: make(s, work(s)) for name, s in _stores(bench, operation, data).items()}
    if bench.wants(contender="fio"):
        if operation == "scan-cold":
            reads["fio"] = fio.sequential_read(_fio_file(bench), bench.size_bytes)
        elif operation == "take-cold":
            count, page_bytes = min(cases.RANDOM_ROWS, data.rows), 8192 if data.name == "wide" else 4096
            reads["fio"] = fio.random_read(_fio_file(bench), count, page_bytes)
    size_bytes = data.size_bytes if operation.startswith("scan") else None
    bench.compare(operation, reads, table=data.name, size_bytes=size_bytes)


def _two_columns(store: Store) -> cases.Work:
    return cases.scan(store, store.data.two_columns)


def _update(bench: Bench, operation: str, data: Dataset) -> None:
    stores = _stores(bench, operation, data)
    with bench.scratch() as scratch:
        for name, store in stores.items():
            store.copy_for_updates(scratch / name)
        updates = {name: cases.cold_update(store) for name, store in stores.items()}
        bench.compare(operation, updates, table=data.name)


OPERATIONS: dict[str, Callable[[Bench, str, Dataset], None]] = {
    "write": _write,
    "size": _size,
    "scan-cold": partial(_read, work=cases.scan),
    "scan-warm": partial(_read, work=cases.scan),
    "two-columns-cold": partial(_read, work=_two_columns),
    "take-cold": partial(_read, work=cases.take),
    "take-warm": partial(_read, work=cases.take),
    "row-warm": partial(_read, work=cases.single_rows),
    "update-cold": _update,
}


def run(bench: Bench) -> None:
    for data in selected(bench, TABLES, bench.size_bytes):
        for operation, measure in OPERATIONS.items():
            if bench.wants(operation):
                measure(bench, operation, data)


def plot(results: Results) -> None:
    charts.headline(results)
