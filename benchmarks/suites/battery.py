"""Six batch jobs on cold files, with batched submission and with one request at a time."""

import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import boundlib

from ..data import Dataset, Rows, dataset, selected
from ..harness import Bench, Case, Metrics, Target, evict, expect, remove
from ..stores.checks import check_rows

PAGES = {"small": None, "large": "64KiB"}
PAGE_BYTES = {("tall", "small"): "4KiB", ("wide", "small"): "8KiB"}
CONTENDERS = ["boundlib", "boundlib-depth1", "boundlib-unbatched"]
PROCESSES = 8

TARGETS = [
    Target(f"battery-{page}", f"Battery, {page} pages: half the time of {title}", against=[name], at_most=0.5)
    for page in PAGES
    for name, title in [
        ("boundlib-unbatched", "one page at a time"),
        ("boundlib-depth1", "one request of up to 1 MiB at a time"),
    ]
]

Options = dict[str, Any]


def _contenders(data: Dataset, page: str) -> dict[str, Options]:
    one_page = {"queue_depth": 1, "request_size": PAGE_BYTES.get((data.name, page), PAGES[page])}
    return dict(zip(CONTENDERS, [{}, {"queue_depth": 1}, one_page], strict=True))


@dataclass
class Job:
    """What a job works on. `source` holds the table `t`, and its columns as `left` and `right`."""

    data: Dataset
    page_size: str | None
    rows: Rows
    source: Any
    output: Any


def random_read(job: Job) -> Any:
    return job.source["t"].take(job.rows)


def random_write(job: Job) -> None:
    job.output["t"].update(job.rows, {job.data.updated_column: -1.0})


def sequential_read(job: Job) -> int:
    return sum(map(len, job.source["t"].scan()))


def merge(job: Job) -> None:
    """A one-to-one merge of two tables that are sorted by the same key."""

    def matched() -> Iterator[pa.RecordBatch]:
        rights = iter(job.source["right"].scan())
        right = next(rights)
        for left in job.source["left"].scan():
            while len(left):
                right = right if len(right) else next(rights)
                n = min(len(left), len(right))
                expect(left["id"][:n].equals(right["id"][:n]), "matching keys")
                yield pa.record_batch(left[:n].columns + right[:n].columns[1:], schema=job.data.schema)
                left, right = left[n:], right[n:]

    job.output.write("t", matched(), page_size=job.page_size)


def append(job: Job) -> None:
    table = job.output.write("t", job.data.slice(0, 1), page_size=job.page_size)
    table.append(job.source["t"].scan(start=1))


def copy_and_modify(job: Job) -> None:
    name = job.data.updated_column
    index = job.data.schema.get_field_index(name)
    batches = (batch.set_column(index, name, pc.negate(batch[name])) for batch in job.source["t"].scan())
    job.output.write("t", batches, page_size=job.page_size)


JOBS: dict[str, Callable[[Job], Any]] = {
    job.__name__.replace("_", "-"): job
    for job in (random_read, random_write, sequential_read, merge, append, copy_and_modify)
}


def _check(work: Callable[[Job], Any], job: Job, result: Any) -> None:
    if work is random_read:
        check_rows(result, job.data, job.rows)
    elif work is sequential_read:
        expect(result == job.data.rows, "every row")
    else:
        table, rows = job.output["t"], job.rows[:50]
        expect(len(table) == job.data.rows, "every row")
        found = table.take(rows)
        check_rows(found, job.data, rows)
        values = job.data.take(rows)[job.data.updated_column].to_numpy()
        expected = -1.0 if work is random_write else -values if work is copy_and_modify else values
        expect(np.all(found[job.data.updated_column].to_numpy() == expected), "the new values")


def _system_calls(library: Any) -> int:
    return int(library.stats()["io"]["system_calls"])


def _job_case(
    work: Callable[[Job], Any], job: Job, source: Path, output: Path, options: Options, size_bytes: int
) -> Case:
    seeds = count()

    def before() -> None:
        job.rows = job.data.random_rows(len(job.rows), next(seeds))
        if work is not random_write:
            remove(output)
        elif not output.exists():
            shutil.copyfile(source, output)
        job.output = boundlib.open(output, "a", **options)
        job.source = boundlib.open(source, **options)
        evict(source)
        evict(output)

    def check(result: Any) -> Metrics:
        with job.source, job.output:
            calls = _system_calls(job.source) + _system_calls(job.output)
            _check(work, job, result)
        return Metrics(system_calls=calls, system_calls_per_gb=calls / size_bytes * 1e9)

    return Case(lambda: work(job), before=before, check=check, close=lambda: remove(output))


