"""The extension module. `boundlib.Library` and `boundlib.Table` inherit these public methods."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, SupportsIndex, overload

import pyarrow as pa
from typing_extensions import Self

import boundlib

__version__: str

def open(path: str | os.PathLike[str], mode: str, keywords: dict[str, Any]) -> Library: ...
def open_snapshot(token: bytes, keywords: dict[str, Any]) -> Library: ...
def work(memory: int | str | None, directories: list[str], keywords: dict[str, Any]) -> Library: ...
def copy(
    sources: list[str],
    destination: str,
    keywords: dict[str, Any],
    progress: Callable[[int, int], object] | None,
) -> str: ...
def salvage(path: str | os.PathLike[str], new: str | os.PathLike[str]) -> dict[str, Any]:
    """Copy all that is intact in a damaged library to a new one, and list what was lost."""

def parse_size(size: int | str) -> int: ...
def run_command(arguments: Sequence[str]) -> int: ...
def import_file(
    library: Library, path: str, name: str | None, reading: str, writing: dict[str, Any], upsert: bool
) -> tuple[list[str], list[str]]: ...
def export_file(library: Library, member: str, stream: Any, path: str, options: str) -> list[str]: ...
def export_all(library: Library, path: str, options: str) -> tuple[list[tuple[str, Path]], list[str]]: ...
def format_size(size_bytes: int) -> str: ...

class Library:
    def __new__(cls, opened: Library, *_rest: object) -> Self: ...
    @property
    def name(self) -> str:
        """The library's name in messages: its path as it was given."""
    @property
    def path(self) -> Path | None:
        """The library's file, or None for a temporary library."""
    @property
    def writable(self) -> bool:
        """Whether this handle can make changes."""
    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
    def close(self) -> None:
        """Close the library and let the next writer in. Closing twice is harmless."""
    def refresh(self) -> bool:
        """Move to the newest commit, and say whether there was a newer one."""
    def transaction(self) -> Transaction:
        """A `with` block whose changes, made in it or through its `as` value, are all or nothing."""
    def keys(self) -> list[str]:
        """The members' names, sorted."""
    def append(self, name: str, data: Any, **keywords: Any) -> None:
        """Add rows to the end of a table, creating it if need be. The keywords are those of `write`."""
    def rename(self, old: str, new: str, *, replace: bool = False) -> None:
        """Give a member a new name. An existing member is overwritten only with `replace=True`."""
    def remove(self, name: str) -> None:
        """Remove a member."""
    def read_blob(self, name: str) -> bytes:
        """A blob's bytes."""
    def members(self) -> list[dict[str, Any]]:
        """Each member's name, kind, rows, columns, size, label, layout and compression."""
    def info(self, member: str | None = None) -> dict[str, Any]:
        """The use of space in the library, or the description of one member."""
    def stats(self) -> dict[str, Any]:
        """What this handle has read and written since it was opened, and how."""
    def verify(self) -> dict[str, Any]:
        """Check every checksum and the block accounting. Damage goes in `problems`, not raised."""
    def compact(self, *, erase: bool = False, compression: str | None = None) -> dict[str, Any]:
        """Restore scan order and shrink the file. `erase` wipes deleted values; `compression` converts."""
    def _kind(self, name: str) -> str | None: ...
    def _note_failure(self, cause: str) -> None: ...
    def _note_unfinished(self) -> None: ...
    def _at_last_commit(self) -> Library: ...
    def _is_uncommitted(self, name: str | None) -> bool: ...
    def _token(self) -> bytes: ...
    def _write(self, name: str, stream: Any, keywords: dict[str, Any]) -> None: ...
    def _copy_member(self, name: str, source: Library, member: str, if_exists: str) -> None: ...
    def _write_blob(self, name: str, data: Any) -> int: ...
    def _add_volume(self, path: str, max_bytes: int | None) -> None: ...
    def _copy_to(self, path: str, keywords: dict[str, Any]) -> None: ...
    def _open_blob(self, name: str) -> BlobReader: ...

