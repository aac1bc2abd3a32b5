"""pandas frames, whose index and dtypes travel in the schema's "pandas" metadata."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from boundlib import _categories
from boundlib._errors import SchemaError
from boundlib._optional import is_instance
from boundlib._values import CONVERSION_ERRORS, roomy

if TYPE_CHECKING:
    from boundlib import Table


def is_pandas(data: Any) -> bool:
    return is_instance(data, "pandas", "DataFrame") or is_instance(data, "pandas", "Series")


def to_arrow(frame: Any, target: pa.Schema | None, whole: bool) -> pa.Table:
    """An unnamed index goes only into whole rows of a table that has one."""
    frame = frame.to_frame() if frame.ndim == 1 else frame
    levels = frame.index.names
    preserve_index: bool | None
    if any(name is not None and name not in frame.columns for name in levels):
        preserve_index = True
    elif target is None:
        # A plain range is noted in the metadata, and anything else becomes a column.
        preserve_index = None
    else:
        preserve_index = whole and "__index_level_0__" in target.names
    frame, categories = _categories.set_aside(frame, with_index=preserve_index is not False)
    try:
        table = pa.Table.from_pandas(frame, preserve_index=preserve_index)
    except CONVERSION_ERRORS as error:
        raise SchemaError("; ".join(map(str, reversed(error.args)))) from None
    for position, kind in enumerate(table.schema.types[: frame.shape[1]]):
        if pa.types.is_decimal128(kind) and frame.dtypes.iloc[position] == "object":
            field = table.field(position).with_type(roomy(kind))
            table = table.set_column(position, field, table.column(position).cast(field.type))
    return _categories.store(table, categories)


def to_frame(table: pa.Table, **options: Any) -> Any:
    """`table.to_pandas`, with categories of every dtype."""
    metadata = _metadata(table.schema)
    table, categories = _categories.load(table, metadata.get("columns", []))
    frame = table.to_pandas(**options)
    if categories:
        names = table.schema.names
        index = [name for name in metadata["index_columns"] if name in names and len(names) > frame.shape[1]]
        order = [name for name in names if name not in index] + index
        for name, values in categories.items():
            _categories.rename(frame, order.index(name), values)
    return frame


def _metadata(schema: pa.Schema) -> dict[str, Any]:
    """Empty if there is none, or none that pandas wrote."""
    try:
        metadata = schema.pandas_metadata
    except ValueError:
        return {}
    return metadata if isinstance(metadata, dict) and {"columns", "index_columns"} <= metadata.keys() else {}


def with_index(schema: pa.Schema, columns: list[str]) -> list[str]:
    """These columns, and those that hold the frame's index."""
    index = _metadata(schema).get("index_columns", [])
    return columns + [name for name in index if name in schema.names and name not in columns]


def without_own_index(frame: Any, table: Table) -> Any:
    """New columns for a table, less a named index that only repeats the table's."""
    names = list(frame.index.names)
    if names != with_index(table.schema, []):
        return frame
    if not frame.index.equals(table.to_pandas([]).index):
        raise SchemaError(
            f'the index of the new columns differs from that of table "{table.name}"; reindex them to match'
        )
    return frame.reset_index(drop=True)


def metadata_with(schema: pa.Schema, added: pa.Schema) -> str | None:
    """The "pandas" metadata of a table that has gained the columns of `added`."""
    ours, theirs = _metadata(schema), _metadata(added)
    if not (ours or theirs):
        return None
    metadata = ours or {**theirs, "index_columns": [], "columns": []}
    metadata["columns"] += theirs.get("columns", [])
    if not ours or ours.get("column_indexes") != theirs.get("column_indexes"):
        _label_columns_by_text(metadata)
    return json.dumps(metadata)


def metadata_after(schema: pa.Schema, names: Mapping[str, str | None]) -> str | None:
    """The "pandas" metadata once columns have these new names; a new name of None drops the column."""
    if not (metadata := _metadata(schema)):
        return None
    index = [
        names.get(level, level) if isinstance(level, str) else level for level in metadata["index_columns"]
    ]
    metadata["index_columns"] = [level for level in index if level is not None]
    for column in metadata["columns"]:
        if (old := column.get("field_name")) in names:
            column["name"] = column["field_name"] = names[old]
    metadata["columns"] = [
        column for column in metadata["columns"] if column.get("field_name", "") is not None
    ]
    if any(name is not None for name in names.values()):
        _label_columns_by_text(metadata)
    return json.dumps(metadata)


def _label_columns_by_text(metadata: dict[str, Any]) -> None:
    """pyarrow would parse every name as the numbers or tuples that the first columns were labelled with."""
    levels = metadata.get("column_indexes", [])
    if len(levels) != 1 or levels[0].get("pandas_type") != "unicode":
        metadata["column_indexes"] = []
