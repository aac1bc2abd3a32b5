"""Boundlib."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

import boundlib

from ..data import Rows
from .base import Store

MEMBER = "t"


class Boundlib(Store):
    """Settings: `write`, the keywords of that call, and `dicts`, to append those and not Arrow batches."""

    keeps_order = True

    def write(self, source: pa.RecordBatchReader) -> None:
        with boundlib.open(self.path, "x") as library:
            library.write(MEMBER, source, **self.settings.get("write", {}))

    def open(self, writable: bool = False) -> None:
        self.library = boundlib.open(self.path, "a" if writable else "r")
        self.table = self.library[MEMBER]

    def close(self) -> None:
        self.library.close()

    def scan(self) -> Iterator[Any]:
        yield from self.table.scan()

    def take(self, rows: Rows) -> Any:
        return self.table.take(rows)

    def row_reader(self) -> Callable[[int], Any]:
        table = self.table
        return lambda n: table[n]

    def update(self, rows: Rows, new: pa.RecordBatch) -> None:
        self.table.update(rows, new)

    def appender(self) -> Callable[[Any], object]:
        return self.table.append

    def single_rows(self, batch: pa.RecordBatch) -> list[Any]:
        if self.settings.get("dicts"):
            return [[row] for row in batch.to_pylist()]
        return super().single_rows(batch)

    def copy_for_updates(self, path: Path) -> None:
        shutil.copyfile(self.path, path)
        self.path = path

    def rows_to_arrow(self, rows: list[Any]) -> pa.Table:
        return pa.Table.from_pylist(rows, self.data.schema)
