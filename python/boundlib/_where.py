"""`where=` expressions: pyarrow's, or Polars'."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from boundlib import _native
from boundlib._errors import InvalidTypeError, NoColumnError, SchemaError
from boundlib._optional import is_instance
from boundlib._stream import Progress, Stream


def is_expression(value: object) -> bool:
    return is_instance(value, "pyarrow._compute", "Expression") or is_instance(value, "polars", "Expr")


class _ArrowCondition:
    """Evaluated a batch at a time. `columns` are the ones that it reads."""

    def __init__(self, expression: Any, snapshot: _native.TableSnapshot) -> None:
        self._expression = expression
        self._schema = snapshot.schema
        # Even a constant needs one column, to give the rows their number.
        self.columns = self._columns_read() or self._schema.names[:1]
        try:
            self.type = self._type_over(self.columns)
        except pa.ArrowException as error:
            reason, kind = str(error).splitlines()[0], SchemaError
            if reason.startswith("No match for FieldRef"):
                reason, kind = (
                    f"it lacks one of those columns, and has {self._schema.names!r:.200}",
                    NoColumnError,
                )
            raise kind(f'can\'t evaluate {expression} on table "{snapshot.name}": {reason}') from None

    def mask(self, batch: pa.RecordBatch, _first_row: int) -> pa.Array:
        from pyarrow import acero

        source = acero.Declaration(
            "table_source", acero.TableSourceNodeOptions(pa.Table.from_batches([batch]))
        )
        plan = acero.Declaration("project", acero.ProjectNodeOptions([self._expression]), [source])
        return plan.to_table(use_threads=False).column(0).combine_chunks()

    def _type_over(self, columns: list[str]) -> pa.DataType:
        fields = [field for field in self._schema if field.name in columns]
        arrays = [pa.nulls(0, field.type) for field in fields]
        return self.mask(pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields)), 0).type

    def _columns_read(self) -> list[str]:
        # pyarrow doesn't list an expression's fields. Its text holds their names, among other
        # things, and a name is a field if the expression fails without it.
        text = str(self._expression)
        if "FieldPath" in text:
            return list(self._schema.names)
        needed = [name for name in self._schema.names if name in text]
        for name in list(needed):
            others = [other for other in needed if other != name]
            try:
                self._type_over(others)
            except pa.ArrowException:
                continue
            needed = others
        return needed


class _PolarsCondition:
    """Evaluated ahead for the whole table, at a bit for each row."""

    def __init__(self, expression: Any, snapshot: _native.TableSnapshot) -> None:
        from boundlib import _polars

        self._whole = _polars.mask(snapshot, expression)
        self.type = self._whole.type
        self.columns: list[str] = []

    def mask(self, batch: pa.RecordBatch, first_row: int) -> pa.Array:
        return self._whole.slice(first_row, len(batch))


def _condition(expression: Any, snapshot: _native.TableSnapshot) -> _ArrowCondition | _PolarsCondition:
    if not is_expression(expression):
        kind = type(expression).__name__
        raise InvalidTypeError(f'where must be an expression such as pc.field("total") < 0, not {kind}')
    is_polars = is_instance(expression, "polars", "Expr")
    condition = (_PolarsCondition if is_polars else _ArrowCondition)(expression, snapshot)
    if condition.type != pa.bool_():
        raise SchemaError(f"where must be true or false for each row, but {expression} is {condition.type}")
    return condition


def row_numbers(snapshot: _native.TableSnapshot, expression: Any, progress: Progress = None) -> Any:
    condition = _condition(expression, snapshot)
    found, start = [np.empty(0, np.int64)], 0
    for batch in scan(snapshot, condition.columns, None, range(len(snapshot)), progress):
        mask = condition.mask(batch, start).fill_null(False)
        found.append(np.flatnonzero(mask.to_numpy(zero_copy_only=False)) + start)
        start += len(batch)
    return np.concatenate(found)


def scan(
    snapshot: _native.TableSnapshot, columns: list[str] | None, where: Any, rows: range, progress: Progress
) -> Stream:
    """The named columns of those rows that match."""
    if where is None:
        batches = snapshot.scan(columns, rows.start, max(rows.start, rows.stop))
        return Stream(batches.schema, batches, len(rows)).reporting(progress, snapshot.name)
    condition = _condition(where, snapshot)
    extra = [] if columns is None else [name for name in condition.columns if name not in columns]
    unfiltered = scan(snapshot, None if columns is None else columns + extra, None, rows, progress)
    kept = list(range(len(unfiltered.schema) - len(extra)))

    def matching() -> Iterator[pa.RecordBatch]:
        start = rows.start
        for batch in unfiltered:
            mask = condition.mask(batch.select(condition.columns), start)
            start += len(batch)
            if mask.true_count:
                yield batch.select(kept).filter(mask)

    fields = [unfiltered.schema.field(index) for index in kept]
    return Stream(pa.schema(fields, unfiltered.schema.metadata), matching())
