"""A stream of batches, and progress along it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import pyarrow as pa

Report: TypeAlias = Callable[[int, int | None], object]
Progress: TypeAlias = bool | Report | None
"""True shows a bar. A function is called with the rows done and the total, or None if that is unknown."""

_PROGRESS_STEP_BYTES = 32 << 20


@contextlib.contextmanager
def reporter(progress: Progress, title: str, rows: int | None) -> Iterator[Report | None]:
    """The function to call as work goes on, if there is one."""
    if progress is not True:
        yield progress or None
        return
    from tqdm.auto import tqdm

    with tqdm(desc="".join(filter(str.isprintable, title)), total=rows, unit=" rows", unit_scale=True) as bar:
        yield lambda done, _total: bar.update(done - bar.n)


class Stream:
    """Batches under one schema, to be read once. `rows` is their total, where it is known ahead."""

    __slots__ = ("batches", "rows", "schema")

    def __init__(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch], rows: int | None = None) -> None:
        self.schema = schema
        self.batches = batches
        self.rows = rows

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return iter(self.batches)

    def to_table(self) -> pa.Table:
        return pa.Table.from_batches(self.batches, self.schema)

    def to_reader(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(self.schema, self.batches)

    def reporting(self, progress: Progress, title: str) -> Stream:
        if not progress:
            return self
        return Stream(self.schema, self._reported(progress, title), self.rows)

    def _reported(self, progress: Progress, title: str) -> Iterator[pa.RecordBatch]:
        with reporter(progress, title, self.rows) as report:
            yield from self._calling(report) if report else self.batches

    def _calling(self, report: Report) -> Iterator[pa.RecordBatch]:
        done = 0
        for batch in self.batches:
            # A table in memory is often a single batch, which would jump from nothing to done.
            step = max(1, len(batch) * _PROGRESS_STEP_BYTES // max(1, batch.get_total_buffer_size()))
            for start in range(0, len(batch), step):
                piece = batch.slice(start, step)
                yield piece
                done += len(piece)
                report(done, self.rows)
