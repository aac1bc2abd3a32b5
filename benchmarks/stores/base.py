"""What the suites ask of a store. Each does it in the way that its documentation advises."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..data import Dataset, Rows


class Store(ABC):
    """One table at `path`. Results come in the store's own form; `to_arrow` is never timed."""

    keeps_order = False
    """Whether `take` must answer in the order asked. Peers may sort, which is less work."""
    opens_once = False
    """Whether a process can hold only one handle on the file."""

    def __init__(self, path: Path, data: Dataset, **settings: Any) -> None:
        self.path = path
        self.data = data
        self.settings = settings
        self.tuned = settings.get("tuned", False)

    @abstractmethod
    def write(self, source: pa.RecordBatchReader) -> None:
        """Create the store, closed and durable on return."""

    @abstractmethod
    def open(self, writable: bool = False) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def take(self, rows: Rows) -> Any: ...

    def scan(self) -> Iterator[Any]:
        """The table in order, in pieces that have a `len`."""
        raise NotImplementedError

    def row_reader(self) -> Callable[[int], Any]:
        raise NotImplementedError

    def update(self, rows: Rows, new: pa.RecordBatch) -> None:
        """Replace these rows in one durable step. Only `updated_column` differs, by one value."""
        raise NotImplementedError

    def appender(self) -> Callable[[Any], object]:
        """Durably appends one item of `single_rows`."""
        raise NotImplementedError

    def single_rows(self, batch: pa.RecordBatch) -> list[Any]:
        return [batch.take([n]) for n in range(len(batch))]

    def for_thread(self) -> AbstractContextManager["Store"]:
        """The open store as another thread may read it."""
        return nullcontext(self)

    def find(self, ids: Rows) -> pa.Table:
        """Rows by id, for checking a change."""
        return self.to_arrow(self.take(ids))

    def copy_for_updates(self, path: Path) -> None:
        """Move to a copy at `path`, if updates would slow later reads of the kept store."""
        return

    def to_arrow(self, result: Any) -> pa.Table:
        return pa.table(result)

    def rows_to_arrow(self, rows: list[Any]) -> pa.Table:
        """The same for a list of results of `row_reader`."""
        raise NotImplementedError


def by_piece(rows: Rows, piece_rows: list[int]) -> Iterator[tuple[int, Rows]]:
    """Sort rows into a file's pieces: each piece that has any, with the positions inside it."""
    starts = np.cumsum([0, *piece_rows])
    rows = np.sort(rows)
    for piece, inside in enumerate(np.split(rows, np.searchsorted(rows, starts[1:-1]))):
        if len(inside):
            yield piece, inside - starts[piece]
