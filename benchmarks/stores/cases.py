"""Operations on a store as cases to time, each with its check."""

from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..data import Rows
from ..harness import Case, evict, expect
from .base import Store
from .checks import check_rows, check_taken, opened

RANDOM_ROWS = 10_000


class Work(NamedTuple):
    """What to do with an open store, and how to check the result."""

    run: Callable[[], Any]
    check: Callable[[Any], object]
    calls: int = 1


def scan(store: Store) -> Work:
    def run() -> tuple[int, Any]:
        rows, last = 0, None
        for last in store.scan():
            rows += len(last)
        return rows, last

    def check(result: tuple[int, Any]) -> None:
        rows, last = result
        expect(rows == store.data.rows, f"{store.data.rows} rows, not {rows}")
        tail = store.to_arrow(last[-min(len(last), 1000) :])
        expect(tail.num_columns == len(store.data.schema), "every column")
        check_rows(tail, store.data, np.arange(rows - len(tail), rows))

    return Work(run, check)


def take(store: Store) -> Work:
    rows = store.data.random_rows(RANDOM_ROWS, seed=1)
    return Work(lambda: store.take(rows), lambda found: check_taken(store, store.to_arrow(found), rows))


def single_rows(store: Store) -> Work:
    rows = store.data.random_rows(RANDOM_ROWS, seed=2)
    numbers = rows.tolist()

    def run() -> None:
        read = store.row_reader()
        for n in numbers:
            read(n)

    def check(_: None) -> None:
        found = list(map(store.row_reader(), numbers[:10]))
        check_rows(store.rows_to_arrow(found), store.data, rows[:10])

    return Work(run, check, len(rows))


class Warmer:
    """Keeps stores open between runs, and repeats a store's work just before each timed run."""

    def __init__(self) -> None:
        self._open: dict[object, Store] = {}

    def case(self, store: Store, work: Work) -> Case:
        slot = store.path if store.opens_once else store

        def close() -> None:
            if slot in self._open:
                self._open.pop(slot).close()

        def before() -> None:
            if self._open.get(slot) is not store:
                close()
                store.open()
                self._open[slot] = store
                # A store may cache only what is read twice.
                work.run()
            work.run()

        return Case(work.run, before=before, check=work.check, close=close, count=work.calls)


def cold_update(store: Store) -> Case:
    """Each run sets other rows, to a value that they have never held."""
    seeds = count(100)
    rows: Rows
    new: pa.RecordBatch

    def before() -> None:
        nonlocal rows, new
        rows = store.data.random_rows(RANDOM_ROWS, next(seeds))
        value = 1000 + int(np.random.default_rng().integers(1 << 30)) / 4
        new = store.data.changed(rows, value)
        evict(store.path)

    def run() -> None:
        store.open(writable=True)
        store.update(rows, new)

    def check(_: None) -> None:
        store.close()
        with opened(store):
            found = store.find(rows[:50])
        check_taken(store, found, rows[:50])
        name = store.data.updated_column
        expect(found[name].unique().equals(new[name].unique()), "the new value after reopening")

    return Case(run, before=before, check=check)
