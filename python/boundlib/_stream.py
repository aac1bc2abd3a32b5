"""A stream of batches, and progress along it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import pyarrow as pa

Progress: TypeAlias = bool | Callable[[int, int | None], object] | None
"""True shows a bar. A function is called with the rows done and the total, or None if that is unknown."""

_PROGRESS_STEP_BYTES = 32 << 20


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
        batches = self._with_bar(title) if progress is True else self._calling(progress)
        return Stream(self.schema, batches, self.rows)

    def _with_bar(self, title: str) -> Iterator[pa.RecordBatch]:
        from tqdm.auto import tqdm

        title = "".join(filter(str.isprintable, title))
        with tqdm(desc=title, total=self.rows, unit=" rows", unit_scale=True) as bar:
            yield from self._calling(lambda done, _total: bar.update(done - bar.n))

    def _calling(self, report: Callable[[int, int | None], object]) -> Iterator[pa.RecordBatch]:
        done = 0
        for batch in self.batches:
            # A table in memory is often a single batch, which would jump from nothing to done.
            step = max(1, len(batch) * _PROGRESS_STEP_BYTES // max(1, batch.get_total_buffer_size()))
            for start in range(0, len(batch), step):
                piece = batch.slice(start, step)
                yield piece
                done += len(piece)
                report(done, self.rows)