class Transaction:
    """Commits when its block ends, and rolls back if the block raises. Nested ones are savepoints."""

    def __enter__(self) -> boundlib.Library: ...
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> None: ...

class Table:
    def __new__(cls, library: Library, name: str) -> Self: ...
    @property
    def library(self) -> boundlib.Library:
        """The library that holds the table."""
    @property
    def name(self) -> str:
        """The table's name in its library."""
    @property
    def schema(self) -> pa.Schema:
        """The columns, their types and all metadata."""
    def __len__(self) -> int: ...
    @overload
    def __getitem__(self, key: SupportsIndex, /) -> dict[str, Any]:
        """One row. Negative numbers count from the end."""
    @overload
    def __getitem__(self, key: str, /) -> pa.ChunkedArray:
        """One column."""
    @overload
    def __getitem__(self, key: slice | Sequence[int] | list[str], /) -> pa.Table:
        """Some rows, or some columns."""
    def append(
        self,
        data: Any,
        *,
        evolve: bool = False,
        progress: bool | Callable[[int, int | None], object] | None = None,
    ) -> None:
        """Add rows to the end. Columns are matched by name, and cast where nothing is lost.

        With `evolve`, new columns are added, absent ones are null, and types widen to hold the values.
        """
    def get(
        self, key: Any, columns: str | Iterable[str] | None = None, *, by: str | Iterable[str] | None = None
    ) -> dict[str, Any] | None:
        """The row with this key as a dict, or None. A key of several columns is a tuple.

        `by` names other columns to go by. It is an error if several rows match.
        """
    def _snapshot(self) -> TableSnapshot: ...
    def _engine_snapshot(self) -> TableSnapshot: ...
    def _append_stream(self, stream: Any, evolve: bool) -> int: ...
    def _update(self, rows: bytes, values: pa.RecordBatch) -> None: ...
    def _update_by(self, keys: list[str], values: Any, missing: str) -> tuple[int, int, int]: ...
    def _upsert(self, stream: Any) -> tuple[int, int, int]: ...
    def _create_index(
        self, columns: list[str], unique: bool, report: Callable[[int, int], object] | None
    ) -> None: ...
    def _drop_index(self, columns: list[str]) -> None: ...
    def _delete(self, rows: bytes) -> int: ...
    def _delete_range(self, start: int, stop: int) -> int: ...
    def _add_columns(self, stream: Any) -> None: ...
    def _cast_columns(self, types: pa.Schema) -> None: ...
    def _drop_columns(self, names: list[str]) -> None: ...
    def _rename_columns(self, names: list[tuple[str, str]]) -> None: ...
    def _set_metadata(
        self, table: list[tuple[str, str | None]], columns: list[tuple[str, list[tuple[str, str | None]]]]
    ) -> None: ...

class TableSnapshot:
    @property
    def name(self) -> str: ...
    @property
    def schema(self) -> pa.Schema: ...
    def __len__(self) -> int: ...
    def take(self, rows: bytes, columns: list[str] | None) -> list[pa.RecordBatch]: ...
    def key_names(self, by: list[str] | None) -> list[str]: ...
    def get(
        self, by: list[str] | None, key: pa.RecordBatch, columns: list[str] | None
    ) -> dict[str, Any] | None: ...
    def get_many(
        self, by: list[str] | None, keys: pa.RecordBatch, columns: list[str] | None, missing: str
    ) -> list[pa.RecordBatch]: ...
    def indexes(self) -> list[tuple[list[str], bool, bool, int]]: ...
    def scan(self, columns: list[str] | None, start: int, stop: int) -> Scan: ...
    def stream(self) -> object: ...

class Scan(Iterator[pa.RecordBatch]):
    @property
    def schema(self) -> pa.Schema: ...
    def __next__(self) -> pa.RecordBatch: ...

class BlobReader:
    @property
    def size(self) -> int: ...
    def read_at(self, position: int, length: int) -> bytes: ...
