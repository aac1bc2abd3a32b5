"""Comparing two tables or files."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from boundlib import _files, _native, _rows
from boundlib._errors import InvalidTypeError
from boundlib._library import Path
from boundlib._table import Table


def compare(
    left: Table | Path,
    right: Table | Path,
    key: str | Iterable[str] | None = None,
    *,
    tolerance: float = 0.0,
    limit: int = 20,
    **options: Any,
) -> dict[str, Any]:
    """How two tables or files differ, in bounded memory. The result's "equal" is true if they don't.

    Rows are paired by `key`, or else by position. Numbers that differ by no more than `tolerance` are
    equal. Every difference is counted, and the first `limit` of each kind are listed. The other keywords
    say how to read files, as in `Library.import_file`.
    """
    keys = [] if key is None else _rows.names(key)
    return _native.compare((_side(left), _side(right)), keys, tolerance, limit, _files.as_json(options))


def _side(side: object) -> _native.TableSnapshot | str:
    if isinstance(side, Table):
        return side._snapshot()
    if isinstance(side, str | os.PathLike):
        return os.fsdecode(side)
    raise InvalidTypeError(
        f"each side is a table or the path of a file, not {type(side).__name__}; "
        "write a frame to boundlib.work() first"
    )
