"""A snapshot as a `pyarrow.dataset.Dataset`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import fs

from boundlib import _native, _where
from boundlib._errors import InvalidTypeError
from boundlib._where import arrow as translation
from boundlib._where.condition import Condition
from boundlib._where.tree import Meaning

# PyArrow's C++ code can't call a subclass. What goes straight to it finds this file missing, and fails with
# its name. An empty dataset there would give an empty answer, and none at all would crash.
_NO_FILE = "/dev/null/a Boundlib dataset is read through its own methods, such as scanner()"


class Dataset(ds.FileSystemDataset):
    """Filters mean what they do to PyArrow."""

    def __init__(self, snapshot: _native.TableSnapshot, condition: ds.Expression | None = None) -> None:
        files, form = fs.LocalFileSystem(), ds.IpcFileFormat()
        super().__init__([form.make_fragment(_NO_FILE, files)], snapshot.schema, form, files)
        self._snapshot = snapshot
        self._condition = condition

    def filter(self, expression: ds.Expression) -> Dataset:
        return Dataset(self._snapshot, self._and(expression))

    def scanner(self, columns: Any = None, filter: ds.Expression | None = None, **options: Any) -> _Scanner:
        return _Scanner(self._snapshot, columns, self._and(filter), options)

    def to_table(self, columns: Any = None, filter: Any = None, **options: Any) -> pa.Table:
        return self.scanner(columns, filter, **options).to_table()

    def to_batches(self, columns: Any = None, filter: Any = None, **options: Any) -> Iterator[pa.RecordBatch]:
        return self.scanner(columns, filter, **options).to_batches()

    def head(self, num_rows: int, columns: Any = None, filter: Any = None, **options: Any) -> pa.Table:
        return self.scanner(columns, filter, **options).head(num_rows)

    def take(self, indices: Any, columns: Any = None, filter: Any = None, **options: Any) -> pa.Table:
        return self.scanner(columns, filter, **options).take(indices)

    def count_rows(self, filter: Any = None, **options: Any) -> int:
        return self.scanner([], filter, **options).count_rows()

    def sort_by(self, sorting: Any, **options: Any) -> ds.Dataset:
        return ds.dataset(self.to_table()).sort_by(sorting, **options)

    def join(self, right_dataset: ds.Dataset, *arguments: Any, **options: Any) -> ds.Dataset:
        return ds.dataset(self.to_table()).join(_in_memory(right_dataset), *arguments, **options)

    def join_asof(self, right_dataset: ds.Dataset, *arguments: Any, **options: Any) -> ds.Dataset:
        return ds.dataset(self.to_table()).join_asof(_in_memory(right_dataset), *arguments, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        raise InvalidTypeError("a dataset can't be pickled; pass the table, and call to_dataset() there")

    def _and(self, expression: ds.Expression | None) -> ds.Expression | None:
        if self._condition is None or expression is None:
            return expression if self._condition is None else self._condition
        return self._condition & expression


def _in_memory(dataset: ds.Dataset) -> ds.Dataset:
    return ds.dataset(dataset.to_table()) if isinstance(dataset, Dataset) else dataset


class _Scanner:
    """The methods of `pyarrow.dataset.Scanner`. One of those over a stream could be read only once."""

    def __init__(
        self,
        snapshot: _native.TableSnapshot,
        columns: Any,
        where: ds.Expression | None,
        options: dict[str, Any],
    ) -> None:
        self._snapshot = snapshot
        self._where = None
        if where is not None:
            self._where = Condition(snapshot, translation.translate(where, snapshot, Meaning.ENGINE))
        self._computed = columns if isinstance(columns, Mapping) else None
        if self._computed is not None:
            parts = [translation.computed(expression, snapshot) for expression in self._computed.values()]
            columns = dict.fromkeys(name for part in parts for name in part.columns)
        self._columns = None if columns is None else list(columns)
        self._batch_rows = options.get("batch_size")
        self.dataset_schema = snapshot.schema
        self.projected_schema = self.head(0).schema

    def to_reader(self) -> pa.RecordBatchReader:
        reader = _where.scan(
            self._snapshot, self._columns, self._where, range(len(self._snapshot)), None
        ).to_reader()
        if self._computed is not None:
            reader = ds.Scanner.from_batches(reader, columns=self._computed).to_reader()
        if (step := self._batch_rows) is None:
            return reader
        pieces = (batch.slice(start, step) for batch in reader for start in range(0, len(batch), step))
        return pa.RecordBatchReader.from_batches(reader.schema, pieces)

    def to_batches(self) -> Iterator[pa.RecordBatch]:
        yield from self.to_reader()

    def to_table(self) -> pa.Table:
        return self.to_reader().read_all()

    def count_rows(self) -> int:
        return _where.count(self._snapshot, self._where)

    def head(self, num_rows: int) -> pa.Table:
        return self._projected(_where.first(self._snapshot, self._columns, self._where, num_rows))

    def take(self, indices: Any) -> pa.Table:
        numbers = pa.array(indices, pa.int64()).to_numpy()
        if self._where is not None:
            numbers = _where.row_numbers(self._snapshot, self._where)[numbers]
        return self._projected(pa.Table.from_batches(self._snapshot.take(numbers.tobytes(), self._columns)))

    def _projected(self, table: pa.Table) -> pa.Table:
        return table if self._computed is None else ds.dataset(table).to_table(columns=self._computed)
