"""One-row durable appends, beside SQLite, LMDB and the bare device."""

from functools import partial
from pathlib import Path

from ..data import Dataset, selected
from ..harness import MIB, Bench, Case, Target, fio
from ..stores import new_store
from ..stores.checks import check_appended

APPENDERS = ["boundlib-dicts", "boundlib", "lmdb", "sqlite"]

TARGETS = [
    Target(
        "append-one",
        f"One-row commit of {form}: as fast as SQLite",
        subject=subject,
        against=["sqlite"],
        speedup=1,
    )
    for form, subject in (("a dict", "boundlib-dicts"), ("an Arrow batch", "boundlib"))
]


def _append_case(path: Path, name: str, data: Dataset, count: int) -> Case:
    """Closing is timed too, so that no checkpoint is left unpaid."""
    store, appended = new_store(path, name, data), 0
    rows: list[object] = []

    def before() -> None:
        start = store.data.rows + appended
        rows[:] = store.single_rows(store.data.slice(start, start + count))
        store.open(writable=True)

    def run() -> None:
        append = store.appender()
        for row in rows:
            append(row)
        store.close()

    def check(_: None) -> None:
        nonlocal appended
        appended += count
        check_appended(store, appended)

    return Case(run, before=before, check=check, count=count)


def run(bench: Bench) -> None:
    count = 200 if bench.quick else 2000
    for data in selected(bench, ["wide", "tall"], bench.size_bytes // 64):
        with bench.scratch() as scratch:
            appends = {name: partial(_append_case, scratch / name, name, data, count) for name in APPENDERS}
            fio.fill(scratch / "fio", 8 * MIB)
            appends["fio"] = partial(fio.write_and_flush, scratch / "fio", count)
            bench.compare("append-one", appends, table=data.name)
