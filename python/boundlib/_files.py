"""Import and export. The formats' own option structs judge the keywords."""

from __future__ import annotations

import json
import os
import pathlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from boundlib import _native
from boundlib._errors import FormatError
from boundlib._stream import Stream


def import_file(
    library: _native.Library,
    path: Any,
    name: str | None,
    reading: dict[str, Any],
    writing: dict[str, Any],
    *,
    upsert: bool,
) -> str:
    """Returns the name of the first table that was imported."""
    reading.setdefault("python", sys.executable or None)
    if "type" in reading:
        reading["types"] = reading.pop("type")
    names, notes = _native.import_file(library, os.fsdecode(path), name, as_json(reading), writing, upsert)
    _warn([note.removeprefix(f"{os.fsdecode(path)}: ") for note in notes])
    if not names:
        raise FormatError(f"there is no table in {os.fsdecode(path)}")
    return names[0]


def export_file(
    library: _native.Library, reader: pa.RecordBatchReader, member: str, path: Any, options: dict[str, Any]
) -> int:
    rows = 0

    def counted() -> Iterator[pa.RecordBatch]:
        nonlocal rows
        for batch in reader:
            rows += len(batch)
            yield batch

    # `name` already chooses the table, so the name inside a transport file has another keyword.
    options["name"] = options.pop("member", None)
    stream = Stream(reader.schema, counted())
    _warn(_native.export_file(library, member, stream, os.fsdecode(path), as_json(options)))
    return rows


def export_all(library: _native.Library, path: Any, options: dict[str, Any]) -> dict[str, pathlib.Path]:
    files, notes = _native.export_all(library, os.fsdecode(path), as_json(options))
    _warn(notes)
    return dict(files)


def as_json(options: dict[str, Any]) -> str:
    given = {keyword: value for keyword, value in options.items() if value is not None}
    # Paths and pyarrow types read well as text.
    return json.dumps(given, default=str)


def _warn(notes: list[str]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=4)
