"""Several processes that write one library: small commits, and bulk writes beside them.

BOUNDLIB_BASELINE names a directory with an earlier release's package, for the lone writer to be set against.
"""

import multiprocessing
import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import boundlib

from ..harness import MIB, Bench, Case, Metrics, Target, expect, remove

PROCESSES = 8
BULK_PROCESSES = 4
BATCH_BYTES = 32 * MIB
LONG_WRITE_SIZES = 10
"""The long write is this many times the run's size: 10 GiB by default."""
WAIT_SECONDS = 300
LONE_WRITER = """
import statistics, sys, time
import boundlib

with boundlib.open(sys.argv[1], "x") as library:
    table, waits = library.write("t", {"id": [0], "value": [0.5]}), []
    for n in range(1500):
        began = time.perf_counter()
        table.append([{"id": n, "value": 0.5}])
        waits.append(time.perf_counter() - began)
    assert len(table) == 1 + len(waits)
print(statistics.median(waits))
"""

TARGETS = [
    Target(
        "lone-commit",
        "A lone writer's commit: within 1.1x of the baseline's",
        against=["baseline"],
        at_most=1.1,
    ),
    Target(
        "small-commits",
        "8 processes, one-row commits: at least SQLite's rate",
        against=["sqlite"],
        metric="commits_per_second",
        at_least=1,
    ),
    Target(
        "small-commits",
        "8 processes, one-row commits: a lower worst wait than SQLite's",
        against=["sqlite"],
        metric="worst_seconds",
        at_most=1,
    ),
    Target(
        "beside-long-write",
        "A commit to another member during a long write: p99 under 100 ms",
        metric="p99_seconds",
        at_most=0.1,
    ),
    Target(
        "bulk-members",
        "4 processes writing 4 members: at least one process's total rate",
        against=["one-process"],
        at_most=1,
    ),
]

Job = tuple[Callable[..., Any], tuple[Any, ...]]


def _run(job: Job, ready: Any, results: Any) -> None:
    function, arguments = job
    results.put(function(ready.wait, *arguments))


def _together(jobs: list[Job]) -> tuple[float, list[Any]]:
    """Run each job in a process, from when all have called their first argument. Returns the seconds too."""
    context = multiprocessing.get_context("fork")
    ready, results = context.Barrier(len(jobs) + 1), context.Queue()
    processes = [context.Process(target=_run, args=(job, ready, results), daemon=True) for job in jobs]
    for process in processes:
        process.start()
    ready.wait(60)
    began = time.perf_counter()
    values = [results.get(timeout=WAIT_SECONDS) for _ in jobs]
    seconds = time.perf_counter() - began
    for process in processes:
        process.join()
    return seconds, values


def _timed(commit: Callable[[int], object], count: int) -> list[float]:
    waits = []
    for n in range(count):
        began = time.perf_counter()
        commit(n)
        waits.append(time.perf_counter() - began)
    return waits


def _commit_boundlib(start: Callable[[], object], path: Path, count: int) -> list[float]:
    with boundlib.open(path, "a") as library:
        table = library["t"]
        start()
        return _timed(lambda n: table.append([{"id": n, "value": 0.5}]), count)


def _commit_sqlite(start: Callable[[], object], path: Path, count: int) -> list[float]:
    connection = sqlite3.connect(path, isolation_level=None, timeout=WAIT_SECONDS)
    connection.execute("PRAGMA synchronous = FULL")
    start()
    waits = _timed(lambda n: connection.execute("INSERT INTO t VALUES (?, 0.5)", (n,)), count)
    connection.close()
    return waits


def _new_boundlib(path: Path) -> Callable[[], int]:
    with boundlib.open(path, "x") as library:
        library["t"] = pa.schema({"id": pa.int64(), "value": pa.float64()}).empty_table()
    return lambda: len(boundlib.open(path)["t"])


def _new_sqlite(path: Path) -> Callable[[], int]:
    def ask(statement: str) -> Any:
        connection = sqlite3.connect(path, isolation_level=None)
        try:
            return connection.execute(statement).fetchone()
        finally:
            connection.close()

    ask("PRAGMA journal_mode = WAL")
    ask("CREATE TABLE t (id INTEGER, value REAL)")
    return lambda: ask("SELECT count(*) FROM t")[0]


