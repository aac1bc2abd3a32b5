"""Row numbers that `where` found, and the commit at which they were right.

A library that refreshes, or writes, follows other writers' deletes, after which those numbers address
other rows. The array that `where` returned, and slices of it, are known here for as long as they live.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from boundlib import _native
from boundlib._errors import ConflictError

if TYPE_CHECKING:
    from boundlib._table import Table


class _Origin(NamedTuple):
    table: tuple[Path | None, str]
    commit: int
    snapshot: _native.TableSnapshot | None
    """Kept where any call may move the library on, so that the rows can still be read."""


_Result = TypeVar("_Result")

_ORIGINS: dict[int, _Origin] = {}


def _owner(rows: Any) -> Any:
    while isinstance(rows, np.ndarray) and isinstance(rows.base, np.ndarray):
        rows = rows.base
    return rows


def remember(rows: Any, table: Table, snapshot: _native.TableSnapshot) -> None:
    owner, library = _owner(rows), table.library
    kept = snapshot if library._refreshes_itself() else None
    # Rows found after a transaction's own changes are those of the commit that it will make.
    commit = snapshot.commit + library._is_uncommitted(table.name)
    _ORIGINS[id(owner)] = _Origin((library.path, table.name), commit, kept)
    weakref.finalize(owner, _ORIGINS.pop, id(owner), None)


def _origin(rows: Any, table: Table) -> _Origin | None:
    origin = _ORIGINS.get(id(_owner(rows)))
    return origin if origin and origin.table == (table.library.path, table.name) else None


def _conflict(table: Table) -> ConflictError:
    return ConflictError(
        f'another writer has deleted or replaced rows of table "{table.name}" since these row numbers '
        "were found, so they may address other rows. Find them again, or pass the condition itself."
    )


def snapshot_for(rows: Any, table: Table) -> _native.TableSnapshot:
    """The latest snapshot in which these numbers address the rows that were found."""
    snapshot, origin = table._snapshot(), _origin(rows, table)
    if origin is None or not table._is_renumbered_since(origin.commit):
        return snapshot
    if origin.snapshot is None:
        raise _conflict(table)
    return origin.snapshot


def change_unmoved(rows: Any, table: Table, change: Callable[[], _Result]) -> _Result:
    """Makes a change by these numbers, unless they no longer address the rows that were found.

    This is no `contextmanager`, since Ctrl-C can leave one of those suspended with its transaction open.
    """
    if (origin := _origin(rows, table)) is None:
        return change()
    with table.library.transaction():
        # The change comes first, since it may be what waits for the other writer.
        result = change()
        if table._is_renumbered_since(origin.commit):
            raise _conflict(table)
    return result
