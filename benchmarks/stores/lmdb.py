"""LMDB, holding fixed-width records."""

import struct
from collections.abc import Callable
from functools import cached_property
from typing import Any

import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..data import Rows
from ..harness import GIB, flush
from .base import Store

STRING_BYTES = 8


def _field_type(kind: pa.DataType) -> str:
    if pa.types.is_string(kind):
        return f"S{STRING_BYTES}"
    return f"{'f' if pa.types.is_floating(kind) else 'i'}{kind.byte_width}"


def _split(array: NDArray[Any]) -> list[bytes]:
    items: list[bytes] = array.view(f"V{array.itemsize}").tolist()
    return items


def _keys(rows: NDArray[Any]) -> list[bytes]:
    return _split(rows.astype(">u8"))


class Lmdb(Store):
    """Strings are padded. Tuned: no read-ahead, and `getmulti` over sorted keys."""

    opens_once = True

    @cached_property
    def dtype(self) -> np.dtype[np.void]:
        return np.dtype([(field.name, _field_type(field.type)) for field in self.data.schema])

    def to_records(self, batch: pa.RecordBatch) -> NDArray[np.void]:
        records = np.zeros(len(batch), self.dtype)
        for name, column in zip(batch.column_names, batch.columns, strict=True):
            if pa.types.is_string(column.type):
                column = pc.ascii_rpad(column, STRING_BYTES).cast(pa.binary(STRING_BYTES))
            values = np.frombuffer(column.buffers()[1], self.dtype[name], column.offset + len(batch))
            records[name] = values[column.offset :]
        return records

    def _environment(self, writable: bool) -> Any:
        return lmdb.open(
            str(self.path),
            map_size=4 * self.data.size_bytes + GIB,
            readonly=not writable,
            readahead=not self.tuned,
        )

    def write(self, source: pa.RecordBatchReader) -> None:
        with self._environment(writable=True) as environment:
            for batch in source:
                with environment.begin(write=True) as transaction:
                    transaction.cursor().putmulti(self.single_rows(batch), append=True)
        flush(self.path)

    def open(self, writable: bool = False) -> None:
        self._open = self._environment(writable)

    def close(self) -> None:
        self._open.close()

    def take(self, rows: Rows) -> Any:
        with self._open.begin() as transaction:
            if self.tuned:
                return transaction.cursor().getmulti(_keys(np.sort(rows)))
            return list(map(transaction.get, _keys(rows)))

    def row_reader(self) -> Callable[[int], Any]:
        get, key = self._open.begin().get, struct.Struct(">Q").pack
        return lambda n: get(key(n))

    def update(self, rows: Rows, new: pa.RecordBatch) -> None:
        with self._open.begin(write=True) as transaction:
            transaction.cursor().putmulti(sorted(self.single_rows(new)))

    def appender(self) -> Callable[[Any], object]:
        def append(row: tuple[bytes, bytes]) -> None:
            with self._open.begin(write=True) as transaction:
                transaction.put(*row, append=True)

        return append

    def single_rows(self, batch: pa.RecordBatch) -> list[Any]:
        records = self.to_records(batch)
        return list(zip(_keys(records["id"]), _split(records), strict=True))

    def to_arrow(self, result: Any) -> pa.Table:
        return self.rows_to_arrow([value for _, value in result] if self.tuned else result)

    def rows_to_arrow(self, rows: list[Any]) -> pa.Table:
        records, columns = np.frombuffer(b"".join(rows), self.dtype), {}
        for field in self.data.schema:
            column = pa.array(records[field.name].copy()).cast(field.type)
            is_text = pa.types.is_string(field.type)
            columns[field.name] = pc.ascii_rtrim_whitespace(column) if is_text else column
        return pa.table(columns)
