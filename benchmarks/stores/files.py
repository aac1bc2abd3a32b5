"""Peers whose files are written once: Arrow IPC, Parquet and Vortex."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import vortex

from ..data import Rows
from ..harness import MIB, flush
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

    def scan(self, columns: list[str] | None = None) -> Iterator[Any]:
        reader = self._reader
        if columns and not self.tuned:
            fields = [self.data.schema.get_field_index(name) for name in columns]
            options = pa.ipc.IpcReadOptions(included_fields=fields)
            reader = pa.ipc.open_file(self._file, options=options)
        for n in range(reader.num_record_batches):
            batch = reader.get_batch(n)
            batch = batch.select(columns) if columns else batch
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


class Parquet(Store):
    """A row group for each 16 MiB. Tuned: small groups, no dictionary, no compression."""

    def write(self, source: pa.RecordBatchReader) -> None:
        options: dict[str, Any] = {}
        group_rows = None
        if self.tuned:
            options = {"use_dictionary": False, "compression": "none"}
            # With fewer rows to a group, a wide table's footer takes longer than its data.
            group_rows = max(4096, self.data.rows * MIB // self.data.size_bytes)
        with pq.ParquetWriter(self.path, source.schema, **options) as writer:
            for batch in source:
                writer.write_batch(batch, row_group_size=group_rows)
        flush(self.path)

    def open(self, writable: bool = False) -> None:
        self._file = pq.ParquetFile(self.path)

    def close(self) -> None:
        self._file.close()

    def scan(self, columns: list[str] | None = None) -> Iterator[Any]:
        for n in range(self._file.num_row_groups):
            yield self._file.read_row_group(n, columns)

    def take(self, rows: Rows) -> Any:
        metadata = self._file.metadata
        sizes = [metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)]
        return pa.concat_tables(self._file.read_row_group(n).take(at) for n, at in by_piece(rows, sizes))


class Vortex(Store):
    """Tuned: memory-mapped."""

    def write(self, source: pa.RecordBatchReader) -> None:
        vortex.io.write(source, str(self.path))
        flush(self.path)

    def open(self, writable: bool = False) -> None:
        self._file = vortex.open(str(self.path), memory_map=self.tuned)

    def close(self) -> None:
        del self._file

    def scan(self, columns: list[str] | None = None) -> Iterator[Any]:
        yield from self._file.to_arrow(columns)

    def take(self, rows: Rows) -> Any:
        indices = vortex.array(pa.array(np.sort(rows).astype(np.uint64)))
        return self._file.to_arrow(indices=indices).read_all()
