"""`where=`: SQL text, or an expression of PyArrow or Polars.

The core applies as much of a condition as it understands, and skips by that. The expression's own engine
tests the rest, on the rows that are left.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from boundlib import _native
from boundlib._errors import InvalidTypeError
from boundlib._optional import is_instance
from boundlib._stream import Progress, Stream, reporter
from boundlib._where.condition import Condition, Found
from boundlib._where.tree import Computed, Meaning


def is_expression(value: object) -> bool:
    return is_instance(value, "pyarrow._compute", "Expression") or is_instance(value, "polars", "Expr")


def is_condition(value: object) -> bool:
    return isinstance(value, str) or is_expression(value)


def _translator(expression: Any) -> Any:
    if is_instance(expression, "polars", "Expr"):
        from boundlib._where import polars

        return polars
    from boundlib._where import arrow

    return arrow


def condition(snapshot: _native.TableSnapshot, where: Any) -> Condition:
    if isinstance(where, Condition):
        return where
    if isinstance(where, str):
        return Condition(snapshot, where)
    if not is_expression(where):
        raise InvalidTypeError(
            f'where must be SQL text such as "total < 0", or an expression such as pc.field("total") < 0, '
            f"not {type(where).__name__}"
        )
    return Condition(snapshot, _translator(where).translate(where, snapshot, Meaning.COLUMNS))


def computed(snapshot: _native.TableSnapshot, expression: Any, numbers: bytes) -> pa.ChunkedArray:
    """The value of an expression for each of these rows."""
    part: Computed = _translator(expression).computed(expression, snapshot)
    rows = np.frombuffer(numbers, np.int64)
    rows, start, values = np.where(rows < 0, rows + len(snapshot), rows), 0, []
    for batch in snapshot.take(numbers, part.columns):
        values.append(part.evaluate(batch, rows[start : start + len(batch)]))
        start += len(batch)
    return pa.chunked_array(values)


def scan(
    snapshot: _native.TableSnapshot, columns: list[str] | None, where: Any, rows: range, progress: Progress
) -> Stream:
    """The named columns of those rows that match."""
    if where is None:
        batches = snapshot.scan(columns, rows.start, max(rows.start, rows.stop))
        return Stream(batches.schema, batches, len(rows)).reporting(progress, snapshot.name)
    found = condition(snapshot, where).scan(columns, rows)
    return Stream(found.schema, (batch for batch, _ in _reporting(found, rows, progress, snapshot.name)))


def numbered(
    snapshot: _native.TableSnapshot,
    columns: list[str] | None,
    where: Any,
    rows: range,
    progress: Progress,
    enough: int | None = None,
) -> tuple[pa.Table, Any]:
    """The rows that match, and their numbers. The scan stops once it has `enough` of them, or more."""
    found = condition(snapshot, where).scan(columns, rows, with_numbers=True)
    pairs, count = [], 0
    for pair in _reporting(found, rows, progress, snapshot.name):
        pairs.append(pair)
        count += len(pair[0])
        if enough is not None and count >= enough:
            break
    numbers = np.concatenate([np.empty(0, np.int64), *(numbers for _, numbers in pairs)])
    return pa.Table.from_batches([batch for batch, _ in pairs], found.schema), numbers


def row_numbers(snapshot: _native.TableSnapshot, where: Any, progress: Progress = None) -> Any:
    return numbered(snapshot, [], where, range(len(snapshot)), progress)[1]


def explain(snapshot: _native.TableSnapshot, columns: list[str] | None, where: Any) -> dict[str, Any]:
    return condition(snapshot, "true" if where is None else where).explain(columns)


def count(snapshot: _native.TableSnapshot, where: Any) -> int:
    if where is None:
        return len(snapshot)
    bound = condition(snapshot, where)
    if bound.is_whole:
        return bound.matches.count()
    return sum(len(batch) for batch, _ in bound.scan([], range(len(snapshot))))


def first(snapshot: _native.TableSnapshot, columns: list[str] | None, where: Any, count: int) -> pa.Table:
    """The first `count` matches. The scan stops there."""
    stream, batches = scan(snapshot, columns, where, range(len(snapshot)), None), []
    for batch in stream if count else ():
        batches.append(batch.slice(0, count))
        count -= len(batches[-1])
        if not count:
            break
    return pa.Table.from_batches(batches, stream.schema)


def _reporting(
    found: Found, rows: range, progress: Progress, title: str
) -> Iterator[tuple[pa.RecordBatch, Any]]:
    """Progress counts the rows that have been dealt with, whether or not they matched."""
    with reporter(progress, title, len(rows)) as report:
        for pair in found:
            yield pair
            if report:
                report(found.position - rows.start, len(rows))
        if report:
            report(len(rows), len(rows))
