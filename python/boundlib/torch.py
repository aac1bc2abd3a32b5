"""Tables as PyTorch datasets, where a batch of random rows is one `take`.

>>> dataset = boundlib.torch.Dataset(lib["samples"], ["embedding", "label"])
>>> loader = torch.utils.data.DataLoader(dataset, batch_size=256, shuffle=True)
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa

import boundlib
from boundlib import _rows
from boundlib._optional import require
from boundlib._table import Columns

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

from torch.utils.data._utils.collate import default_collate_fn_map

__all__ = ["Dataset"]

Batch = dict[str, Any]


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
        prefetch: Read the columns once now, in order, into the kernel's cache, which all workers
            share. For a table that fits in memory, that is quicker than meeting it at random.
    """

    def __init__(
        self,
        table: boundlib.Table,
        columns: Columns = None,
        *,
        output: Literal["torch", "numpy"] = "torch",
        transform: Callable[[Batch], Batch] | None = None,
        prefetch: bool = False,
    ) -> None:
        if output not in ("torch", "numpy"):
            raise boundlib.InvalidError(f'output must be "torch" or "numpy", not {output!r}')
        self.table = table
        self.columns = _rows.optional_names(columns)
        self.output = output
        self.transform = transform
        # A wrong name is better reported here than from inside a worker.
        table.take([], self.columns)
        if prefetch and table.library.path is not None:
            with boundlib.open(table.library.path, access="cached") as cached:
                for _batch in cached[table.name].scan(self.columns):
                    pass

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: int) -> Batch:
        return {name: column[0] for name, column in self.batch([index]).items()}

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Batch]:
        return _Samples(self.batch(indices), len(indices))

    def batch(self, rows: Any) -> Batch:
        """These rows, as a dict of columns."""
        taken = self.table.take(rows, self.columns)
        batch = {name: self._convert(name, taken[name]) for name in taken.column_names}
        return batch if self.transform is None else self.transform(batch)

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


class _Sample(Batch):
    """One row of a batch. It has a type of its own because torch chooses how to collate by type."""


class _Samples(Sequence[Batch]):
    """What `__getitems__` returns: a list of rows to a custom `collate_fn`, but stored as columns."""

    def __init__(self, columns: Batch, length: int) -> None:
        self.columns = columns
        self._length = length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        chosen = range(self._length)[index]
        if isinstance(chosen, range):
            return [self[number] for number in chosen]
        return _Sample({name: column[chosen] for name, column in self.columns.items()})


def _collate(samples: Sequence[Batch], *, collate_fn_map: Any = None) -> Any:
    """The default `collate_fn` comes here for our rows, and need not split and stack the columns."""
    if isinstance(samples, _Samples):
        return samples.columns
    return torch.utils.data.default_collate([dict(sample) for sample in samples])


default_collate_fn_map[_Sample] = _collate
