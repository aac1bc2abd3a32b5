"""Transactions of 28 dependent reads by key and one commit, on the synchronous path and with reads queued."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import boundlib

from ..data import Rows, dataset
from ..harness import Bench, Case, Metrics, Target, evict, expect

READS = 28
TRANSACTIONS_MAX = 200
ROWS_APART = 512
"""More than a page holds, so that reading one row of the chain never caches another."""
HIT_PERCENTS = (95, 50, 100)
NOTE = "Hits are in the kernel's cache, except for boundlib-pool, where they are in the pool."

TARGETS = [
    Target(
        "transaction-95",
        "At 95% hits: 2x as fast as with every read queued",
        against=["boundlib-queued"],
        speedup=2,
    )
]


class Chain:
    """The tall table with a shuffled `key`, and a column `next` that leads through rows far apart."""

    def __init__(self, bench: Bench) -> None:
        self._data = dataset("tall", bench.size_bytes // 4)
        random = np.random.default_rng(0)
        self.keys: Rows = random.permutation(self._data.rows)
        self.rows: Rows = random.permutation(self._data.rows // ROWS_APART) * ROWS_APART
        self.path = bench.kept("fastpath.blib", self._write)

    def _write(self, path: Path) -> None:
        following = np.roll(self.keys, -1)
        following[self.rows] = self.keys[np.roll(self.rows, -1)]
        table = self._data.table().append_column("key", pa.array(self.keys))
        with boundlib.open(path, "x") as library:
            library.write("t", table.append_column("next", pa.array(following)), key="key")


def _device_read_bytes() -> int:
    return int(Path("/proc/self/io").read_text().split("read_bytes:")[1].split()[0])


def _case(chain: Chain, percent: int, *, fast_path: bool = True, pooled: bool = False) -> Case:
    count = min(TRANSACTIONS_MAX, len(chain.rows) // READS)
    rows = chain.rows[: count * READS]
    keys = chain.keys[rows]
    hits = np.random.default_rng(percent).choice(keys, len(keys) * percent // 100, replace=False)
    library: Any
    read_bytes: int

    def before() -> None:
        nonlocal library, read_bytes
        evict(chain.path)
        library = boundlib.open(chain.path, "a", fast_path=fast_path)
        library["journal"] = {"key": [0], "total": [0]}
        with nullcontext(library) if pooled else boundlib.open(chain.path, access="cached") as warmed:
            # One by one: get_many may merge its reads, and cache the pages between them.
            table = warmed["t"]
            for key in hits.tolist():
                table.get(key)
        read_bytes = _device_read_bytes()

    def run() -> None:
        table, journal = library["t"], library["journal"]
        key, total = int(keys[0]), 0
        for _ in range(count):
            with library.transaction():
                for _ in range(READS):
                    row = table.get(key)
                    key = row["next"]
                    total += row["id"]
                journal.append([{"key": key, "total": total}])

    def check(_: None) -> Metrics:
        device_bytes = _device_read_bytes() - read_bytes
        with library:
            totals = library["journal"]["total"].to_pylist()
        expect(totals == [0, *rows.cumsum()[READS - 1 :: READS]], "every read and commit")
        return Metrics(device_bytes=device_bytes / count)

    return Case(run, before=before, check=check, count=count)


def run(bench: Bench) -> None:
    percents = [percent for percent in HIT_PERCENTS if bench.wants(f"transaction-{percent}")]
    if not percents:
        return
    chain = Chain(bench)
    for percent in percents:
        cases = {
            "boundlib": partial(_case, chain, percent),
            "boundlib-queued": partial(_case, chain, percent, fast_path=False),
            "boundlib-pool": partial(_case, chain, percent, pooled=True),
        }
        bench.compare(f"transaction-{percent}", cases, brief=percent == HIT_PERCENTS[0], note=NOTE)
