"""Polars frames in and out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from boundlib import _native
from boundlib._errors import NoColumnError, SchemaError
from boundlib._optional import require
from boundlib._stream import Stream
from boundlib._values import UNTYPED

if TYPE_CHECKING:
    import polars as pl
else:
    pl = require("polars", "polars")


def to_arrow(frame: pl.DataFrame | pl.Series) -> pa.Table:
    frame = frame.to_frame() if isinstance(frame, pl.Series) else frame
    for name, dtype in frame.schema.items():
        if dtype == pl.Object:
            raise SchemaError(f'column "{name}" holds Python objects; convert it to a Polars type first')
        if dtype.is_integer() and str(dtype).endswith("128"):
            raise SchemaError(f'column "{name}" is {dtype}, which Arrow lacks; cast it to Decimal(38, 0)')
    # Unlike DataFrame.to_arrow, the C stream hands strings over as they are, without a copy.
    table = pa.RecordBatchReader.from_stream(frame).read_all()
    try:
        if any(dtype.is_nested() for dtype in frame.dtypes):
            table.validate()
    except pa.ArrowInvalid:
        # Polars 1 exports a slice of structs with its offset counted twice. A copy has no offset.
        table = pa.RecordBatchReader.from_stream(frame[np.arange(len(frame))]).read_all()
        table.validate()
    for position, (field, column) in enumerate(zip(table.schema, frame.iter_columns(), strict=True)):
        # Polars reads a file's empty column as text, whatever it is meant for.
        if column.dtype == pl.String and column.null_count() == len(column) > 0:
            table = table.set_column(position, field.with_metadata(UNTYPED), table.column(position))
    return table


def from_arrow(data: pa.Table | pa.RecordBatch) -> pl.DataFrame:
    frame = pl.from_arrow(data, rechunk=False)
    assert isinstance(frame, pl.DataFrame)
    return frame


def stream(query: pl.LazyFrame) -> Stream:
    def batches() -> Iterator[pa.RecordBatch]:
        # A release older than the extra asks for may end the stream, and raise nothing, if the query fails.
        can_stream = tuple(map(int, pl.__version__.split(".")[:2])) >= (1, 37)
        for frame in query.collect_batches() if can_stream else [query.collect()]:
            yield from to_arrow(frame).to_batches()

    return Stream(to_arrow(pl.DataFrame(schema=query.collect_schema())).schema, batches())


def lazy(snapshot: _native.TableSnapshot) -> pl.LazyFrame:
    from polars.io.plugins import register_io_source

    names = snapshot.schema.names

    def read(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        # A frame with no columns has no rows, so a bare count reads one.
        wanted = names if columns is None else columns or names[:1]
        tested = [] if predicate is None else predicate.meta.root_names()
        needed = list(dict.fromkeys([*wanted, *tested]))
        # The limit counts rows before the predicate.
        scan = snapshot.scan(needed, 0, len(snapshot) if limit is None else limit)
        for batch in scan:
            frame = from_arrow(batch)
            frame = frame if predicate is None else frame.filter(predicate)
            yield frame if len(needed) == len(wanted) else frame[:, : len(wanted)]

    return register_io_source(read, schema=from_arrow(snapshot.schema.empty_table()).schema)


def mask(snapshot: _native.TableSnapshot, predicate: pl.Expr) -> pa.Array:
    """The predicate's value for each row. It sees whole columns, as it may hold a mean or a rank."""
    name = "boundlib mask"
    query = lazy(snapshot).with_columns(predicate.alias(name)).select(name)
    try:
        return query.collect(engine="streaming")[name].to_arrow()
    except pl.exceptions.PolarsError as error:
        kind = NoColumnError if isinstance(error, pl.exceptions.ColumnNotFoundError) else SchemaError
        raise kind(
            f'can\'t evaluate {predicate} on table "{snapshot.name}": {str(error).splitlines()[0]}'
        ) from error
