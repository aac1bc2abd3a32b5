"""Compression, space that comes back, scans after updates, and libraries of many members."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import boundlib

from ..data import Dataset, dataset, flights, selected
from ..harness import MIB, Bench, Case, Target, evict, expect, size_on_disk
from ..stores import cases, kept_store, store_at
from ..stores.base import Store
from ..stores.checks import check_store, opened

UPDATED_SCANS = ["updated-scan-cold", "updated-scan-warm"]
MEMBER_OPENS = ["members-open-cold", "members-open-warm"]

TARGETS = [
    *(
        Target(
            operation,
            f"After 5% of rows were updated: {operation[-4:]} scan within 1.5x",
            against=["boundlib-fresh"],
            at_most=1.5,
        )
        for operation in UPDATED_SCANS
    ),
    Target(
        "compressed-size",
        "Compressed nycflights13: within 1.3x of zstd Parquet",
        subject="boundlib-zstd",
        against=["parquet-zstd"],
        metric="size_bytes",
        at_most=1.3,
    ),
    Target(
        "compressed-row", "One compressed row, warm: under 200 µs", subject="boundlib-zstd", at_most=200e-6
    ),
    Target(
        "replace",
        "Replacing a member 100 times: the file stays under 3.5x the member",
        metric="of_member",
        at_most=3.5,
    ),
    *(
        Target(operation, f"Opening one of 100,000 members, {operation[-4:]}: under 10 ms", at_most=0.01)
        for operation in MEMBER_OPENS
    ),
]


def _updated_stores(bench: Bench, data: Dataset) -> dict[str, Store]:
    fresh = kept_store(bench, "boundlib", data)

    def build(path: Path) -> None:
        shutil.copyfile(fresh.path, path)
        rows = data.random_rows(data.rows // 20, seed=3)
        # Many commits scatter the pages; one would write them back in order.
        with opened(store_at(path, "boundlib", data), writable=True) as store:
            for part in np.array_split(rows, 50):
                store.update(part, data.changed(part, -1.0))

    path = bench.kept(f"{data.name}.updated.blib", build)
    return {"boundlib": store_at(path, "boundlib", data), "boundlib-fresh": fresh}


def _updated_tables(bench: Bench) -> list[Dataset]:
    wanted = any(map(bench.wants, UPDATED_SCANS))
    return list(selected(bench, ["tall", "wide"], bench.size_bytes)) if wanted else []


def _updated_scans(bench: Bench, data: Dataset) -> None:
    stores = _updated_stores(bench, data)
    for operation, make in zip(UPDATED_SCANS, (cases.cold, cases.Warmer().case), strict=True):
        scans = {name: make(store, cases.scan(store)) for name, store in stores.items()}
        bench.compare(operation, scans, table=data.name, size_bytes=data.size_bytes)


def _row_case(path: Path, source: pa.Table, cache: str | None) -> Case:
    library = boundlib.open(path, cache=cache)
    table = library["flights"]
    rows = np.random.default_rng(4).integers(len(source), size=1000).tolist()
    expected = source.take(rows).to_pylist()
    return Case(
        lambda: [table[n] for n in rows],
        check=lambda found: expect(found == expected, "the rows written"),
        close=library.close,
        count=len(rows),
    )


def _compressed(bench: Bench, scratch: Path) -> None:
    source = flights().slice(0, 50_000) if bench.quick else flights()
    settings: dict[str, dict[str, Any]] = {
        "boundlib-zstd": {"compression": "zstd"},
        "boundlib-lz4": {"compression": "lz4"},
        "boundlib-zstd-columns": {"compression": "zstd", "layout": "columns"},
    }
    for name, options in settings.items():
        with boundlib.open(scratch / name, "x") as library:
            expect(library.write("flights", source, **options).to_arrow().equals(source), "the table written")
    pq.write_table(source, scratch / "parquet-zstd", compression="zstd")
    if bench.wants("compressed-size"):
        sizes = {name: {"size_bytes": size_on_disk(scratch / name)} for name in [*settings, "parquet-zstd"]}
        sizes["arrow-data"] = {"size_bytes": source.nbytes}
        bench.record("compressed-size", sizes, table="flights", note=f"{len(source):,} flights.")
    readers = {
        "boundlib-zstd": ("boundlib-zstd", None),
        "boundlib-lz4": ("boundlib-lz4", None),
        "boundlib-zstd-small-pool": ("boundlib-zstd", "1MiB"),
    }
    reads = {
        name: _row_case(scratch / file, source, cache)
        for name, (file, cache) in readers.items()
        if bench.wants("compressed-row", contender=name)
    }
    bench.compare("compressed-row", reads, table="flights", warmups=2)


def _replace(bench: Bench, scratch: Path) -> None:
    data = dataset("tall", bench.scaled(100 * MIB))
    source, path = data.table(), scratch / "replaced.blib"
    largest = 0
    with boundlib.open(path, "x") as library:
        for _ in range(101):
            library["t"] = source
            largest = max(largest, size_on_disk(path))
    check_store(store_at(path, "boundlib", data))
    sizes = {
        "member_bytes": data.size_bytes,
        "final_file_bytes": size_on_disk(path),
        "largest_file_bytes": largest,
        "of_member": largest / data.size_bytes,
    }
    bench.record("replace", {"boundlib": sizes}, table="tall")


def _many_members(bench: Bench) -> Path:
    def build(path: Path) -> None:
        with boundlib.open(path, "x") as library, library.transaction():
            for n in range(bench.scaled(100_000)):
                library[f"member{n}"] = pa.table({"n": [n]})

    return bench.kept("members.blib", build)


def _open_member(bench: Bench, operation: str) -> None:
    path, count = _many_members(bench), bench.scaled(100_000)
    chosen = count * 2 // 3

    def read() -> object:
        with boundlib.open(path) as library:
            return library[f"member{chosen}"][0]

    case = Case(
        read,
        before=partial(evict, path) if operation.endswith("cold") else None,
        check=lambda row: expect(row == {"n": chosen}, "the member's row"),
    )
    bench.compare(operation, {"boundlib": case}, warmups=2, note=f"{count:,} members.")


def prepare(bench: Bench) -> None:
    for data in _updated_tables(bench):
        _updated_stores(bench, data)
    if any(map(bench.wants, MEMBER_OPENS)):
        _many_members(bench)


def run(bench: Bench) -> None:
    if not bench.wants(contender="boundlib"):
        return
    for data in _updated_tables(bench):
        _updated_scans(bench, data)
    with bench.scratch() as scratch:
        if bench.wants("compressed-size", "flights") or bench.wants("compressed-row", "flights"):
            _compressed(bench, scratch)
        if bench.wants("replace", "tall"):
            _replace(bench, scratch)
    for operation in filter(bench.wants, MEMBER_OPENS):
        _open_member(bench, operation)
