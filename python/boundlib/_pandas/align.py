"""Finding a table's rows by their labels, so that a Series or an Index goes where pandas would put it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from boundlib import _native
from boundlib._errors import NoKeyError, OutOfRangeError, SchemaError
from boundlib._pandas import labels, metadata, read, write


def rows_named(rows: Any, snapshot: _native.TableSnapshot) -> Any:
    """The numbers of the rows that an Index names, or that a Series of Booleans is true for."""
    if isinstance(rows, pd.Index):
        return _numbers(rows, _labels_like(rows, snapshot), snapshot.name)
    if len(rows) != len(snapshot):
        raise OutOfRangeError(f"the mask has {len(rows)} values, but the table has {len(snapshot)} rows")
    numbers, mask = _places(rows.index, snapshot), rows.to_numpy(bool, na_value=False)
    return np.flatnonzero(mask) if numbers is None else np.sort(numbers[mask])


def aligned(data: Any, snapshot: _native.TableSnapshot) -> Any:
    """New columns: a frame, a Series or a dict with Series in it, put in the order of the table's rows."""
    if not isinstance(data, Mapping):
        return _spread(data, snapshot)
    return {
        name: _spread(values.rename(str(name)), snapshot).column(0)
        if isinstance(values, pd.Series)
        else values
        for name, values in data.items()
    }


def _spread(data: Any, snapshot: _native.TableSnapshot) -> pa.Table:
    """A row that has no value gets a null."""
    table = write.to_arrow(data.reset_index(drop=True), pa.schema([]), whole=False)
    if (numbers := _places(data.index, snapshot)) is None:
        return table
    sources = np.full(len(snapshot), -1)
    sources[numbers] = np.arange(len(numbers))
    return table.take(pa.array(sources, mask=sources < 0))


def _places(index: pd.Index, snapshot: _native.TableSnapshot) -> Any:
    """The row of each label, or None if they are the table's rows in order."""
    own = _labels_like(index, snapshot)
    if index.equals(own):
        return None
    if write.is_row_numbers(index) and index.equals(pd.RangeIndex(len(index))):
        # These are the labels that pandas gives for want of any.
        if write.is_row_numbers(own) and len(index) == len(own) and index.isin(own).all():
            raise SchemaError(
                f'the index counts from 0, and that of table "{snapshot.name}" has these labels in another '
                "order; use .to_numpy() to go by position, or .reindex(table.to_pandas([]).index) by label"
            )
        return None
    if not index.is_unique:
        raise SchemaError(
            f"the index repeats the label {index[index.duplicated()][0]!r}, and is not that of table "
            f'"{snapshot.name}"; pass the values in row order, as .to_numpy() gives them'
        )
    return _numbers(index, own, snapshot.name)


def _labels_like(index: pd.Index, snapshot: _native.TableSnapshot) -> pd.Index:
    """The table's labels: the columns that this index is named after, or else the table's own index."""
    schema = snapshot.schema
    names = [labels.as_text(name) for name in index.names if name is not None]
    are_columns = len(names) == index.nlevels and all(name in schema.names for name in names)
    if are_columns and names != metadata.index_fields(schema):
        frame = read.read(snapshot, names, None, None, None, {}).reset_index(drop=True)
        if frame.shape[1] == len(names):
            return pd.MultiIndex.from_frame(frame) if len(names) > 1 else pd.Index(frame.iloc[:, 0])
    if not metadata.index_fields(schema):
        return read.row_labels(metadata.of(schema), range(len(snapshot)), len(snapshot))
    return read.read(snapshot, [], None, None, None, {}).index


def _numbers(wanted: pd.Index, own: pd.Index, table: str) -> Any:
    way_out = "give row numbers, as where() does, or values in row order, as .to_numpy() does"
    numbers = None
    if not own.is_unique:
        is_repeated = own.duplicated(keep=False)
        if len(unclear := wanted[wanted.isin(own[is_repeated])]):
            raise SchemaError(f'the index of table "{table}" has {unclear[0]!r} more than once; {way_out}')
        numbers, own = np.flatnonzero(~is_repeated), own[~is_repeated]
    found = own.get_indexer(wanted) if own.nlevels == wanted.nlevels else np.full(len(wanted), -1)
    if (found < 0).any():
        raise _NoLabelError(f'the index of table "{table}" lacks {wanted[found < 0][0]!r}; {way_out}')
    return found if numbers is None else numbers[found]


class _NoLabelError(NoKeyError, SchemaError):
    """A label that names no row is a missing key, and also data that doesn't fit the table."""
