"""Tables of random floats, which don't pack: warm reads and scattered updates, beside the best at each."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ..data import Dataset, dataset
from ..harness import Bench, Case, Target, fio
from ..stores import cases, kept_store
from ..stores.base import Store

SIZE_DIVISORS = {"wide": 1, "tall": 4}
"""In a smaller wide table, 10,000 updates would touch most of the pages."""
_SCANNERS = ["boundlib-plain", "arrow-ipc", "arrow-ipc-tuned"]
_EDITORS = ["boundlib", "lance", "lance-tuned", "duckdb"]
PAGE_BYTES = {"wide": 8192, "tall": 4096}
"""What Boundlib chooses for these rows. fio moves one such page for each updated row."""
ENTRANTS = {
    ("scan-warm", "wide"): _SCANNERS,
    ("update-cold", "wide"): _EDITORS,
    ("scan-warm", "tall"): _SCANNERS,
    ("take-warm", "tall"): ["boundlib", "arrow-ipc-tuned", "lmdb", "lmdb-tuned"],
    ("row-warm", "tall"): ["boundlib", "lmdb", "sqlite-tuned"],
    ("update-cold", "tall"): [*_EDITORS, "lmdb-tuned", "sqlite-tuned"],
}
READS = {"scan-warm": cases.scan, "take-warm": cases.take, "row-warm": cases.single_rows}

TARGETS = [
    *(
        Target(
            "scan-warm",
            f"Warm scan of plain pages: as fast as {text}",
            subject="boundlib-plain",
            against=[rival],
            speedup=1,
        )
        for text, rival in (("Arrow IPC", "arrow-ipc"), ("mapped Arrow IPC", "arrow-ipc-tuned"))
    ),
    Target("take-warm", "Warm take: 2x LMDB", against=["lmdb*"], speedup=2),
    Target("row-warm", "Warm row: 5x SQLite", against=["sqlite*"], speedup=5),
    Target("update-cold", "10,000 updates, cold: as fast as Lance", against=["lance*"], speedup=1),
]


def _selected(bench: Bench) -> Iterator[tuple[str, Dataset, list[str]]]:
    for (operation, table), names in ENTRANTS.items():
        if chosen := [name for name in names if bench.wants(operation, table, name)]:
            yield operation, dataset(table, bench.size_bytes // SIZE_DIVISORS[table]), chosen


def prepare(bench: Bench) -> None:
    for _, data, names in _selected(bench):
        for name in names:
            if not name.startswith("boundlib"):
                kept_store(bench, name, data)


def _update(scratch: Path, name: str, store: Store) -> Case:
    store.copy_for_updates(scratch / name)
    return cases.cold_update(store)


def _compare(bench: Bench, operation: str, data: Dataset, names: list[str], scratch: Path) -> None:
    work: Callable[[Store], cases.Work] | None = READS.get(operation)
    warmer = cases.Warmer()

    def case(name: str) -> Case:
        store = kept_store(bench, name, data)
        return warmer.case(store, work(store)) if work else _update(scratch, name, store)

    size_bytes = data.size_bytes if operation == "scan-warm" else None
    chosen = {name: partial(case, name) for name in names}
    if not work and "boundlib" in names:
        pages = cases.RANDOM_ROWS, PAGE_BYTES[data.name]
        source = kept_store(bench, "boundlib", data).path
        chosen["fio"] = partial(fio.read_and_rewrite, source, scratch / "fio", *pages)
    bench.compare(operation, chosen, table=data.name, size_bytes=size_bytes, brief=work is not None)


def run(bench: Bench) -> None:
    for operation, data, names in _selected(bench):
        with bench.scratch() as scratch:
            _compare(bench, operation, data, names, scratch)
