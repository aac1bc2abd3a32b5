"""Memory stays bounded: 10 GiB of text of every cardinality, and an index of 100 million keys."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa

import boundlib

from ..harness import MIB, Bench, Target, evict, expect
from ..harness.measure import cpu_seconds, memory_bytes

Figures = dict[str, float]
TEXT_SIZES = 10
KEYS = 100_000_000
BATCH_ROWS = 65_536
TEXT_BYTES = 32
CARDINALITIES = (10, 1000, BATCH_ROWS, 64 * BATCH_ROWS, 1 << 40)
BATCH_BYTES = BATCH_ROWS * (8 + len(CARDINALITIES) * (TEXT_BYTES + 4))

TARGETS = [
    Target(operation, f"{text}: under 400 MiB", metric="resident_bytes", at_most=400 * MIB)
    for operation, text in {
        "stream-write": "Writing 10 GiB",
        "stream-scan": "Scanning 10 GiB",
        "stream-index": "Indexing 100 million keys",
    }.items()
]


def _timed(work: Callable[[], object]) -> Figures:
    cpu_start, start = cpu_seconds(), time.perf_counter()
    work()
    seconds, cpu = time.perf_counter() - start, cpu_seconds() - cpu_start
    return {"seconds": seconds, "cpu_seconds": cpu, "resident_bytes": memory_bytes("VmHWM")}


def _text(numbers: range) -> Iterator[pa.RecordBatch]:
    """Batches of the same random letters, but for a stamp where a column needs more values than that."""
    random = np.random.default_rng(0)
    letters = random.integers(ord("a"), ord("z"), (BATCH_ROWS, TEXT_BYTES), np.uint8).view("S8")
    offsets = pa.py_buffer(np.arange(BATCH_ROWS + 1, dtype=np.int32) * TEXT_BYTES)
    picks = {n: random.integers(n, size=BATCH_ROWS) for n in CARDINALITIES if n < BATCH_ROWS}
    for number in numbers:
        columns = {"id": pa.array(np.arange(BATCH_ROWS) + number * BATCH_ROWS)}
        for cardinality in CARDINALITIES:
            values = letters.take(picks[cardinality], axis=0) if cardinality in picks else letters.copy()
            values[:, -1] = b"%08d" % (number % max(1, cardinality // BATCH_ROWS))
            buffers = [None, offsets, pa.py_buffer(values.view(np.uint8))]
            columns[f"of_{cardinality}"] = pa.Array.from_buffers(pa.string(), BATCH_ROWS, buffers)
        yield pa.record_batch(columns)


def _write(path: Path, batches: int) -> Figures:
    def write() -> None:
        with boundlib.open(path, "x") as library:
            library.write("t", _text(range(batches)))

    return _timed(write) | {"file_bytes": path.stat().st_size}


def _scan(path: Path, batches: int) -> Figures:
    def scan() -> None:
        with boundlib.open(path) as library:
            rows = 0
            for batch in library["t"].scan():
                expect(batch["id"][0].as_py() == rows, "the rows in order")
                rows += len(batch)
        expect(rows == batches * BATCH_ROWS, "every row")

    evict(path)
    figures = _timed(scan)
    with boundlib.open(path) as library:
        last = library["t"].tail(BATCH_ROWS)
    expect(last.equals(pa.Table.from_batches(_text(range(batches - 1, batches)))), "the text written")
    return figures


def _key(n: int | np.ndarray) -> int | np.ndarray:
    """An odd multiplier shuffles the 32-bit numbers."""
    return n * 2_654_435_761 % (1 << 32)


def _index(path: Path, keys: int) -> Figures:
    pieces = (np.arange(start, min(start + MIB, keys)) for start in range(0, keys, MIB))
    with boundlib.open(path, "x") as library:
        table = library.write("t", (pa.record_batch({"n": n, "key": _key(n)}) for n in pieces))
        figures = _timed(lambda: table.create_index("key", unique=True))
        for n in (0, keys // 3, keys - 1):
            expect(table.get(_key(n)) == {"n": n, "key": _key(n)}, "the row of each key")
    return figures


def _measure(bench: Bench, operation: str, step: Callable[[Path, int], Figures], path: Path, n: int) -> None:
    # A new process, whose resident size owes nothing to earlier work.
    with bench.guard(operation), ProcessPoolExecutor(1, get_context("spawn")) as process:
        bench.record(operation, {"boundlib": process.submit(step, path, n).result()})


def run(bench: Bench) -> None:
    if bench.wants("stream-write") or bench.wants("stream-scan"):
        batches = -(-TEXT_SIZES * bench.size_bytes // BATCH_BYTES)
        with bench.scratch() as scratch:
            _measure(bench, "stream-write", _write, scratch / "text.blib", batches)
            _measure(bench, "stream-scan", _scan, scratch / "text.blib", batches)
    if bench.wants("stream-index"):
        with bench.scratch() as scratch:
            _measure(bench, "stream-index", _index, scratch / "keys.blib", bench.scaled(KEYS))
