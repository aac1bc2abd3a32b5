"""A table ten times the usual size: memory stays bounded, time linear and opening cheap."""

import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa

import boundlib

from ..data import BATCH_BYTES, Dataset, dataset
from ..harness import MIB, Bench, Target, evict, expect, remove
from ..harness.measure import cpu_seconds, memory_bytes
from ..stores.checks import check_rows

Figures = dict[str, float]
SCALES = {"boundlib-tenth": 1, "boundlib": 10}

TARGETS = [
    *(
        target
        for step in ("write", "scan")
        for target in (
            Target(
                f"stream-{step}",
                f"Large {step}: under 400 MiB resident",
                metric="resident_bytes",
                at_most=400 * MIB,
            ),
            Target(
                f"stream-{step}",
                f"Large {step}: time per GB within 1.25x of a tenth the size",
                against=["boundlib-tenth"],
                metric="seconds_per_gb",
                at_most=1.25,
            ),
        )
    ),
    Target("stream-open", "Opening it and reading one row: at most 10 reads", metric="reads", at_most=10),
]


def _timed(work: Callable[[], object], size_bytes: int) -> Figures:
    cpu_start, start = cpu_seconds(), time.perf_counter()
    work()
    seconds, cpu = time.perf_counter() - start, cpu_seconds() - cpu_start
    return {
        "size_bytes": size_bytes,
        "seconds": seconds,
        "seconds_per_gb": seconds / size_bytes * 1e9,
        "cpu_seconds_per_gb": cpu / size_bytes * 1e9,
        "resident_bytes": memory_bytes("VmHWM"),
    }


def _write(path: Path, unit: Dataset, copies: int) -> Figures:
    # One batch over and over, so that making the data takes none of the time.
    source = pa.RecordBatchReader.from_batches(unit.schema, repeat(unit.slice(0, unit.rows), copies))

    def write() -> None:
        with boundlib.open(path, "x") as library:
            library.write("t", source)

    return _timed(write, unit.size_bytes * copies)


def _scan(path: Path, unit: Dataset, copies: int) -> Figures:
    def scan() -> None:
        with boundlib.open(path) as library:
            rows = 0
            for batch in library["t"].scan():
                expect(batch["id"][0].as_py() == rows % unit.rows, "the rows in order")
                rows += len(batch)
        expect(rows == unit.rows * copies, "every row")

    evict(path)
    return _timed(scan, unit.size_bytes * copies)


def _open(path: Path, unit: Dataset, copies: int) -> Figures:
    evict(path)
    n = unit.rows * copies * 2 // 3
    start = time.perf_counter()
    with boundlib.open(path) as library:
        row = library["t"][n]
        seconds = time.perf_counter() - start
        reads = library.stats()["io"]["reads"]
    check_rows(pa.Table.from_pylist([row], unit.schema), unit, np.array([n % unit.rows]))
    return {"seconds": seconds, "reads": reads["requests"], "blocks": reads["blocks"]}


STEPS = {"stream-write": _write, "stream-scan": _scan, "stream-open": _open}


def run(bench: Bench) -> None:
    for table in ("tall", "wide"):
        if not any(bench.wants(step, table, "boundlib") for step in STEPS):
            continue
        unit = dataset(table, min(BATCH_BYTES, bench.size_bytes))
        figures: dict[str, dict[str, Figures]] = {step: {} for step in STEPS}
        with bench.scratch() as scratch:
            for name, scale in SCALES.items():
                copies = scale * (bench.size_bytes // unit.size_bytes)
                for step, measure in STEPS.items():
                    # A new process, whose resident size owes nothing to earlier work.
                    with ProcessPoolExecutor(1, get_context("spawn")) as process:
                        figures[step][name] = process.submit(measure, scratch / name, unit, copies).result()
                remove(scratch / name)
        for step, values in figures.items():
            bench.record(step, values, table=table)
