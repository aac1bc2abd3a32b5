"""A transaction of 28 random reads and one commit, with the fast path and with every read queued."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

import boundlib

from .. import charts
from ..data import Dataset, dataset
from ..harness import Bench, Case, Metrics, Results, Target, evict, expect
from ..stores import kept_store
from ..stores.base import Store
from ..stores.library import MEMBER

READS = 28
ROWS_APART = 128
"""More than a page holds, so that reading one chosen row never caches another."""
OPERATIONS = {rate: f"transaction-{rate}" for rate in (50, 60, 70, 80, 90, 95, 100)}
NOTE = "Hits are in the kernel's cache, except for boundlib-pool, where they are in the pool."

TARGETS = [
    Target(
        "transaction-95",
        f"At a 95% hit rate: less {what} than queued",
        against=["boundlib-queued"],
        metric=metric,
        speedup=1,
    )
    for what, metric in (("time", "seconds"), ("CPU", "cpu_seconds"))
]


def _device_read_bytes() -> int:
    return int(Path("/proc/self/io").read_text().split("read_bytes:")[1].split()[0])


def _case(path: Path, data: Dataset, rate: int, *, fast_path: bool, pooled: bool) -> Case:
    count = min(200, data.rows // ROWS_APART // READS)
    random = np.random.default_rng(rate)
    rows = random.choice(data.rows // ROWS_APART, count * READS, replace=False) * ROWS_APART
    hits = random.choice(rows, len(rows) * rate // 100, replace=False)
    transactions = rows.reshape(count, READS).tolist()
    entry = data.slice(0, 1)
    library: Any
    read_bytes: int

    def before() -> None:
        nonlocal library, read_bytes
        evict(path)
        library = boundlib.open(path, "a", fast_path=fast_path)
        library["journal"] = entry
        with nullcontext(library) if pooled else boundlib.open(path, access="cached") as warmed:
            # One by one: a take may merge its reads, and cache the pages between them.
            table = warmed[MEMBER]
            for n in hits.tolist():
                table[n]
        read_bytes = _device_read_bytes()

    def run() -> int:
        table, journal = library[MEMBER], library["journal"]
        total = 0
        for numbers in transactions:
            with library.transaction():
                for n in numbers:
                    total += table[n]["id"]
                journal.append(entry)
        return total

    def check(total: int) -> Metrics:
        missed_blocks = (_device_read_bytes() - read_bytes) / 4096
        with library:
            expect(total == rows.sum() and len(library["journal"]) == count + 1, "every read and commit")
        return Metrics(blocks_from_device=missed_blocks / count)

    return Case(run, before=before, check=check, count=count)


def prepare(bench: Bench) -> Store | None:
    if not any(bench.wants(operation, "tall", "boundlib") for operation in OPERATIONS.values()):
        return None
    return kept_store(bench, "boundlib", dataset("tall", bench.size_bytes // 4), prefix="fastpath-")


def run(bench: Bench) -> None:
    if not (store := prepare(bench)):
        return
    for rate, operation in OPERATIONS.items():
        cases = {
            "boundlib": _case(store.path, store.data, rate, fast_path=True, pooled=False),
            "boundlib-queued": _case(store.path, store.data, rate, fast_path=False, pooled=False),
            "boundlib-pool": _case(store.path, store.data, rate, fast_path=True, pooled=True),
        }
        bench.compare(operation, cases, table="tall", note=NOTE)


def plot(results: Results) -> None:
    charts.hit_rates(results, "fastpath", OPERATIONS, "tall")
