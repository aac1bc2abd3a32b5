"""A snapshot as a Polars `LazyFrame`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from boundlib import _native, _polars
from boundlib._where import polars as translation
from boundlib._where.tree import Meaning, relaxed

if TYPE_CHECKING:
    import polars as pl

# Polars pays for each frame, so the few rows that a filter leaves are joined up to one of these.
# TPC-H Q6 gains up to this many rows; beyond it, Polars and the scan overlap less.
_FRAME_ROWS_MIN = 131_072
_FRAME_BYTES_MIN = 8 << 20


def lazy(snapshot: _native.TableSnapshot) -> pl.LazyFrame:
    from polars.io.plugins import register_io_source

    names = snapshot.schema.names

    def read(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        # A frame with no columns has no rows, so a bare count reads one.
        wanted = names if columns is None else columns or names[:1]
        # The limit counts rows before the predicate.
        stop = len(snapshot) if limit is None else limit
        if predicate is None:
            yield from map(_polars.from_arrow, snapshot.scan(wanted, 0, stop))
            return
        needed = list(dict.fromkeys([*wanted, *predicate.meta.root_names()]))
        matches = snapshot.matching(relaxed(translation.translate(predicate, snapshot, Meaning.ENGINE)))
        for rows in _joined(matches.scan(needed, 0, stop)):
            frame = _polars.from_arrow(rows).filter(predicate)
            yield frame if len(needed) == len(wanted) else frame[:, : len(wanted)]

    return register_io_source(read, schema=_polars.from_arrow(snapshot.schema.empty_table()).schema)


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    rows = size_bytes = 0
    for batch in batches:
        held.append(batch)
        rows, size_bytes = rows + len(batch), size_bytes + batch.get_total_buffer_size()
        if rows >= _FRAME_ROWS_MIN or size_bytes >= _FRAME_BYTES_MIN:
            yield pa.Table.from_batches(held).combine_chunks()
            held, rows, size_bytes = [], 0, 0
    if held:
        yield pa.Table.from_batches(held).combine_chunks()
