"""The back ends and access modes beside each other, on a cold table."""

from pathlib import Path
from typing import Any

import numpy as np

import boundlib

from .. import data
from ..harness import Bench, Case, Target, evict, expect, fio

TAKEN_ROWS = 10_000
SINGLE_ROWS = 2_000

TARGETS = [
    Target(
        "take-cold",
        "Cold take without io_uring: 2x one read at a time",
        subject="threads",
        against=["depth 1"],
        speedup=2,
    )
]


def prepare(bench: Bench) -> Path:
    def build(path: Path) -> None:
        with boundlib.open(path, "x") as library:
            library["t"] = data.dataset("tall", bench.size_bytes).reader()

    return bench.kept("io-paths.blib", build)


def run(bench: Bench) -> None:
    if not any(bench.wants(operation, "tall") for operation in ("take-cold", "scan-cold", "row-cold")):
        return
    path = prepare(bench)
    count = len(boundlib.open(path)["t"])
    rows = np.random.default_rng(0).integers(0, count, TAKEN_ROWS)
    works = {
        "take-cold": (lambda table: len(table.take(rows)), TAKEN_ROWS),
        "scan-cold": (lambda table: sum(len(batch) for batch in table.scan()), count),
        "row-cold": (lambda table: len([table[row] for row in rows[:SINGLE_ROWS].tolist()]), SINGLE_ROWS),
    }

    def case(operation: str, **options: Any) -> Case:
        work, expected = works[operation]
        return Case(
            lambda: work(boundlib.open(path, **options)["t"]),
            before=lambda: evict(path),
            check=lambda found: expect(found == expected, f"{expected} rows"),
        )

    takes = {
        "auto": case("take-cold"),
        "direct": case("take-cold", access="direct"),
        "threads": case("take-cold", io="threads"),
        "depth 1": case("take-cold", queue_depth=1),
        "fio": fio.random_read(path, TAKEN_ROWS),
    }
    bench.compare("take-cold", takes, table="tall", warmups=1)
    scans = {
        "auto": case("scan-cold"),
        "cached": case("scan-cold", access="cached"),
        "threads": case("scan-cold", io="threads"),
    }
    bench.compare("scan-cold", scans, table="tall", size_bytes=path.stat().st_size, warmups=1)
    singles = {"auto": case("row-cold"), "spin": case("row-cold", spin=200e-6)}
    bench.compare("row-cold", singles, table="tall", count=SINGLE_ROWS)