def _small_commits(bench: Bench, scratch: Path) -> None:
    count = 100 if bench.quick else 500
    contenders = {"boundlib": (_new_boundlib, _commit_boundlib), "sqlite": (_new_sqlite, _commit_sqlite)}
    figures: dict[str, Any] = {name: {"commits_per_second": [], "worst_seconds": []} for name in contenders}
    for repeat in range(bench.repeats):
        for name, (create, commit) in contenders.items():
            path = scratch / f"{name}-{repeat}"
            count_rows = create(path)
            seconds, waits = _together([(commit, (path, count))] * PROCESSES)
            expect(count_rows() == PROCESSES * count, "every commit")
            figures[name]["commits_per_second"].append(PROCESSES * count / seconds)
            figures[name]["worst_seconds"].append(max(map(max, waits)))
    bench.record("small-commits", figures, note=f"{PROCESSES} processes make {count} commits each.")


def _lone_commit(bench: Bench, scratch: Path) -> None:
    path = scratch / "lone.blib"

    def case(**variables: str) -> Case:
        command = [sys.executable, "-c", LONE_WRITER, str(path)]
        run = partial(subprocess.check_output, command, env=os.environ | variables)
        return Case(lambda: Metrics(seconds=float(run())), before=partial(remove, path))

    cases = {"boundlib": case()}
    if baseline := os.environ.get("BOUNDLIB_BASELINE"):
        (package,) = Path(baseline).glob("boundlib/__init__.py")
        cases["baseline"] = case(PYTHONPATH=str(package.parents[1]))
    bench.compare(
        "lone-commit", cases, note="The median commit of a new process. The CPU is the whole process's."
    )


def _batch() -> pa.RecordBatch:
    """Random bits, so that the file takes as much as the rows do."""
    return pa.record_batch({"bits": np.random.default_rng(0).integers(0, 2**64, BATCH_BYTES // 8, np.uint64)})


def _write_members(start: Callable[[], object], path: Path, names: list[str], size_bytes: int) -> None:
    batch, batches = _batch(), max(1, size_bytes // BATCH_BYTES)

    def stream() -> Iterator[pa.RecordBatch]:
        return (batch for _ in range(batches))

    with boundlib.open(path, "a") as library:
        start()
        for name in names:
            expect(len(library.write(name, stream())) == batches * len(batch), "every row")


def _commit_until_written(start: Callable[[], object], path: Path) -> list[float]:
    waits = []
    with boundlib.open(path, "a") as library:
        table = library["t"]
        start()
        while "long" not in library:
            waits += _timed(lambda n: table.append([{"id": n, "value": 0.5}]), 1)
            time.sleep(0.01)
    return waits


def _beside_long_write(bench: Bench, scratch: Path) -> None:
    path, size_bytes = scratch / "long.blib", LONG_WRITE_SIZES * bench.size_bytes
    count_rows = _new_boundlib(path)
    jobs: list[Job] = [(_write_members, (path, ["long"], size_bytes)), (_commit_until_written, (path,))]
    seconds, values = _together(jobs)
    (waits,) = filter(None, values)
    expect(count_rows() == len(waits), "every commit")
    path.unlink()
    figure = {"p99_seconds": float(np.quantile(waits, 0.99)), "worst_seconds": max(waits), "seconds": seconds}
    note = f"{len(waits)} commits, 10 ms apart, during a write of {size_bytes // MIB:,} MiB."
    bench.record("beside-long-write", {"boundlib": figure}, note=note)


def _bulk_members(bench: Bench, scratch: Path) -> None:
    path, size_bytes = scratch / "bulk.blib", bench.size_bytes // BULK_PROCESSES
    names = [f"member{n}" for n in range(BULK_PROCESSES)]
    shares = {"boundlib": [[name] for name in names], "one-process": [names]}
    figures: dict[str, Any] = {contender: {"seconds": []} for contender in shares}
    for _ in range(bench.repeats):
        for contender, members in shares.items():
            seconds, _ = _together([(_write_members, (path, own, size_bytes)) for own in members])
            expect(list(boundlib.open(path)) == names, "every member")
            path.unlink()
            figures[contender]["seconds"].append(seconds)
    bench.record("bulk-members", figures, note=f"{BULK_PROCESSES} members of {size_bytes // MIB:,} MiB.")


def run(bench: Bench) -> None:
    operations = {
        "small-commits": _small_commits,
        "lone-commit": _lone_commit,
        "beside-long-write": _beside_long_write,
        "bulk-members": _bulk_members,
    }
    for operation, measure in operations.items():
        if bench.wants(operation):
            with bench.guard(operation), bench.scratch() as scratch:
                measure(bench, scratch)
