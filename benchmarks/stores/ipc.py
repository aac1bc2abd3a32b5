"""Arrow IPC files."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ..data import Rows
from ..harness import flush
from .base import Store, by_piece


class ArrowIpc(Store):
    """Tuned: memory-mapped."""

    def write(self, source: pa.RecordBatchReader) -> None:
        with pa.ipc.new_file(str(self.path), source.schema) as writer:
            for batch in source:
                writer.write_batch(batch)
        flush(self.path)

    def open(self, writable: bool = False) -> None:
        self._file = (pa.memory_map if self.tuned else pa.OSFile)(str(self.path))
        self._reader = pa.ipc.open_file(self._file)

    def close(self) -> None:
        del self._reader
        self._file.close()

    def scan(self) -> Iterator[Any]:
        for n in range(self._reader.num_record_batches):
            batch = self._reader.get_batch(n)
            if self.tuned:
                _touch(batch)
            yield batch

    def take(self, rows: Rows) -> Any:
        pieces = by_piece(rows, [self.data.batch_rows] * self._reader.num_record_batches)
        return pa.Table.from_batches([self._reader.get_batch(n).take(at) for n, at in pieces])


def _touch(batch: pa.RecordBatch) -> None:
    """Load every word once: a mapped batch is only addresses until something reads it."""
    for column in batch.columns:
        for buffer in filter(None, column.buffers()):
            np.bitwise_or.reduce(np.frombuffer(buffer, np.uint64, buffer.size // 8))
