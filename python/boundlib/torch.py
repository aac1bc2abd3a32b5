"""Tables as PyTorch datasets, where a batch of random rows is one `take`.

>>> dataset = boundlib.torch.Dataset(lib["samples"], ["embedding", "label"])
>>> loader = torch.utils.data.DataLoader(dataset, batch_size=256, shuffle=True)
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa

import boundlib
from boundlib import _rows, _values
from boundlib._optional import require
from boundlib._table import Columns

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

from boundlib._samples import Batch, Sample, Samples, Untransformed

__all__ = ["Dataset"]

# A look at a few batches must not wait for the whole table, and an epoch must not wait long for it.
_PREFETCH_AFTER_PARTS = 256


class Dataset(torch.utils.data.Dataset[Batch]):
    """A map-style dataset. With a `DataLoader`, each batch is a dict of columns.

    Numbers become tensors, and fixed-size lists and tensor columns gain dimensions. Other columns
    become lists. A null float is NaN, and a null among integers or Booleans is an error.

    Workers read the snapshot that this process had when they started, whatever is written
    meanwhile. Call `lib.refresh()` between epochs to see new labels.

    Args:
        table: The table.
        columns: The columns to read; all of them by default.
        output: "torch" for tensors, or "numpy" for arrays.
        transform: A function from one batch to another, which runs in the worker.
        prefetch: Whether to read the columns once, in order, into the kernel's cache, which all workers
            share. That is quicker than meeting them at random. By default it is done after the first
            few batches, if they fit easily in memory. True does it now, and False never.
    """

    def __init__(
        self,
        table: boundlib.Table,
        columns: Columns = None,
        *,
        output: Literal["torch", "numpy"] = "torch",
        transform: Callable[[Batch], Batch] | None = None,
        prefetch: bool | None = None,
    ) -> None:
        if output not in ("torch", "numpy"):
            raise boundlib.InvalidError(f'output must be "torch" or "numpy", not {output!r}')
        self.table = table
        self.columns = _rows.optional_names(columns)
        self.output = output
        self.transform = transform
        # A wrong name is better reported here than from inside a worker.
        fields = table.take([], self.columns).schema
        self._dtypes = {} if output == "numpy" else {f.name: dtype for f in fields if (dtype := _dtype_of(f))}
        self._rows_before_prefetch = len(table) // _PREFETCH_AFTER_PARTS + 1 if prefetch is None else 0
        if prefetch:
            table._snapshot().prefetch(self.columns)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: Any) -> Any:
        """One row; or a batch, for several numbers, as a `BatchSampler` gives with `batch_size=None`."""
        if isinstance(index, _Fetched) and (sample := index.claim(self)) is not None:
            return sample
        if isinstance(index, slice) or _values.is_column(index):
            return self.batch(index)
        batch = self._read([index])
        return Sample.of(batch, 0, 1) if self.transform is None else Untransformed(batch, self.transform)

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Any]:
        if type(self).__getitem__ is Dataset.__getitem__:
            return Samples.of(self.batch(indices), len(indices))
        # A subclass's method is called for each row. If it passes its index on, the rows are one take still.
        fetch = _Fetch(self, indices)
        return [
            self[_Fetched(index, fetch, position) if type(index) is int else index]
            for position, index in enumerate(indices)
        ]

    def batch(self, rows: Any) -> Batch:
        """These rows, as a dict of columns."""
        return self._read(rows) if self.transform is None else self.transform(self._read(rows))

    def _read(self, rows: Any) -> Batch:
        taken = self.table.take(rows, self.columns)
        if self._rows_before_prefetch > 0:
            self._rows_before_prefetch -= len(taken)
            if self._rows_before_prefetch <= 0 and (now := self.table._snapshot()).fits_in_memory(
                self.columns
            ):
                now.prefetch(self.columns)
        batch = dict(
            zip(taken.column_names, map(self._convert, taken.column_names, taken.columns), strict=True)
        )
        return batch | {name: batch[name].to(dtype) for name, dtype in self._dtypes.items()}

    def _convert(self, name: str, column: pa.ChunkedArray) -> Any:
        values, shape = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks(), [len(column)]
        if isinstance(values, pa.FixedShapeTensorArray) and not values.null_count and len(values):
            return self._wrap(values.to_numpy_ndarray())
        while pa.types.is_fixed_size_list(values.type):
            size = values.type.list_size
            if values.null_count:
                raise boundlib.SchemaError(
                    f'column "{name}" has a null, which an array can\'t hold; fill it first'
                )
            shape.append(size)
            values = values.flatten()
        kind = values.type
        if not (pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
            return column.to_pylist()
        if values.null_count and not pa.types.is_floating(kind):
            raise boundlib.SchemaError(f'column "{name}" has a null, which {kind} can\'t hold; fill it first')
        return self._wrap(values.to_numpy(zero_copy_only=False).reshape(shape))

    def _wrap(self, array: Any) -> Any:
        array = array if array.flags.writeable else np.asarray(_Writable(array))
        return torch.from_numpy(array) if self.output == "torch" else array


class _Writable:
    """Training code writes to its batches. Arrow forbids that, but nothing else shares a take's memory."""

    def __init__(self, array: Any) -> None:
        self._owner = array
        interface = array.__array_interface__
        self.__array_interface__ = {**interface, "data": (interface["data"][0], False)}


def _dtype_of(field: pa.Field) -> Any:
    """The dtype of the tensors that this column was written from, if it is stored as a wider one."""
    dtype = vars(torch).get((field.metadata or {}).get(_values.TORCH_DTYPE, b"").decode())
    kind = field.type
    while hasattr(kind, "value_type"):
        kind = kind.value_type
    return dtype if isinstance(dtype, torch.dtype) and kind == pa.float32() else None


class _Fetch:
    """A batch that is read when the first of its rows is asked for."""

    def __init__(self, dataset: Dataset, indices: Sequence[int]) -> None:
        self.dataset = dataset
        self._indices = indices

    @functools.cached_property
    def samples(self) -> dict[int, Sample]:
        count, rows = len(self._indices), len(self.dataset.table)
        # A subclass may have rows beyond the table's.
        if not all(type(index) is int and -rows <= index < rows for index in self._indices):
            return {}
        return dict(enumerate(Samples.of(self.dataset.batch(self._indices), count)))


class _Fetched(int):
    """An index that knows the batch which it is part of. Any arithmetic on it gives a plain number."""

    _fetch: _Fetch
    _position: int

    def __new__(cls, index: int, fetch: _Fetch, position: int) -> _Fetched:
        fetched = super().__new__(cls, index)
        fetched._fetch, fetched._position = fetch, position
        return fetched

    def claim(self, dataset: Dataset) -> Sample | None:
        """Its row, once only, since the caller may change it."""
        return self._fetch.samples.pop(self._position, None) if dataset is self._fetch.dataset else None

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)
