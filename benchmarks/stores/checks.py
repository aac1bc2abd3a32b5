"""Comparing a store's answers with the data."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from ..data import Dataset, Rows
from ..harness import expect
from .base import Store


@contextmanager
def opened(store: Store, writable: bool = False) -> Iterator[Store]:
    store.open(writable)
    try:
        yield store
    finally:
        store.close()


def check_rows(found: pa.Table, data: Dataset, rows: Rows, columns: list[str] | None = None) -> None:
    """These rows in this order. By default every column but the one that updates change."""
    columns = columns or [name for name in data.schema.names if name != data.updated_column]
    expected = pa.table(data.take(rows)).select(columns)
    expect(len(found) == len(rows), f"{len(rows)} rows, not {len(found)}")
    expect(found.select(columns).cast(expected.schema).equals(expected), "the values written")


def check_taken(store: Store, found: pa.Table, rows: Rows, *, whole: bool = False) -> None:
    expect(found.column_names == store.data.schema.names, "every column")
    if not store.keeps_order:
        found, rows = found.cast(store.data.schema).sort_by("id"), np.sort(rows)
    check_rows(found, store.data, rows, found.column_names if whole else None)


def check_appended(store: Store, count: int) -> None:
    """The closed store holds the first and last of `count` rows added after the data's own."""
    rows = np.unique([store.data.rows, store.data.rows + count - 1])
    with opened(store):
        check_taken(store, store.find(rows), rows, whole=True)


def check_store(store: Store) -> None:
    """A sample of a newly written store, with its first and last rows."""
    data = store.data
    rows = np.union1d(data.random_rows(200, seed=0), [0, data.rows - 1])
    with opened(store):
        check_taken(store, store.to_arrow(store.take(rows)), rows, whole=True)
