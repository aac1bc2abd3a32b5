"""A frame or a Series as an Arrow table."""

from __future__ import annotations

import contextlib
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow.pandas_compat import get_logical_type

from boundlib._errors import SchemaError
from boundlib._pandas import columns, labels, literals, metadata
from boundlib._pandas.metadata import NOTE, Note
from boundlib._values import CONVERSION_ERRORS, UNTYPED, is_untyped

_EXTENSION = b"ARROW:extension:name"


def to_arrow(data: Any, target: pa.Schema | None, whole: bool) -> pa.Table:
    """`target` is the schema that the frame is headed for, and `whole` says that it has all its columns."""
    frame = data.to_frame() if data.ndim == 1 else data
    names = [labels.as_text(label) for label in frame.columns.tolist()]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise SchemaError(f'the frame has several columns named "{repeated[0]}"; give each its own name')
    with _refusing("the labels of the columns"):
        label_note, each_label = labels.encode(frame.columns)
    levels = _levels_to_store(frame, names, target, whole)
    arrays: list[Any] = []
    entries = []
    for name, values in zip(
        [*names, *levels], [*(x for _, x in frame.items()), *levels.values()], strict=True
    ):
        with _refusing(f'column "{name}"' if len(arrays) < len(names) else f'the index "{name}"'):
            array, dtype = columns.encode(values)
            # A column that the table has already keeps its own mark, as it keeps its dtype.
            if (
                array.null_count
                and (target is None or name not in target.names)
                and columns.has_lost_marks(values)
            ):
                raise ValueError(
                    "it marks missing values in several ways, such as None and NaN, and would come back with "
                    'one; choose that with column.where(column.notna(), None), or astype("str") for text'
                )
            entry = _entry(name, values, array.type, dtype)
            if len(arrays) >= len(names):
                entry["name"] = None if values.name is None else labels.as_text(values.name)
                distinct = getattr(frame.index, "levels", [values])[len(arrays) - len(names)]
                entry[NOTE].update(columns.frequency_note(distinct), label=literals.encode(values.name))
            elif each_label is not None:
                entry[NOTE]["label"] = each_label[len(arrays)]
        arrays.append(array)
        entries.append(entry)
    is_range = isinstance(frame.index, pd.RangeIndex)
    numbers = range(frame.index.start, frame.index.stop, frame.index.step) if is_range else range(len(frame))
    described: dict[str, Any] = {
        "index_columns": [*levels] if levels else [metadata.range_entry(numbers)],
        "column_indexes": _column_indexes(frame.columns, label_note),
        "columns": entries,
        "creator": {"library": "boundlib"},
        "pandas_version": pd.__version__,
        NOTE: {"labels": label_note},
    }
    if target is None:
        _describe_whole(data, described)
    fields = [_field(entry, array) for entry, array in zip(entries, arrays, strict=True)]
    schema = pa.schema(fields, {"pandas": json.dumps(described)})
    if target is not None:
        _check_parameters(schema, arrays, entries, target)
    if not arrays:
        # Only a column can give a table its length.
        return pa.table({"": pa.nulls(len(frame))}, metadata=schema.metadata).select([])
    return pa.Table.from_arrays(arrays, schema=schema)


@contextlib.contextmanager
def _refusing(what: str) -> Iterator[None]:
    try:
        yield
    except CONVERSION_ERRORS as error:
        raise SchemaError(f"{what} can't be stored as it is: {error}") from None


def is_row_numbers(index: pd.Index) -> bool:
    """Whether this is what a frame with no index of its own has, perhaps after a filter or a sort."""
    return index.name is None and index.dtype.kind in "iu"


def _levels_to_store(
    frame: pd.DataFrame, names: list[str], target: pa.Schema | None, whole: bool
) -> dict[str, pd.Index]:
    """The levels of the index that become columns, by their names in the table."""
    if isinstance(frame.index, pd.RangeIndex) and frame.index.name is None and target is None:
        return {}
    levels: dict[str, pd.Index] = {}
    has_own_name = False
    for number, level in enumerate(labels.levels_of(frame.index)):
        name = None if level.name is None else labels.as_text(level.name)
        has_own_name |= name is not None and name not in names
        while name is None or name in names or name in levels:
            name, number = f"__index_level_{number}__", number + 1
        levels[name] = level
    if target is None or has_own_name or (whole and any(name in target.names for name in levels)):
        return levels
    repeat_columns = all(
        level.name in frame.columns and level.equals(pd.Index(frame[level.name])) for level in levels.values()
    )
    if whole and len(frame) and not (repeat_columns or _only_counts_rows(frame.index, target)):
        raise SchemaError(
            f"the frame has an index of {frame.index.inferred_type} values, and the table has no column for "
            "it; drop it with reset_index(drop=True), or name it with rename_axis and append with evolve=True"
        )
    return {}


