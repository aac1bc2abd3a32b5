"""Many threads on one library, from Python and from Rust, and one row from Rust."""

import json
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from ..data import Dataset, dataset
from ..harness import Bench, Case, Metrics, Target, expect
from ..harness.examples import example
from ..stores import new_store
from ..stores.checks import check_rows, opened

READERS = 64
COMMITTERS = {"boundlib": 1, "boundlib-16": 16}

TARGETS = [
    *(
        Target(
            f"{language.lower()}-commits",
            f"From {language}, 16 threads commit 8x as often as one",
            subject="boundlib-16",
            against=["boundlib"],
            speedup=8,
        )
        for language in ("Python", "Rust")
    ),
    Target("rust-row", "One row from Rust, on a pool hit: under 1 µs", at_most=1e-6),
]


def _rust(path: Path, job: str, threads: int, seconds: float) -> Case:
    command = [example("boundlib", "latency"), job, str(path), str(threads), str(seconds)]
    return Case(lambda: Metrics(json.loads(subprocess.check_output(command))))


def _python_commits(path: Path, data: Dataset, threads: int, count: int) -> Case:
    """The threads share one handle, and each makes `count` commits of one row."""
    store = new_store(path, "boundlib-dicts", data)
    rows = store.single_rows(data.slice(data.rows, data.rows + count))
    pool, runs = ThreadPoolExecutor(threads), 0

    def commit(_: int) -> None:
        append = store.appender()
        for row in rows:
            append(row)

    def check(_: object) -> None:
        nonlocal runs
        runs += 1
        store.close()
        with opened(store):
            expect(sum(map(len, store.scan())) == data.rows + runs * threads * count, "every commit")

    return Case(
        lambda: list(pool.map(commit, range(threads))),
        before=partial(store.open, writable=True),
        check=check,
        close=pool.shutdown,
        count=threads * count,
    )


def _python_readers(path: Path, name: str, data: Dataset, seconds: float) -> Case:
    store = new_store(path, name, data)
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


def run(bench: Bench) -> None:
    if not bench.wants(table="tall"):
        return
    data = dataset("tall", bench.size_bytes // 16)
    seconds = 0.2 if bench.quick else 1.0
    note = (
        f"{READERS} readers of {data.rows:,} cached rows, and one writer. Time is elapsed time for each read."
    )
    with bench.scratch() as scratch:
        count = 50 if bench.quick else 500
        commits = {
            n: partial(_python_commits, scratch / f"{n}.blib", data, threads, count)
            for n, threads in COMMITTERS.items()
        }
        bench.compare("python-commits", commits, table="tall", warmups=1, brief=True)
        readers = {
            n: partial(_python_readers, scratch / n, n, data, seconds) for n in ("boundlib", "lmdb", "sqlite")
        }
        bench.compare("python-readers", readers, table="tall", warmups=1, note=note)
        if bench.wants("rust-row") or bench.wants("rust-commits"):
            rust = partial(_rust, new_store(scratch / "rust.blib", "boundlib", data).path)
            bench.compare("rust-row", {"boundlib": partial(rust, "row", 1, seconds / 4)}, table="tall")
            commits = {
                name: partial(rust, "commit", threads, seconds / 2) for name, threads in COMMITTERS.items()
            }
            commits["bare-16"] = partial(rust, "bare", 16, seconds / 2)
            bench.compare("rust-commits", commits, table="tall")
