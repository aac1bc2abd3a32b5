"""Verifying a library, beside scanning it."""

from collections.abc import Callable

import boundlib

from .. import data
from ..harness import Bench, Case, Target, evict, expect

TABLES = ("tall", "wide")

TARGETS = [
    Target(
        "verify",
        "Verify: at most 1.1x the time of a cold scan",
        subject="verify, cold",
        against=["scan, cold"],
        at_most=1.1,
    )
]


def _compare(bench: Bench, table: str) -> None:
    with bench.scratch() as scratch:
        path = scratch / "library"
        with boundlib.open(path, "x") as library:
            library["t"] = data.dataset(table, bench.size_bytes).reader()
            rows = len(library["t"])

        def scan() -> bool:
            with boundlib.open(path) as library:
                return sum(len(batch) for batch in library["t"].scan()) == rows

        def verify() -> bool:
            with boundlib.open(path) as library:
                report = library.verify()
            return bool(report["ok"] and report["checked_bytes"] > 0.9 * path.stat().st_size)

        def warm() -> None:
            with path.open("rb", buffering=0) as file:
                while file.read(1 << 20):
                    pass

        states: dict[str, Callable[[], None]] = {"cold": lambda: evict(path), "warm": warm}
        cases = {
            f"{work.__name__}, {state}": Case(
                work, before=before, check=lambda whole: expect(whole, "all of it")
            )
            for state, before in states.items()
            for work in (verify, scan)
        }
        bench.compare("verify", cases, table=table, size_bytes=bench.size_bytes, warmups=1)


def run(bench: Bench) -> None:
    for table in TABLES:
        if bench.wants("verify", table):
            _compare(bench, table)
