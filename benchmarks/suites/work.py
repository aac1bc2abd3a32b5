"""WORK: a six-step job on each kind of scratch storage, and a table far larger than the budget."""

import json
import mmap
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

import boundlib

from .. import data
from ..harness import MIB, Bench, Case, Metrics, Target, expect

STORAGE = "storage_seconds"
TARGETS = [
    *(
        Target("job", f"WORK: {text}", subject="memory", against=[rival], metric=STORAGE, speedup=speedup)
        for text, rival, speedup in (
            ("4x less storage time than WORK on disk", "disk", 4),
            ("4x less storage time than a permanent library", "library", 4),
            ("4x less storage time than Parquet", "parquet", 4),
            ("no more storage time than IPC files", "ipc", 1),
        )
    ),
    Target(
        "overflow",
        "WORK: the process stays under its budget plus 200 MiB",
        metric="over_budget_bytes",
        at_most=200 * MIB,
    ),
]
BUDGETS = {"disk": 0, "quarter": 25, "memory": 100}
"""Each WORK contender's budget, in percent of the job's peak size. At 100 it has the default budget."""
PAUSE_SECONDS = 5
"""A virtual machine may give its free memory back to the host, which Linux does after two seconds."""


@dataclass
class Scratch:
    write: Callable[[str, pl.DataFrame], object]
    read: Callable[[str], pl.DataFrame]
    delete: Callable[[str], object]


@contextmanager
def _work(directory: Path, memory: int | None, peaks: list[int]) -> Iterator[Scratch]:
    with boundlib.work(memory=memory, dir=directory) as work:
        yield Scratch(work.write, lambda name: work[name].to_polars(), work.remove)
        peaks.append(work.stats()["peak_resident_bytes"])


@contextmanager
def _library(path: Path) -> Iterator[Scratch]:
    try:
        with boundlib.open(path, "x") as library:
            yield Scratch(library.write, lambda name: library[name].to_polars(), library.remove)
    finally:
        path.unlink()


@contextmanager
def _files(
    directory: Path,
    write: Callable[[pl.DataFrame, Path], object],
    read: Callable[[Path], pl.DataFrame],
) -> Iterator[Scratch]:
    """Polars's own defaults. Nothing is flushed, so the files are read from the kernel's cache."""
    yield Scratch(
        lambda name, frame: write(frame, directory / name),
        lambda name: read(directory / name),
        lambda name: (directory / name).unlink(),
    )


@contextmanager
def _nowhere() -> Iterator[Scratch]:
    frames: dict[str, pl.DataFrame] = {}
    yield Scratch(frames.__setitem__, frames.__getitem__, frames.pop)


@contextmanager
def _copies() -> Iterator[Scratch]:
    """The least that a store can do if its caller may change the data: one copy in, and none out."""
    frames: dict[str, pl.DataFrame] = {}

    def write(name: str, frame: pl.DataFrame) -> None:
        frames[name] = pl.concat([frame.head(1), frame.slice(1)], rechunk=True)

    yield Scratch(write, frames.__getitem__, frames.pop)


def _steps(source: pl.DataFrame) -> dict[str, Callable[[pl.DataFrame], pl.DataFrame]]:
    regions = pl.DataFrame({"code": pl.int_range(1000, dtype=pl.Int32, eager=True)}).with_columns(
        region=pl.col("code") % 17, rate=pl.col("code") / 1000
    )
    late = source.tail(len(source) // 4)
    sums = pl.len(), pl.col("id").sum(), pl.col("name").max(), pl.exclude("id", "name", "at").mean()
    return {
        "extract": lambda _: source.head(len(source) - len(late)),
        "filter": lambda frame: frame.filter(pl.col("code") < 800),
        "derive": lambda frame: frame.with_columns(
            total=pl.col("x0") * pl.col("x1"), spread=pl.col("x2") - pl.col("x3")
        ),
        "merge": lambda frame: frame.join(regions, on="code"),
        "append": lambda frame: pl.concat([frame, late], how="diagonal"),
        "summarise": lambda frame: frame.group_by("region").agg(sums).sort("region"),
    }


def _job(
    source: pl.DataFrame, opened: Callable[[], AbstractContextManager[Scratch]]
) -> tuple[pl.DataFrame, float]:
    """The summary, and the seconds spent on anything but computing.

    Each step reads the last one's table, writes its own, and deletes the one that it read.
    """
    steps = _steps(source)
    start, computing = time.perf_counter(), 0.0
    with opened() as scratch:
        last = ""
        for name, step in steps.items():
            frame = scratch.read(last) if last else source
            began = time.perf_counter()
            result = step(frame)
            computing += time.perf_counter() - began
            scratch.write(name, result)
            del frame, result
            if last:
                scratch.delete(last)
            last = name
        summary = scratch.read(last)
        scratch.delete(last)
    return summary, time.perf_counter() - start - computing


def _compare_jobs(bench: Bench, directory: Path) -> None:
    source = pl.DataFrame(data.dataset("tall", bench.size_bytes // 4).table())
    expected, _ = _job(source, _nowhere)
    peaks: list[int] = []
    _job(source, partial(_work, directory, None, peaks))
    peak = peaks[0]

    def check(outcome: tuple[pl.DataFrame, float]) -> Metrics:
        assert_frame_equal(outcome[0], expected)
        return Metrics({STORAGE: outcome[1]})

    def case(opened: Callable[[], AbstractContextManager[Scratch]]) -> Case:
        return Case(partial(_job, source, opened), check=check)

    cases = {
        name: case(partial(_work, directory, peak * percent // 100 if percent < 100 else None, []))
        for name, percent in BUDGETS.items()
    }
    cases["library"] = case(partial(_library, directory / "job.blib"))
    cases["parquet"] = case(partial(_files, directory, pl.DataFrame.write_parquet, pl.read_parquet))
    cases["ipc"] = case(partial(_files, directory, pl.DataFrame.write_ipc, pl.read_ipc))
    cases["one-copy"] = case(_copies)
    bench.compare("job", cases, note=f"WORK peaks at {peak // MIB} MiB")
    again = {name: replace(cases[name], before=cases[name].run) for name in ("memory", "library", "parquet")}
    bench.compare("job-again", again)
    touch = partial(_touch, peak)
    states = {"paused": partial(time.sleep, PAUSE_SECONDS), "again": touch}
    bench.compare("job-memory", {name: Case(touch, before=before) for name, before in states.items()})


def _touch(size_bytes: int) -> None:
    with mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(len(range(0, size_bytes, mmap.PAGESIZE)))


def _overflow(bench: Bench, directory: Path) -> None:
    """In a process of its own, whose whole peak size is the figure."""
    size, budget = 2 * bench.size_bytes, bench.size_bytes // 4
    script = Path(__file__).with_name("_work_overflow.py")
    command = [sys.executable, str(script), str(size), str(budget), str(directory)]
    figures = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    expect(figures.pop("wrong_batches") == 0, "every row to come back as it was written")
    figures["over_budget_bytes"] = figures["process_peak_bytes"] - budget
    note = f"{size // MIB} MiB through a budget of {budget // MIB} MiB"
    bench.record("overflow", {"boundlib": figures}, note=note)


def run(bench: Bench) -> None:
    with bench.scratch() as directory:
        if any(map(bench.wants, ("job", "job-again", "job-memory"))):
            with bench.guard("job"):
                _compare_jobs(bench, directory)
        if bench.wants("overflow"):
            _overflow(bench, directory)
