"""Row numbers that were found by a read, and the commit at which they were right.

A library that refreshes, or writes, follows other writers' deletes, after which those numbers address
other rows. So the array that `where` returns carries its origin, and hands it on to its copies and to the
numbers taken out of it. Plain views of it, and the index of a frame, are known here for as long as they live.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from boundlib import _native
from boundlib._errors import ConflictError, OutOfRangeError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from boundlib._table import Table


class _Origin(NamedTuple):
    table: tuple[Path | None, str]
    commit: int
    snapshot: _native.TableSnapshot | None = None
    """Kept where any call may move the library on, so that the rows can still be read."""


_Result = TypeVar("_Result")

_ORIGINS: dict[int, _Origin] = {}


class _Number(int):
    """One of the numbers, whose class has its origin. What is computed from it, or unpickled, is plain.

    It stands in for `numpy.int64` too, since pyarrow can't convert a subclass of that.
    """

    __slots__ = ()

    def item(self) -> int:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


@functools.lru_cache(maxsize=64)
def _number_class(table: tuple[Path | None, str], commit: int) -> type:
    return type("RowNumber", (_Number,), {"__slots__": (), "_found_at": _Origin(table, commit)})


class _Rows(np.ndarray[Any, Any]):
    """Row numbers with their origin. What is computed from them, or unpickled, is a plain array."""

    _found_at: _Origin | None

    def __array_finalize__(self, source: Any) -> None:
        self._found_at = getattr(source, "_found_at", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = array.view(np.ndarray)
        return plain if plain.ndim else plain[()]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.view(np.ndarray).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))

    def __getitem__(self, key: Any) -> Any:
        item = super().__getitem__(key)
        return self._number_class()(item) if type(item) is np.int64 else item

    def __iter__(self) -> Iterator[Any]:
        plain = self.view(np.ndarray)
        return map(self._number_class(), plain) if self._is_flat() else iter(plain)

    def tolist(self) -> Any:
        plain = super().tolist()
        return list(map(self._number_class(), plain)) if self._is_flat() else plain

    def _is_flat(self) -> bool:
        return bool(self.ndim == 1 and self.dtype == np.int64)

    def _number_class(self) -> type:
        origin = self._found_at
        return int if origin is None else _number_class(origin.table, origin.commit)


def _owner(rows: Any) -> Any:
    while isinstance(rows, np.ndarray) and isinstance(rows.base, np.ndarray):
        rows = rows.base
    return rows


def _remember(owner: Any, table: Table, snapshot: _native.TableSnapshot, *, keep_rows: bool) -> _Origin:
    # Rows found after a transaction's own changes are those of the commit that it will make.
    commit = snapshot.commit + table.library._is_uncommitted(table.name)
    origin = _Origin((table.library.path, table.name), commit, snapshot if keep_rows else None)
    _ORIGINS[id(owner)] = origin
    weakref.finalize(owner, _ORIGINS.pop, id(owner), None)
    return origin


def traced(numbers: NDArray[np.int64], table: Table, snapshot: _native.TableSnapshot) -> NDArray[np.int64]:
    """These numbers, which were found in this snapshot, with their origin."""
    rows = numbers.view(_Rows)
    rows._found_at = _remember(_owner(numbers), table, snapshot, keep_rows=table.library._refreshes_itself())
    return rows


def remember_index(index: Any, table: Table, snapshot: _native.TableSnapshot) -> None:
    """For the index of a frame whose labels are row numbers."""
    _remember(index, table, snapshot, keep_rows=False)


def origin_of(rows: Any, table: Table) -> _Origin | None:
    """The earliest, if they were found in this table at several commits."""
    if isinstance(rows, (list, tuple, set, frozenset)):
        origins = [getattr(kind, "_found_at", None) for kind in set(map(type, rows))]
    else:
        origins = [getattr(rows, "_found_at", None) or _ORIGINS.get(id(_owner(rows)))]
    own = [origin for origin in origins if origin and origin.table == (table.library.path, table.name)]
    return min(own, key=lambda origin: origin.commit, default=None)


def conflict(table: Table) -> ConflictError:
    return ConflictError(
        f'another writer has deleted or replaced rows of table "{table.name}" since these row numbers '
        "were found, so they may address other rows. Find them again, or pass the condition itself."
    )


def snapshot_for(rows: Any, table: Table) -> _native.TableSnapshot:
    """The latest snapshot in which these numbers address the rows that were found."""
    snapshot, origin = table._snapshot(), origin_of(rows, table)
    if origin is None or not table._is_renumbered_since(origin.commit):
        return snapshot
    if origin.snapshot is None:
        raise conflict(table)
    return origin.snapshot


def change_unmoved(rows: Any, table: Table, change: Callable[[], _Result]) -> _Result:
    """Makes a change by these numbers, unless they no longer address the rows that were found.

    This is no `contextmanager`, since Ctrl-C can leave one of those suspended with its transaction open.
    """
    if (origin := origin_of(rows, table)) is None:
        return change()
    with table.library.transaction():
        # This read tells the core that the numbers are for the latest rows. Their origin says if they are.
        table._snapshot()
        # The change comes before that check, since it may be what waits for the other writer.
        try:
            result = change()
        except OutOfRangeError:
            if table._is_renumbered_since(origin.commit):
                raise conflict(table) from None
            raise
        if table._is_renumbered_since(origin.commit):
            raise conflict(table)
    return result
