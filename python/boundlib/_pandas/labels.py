"""The labels of a frame's columns, which may be anything."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from boundlib._pandas import columns, literals
from boundlib._pandas.metadata import Note


def as_text(label: Any) -> str:
    """The name in the table of a column or a level with this label. It is the one that pyarrow gives."""
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    if isinstance(label, tuple):
        return str(tuple(None if part is None else as_text(part) for part in label))
    return str.__str__(label) if isinstance(label, str) else str(label)


def levels_of(index: pd.Index) -> list[pd.Index]:
    if not isinstance(index, pd.MultiIndex):
        return [index]
    # A level's number would be taken for the name of another, if that is a number too.
    numbered = index.set_names(range(index.nlevels))
    return [numbered.get_level_values(level).rename(name) for level, name in enumerate(index.names)]


def encode(labels: pd.Index) -> tuple[Note, list[Any] | None]:
    """A note on the whole, and each label unless all are text."""
    is_multi = isinstance(labels, pd.MultiIndex)
    are_text = not is_multi and labels.inferred_type == "string" and not labels.hasnans
    note = {"are_text": are_text, "is_multi": is_multi, "levels": [_level(x) for x in levels_of(labels)]}
    if are_text:
        return note, None
    encoded = [literals.encode(label) for label in labels.tolist()]
    if not decode(note, encoded).equals(labels):
        raise ValueError(f"labels of dtype {labels.dtype} would change; convert them to text")
    return note, encoded


def decode(note: Note, encoded: list[Any]) -> pd.Index:
    labels = literals.decode(encoded)
    if not note["is_multi"]:
        return _index(labels, note["levels"][0])
    levels = [_index([label[n] for label in labels], level) for n, level in enumerate(note["levels"])]
    return pd.MultiIndex.from_arrays(levels)


def _level(level: pd.Index) -> Note:
    dtype, note = level.dtype, {"name": literals.encode(level.name), **columns.frequency_note(level)}
    if isinstance(dtype, pd.CategoricalDtype):
        values = literals.encode(dtype.categories.tolist())
        return {**note, "categories": values, "of": _level(dtype.categories), "ordered": bool(dtype.ordered)}
    if isinstance(dtype, pd.StringDtype):
        return {**note, "string": columns.string_note(dtype)}
    if isinstance(dtype, pd.DatetimeTZDtype):
        return {**note, "unit": dtype.unit, "zone": literals.zone_name(dtype.tz)}
    if isinstance(dtype, pd.ArrowDtype):
        # pandas can't parse the names of all these.
        return {**note, "arrow": pa.schema([("", dtype.pyarrow_dtype)]).serialize().hex().decode()}
    return {**note, "dtype": str(dtype)}


def _index(labels: list[Any], note: Note) -> pd.Index:
    if "categories" in note:
        dtype = pd.CategoricalDtype(_index(literals.decode(note["categories"]), note["of"]), note["ordered"])
    elif "string" in note:
        dtype = columns.string_dtype(note["string"])
    elif "zone" in note:
        dtype = pd.DatetimeTZDtype(note["unit"], literals.zone_named(note["zone"]))
    elif "arrow" in note:
        dtype = pd.ArrowDtype(pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(note["arrow"]))).types[0])
    else:
        dtype = pd.api.types.pandas_dtype(note["dtype"])
    values = np.fromiter(labels, object, len(labels)) if dtype == "object" else labels
    index = pd.Index(values, dtype=dtype, name=literals.decode(note["name"]), tupleize_cols=False)
    return columns.with_frequency(index, note)
