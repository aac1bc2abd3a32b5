"""pandas frames, which come back as they went in or are refused.

The index, the labels and the dtypes travel in the schema's "pandas" metadata. This module and
`metadata` don't import pandas. The others do, so they are imported when a frame is at hand.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from boundlib import _native
from boundlib._optional import is_instance


def is_pandas(data: Any) -> bool:
    """Whether this is a frame or a Series."""
    return is_instance(data, "pandas", "DataFrame") or is_instance(data, "pandas", "Series")


def goes_by_label(rows: Any) -> bool:
    """Whether these rows are named by their labels: by an Index, or by a Series that is a mask."""
    if is_instance(rows, "pandas", "Index"):
        return bool(rows.dtype.kind != "b")
    return is_instance(rows, "pandas", "Series") and (rows.dtype.kind == "b" or _holds_booleans(rows))


def by_number(rows: Any, snapshot: _native.TableSnapshot) -> Any:
    """The numbers of rows that are named by label. Rows named in any other way stay as they are."""
    if not goes_by_label(rows):
        return rows
    from boundlib._pandas.align import rows_named

    return rows_named(rows, snapshot)


def in_row_order(data: Any, snapshot: _native.TableSnapshot) -> Any:
    """New columns, of which those that have an index are put in the order of the table's rows."""
    if not any(map(is_pandas, data.values() if isinstance(data, Mapping) else [data])):
        return data
    from boundlib._pandas.align import aligned

    return aligned(data, snapshot)


def _holds_booleans(series: Any) -> bool:
    from pandas.api.types import infer_dtype

    return bool(series.dtype == "object" and infer_dtype(series) == "boolean")
