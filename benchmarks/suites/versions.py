"""Tags: the time to make and restore one, the cost of having many, and their room. And an idle reader's."""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

import boundlib

from ..harness import GIB, MIB, Bench, Case, Target, expect, size_on_disk
from ..real import loaded

MANY_TAGS = 1000
DAYS = 30
CORRECTIONS = 1000
COMMITS = 100
RELOADS = 5
LARGE_SIZES = 10
"""The library that is tagged and restored is this many times the run's size: 10 GiB by default."""

TARGETS = [
    *(
        Target(
            "tag-and-restore",
            f"{subject}: about one checkpoint",
            subject=subject,
            against=["checkpoint"],
            at_most=2,
        )
        for subject in ("tag", "restore")
    ),
    *(
        Target(operation, "With 1,000 tags: within 1.1x of none", against=["boundlib-no-tags"], at_most=1.1)
        for operation in ("tags-open", "tags-open-to-write", "tags-commit", "tags-scan")
    ),
    Target("daily-tags", "Thirty daily tags: under twice one copy's room", metric="of_one_copy", at_most=2),
    Target("idle-reader", "Growth beside an idle reader: at most what it sees", metric="of_seen", at_most=1),
]


def _batches(size_bytes: int) -> Iterator[pa.RecordBatch]:
    batch = pa.record_batch({"n": np.random.default_rng(0).integers(1 << 62, size=MIB)})
    return itertools.repeat(batch, max(1, size_bytes // batch.nbytes))


def _correct(table: boundlib.Table, column: str, count: int, seed: int) -> None:
    rows = np.random.default_rng(seed).choice(len(table), count, replace=False)
    table.update(rows, {column: seed})


def _tag_and_restore(bench: Bench, directory: Path) -> None:
    numbers = itertools.count()
    with boundlib.open(directory / "large.blib", "x") as lib:
        table = lib.write("t", _batches(LARGE_SIZES * bench.size_bytes), compression="none")
        lib.tag("first")
        first = table.take([0, len(table) - 1])

        def change() -> None:
            # The blob makes it a checkpoint, so that no case pays for a log.
            with lib.transaction():
                _correct(table, "n", 10, next(numbers))
                lib.write_blob("small", b"x")

        def check(_: object) -> None:
            expect("small" not in lib and table.take([0, len(table) - 1]).equals(first), "the tag's contents")

        cases = {
            "checkpoint": Case(lambda: lib.write_blob("small", b"y"), before=change),
            "tag": Case(lambda: lib.tag(str(next(numbers))), before=change),
            "restore": Case(lambda: lib.restore("first"), before=change, check=check),
        }
        bench.compare("tag-and-restore", cases, brief=True, note="Each after ten scattered corrections.")


def _many_tags(bench: Bench, directory: Path) -> None:
    paths = {"boundlib": directory / "tags.blib", "boundlib-no-tags": directory / "none.blib"}
    for name, path in paths.items():
        with boundlib.open(path, "x") as lib:
            table = lib.write("t", _batches(min(bench.size_bytes, 256 * MIB)))
            for number in range(MANY_TAGS // (10 if bench.quick else 1)):
                _correct(table, "n", 1, number)
                lib.tag(str(number)) if name == "boundlib" else lib.write_blob("small", b"x")

    def reopen(path: Path, mode: str) -> None:
        for _ in range(COMMITS):
            with boundlib.open(path, mode) as lib:  # type: ignore[arg-type]
                len(lib["t"])

    def commit(table: boundlib.Table) -> None:
        for number in range(COMMITS):
            table.append([{"n": number}])

    for operation, mode in (("tags-open", "r"), ("tags-open-to-write", "a")):
        cases = {name: Case(partial(reopen, path, mode)) for name, path in paths.items()}
        bench.compare(operation, cases, count=COMMITS, warmups=1, brief=True)
    with ExitStack() as stack:
        tables = {name: stack.enter_context(boundlib.open(path, "a"))["t"] for name, path in paths.items()}
        bench.compare(
            "tags-scan", {name: Case(table.to_arrow) for name, table in tables.items()}, warmups=2, brief=True
        )
        cases = {name: Case(partial(commit, table)) for name, table in tables.items()}
        bench.compare("tags-commit", cases, count=COMMITS, warmups=1, brief=True)


def _daily_tags(bench: Bench, directory: Path) -> None:
    path, scale = directory / "daily.blib", min(1, bench.size_bytes / GIB)
    with boundlib.open(path, "x") as lib:
        lib["lineitem"] = loaded(bench, "lineitem")
    one_copy = size_on_disk(path)
    for day in range(DAYS):
        with boundlib.open(path, "a") as lib:
            _correct(lib["lineitem"], "l_suppkey", max(1, round(CORRECTIONS * scale)), day)
            lib.tag(f"day {day}")
    bench.record("daily-tags", {"boundlib": {"of_one_copy": size_on_disk(path) / one_copy}}, table="lineitem")


def _idle_reader(bench: Bench, directory: Path) -> None:
    def reload(path: Path) -> None:
        with boundlib.open(path, "a") as lib:
            lib.write("t", _batches(24 * MIB), compression="none")

    watched, alone = directory / "watched.blib", directory / "alone.blib"
    reload(watched)
    shutil.copyfile(watched, alone)
    seen = size_on_disk(watched)
    with boundlib.open(watched):
        sizes = {watched: 0, alone: 0}
        for _, path in itertools.product(range(RELOADS), sizes):
            reload(path)
            sizes[path] = max(sizes[path], size_on_disk(path))
    note = "The largest size in five reloads, less that with no reader."
    bench.record("idle-reader", {"boundlib": {"of_seen": (sizes[watched] - sizes[alone]) / seen}}, note=note)


def run(bench: Bench) -> None:
    parts = {
        ("tag-and-restore",): partial(_tag_and_restore, bench),
        ("tags-open", "tags-open-to-write", "tags-scan", "tags-commit"): partial(_many_tags, bench),
        ("daily-tags",): partial(_daily_tags, bench),
        ("idle-reader",): partial(_idle_reader, bench),
    }
    for operations, measure in parts.items():
        if any(map(bench.wants, operations)):
            with bench.guard(operations[0]), bench.scratch() as directory:
                measure(directory)