def _source(bench: Bench, data: Dataset, page: str) -> Path:
    def build(path: Path) -> None:
        table, half = data.table(), len(data.schema) // 2
        members = {
            "t": table,
            "left": table.select(range(half)),
            "right": table.select([0, *range(half, len(data.schema))]),
        }
        with boundlib.open(path, "x") as library:
            for name, member in members.items():
                library.write(name, member, page_size=PAGES[page])

    return bench.kept(f"battery-{data.name}-{page}.blib", build)


def _jobs(bench: Bench, data: Dataset, page: str) -> None:
    rows = data.random_rows(bench.scaled(2500), seed=0)
    earlier, total_bytes = len(bench.results.figures), 0
    for name, work in JOBS.items():
        if not bench.wants(f"{name}-{page}"):
            continue
        source = _source(bench, data, page)
        size_bytes = (
            data.size_bytes * len(rows) // data.rows if name.startswith("random") else data.size_bytes
        )
        total_bytes += size_bytes
        with bench.scratch() as scratch:
            cases = {
                who: _job_case(
                    work, Job(data, PAGES[page], rows, None, None), source, scratch / who, options, size_bytes
                )
                for who, options in _contenders(data, page).items()
            }
            bench.compare(f"{name}-{page}", cases, table=data.name, size_bytes=size_bytes)
    figures = bench.results.figures[earlier:]
    if len(figures) < len(JOBS):
        return
    totals = {}
    for who in figures[0].contenders:
        sums = {m: sum(f.median(who, m) for f in figures) for m in ("seconds", "cpu_seconds", "system_calls")}
        totals[who] = sums | {
            f"{m}_per_gb": sums[m] / total_bytes * 1e9 for m in ("cpu_seconds", "system_calls")
        }
    bench.record(f"battery-{page}", totals, table=data.name, note="The sum of the six jobs' medians.")


def _take_in_worker(path: Path, rows: Rows, options: Options) -> tuple[Rows, float, int]:
    cpu_start = time.process_time()
    with boundlib.open(path, **options) as library:
        ids = library["t"].take(rows)["id"].to_numpy()
        return ids, time.process_time() - cpu_start, _system_calls(library)


def _processes_case(
    workers: list[ProcessPoolExecutor], paths: list[Path], rows: list[Rows], options: Options
) -> Case:
    def run() -> list[tuple[Rows, float, int]]:
        work = zip(workers, paths, rows, strict=True)
        futures = [worker.submit(_take_in_worker, path, wanted, options) for worker, path, wanted in work]
        return [future.result() for future in futures]

    def check(results: list[tuple[Rows, float, int]]) -> Metrics:
        ids, cpu, calls = zip(*results, strict=True)
        expect(np.array_equal(ids, rows), "the rows asked for")
        return Metrics(cpu_seconds=sum(cpu), system_calls=sum(calls))

    def before() -> None:
        for path in set(paths):
            evict(path)

    return Case(run, before=before, check=check)


def _eighths(bench: Bench, part: Dataset, page: str) -> list[Path]:
    def build(directory: Path) -> None:
        directory.mkdir()
        table = part.table()
        for n in range(PROCESSES):
            with boundlib.open(directory / f"{n}.blib", "x") as library:
                library.write("t", table, page_size=PAGES[page])

    return sorted(bench.kept(f"battery-{part.name}-{page}-eighths", build).iterdir())


def _shared_reads(bench: Bench, data: Dataset, page: str) -> Iterator[tuple[str, Dataset, list[Path]]]:
    """Each selected operation, with the table that a process reads and each one's library."""
    if bench.wants(operation := f"processes-one-library-{page}"):
        yield operation, data, [_source(bench, data, page)] * PROCESSES
    if bench.wants(operation := f"processes-eight-libraries-{page}"):
        part = dataset(data.name, data.size_bytes // PROCESSES)
        yield operation, part, _eighths(bench, part, page)


def _settings(bench: Bench) -> Iterator[tuple[Dataset, str]]:
    if any(bench.wants(contender=name) for name in CONTENDERS):
        for data in selected(bench, ["tall", "wide"], bench.size_bytes // 4):
            yield from ((data, page) for page in PAGES)


def prepare(bench: Bench) -> None:
    for data, page in _settings(bench):
        _source(bench, data, page)
        list(_shared_reads(bench, data, page))


def run(bench: Bench) -> None:
    with ExitStack() as stack:
        # Each starts its process when first given work, which the warm-up run does.
        workers = [
            stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for _ in range(PROCESSES)
        ]
        for data, page in _settings(bench):
            _jobs(bench, data, page)
            for operation, read, paths in _shared_reads(bench, data, page):
                rows = [read.random_rows(bench.scaled(1250), seed) for seed in range(PROCESSES)]
                cases = {
                    who: _processes_case(workers, paths, rows, options)
                    for who, options in _contenders(data, page).items()
                }
                note = f"{PROCESSES} processes each take {len(rows[0]):,} random rows."
                bench.compare(operation, cases, table=data.name, warmups=1, note=note)
