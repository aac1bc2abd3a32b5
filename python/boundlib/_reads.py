"""A handle's recent reads, from which the labels in a change by label may have come.

Labels that are plain integers can name the wrong rows in two ways. pyarrow numbers the rows of a `take`
from 0, as its tables have no place for labels that is not a column. And another writer's delete renumbers
the rows. An index doesn't say where it is from, so the latest read that could have given it is taken for
its source.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from boundlib import _found, _native
from boundlib._errors import InvalidError
from boundlib._pandas import metadata
from boundlib._stream import Stream

if TYPE_CHECKING:
    from boundlib._table import Table

# For each table. A read drops those that it hides, so only slices of different rows add up.
_READS_MAX = 16


class Read(NamedTuple):
    commit: int
    rows: range
    """The table's rows if the result `is_labelled`, and else the positions in the result."""
    is_labelled: bool
    columns: list[str] | None


def note_labelled(table: Table, snapshot: _native.TableSnapshot, rows: range | None = None) -> None:
    """For a read of these rows, or of any, that become a frame with their own labels."""
    _note(table, Read(snapshot.commit, range(len(snapshot)) if rows is None else rows, True, None))


def note_renumbered(
    table: Table, snapshot: _native.TableSnapshot, count: int, columns: list[str] | None = None
) -> None:
    """For `count` rows that pyarrow numbers from 0, unless the table's index is among their columns."""
    _note(table, Read(snapshot.commit, range(count), False, columns))


def noting(
    table: Table, snapshot: _native.TableSnapshot, stream: Stream, columns: list[str] | None, *, is_head: bool
) -> Stream:
    """The stream of a scan. `is_head` says that it has the table's first rows, with none left out."""

    def batches() -> Iterator[pa.RecordBatch]:
        count = 0
        for batch in stream:
            # A frame may be made of each batch, or of them all.
            if is_head:
                note_labelled(table, snapshot, range(count + len(batch)))
            if count or not is_head:
                note_renumbered(table, snapshot, len(batch) if is_head else count + len(batch), columns)
            count += len(batch)
            yield batch

    return Stream(stream.schema, batches(), stream.rows)


def _note(table: Table, read: Read) -> None:
    reads, name, rows = table.library._reads, table.name, read.rows
    if rows:
        others = [old for old in reads.get(name, ()) if not (old.rows[0] in rows and old.rows[-1] in rows)]
        reads[name] = [read, *others[: _READS_MAX - 1]]


def check_labels(rows: Any, numbers: Any, table: Table, snapshot: _native.TableSnapshot) -> None:
    """Raises if `rows`, an Index or a mask that names these rows, may have been meant for others."""
    is_mask = hasattr(rows, "index")
    labels = rows.index if is_mask else rows
    if labels.name is not None or labels.dtype.kind not in "iu" or not len(numbers):
        return
    if (origin := _found.origin_of(labels, table)) is not None:
        if table._is_renumbered_since(origin.commit):
            raise _found.conflict(table)
        return
    # A mask has every row.
    ends = (0, len(labels) - 1) if is_mask else (int(numbers.min()), int(numbers.max()))
    positions, levels = (int(labels.min()), int(labels.max())), metadata.index_fields(snapshot.schema)
    for read in table.library._reads.get(table.name, ()):
        if levels and (read.columns is None or set(levels) <= set(read.columns)):
            return
        # pyarrow gives a result as long as the table the table's own range of labels.
        is_by_number = read.is_labelled or len(read.rows) == len(snapshot)
        low, high = ends if is_by_number else positions
        if low not in read.rows or high not in read.rows:
            continue
        if not read.is_labelled and not is_mask:
            raise InvalidError(
                f'these labels may be positions in the rows last read from table "{table.name}" as Arrow '
                "data, which pyarrow numbers from 0, and so name other rows. Read the frame with the table's "
                "to_pandas(rows=...) or to_pandas(where=...), or give row numbers as a list or an array."
            )
        if not levels and table._is_renumbered_since(read.commit):
            raise _found.conflict(table)
        return
