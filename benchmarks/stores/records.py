"""Peers that hold fixed-width records: HDF5 and LMDB."""

import struct
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import h5py
import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..data import Rows
from ..harness import GIB, flush
from .base import Store

STRING_BYTES = 8
NULLS = "null_bits"


def _field_type(kind: pa.DataType) -> str:
    if pa.types.is_string(kind):
        return f"S{STRING_BYTES}"
    return f"{'f' if pa.types.is_floating(kind) else 'i'}{kind.byte_width}"


class RecordStore(Store):
    """Strings are padded. A table with nulls gets one more field, with a bit for each column."""

    opens_once = True

    @cached_property
    def dtype(self) -> np.dtype[np.void]:
        fields = [(field.name, _field_type(field.type)) for field in self.data.schema]
        return np.dtype([*fields, (NULLS, "u4")] if self.data.has_nulls else fields)

    def to_records(self, batch: pa.RecordBatch) -> NDArray[np.void]:
        records = np.zeros(len(batch), self.dtype)
        for n, (name, column) in enumerate(zip(batch.column_names, batch.columns, strict=True)):
            if column.null_count:
                nulls = column.is_null().to_numpy(zero_copy_only=False)
                records[NULLS] |= nulls.astype(np.uint32) << np.uint32(n)
            if pa.types.is_string(column.type):
                column = pc.ascii_rpad(column, STRING_BYTES).cast(pa.binary(STRING_BYTES))
            values = np.frombuffer(column.buffers()[1], self.dtype[name], column.offset + len(batch))
            records[name] = values[column.offset :]
        return records

    def to_arrow(self, result: Any) -> pa.Table:
        columns = {}
        for n, field in enumerate(self.data.schema):
            if field.name in result.dtype.names:
                nulls = (result[NULLS] >> n & 1).astype(bool) if self.data.has_nulls else None
                column = pa.array(result[field.name].copy(), mask=nulls).cast(field.type)
                is_text = pa.types.is_string(field.type)
                columns[field.name] = pc.ascii_rtrim_whitespace(column) if is_text else column
        return pa.table(columns)


class Hdf5(RecordStore):
    """One contiguous dataset. Tuned: a 4 KiB sieve buffer, for scattered rows."""

    slow_calls = True

    def write(self, source: pa.RecordBatchReader) -> None:
        with h5py.File(self.path, "w") as file:
            table = file.create_dataset("t", (self.data.rows,), self.dtype)
            start = 0
            for batch in source:
                table[start : start + len(batch)] = self.to_records(batch)
                start += len(batch)
        flush(self.path)

    def open(self, writable: bool = False) -> None:
        access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
        if self.tuned:
            access.set_sieve_buf_size(4096)
        mode = h5py.h5f.ACC_RDWR if writable else h5py.h5f.ACC_RDONLY
        self._file = h5py.File(h5py.h5f.open(bytes(self.path), mode, access))
        self._table = self._file["t"]

    def close(self) -> None:
        self._file.close()

    def scan(self, columns: list[str] | None = None) -> Iterator[Any]:
        table = self._table
        if columns:
            table = table.fields([*columns, NULLS] if self.data.has_nulls else columns)
        for start in range(0, len(self._table), self.data.batch_rows):
            yield table[start : start + self.data.batch_rows]

    def take(self, rows: Rows) -> Any:
        return self._table[np.sort(rows)]

    def row_reader(self) -> Callable[[int], Any]:
        return lambda n: self._table[n]

    def update(self, rows: Rows, new: pa.RecordBatch) -> None:
        order = np.argsort(rows)
        self._table[rows[order]] = self.to_records(new)[order]
        self._file.flush()
        flush(self.path)

    def rows_to_arrow(self, rows: list[Any]) -> pa.Table:
        return self.to_arrow(np.array(rows, self.dtype))


def _split(array: NDArray[Any]) -> list[bytes]:
    items: list[bytes] = array.view(f"V{array.itemsize}").tolist()
    return items


def _keys(rows: NDArray[Any]) -> list[bytes]:
    return _split(rows.astype(">u8"))


class Lmdb(RecordStore):
    """Tuned: no read-ahead, and `getmulti` over sorted keys."""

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
        return super().to_arrow(np.frombuffer(b"".join(rows), self.dtype))
