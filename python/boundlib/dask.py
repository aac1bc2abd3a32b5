"""Dask frames from and to tables, on a file system that the workers share."""

from __future__ import annotations

import os
import uuid
from typing import TYPE_CHECKING, Any

import pyarrow as pa

import boundlib
from boundlib import _parts, _rows, _where
from boundlib._library import IfExists, Path
from boundlib._optional import require
from boundlib._pandas import metadata
from boundlib._table import Columns, Expression

if TYPE_CHECKING:
    import dask
    import dask.dataframe as dd
    import pandas as pd
else:
    dask = require("dask", "dask")
    dd = require("dask.dataframe", "dask")

from boundlib._pandas.columns import masked_dtype
from boundlib._pandas.read import to_frame
from boundlib._pandas.write import is_row_numbers, to_arrow
from boundlib._where.condition import Condition
from boundlib._where.dask import ReadBoundlib

__all__ = ["read", "write"]


def read(
    table: boundlib.Table,
    columns: Columns = None,
    where: Expression = None,
    *,
    partition_rows: int | None = None,
) -> dd.DataFrame:
    """The table's last commit as a Dask frame, whose partitions are ranges of rows.

    The snapshot stays pinned while this frame, or one derived from it, exists in this process.
    Selecting columns from the frame reads only those, and comparing them with values skips rows. Unless
    the table has an index of its own, the index is the row number.
    """
    partitions = _Partitions(
        table.library._for_workers(table.name).snapshot()[table.name], _rows.optional_names(columns), where
    )
    ranges = _parts.row_ranges(partitions.table, partition_rows)
    divisions = None
    if partitions.is_numbered and len(partitions.table):
        divisions = (*(start for start, _ in ranges), len(partitions.table) - 1)
    # Dask would otherwise turn every column of objects (dates, lists, bytes) into text.
    with dask.config.set({"dataframe.convert-string": False}):
        frame: dd.DataFrame = dd.from_map(
            partitions,
            ranges,
            meta=partitions((0, 0)),
            divisions=divisions,
            enforce_metadata=False,
        )
    # Some releases of Dask keep one expression for each name, whatever its class, so the label must differ.
    operands = {
        **dict(zip(frame.expr._parameters, frame.expr.operands, strict=True)),
        "label": "read-boundlib",
    }
    filtered: dd.DataFrame = dd.dask_expr.new_collection(ReadBoundlib(*operands.values()))
    return filtered


def write(
    frame: dd.DataFrame,
    library: boundlib.Library | Path,
    name: str,
    *,
    if_exists: IfExists = "replace",
    **options: Any,
) -> None:
    """Compute the frame and store it. Workers write parts, and this process commits them all at once.

    `options` are those of `Library.write`. The index is stored, unless it is of unnamed integers.
    """
    if isinstance(library, (str, os.PathLike)):
        with boundlib.open(library, "a") as opened:
            return write(frame, opened, name, if_exists=if_exists, **options)
    settled = options.get("schema")
    if settled is None and if_exists == "append" and name in library:
        settled = library[name].schema
    if is_row_numbers(frame._meta.index) and "__index_level_0__" not in pa.schema(settled or []).names:
        frame = frame.reset_index(drop=True)
    schema = _schema(frame._meta_nonempty) if settled is None else None
    writer = _parts.PartsWriter(library, name, schema, if_exists, options)
    try:
        parts = dask.compute(*map(dask.delayed(writer.write_part, pure=False), frame.to_delayed()))
        with writer.keeping(parts):
            writer.commit(library, parts)
    finally:
        writer.clean_up()


def _schema(sample: pd.DataFrame) -> pa.Schema | None:
    """One schema for every part, unless there are objects, of which only real rows can tell the type."""
    dtypes = [*sample.dtypes, *getattr(sample.index, "dtypes", [sample.index.dtype])]
    if any(dtype == "object" for dtype in dtypes):
        return None
    schema = to_arrow(
        sample.reset_index(drop=True) if is_row_numbers(sample.index) else sample, None, True
    ).schema
    for index, field in enumerate(schema):
        if pa.types.is_dictionary(kind := field.type):
            # The sample may have few of the categories.
            schema = schema.set(
                index, field.with_type(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))
            )
    return schema


class _Partitions:
    """Reads a range of rows. Dask pushes a selection into any function that has a `columns` argument."""

    def __init__(self, table: boundlib.Table, columns: list[str] | None, where: Expression) -> None:
        self.table = table
        self.where = where
        self.is_numbered = not metadata.index_fields(table.schema)
        self._columns = columns
        self._token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token

    def __call__(
        self,
        rows: tuple[int, int],
        columns: list[str] | None = None,
        pushed: Any = None,
        limit: int | None = None,
    ) -> pd.DataFrame:
        import pandas as pd

        columns = self._columns if columns is None else columns
        columns = None if columns is None else metadata.with_index(self.table.schema, list(columns))
        snapshot, span = self.table._snapshot(), range(*rows)
        where = self.where if pushed is None else Condition(snapshot, pushed.tree)
        if where is None:
            data = _where.scan(snapshot, columns, None, span[:limit], None).to_table()
            labels = pd.RangeIndex(span.start, span.start + len(span[:limit]))
        else:
            data, numbers = _where.numbered(snapshot, columns, where, span, None, limit)
            labels = pd.Index(numbers)
        # Partitions must agree on their dtypes, whether or not they happen to hold a null.
        frame = to_frame(data, labels, {"types_mapper": _nullable_dtype})
        for name in frame.select_dtypes("category") if rows == (0, 0) else ():
            frame[name] = dd.utils.clear_known_categories(frame[name])
        return frame


def _nullable_dtype(kind: pa.DataType) -> Any:
    return None if pa.types.is_floating(kind) else masked_dtype(kind)
