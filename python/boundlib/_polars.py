"""Polars frames in and out."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from boundlib._errors import SchemaError
from boundlib._optional import require
from boundlib._stream import Stream
from boundlib._values import UNTYPED

if TYPE_CHECKING:
    import polars as pl
else:
    pl = require("polars", "polars")

_PIECE_ROWS_MIN = 4096
"""Fewer rows are joined sooner than they are exported alone."""


def to_arrow(frame: pl.DataFrame | pl.Series) -> pa.Table:
    frame = frame.to_frame() if isinstance(frame, pl.Series) else frame
    for name, dtype in frame.schema.items():
        if dtype == pl.Object:
            raise SchemaError(f'column "{name}" holds Python objects; convert it to a Polars type first')
        if dtype.is_integer() and str(dtype).endswith("128"):
            raise SchemaError(f'column "{name}" is {dtype}, which Arrow lacks; cast it to Decimal(38, 0)')
    # Unlike DataFrame.to_arrow, the C stream hands strings over as they are, without a copy.
    table = pa.concat_tables(pa.RecordBatchReader.from_stream(piece).read_all() for piece in _pieces(frame))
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


def _pieces(frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Cuts a frame where its chunks end. To export it whole, Polars would first join them in a copy."""
    start = 0
    # Each piece would bring all the categories again.
    if not any(dtype.is_nested() or dtype in (pl.Categorical, pl.Enum) for dtype in frame.dtypes):
        lengths = [column.chunk_lengths() for column in frame.iter_columns()] or [[]]
        for end in itertools.accumulate(max(lengths, key=len)[:-1]):
            if end - start >= _PIECE_ROWS_MIN:
                yield frame.slice(start, end - start)
                start = end
    yield frame.slice(start) if start else frame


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
