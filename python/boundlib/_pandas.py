"""pandas frames, whose index and dtypes travel in the schema's "pandas" metadata."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from boundlib._errors import SchemaError
from boundlib._values import CONVERSION_ERRORS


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
    try:
        return pa.Table.from_pandas(frame, preserve_index=preserve_index)
    except CONVERSION_ERRORS as error:
        raise SchemaError("; ".join(map(str, reversed(error.args)))) from None


def with_index(schema: pa.Schema, columns: list[str]) -> list[str]:
    """These columns, and those that hold the frame's index."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return columns + [name for name in index if name in schema.names and name not in columns]


def metadata_after(schema: pa.Schema, names: Mapping[str, str | None]) -> str | None:
    """The "pandas" metadata once columns have these new names; a new name of None drops the column."""
    metadata = schema.pandas_metadata
    if metadata is None:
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
    return json.dumps(metadata)
