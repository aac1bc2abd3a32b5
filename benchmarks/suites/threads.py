"""Many threads on one library, from Python and from Rust, and one row from Rust."""

import json
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

from ..data import dataset
from ..harness import Bench, Case, Metrics, Target
from ..stores import new_store
from ..stores.base import Store
from ..stores.checks import check_rows, opened

READERS = 64
RUST_OPERATIONS = ["rust-row", "rust-commits", "rust-readers"]

TARGETS = [
    Target("rust-row", "One row from Rust, on a pool hit: under 1 µs", at_most=1e-6),
    Target(
        "rust-commits",
        "From Rust, 16 threads commit 5x as often as one",
        subject="boundlib-16",
        against=["boundlib"],
        speedup=5,
    ),
]


@cache
def _program() -> str:
    """The `latency` example: built here, unless BOUNDLIB_LATENCY names a build of it."""
    if given := os.environ.get("BOUNDLIB_LATENCY"):
        return given
    command = "cargo build --release -p boundlib --example latency --message-format=json-render-diagnostics"
    output = subprocess.check_output(command.split(), cwd=Path(__file__).parents[2], text=True)
    messages = map(json.loads, output.splitlines())
    return str(next(message["executable"] for message in messages if message.get("executable")))


def _rust(path: Path, job: str, threads: int, seconds: float) -> Case:
    command = [_program(), job, str(path), str(threads), str(seconds)]

    return Case(lambda: Metrics(json.loads(subprocess.check_output(command))))


def _python_readers(store: Store, seconds: float) -> Case:
    data = store.data
    next_row = data.rows
    deadline = cpu_start = 0.0

    def start_clocks() -> None:
        nonlocal deadline, cpu_start
        deadline, cpu_start = time.perf_counter() + seconds, time.process_time()

    start = threading.Barrier(READERS + 1, start_clocks, timeout=60)

    def read(seed: int) -> list[float]:
        rows = data.random_rows(10_000, seed)
        numbers = rows.tolist()
        times: list[float] = []
        with store.for_thread() as mine:
            read_row = mine.row_reader()
            check_rows(mine.rows_to_arrow([read_row(numbers[0])]), data, rows[:1])
            start.wait()
            now = time.perf_counter()
            while now < deadline:
                read_row(numbers[len(times) % len(numbers)])
                before, now = now, time.perf_counter()
                times.append(now - before)
        return times

    def run() -> Metrics:
        nonlocal next_row
        entries = store.single_rows(data.slice(next_row, next_row + 10_000))
        with opened(store, writable=True), ThreadPoolExecutor(READERS) as pool:
            append, commits = store.appender(), 0
            readers = [pool.submit(read, seed) for seed in range(READERS)]
            start.wait()
            while time.perf_counter() < deadline and commits < len(entries):
                append(entries[commits])
                commits += 1
            times = np.concatenate([reader.result() for reader in readers])
        next_row += commits
        p50, p99 = np.percentile(times, [50, 99])
        return Metrics(
            {
                "seconds": seconds / len(times),
                "cpu_seconds": (time.process_time() - cpu_start) / len(times),
                "reads/s": len(times) / seconds,
                "p50_seconds": p50,
                "p99_seconds": p99,
                "commits/s": commits / seconds,
            }
        )

    return Case(run)


def prepare(bench: Bench) -> None:
    if any(map(bench.wants, RUST_OPERATIONS)):
        _program()


def run(bench: Bench) -> None:
    if not bench.wants(table="tall"):
        return
    data = dataset("tall", bench.size_bytes // 16)
    seconds = 0.2 if bench.quick else 1.0
    note = (
        f"{READERS} readers of {data.rows:,} cached rows, and one writer. Time is elapsed time for each read."
    )
    with bench.scratch() as scratch:
        names = [
            name for name in ("boundlib", "lmdb", "sqlite") if bench.wants("python-readers", contender=name)
        ]
        readers = {name: _python_readers(new_store(scratch / name, name, data), seconds) for name in names}
        bench.compare("python-readers", readers, table="tall", warmups=1, note=note)
        if not any(bench.wants(operation, contender="boundlib") for operation in RUST_OPERATIONS):
            return
        path = new_store(scratch / "rust.blib", "boundlib", data).path
        bench.compare("rust-row", {"boundlib": _rust(path, "row", 1, seconds / 4)}, table="tall")
        committers = {"boundlib": 1, "boundlib-16": 16}
        commits = {name: _rust(path, "commit", threads, seconds / 2) for name, threads in committers.items()}
        bench.compare("rust-commits", commits, table="tall")
        bench.compare(
            "rust-readers", {"boundlib": _rust(path, "mixed", READERS, seconds)}, table="tall", note=note
        )
