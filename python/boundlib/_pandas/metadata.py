"""The "pandas" entry of a schema's metadata, and its upkeep as a table changes.

It has the form that pandas documents, so that pyarrow and Parquet readers follow it. What that
form can't say is in *notes*, under the key "boundlib" of the whole and of each column's entry.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import pyarrow as pa

from boundlib._values import is_untyped

Note: TypeAlias = dict[str, Any]
NOTE = "boundlib"

# These take their width from the column's type, so they outlast a change of it.
_KINDS_OF_ANY_TYPE = ("masked", "arrow", "string")


def of(schema: pa.Schema) -> dict[str, Any]:
    """Empty if there is none, or none that pandas wrote."""
    try:
        metadata = schema.pandas_metadata
    except ValueError:
        return {}
    return metadata if isinstance(metadata, dict) and {"columns", "index_columns"} <= metadata.keys() else {}


def entries(metadata: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each column's entry, by the name of its field."""
    return {entry.get("field_name", entry.get("name")): entry for entry in metadata.get("columns", [])}


def index_fields(schema: pa.Schema, metadata: Mapping[str, Any] | None = None) -> list[str]:
    """The columns that hold the frame's index. Without any, the rows are numbered."""
    levels = (of(schema) if metadata is None else metadata).get("index_columns", [])
    return [name for name in levels if isinstance(name, str) and schema.get_field_index(name) >= 0]


def with_index(schema: pa.Schema, columns: list[str]) -> list[str]:
    """These columns, and those that hold the frame's index."""
    return columns + [name for name in index_fields(schema) if name not in columns]


def numbering(metadata: Mapping[str, Any], count: int) -> range:
    """The labels of a table's `count` numbered rows: the frame's own range, as long as that fits."""
    match metadata.get("index_columns"):
        case [{"kind": "range", "start": int(start), "stop": int(stop), "step": int(step)}] if step:
            if len(labels := range(start, stop, step)) == count:
                return labels
    return range(count)


def range_entry(labels: range) -> dict[str, Any]:
    return {"kind": "range", "name": None, "start": labels.start, "stop": labels.stop, "step": labels.step}


def with_numbers(part: pa.Table, rows: range, count: int) -> pa.Table:
    """Consecutive rows of a table of `count`, such that pyarrow's `to_pandas` keeps their labels."""
    metadata = of(part.schema)
    # Arrow data comes back with its metadata untouched, whatever that says.
    if NOTE not in metadata or index_fields(part.schema, metadata):
        return part
    labels = numbering(metadata, count)[rows.start : rows.stop]
    metadata["index_columns"] = [range_entry(labels)]
    return part.replace_schema_metadata({**part.schema.metadata, b"pandas": json.dumps(metadata)})


def dtype_note(entry: Mapping[str, Any]) -> Note:
    """What a column's dtype is beyond its Arrow type. Without a note, the standard keys say some of it."""
    if NOTE in entry:
        return dict(entry[NOTE].get("dtype", {}))
    details = entry.get("metadata") or {}
    if name := details.get("categories_dtype"):
        return {"kind": "category", "categories": _named(name)}
    if entry.get("pandas_type") == "datetimetz" and details.get("timezone"):
        return {"kind": "zoned", "zone": details["timezone"]}
    return _named(str(entry.get("numpy_type")))


def _named(dtype: str) -> Note:
    if dtype.endswith("[pyarrow]"):
        return {"kind": "arrow"}
    if dtype.startswith(("Int", "UInt", "Float")) or dtype == "boolean":
        return {"kind": "masked"}
    if dtype == "string":
        return {"kind": "string", "missing": "NA"}
    if dtype.startswith(("period[", "interval[")):
        return {"kind": dtype.partition("[")[0], "name": dtype}
    return {}


