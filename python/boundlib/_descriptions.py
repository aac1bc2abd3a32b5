"""Labels and formats, which pandas, Polars and DuckDB drop from a table that passes through them."""

from __future__ import annotations

import pyarrow as pa

_COLUMN_KEYS = {
    b"label",
    b"format",
    b"informat",
    b"length",
    b"value_labels",
    b"special_missing_of",
    b"sas_unit",
    b"stata_format",
    b"picture",
    b"pattern",
    b"cdisc_oid",
    b"cdisc_type",
    b"cdisc_key_sequence",
}
_TABLE_KEYS = {b"label", b"cdisc", b"copybook_fill"}


def carried_over(old: pa.Schema, new: pa.Schema) -> pa.Schema:
    """`new`, with the descriptions that `old` has for columns of the same name and type.

    Data that brings descriptions of its own has lost none, and is left as it is.
    """
    if any(_only(field.metadata, _COLUMN_KEYS) for field in new):
        return new
    before = {(field.name, _plain(field.type)): _only(field.metadata, _COLUMN_KEYS) for field in old}
    kept = [before.get((field.name, _plain(field.type))) for field in new]
    if all(each is None for each in kept):
        return new
    fields = [
        field.with_metadata(each | (field.metadata or {})) if each else field
        for field, each in zip(new, kept, strict=True)
    ]
    return pa.schema(fields, _only(old.metadata, _TABLE_KEYS) | (new.metadata or {}) or None)


def _only(metadata: dict[bytes, bytes] | None, keys: set[bytes]) -> dict[bytes, bytes]:
    return {key: value for key, value in (metadata or {}).items() if key in keys}


def _plain(kind: pa.DataType) -> object:
    """The type without what engines change unasked: how text is laid out, and the unit of a time."""
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if kind in (pa.large_string(), pa.string_view()):
        return "string"
    if pa.types.is_time(kind):
        return "time"
    return kind.id if pa.types.is_timestamp(kind) or pa.types.is_duration(kind) else str(kind)
