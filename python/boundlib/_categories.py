"""pandas categories that are intervals, periods or zoned times, as from `pd.cut`.

pyarrow loses their dtype, so it is given numbers in their place. They are stored as their plain
values, with the dtype in the column's entry of the "pandas" metadata. A position counts a frame's
columns, then the levels of its index.
"""

from __future__ import annotations

import json
from typing import Any

import pyarrow as pa

_DTYPE_KEY = "categories_dtype"


def set_aside(frame: Any, *, with_index: bool) -> tuple[Any, dict[int, Any]]:
    """The frame with such categories numbered, and the categories by position."""
    import pandas as pd

    levels = getattr(frame.index, "levels", [frame.index]) if with_index else []
    kinds = (pd.IntervalDtype, pd.PeriodDtype, pd.DatetimeTZDtype)
    categories = {
        position: dtype.categories
        for position, dtype in enumerate([*frame.dtypes, *(level.dtype for level in levels)])
        if isinstance(dtype, pd.CategoricalDtype) and isinstance(dtype.categories.dtype, kinds)
    }
    frame = frame.copy(deep=False) if categories else frame
    for position, values in categories.items():
        rename(frame, position, range(len(values)))
    return frame, categories


def store(table: pa.Table, categories: dict[int, Any]) -> pa.Table:
    """Puts back what `set_aside` took."""
    if not categories:
        return table
    metadata = table.schema.pandas_metadata
    for position, values in categories.items():
        metadata["columns"][position]["metadata"][_DTYPE_KEY] = str(values.dtype)
        array = pa.array(values.to_series())
        table = _with_dictionary(table, position, getattr(array, "storage", array))
    return table.replace_schema_metadata({"pandas": json.dumps(metadata)})


def load(table: pa.Table, entries: list[dict[str, Any]]) -> tuple[pa.Table, dict[str, Any]]:
    """The table with such categories numbered, and the categories by column."""
    import pandas as pd

    categories = {}
    for entry in entries:
        name = (entry.get("metadata") or {}).get(_DTYPE_KEY)
        position = table.schema.get_field_index(entry["field_name"]) if name else -1
        if position < 0 or not pa.types.is_dictionary(table.field(position).type):
            continue
        dtype = pd.api.types.pandas_dtype(name)
        kind = pa.array(pd.Series([], dtype=dtype)).type
        values = _whole(table.column(position)).dictionary
        values = kind.wrap_array(values) if isinstance(kind, pa.ExtensionType) else values
        categories[entry["field_name"]] = pd.Index(dtype.__from_arrow__(values))
        table = _with_dictionary(table, position, pa.array(range(len(values)), pa.int64()))
    return table, categories


def rename(frame: Any, position: int, values: Any) -> None:
    level = position - frame.shape[1]
    if level < 0:
        frame.isetitem(position, frame.iloc[:, position].cat.rename_categories(values))
    elif hasattr(frame.index, "levels"):
        frame.index = frame.index.set_levels(frame.index.levels[level].rename_categories(values), level=level)
    else:
        frame.index = frame.index.rename_categories(values)


def _whole(column: pa.ChunkedArray) -> pa.DictionaryArray:
    return column.combine_chunks() if column.num_chunks else pa.nulls(0, column.type)


def _with_dictionary(table: pa.Table, position: int, values: pa.Array) -> pa.Table:
    column = _whole(table.column(position))
    column = pa.DictionaryArray.from_arrays(column.indices, values, ordered=column.type.ordered)
    return table.set_column(position, table.field(position).with_type(column.type), column)