def after_append(schema: pa.Schema, count: int, added: pa.Schema, *, evolve: bool) -> str | None:
    """The metadata once a table of `count` rows has had `added` appended, if it has to change."""
    if not (theirs := of(added)):
        return None
    ours = of(schema)
    before = json.dumps(ours) if ours else None
    known, open_names = entries(ours), [field.name for field in schema if is_untyped(field)]
    new = [name for name in added.names if evolve and name not in schema.names]
    taken = [name for name in open_names if name in added.names and not is_untyped(added.field(name))]
    ours = _with_entries(ours, theirs, new + taken)
    for name, entry in entries(ours).items():
        if name in taken and pa.types.is_floating(schema.field(name).type):
            # Whole numbers leave it a column of floats.
            _loosen(entry, keep_kind=True)
    for name, entry in entries(theirs).items():
        if name not in known or name in taken or name not in schema.names or name not in added.names:
            continue
        if evolve and schema.field(name).type != added.field(name).type:
            _loosen(known[name], keep_kind=True)
        dtype, mark = known[name].get(NOTE, {}).get("dtype", {}), dtype_note(entry).get("missing")
        if dtype.get("kind") == "object" and mark:
            dtype.setdefault("missing", mark)
    if ours and not index_fields(schema, ours) and (labels := numbering(ours, count)) != range(count):
        match theirs["index_columns"]:
            case [{"start": start, "stop": stop, "step": labels.step}] if start == labels[-1] + labels.step:
                ours["index_columns"] = [range_entry(range(labels.start, stop, labels.step))]
    return json.dumps(ours) if ours and json.dumps(ours) != before else None


def after_adding(schema: pa.Schema, added: pa.Schema) -> str | None:
    """The metadata of a table that has gained the columns of `added`."""
    metadata = _with_entries(of(schema), of(added), added.names)
    return json.dumps(metadata) if metadata else None


def after_renaming(schema: pa.Schema, names: Mapping[str, str | None]) -> str | None:
    """The metadata once columns have these new names; a new name of None drops the column."""
    if not (metadata := of(schema)):
        return None
    index = [names.get(each, each) if isinstance(each, str) else each for each in metadata["index_columns"]]
    renamed = [(entry, names[old]) for old, entry in entries(metadata).items() if old in names]
    for entry, new in renamed:
        entry["name"] = entry["field_name"] = new
        entry.get(NOTE, {}).pop("label", None)
    metadata["index_columns"] = [level for level in index if level is not None]
    metadata["columns"] = [entry for entry in metadata["columns"] if entry.get("field_name", "") is not None]
    if any(new is not None and new not in index for new in names.values()):
        _label_columns_by_text(metadata)
    return json.dumps(metadata)


def after_casting(schema: pa.Schema, names: Collection[str]) -> str | None:
    """The metadata once these columns have other types."""
    if not (metadata := of(schema)):
        return None
    for name, entry in entries(metadata).items():
        if name in names:
            _loosen(entry, keep_kind=False)
    return json.dumps(metadata)


def _loosen(entry: dict[str, Any], *, keep_kind: bool) -> None:
    """Has the column's dtype follow its Arrow type, whatever that becomes."""
    dtype = dtype_note(entry)
    is_kept = keep_kind or dtype.get("kind") in _KINDS_OF_ANY_TYPE
    entry[NOTE] = {**entry.get(NOTE, {}), "dtype": dtype if is_kept else {}}
    if not keep_kind or dtype.get("kind") in ("masked", "arrow"):
        entry.update(pandas_type="object", numpy_type="object", metadata=None)


def _with_entries(ours: dict[str, Any], theirs: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """`ours`, with the entries that `theirs` has for these columns in place of any of its own."""
    if not names or not (ours or theirs):
        return ours
    ours = ours or {"index_columns": [], "column_indexes": [], "columns": []}
    known, offered = entries(ours), entries(theirs)
    are_labelled_alike = ours.get("column_indexes") == theirs.get("column_indexes") and (
        ours.get(NOTE, {}).get("labels") == theirs.get(NOTE, {}).get("labels")
    )
    if not are_labelled_alike and any(name not in known for name in names):
        _label_columns_by_text(ours)
    for name in names:
        if name in known and name in offered:
            kept = {"name": known[name].get("name"), NOTE: known[name].get(NOTE, {})}
            kept[NOTE]["dtype"] = dtype_note(offered[name])
            known[name].update(offered[name], **kept)
        elif name in offered:
            ours["columns"].append(offered[name])
    return ours


def _label_columns_by_text(metadata: dict[str, Any]) -> None:
    """Or every name would be parsed as the numbers or tuples that the first columns were labelled with."""
    levels = metadata.get("column_indexes", [])
    if len(levels) != 1 or levels[0].get("pandas_type") != "unicode":
        metadata["column_indexes"] = []
    if not metadata.get(NOTE, {}).get("labels", {}).get("are_text", True):
        del metadata[NOTE]["labels"]
