"""One-row durable appends: how long each takes, and what a million of them leave behind."""

from pathlib import Path

import boundlib

from ..data import Dataset, dataset, selected
from ..harness import MIB, Bench, Case, Target, fio, size_on_disk
from ..stores import cases, kept_store, new_store, store_at
from ..stores.base import Store
from ..stores.checks import check_appended, check_store
from ..stores.library import MEMBER

APPENDERS = ["boundlib", "boundlib-dicts", "lmdb", "sqlite", "duckdb", "lance"]
TALL_ROW_BYTES = 80

TARGETS = [
    Target(
        "append-one", "One-row append: faster than SQLite and LMDB", against=["sqlite", "lmdb"], speedup=1
    ),
    Target(
        "append-one", "One-row append: within 1.5x of fio's write and flush", against=["fio"], at_most=1.5
    ),
    Target(
        "appended-size",
        "A million appends: within 1.2x of one write's size, plus the log",
        against=["boundlib-at-once"],
        metric="without_log_bytes",
        at_most=1.2,
    ),
    *(
        Target(
            f"appended-scan-{state}",
            f"A million appends: {state} scan within 1.5x",
            against=["boundlib-at-once"],
            at_most=1.5,
        )
        for state in ("cold", "warm")
    ),
]


def _append_case(store: Store, count: int) -> Case:
    """Closing is timed too, so that no checkpoint is left unpaid."""
    appended = 0
    rows: list[object] = []

    def before() -> None:
        start = store.data.rows + appended
        rows[:] = store.single_rows(store.data.slice(start, start + count))
        store.open(writable=True)

    def run() -> None:
        append = store.appender()
        for row in rows:
            append(row)
        store.close()

    def check(_: None) -> None:
        nonlocal appended
        appended += count
        check_appended(store, appended)

    return Case(run, before=before, check=check, count=count)


def _append_one(bench: Bench, data: Dataset) -> None:
    count = 200 if bench.quick else 2000
    with bench.scratch() as scratch:
        appends = {}
        for name in APPENDERS:
            if bench.wants(contender=name):
                store = new_store(scratch / name, name, data)
                appends[name] = _append_case(store, 20 if store.slow_calls else count)
        fio.fill(scratch / "fio", 8 * MIB)
        appends["fio"] = fio.write_and_flush(scratch / "fio", count)
        bench.compare("append-one", appends, table=data.name)


def _append_each_row(path: Path, data: Dataset) -> None:
    with boundlib.open(path, "x") as library:
        table = library.write(MEMBER, data.schema.empty_table())
        for batch in data.batches():
            for n in range(len(batch)):
                table.append(batch.slice(n, 1))
    check_store(store_at(path, "boundlib", data))


def prepare(bench: Bench) -> dict[str, Store]:
    """The same rows appended one by one, and written at once."""
    operations = ["appended-size", "appended-scan-cold", "appended-scan-warm"]
    if not any(bench.wants(operation, "tall", "boundlib") for operation in operations):
        return {}
    data = dataset("tall", bench.scaled(1_000_000) * TALL_ROW_BYTES)
    path = bench.kept("appended.blib", lambda path: _append_each_row(path, data))
    return {
        "boundlib": store_at(path, "boundlib", data),
        "boundlib-at-once": kept_store(bench, "boundlib", data, prefix="at-once-"),
    }


def _sizes(path: Path) -> dict[str, float]:
    with boundlib.open(path) as library:
        log_bytes = library.info()["log_blocks"] * 4096
    return {"size_bytes": size_on_disk(path), "without_log_bytes": size_on_disk(path) - log_bytes}


def run(bench: Bench) -> None:
    if bench.wants("append-one"):
        for data in selected(bench, ["tall", "wide"], bench.size_bytes // 64):
            _append_one(bench, data)
    if not (stores := prepare(bench)):
        return
    note = f"{stores['boundlib'].data.rows:,} rows."
    if bench.wants("appended-size"):
        bench.record("appended-size", {n: _sizes(s.path) for n, s in stores.items()}, table="tall", note=note)
    for state, make in (("cold", cases.cold), ("warm", cases.Warmer().case)):
        scans = {name: make(store, cases.scan(store)) for name, store in stores.items()}
        bench.compare(f"appended-scan-{state}", scans, table="tall", note=note)