def _only_counts_rows(index: pd.Index, target: pa.Schema) -> bool:
    """A range does, such as a file's chunks have. To a table that was a frame, other integers are labels."""
    is_range = isinstance(index, pd.RangeIndex) or index.equals(pd.RangeIndex(len(index)))
    return is_row_numbers(index) and (is_range or NOTE not in metadata.of(target))


def _entry(name: str, values: Any, kind: pa.DataType, dtype: Note) -> dict[str, Any]:
    """A column's entry, with the standard keys as pyarrow's reader expects them."""
    numpy_type, details = str(values.dtype), None
    if dtype.get("kind") == "category":
        numpy_type = str(kind.index_type)
        details = {"num_categories": len(values.dtype.categories), "ordered": kind.ordered}
    elif dtype.get("kind") == "zoned":
        numpy_type, details = f"datetime64[{kind.unit}]", {"timezone": kind.tz}
    elif dtype.get("kind") == "arrow" and (
        pa.types.is_nested(kind) or "(" in numpy_type or "<" in numpy_type
    ):
        # pandas can't parse these names.
        numpy_type = "object"
    standard = {"pandas_type": get_logical_type(kind), "numpy_type": numpy_type, "metadata": details}
    return {"name": name, "field_name": name, **standard, NOTE: {"dtype": dtype}}


def _field(entry: dict[str, Any], array: pa.Array | pa.ChunkedArray) -> pa.Field:
    """pandas makes floats of a column that has no values, whatever it is meant for."""
    is_guess = entry["numpy_type"] == "float64" and array.null_count == len(array) > 0
    return pa.field(entry["field_name"], array.type, metadata=UNTYPED if is_guess else None)


def _column_indexes(index: pd.Index, note: Note) -> list[dict[str, Any]]:
    """The standard description of the labels, if pyarrow can parse them back from their text."""
    kinds = {"string": "unicode", "integer": "int64", "floating": "float64", "datetime64": "datetime"}
    described = []
    for level in labels.levels_of(index):
        kind = kinds.get(level.inferred_type)
        is_plain = kind == "unicode" or not isinstance(level.dtype, pd.api.extensions.ExtensionDtype)
        if kind is None or not is_plain or level.hasnans or (note["is_multi"] and index.nlevels == 1):
            return []
        name = level.name if isinstance(level.name, str) else None
        numpy_type = "object" if kind == "unicode" else str(level.dtype)
        described.append(
            {
                "name": name,
                "field_name": name,
                "pandas_type": kind,
                "numpy_type": numpy_type,
                "metadata": None,
            }
        )
    return described


def _describe_whole(data: Any, described: dict[str, Any]) -> None:
    """Adds what only a new table takes from its frame."""
    note = described[NOTE]
    if data.ndim == 1:
        note["series"] = "unnamed" if data.name is None else "named"
    if isinstance(data.index, pd.MultiIndex):
        note["is_multi"] = True
    if not data.flags.allows_duplicate_labels:
        note["has_unique_labels"] = True
    if data.attrs:
        with _refusing("the frame's attrs"):
            note["attrs"] = literals.encode(data.attrs)
        with contextlib.suppress(TypeError, ValueError):
            described["attributes"] = json.loads(json.dumps(data.attrs))


def _parameters(dtype: Note) -> str | None:
    """What gives a period or an interval its meaning, and is not in its stored values."""
    dtype = dtype.get("categories", dtype)
    if dtype.get("kind") == "interval":
        return f"intervals closed on {pd.IntervalDtype(dtype['name']).closed}"
    return str(dtype["name"]) if dtype.get("kind") == "period" else None


def _check_parameters(
    schema: pa.Schema, arrays: list[Any], entries: list[dict[str, Any]], target: pa.Schema
) -> None:
    """The core compares two extension types. It can't know of one among categories, or on one side only."""
    known = metadata.entries(metadata.of(target))
    for field, array, entry in zip(schema, arrays, entries, strict=True):
        if (position := target.get_field_index(field.name)) < 0 or array.null_count == len(array):
            continue
        stored = target.field(position)
        given = _parameters(entry[NOTE]["dtype"])
        wanted = _parameters(metadata.dtype_note(known.get(field.name, {})))
        is_extension = isinstance(stored.type, pa.BaseExtensionType) or _EXTENSION in (stored.metadata or {})
        if given != wanted and (wanted or not is_extension) and not is_untyped(stored):
            raise SchemaError(
                f'column "{field.name}" holds {wanted or stored.type}, and the frame has '
                f"{given or field.type}; convert the frame's column first"
            )
