"""A library: named tables and blobs in one file."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import pathlib
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, TYPE_CHECKING, Any, Literal, TypeAlias

import pyarrow as pa

from boundlib import _blob, _descriptions, _display, _files, _native, _rows, _sources, _values, _where
from boundlib._errors import Error, InvalidError, InvalidTypeError
from boundlib._optional import is_instance
from boundlib._reads import Read
from boundlib._stream import Progress
from boundlib._table import Columns, Expression, Table

if TYPE_CHECKING:
    from typing_extensions import Self

Path: TypeAlias = str | os.PathLike[str]
Layout: TypeAlias = Literal["rows", "columns"] | Sequence[Sequence[str]]
Size: TypeAlias = int | str
IfExists: TypeAlias = Literal["replace", "fail", "append"]


def open(
    path: Path,
    mode: Literal["r", "a", "x", "w"] = "r",
    *,
    at: str | None = None,
    cache: int | str | None = None,
    io: Literal["auto", "uring", "threads"] | None = None,
    access: Literal["auto", "cached", "direct"] | None = None,
    queue_depth: int | None = None,
    request_size: int | str | None = None,
    spin: float | None = None,
    fast_path: bool | None = None,
    single_host: bool | None = None,
    timeout: float | None = None,
    refresh: Literal["manual", "auto"] | None = None,
    volumes: Path | Iterable[Path] = (),
    max_size: Size | Iterable[Size] | None = None,
    allocate: Size | None = None,
) -> Library:
    """Open a library. An option left out comes from the environment (`BOUNDLIB_IO`...), or its default.

    Args:
        path: The library's file.
        mode: "r" to read, "a" to open or create, "x" to create, "w" to start with no members.
            The old ones stay in the file until the first commit, or a close that no exception caused.
        at: A tag, to read the library as that has it.
        cache: The size of this process's page pool, in bytes or as text such as "1GiB".
        io: The back end. "auto" is io_uring where it is allowed, and otherwise a pool of threads.
        access: Whether reads and writes go through the kernel's cache or around it.
        queue_depth: The most requests in flight at once.
        request_size: The most that one request moves, from "4KiB" to the default of "1MiB".
        spin: Seconds to poll for a single read before sleeping.
        fast_path: False sends every read through the queue, even one that the kernel has cached.
        single_host: States that one host alone writes, where other hosts would not see its locks.
        timeout: Seconds to wait for another writer before raising `LockedError`; no limit by default.
        refresh: "auto" moves to the newest commit at each call, not only at `refresh()` and at changes.
        volumes: More files to stripe a new library over, or directories to hold them. For a library
            that exists, where to look for volumes that have moved.
        max_size: For a new library, a size that no volume may pass, or one for each, `path` first.
        allocate: For a new library, space to allocate at once and never give back.
    """
    reading = {
        "cache": cache,
        "io": io,
        "access": access,
        "queue_depth": queue_depth,
        "request_size": request_size,
        "spin": spin,
        "fast_path": fast_path,
        "single_host": single_host,
    }
    files = _volume_options(volumes, max_size, allocate)
    opened = _native.open(
        os.fsdecode(path), mode, {**reading, **files, "timeout": timeout, "refresh": refresh, "at": at}
    )
    return Library(opened, {**reading, "volumes": files["volumes"]})


def _volume_options(
    volumes: Path | Iterable[Path] | None, max_size: Size | Iterable[Size] | None, allocate: Size | None
) -> dict[str, Any]:
    paths = [volumes] if isinstance(volumes, str | bytes | os.PathLike) else volumes or ()
    is_one_size = max_size is not None and (isinstance(max_size, str) or not isinstance(max_size, Iterable))
    return {
        "volumes": [os.path.abspath(os.fsdecode(path)) for path in paths],
        "max_size": [max_size] if is_one_size else max_size,
        "allocate": allocate,
    }


def _open_snapshot(token: bytes, options: dict[str, Any]) -> Library:
    return Library(_native.open_snapshot(token, options), options)


class Library(_native.Library):
    """Named tables and blobs in one file, from `boundlib.open`. It is used like a dict of tables.

    A change is durable when its call returns, or inside `transaction()` when the block ends. Threads
    can share a library. After a fork or a pickle it is read-only, on the sender's snapshot.
    """

    __module__ = "boundlib"

    def __init__(self, opened: _native.Library, options: dict[str, Any] | None = None, /) -> None:
        # A copy in another process is opened with the same options.
        self._options = options or {}
        self._handling_at_open = id(sys.exc_info()[1])
        self._reads: dict[str, list[Read]] = {}

    def close(self) -> None:
        """Close the library, and roll back the caller's open transaction. Closing twice is harmless."""
        error = sys.exc_info()[1]
        if (id(error) != self._handling_at_open and _stops_the_job(error)) or _is_at_exit():
            self._note_unfinished()
        super().close()

    def write(
        self,
        name: str,
        data: Any,
        *,
        schema: pa.Schema | None = None,
        key: Columns = None,
        layout: Layout | None = None,
        compression: Literal["packed", "none", "lz4", "zstd"] | None = None,
        page_size: int | str | None = None,
        label: str | None = None,
        metadata_from: Table | pa.Schema | Iterable[Table | pa.Schema] | None = None,
        if_exists: IfExists = "replace",
        evolve: bool = False,
        keep: int | None = None,
        progress: Progress = None,
    ) -> Table:
        """Store a table, streaming it if it is a stream. If anything fails, the library is unchanged.

        Args:
            name: The member's name.
            data: A pandas, Polars or Dask frame, a DuckDB relation, any Arrow data, an iterator of
                batches or frames, a dict of columns, row dicts, or a Boundlib table, which is copied
                without being decoded if no option changes it.
            schema: The columns' types, to which the data is cast.
            key: The column, or columns, by which rows are found: unique, never null, and enforced.
            layout: "rows" (the default) makes one row one read. "columns" lets a scan read only the
                columns it names. A list of groups of column names is in between.
            compression: How pages are made smaller: "packed" by default, and "none" in WORK.
            page_size: Bytes in a page, in place of the system's choice.
            label: A description of the table.
            metadata_from: Tables or schemas whose column labels and formats are carried over by name. By
                default they come from the table that is replaced, for columns of the same name and type.
            if_exists: What to do if there is a member of that name already.
            evolve: Where an append, or a later piece of a stream, doesn't fit the columns: add new ones,
                make absent ones null, and widen types to hold the values.
            keep: How many of its replaced versions the table keeps, from now on.
            progress: True shows a bar. A function is called with the rows done, and the total or None.
        """
        options: dict[str, Any] = {
            "schema": None if schema is None else pa.schema(schema),
            "key": _rows.optional_names(key),
            "layout": layout,
            "compression": compression,
            "page_size": page_size,
            "label": label,
            "metadata_from": None if metadata_from is None else _schemas(metadata_from),
            "evolve": evolve or None,
            "keep": keep,
        }
        if isinstance(data, Table) and not progress and all(value is None for value in options.values()):
            self._copy_member(name, data.library, data.name, if_exists)
        elif is_instance(data, "dask.dataframe", "DataFrame"):
            from boundlib import dask

            dask.write(data, self, name, if_exists=if_exists, **options)
        else:
            table = self[name] if if_exists == "append" and name in self else None
            target = table._schema_for(data) if schema is None and table is not None else options["schema"]
            table = table if table is not None and name in self else None
            target = _values.open_to_change(target) if evolve and target is not None else target
            stream = _sources.as_stream(data, target).reporting(progress, name)
            if if_exists == "replace" and schema is None and metadata_from is None and name in self:
                # A blob, or a table whose definition is damaged, is replaced all the same.
                with contextlib.suppress(Error):
                    stream.schema = _descriptions.carried_over(self[name].schema, stream.schema)
            write = functools.partial(self._write, name, stream, {**options, "if_exists": if_exists})
            if table is None:
                write()
            else:
                table._describing(stream.schema, evolve, write)
        if if_exists != "append":
            self._reads.pop(name, None)
        return self[name]

    def import_file(
        self,
        path: Path,
        name: str | None = None,
        *,
        append: bool = False,
        replace: bool = False,
        upsert: bool = False,
        evolve: bool = False,
        key: Columns = None,
        keep: int | None = None,
        layout: Layout | None = None,
        compression: Literal["packed", "none", "lz4", "zstd"] | None = None,
        page_size: int | str | None = None,
        label: str | None = None,
        **options: Any,
    ) -> Table:
        """Read a CSV, JSON, Parquet, Arrow, Excel, HDF5, SAS, Stata or mainframe file, and return its table.

        The table is named after the file unless `name` is given. The other keywords are the options
        of `boundlib import`, such as `encoding="latin-1"` and `types={"zip": "string"}`. Where a
        file holds several tables, or `path` is a directory of files, all are imported and the first is
        returned. Whatever had to be assumed about the file is reported as a warning.
        """
        if sum(map(bool, (append or evolve, replace, upsert))) > 1:
            raise InvalidError("give only one of append=True (or evolve=True), replace=True and upsert=True")
        if upsert and keep is not None:
            raise InvalidError("an upsert replaces no version; set keep with keep_generations")
        writing: dict[str, Any] = {
            "keep": keep,
            "layout": layout,
            "compression": compression,
            "page_size": page_size,
            "label": label,
        }
        if_exists = "append" if append or evolve else "replace" if replace else "fail"
        writing.update(if_exists=if_exists, evolve=bool(evolve), key=_rows.optional_names(key))
        return self[_files.import_file(self, path, name, options, writing, upsert=bool(upsert))]

    def export_file(
        self,
        name: str,
        path: Path,
        *,
        columns: Columns = None,
        where: Expression = None,
        progress: Progress = None,
        **options: Any,
    ) -> int:
        """Write a table to a file, in the format that its extension names, and return the number of rows.

        The other keywords are the options of `boundlib export`, such as `replace=True`.
        """
        snapshot = self[name]._snapshot()
        options["rows"] = len(snapshot) if where is None else None
        stream = _where.scan(snapshot, _rows.optional_names(columns), where, range(len(snapshot)), progress)
        return _files.export_file(self, stream.to_reader(), name, path, options)

    def export_all(self, path: Path, **options: Any) -> dict[str, pathlib.Path]:
        """Write every member, as of one commit, to a file in the directory `path`. Returns the files.

        Tables become Parquet unless `format` names another. The keywords are those of `export_file`.
        """
        return _files.export_all(self, path, options)

    def write_blob(self, name: str, data: bytes | bytearray | memoryview | IO[bytes]) -> int:
        """Store bytes, or stream a binary file object, and return the size."""
        return self._write_blob(name, _blob.source(data))

    def open_blob(self, name: str) -> io.BufferedReader:
        """A blob as it is now, as a seekable binary file."""
        return _blob.reader(self._open_blob(name))

    def add_volume(self, path: Path, *, max_size: Size | None = None) -> None:
        """Add a new file, or one in a directory, to which the library extends when the others are full."""
        self._add_volume(os.fsdecode(path), None if max_size is None else _native.parse_size(max_size))

    def copy_to(
        self,
        path: Path,
        *,
        volumes: Path | Iterable[Path] = (),
        max_size: Size | Iterable[Size] | None = None,
        allocate: Size | None = None,
    ) -> None:
        """Copy one snapshot to a new library, without decoding it. The options are those of `open`."""
        self._copy_to(os.fsdecode(path), _volume_options(volumes, max_size, allocate))

    def get(self, name: str, default: Any = None) -> Table | Any:
        """The table of this name, or `default` if the library has no such member."""
        return self[name] if name in self else default

    def snapshot(self) -> Library:
        """A read-only library that stays at the last commit, and holds its space until it is closed."""
        return Library(self._at_last_commit(), self._options)

    def at(self, tag: str) -> Library:
        """A read-only library that is this one as a tag has it, even if the tag is then dropped."""
        return Library(self._at(tag), self._options)

    def restore(self, tag: str, members: str | Iterable[str] | None = None) -> None:
        """Make the library, or only these members, what they were at a tag: in one commit, copying no data.

        Restoring the whole library removes the members that the tag lacks. What is replaced is gone,
        unless another tag has it.
        """
        self._restore(
            tag, None if members is None else [members] if isinstance(members, str) else list(members)
        )

    def generation(self, name: str, number: int = -1) -> Table:
        """A replaced version of a table, read-only: -1 is the newest, and -2 the one before."""
        if number >= 0:
            raise InvalidError(
                f"generations count back from -1, the newest, so there is no generation {number}"
            )
        return Library(self._at_generation(name, -number), self._options)[name]

    def __getitem__(self, name: str) -> Table:
        return Table(self, name)

    def __setitem__(self, name: str, data: Any) -> None:
        self.write(name, data)

    def __delitem__(self, name: str) -> None:
        self.remove(name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._kind(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self.keys())

    def __bool__(self) -> bool:
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if _stops_the_job(error) and not isinstance(error, GeneratorExit):
            # Others read the usage log, and the message may quote the data.
            self._note_failure(f"its with block raised {type(error).__name__}")
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_snapshot, (self._token(), self._options)

    def __repr__(self) -> str:
        return _display.library_text(self)

    def _repr_html_(self) -> str:
        return _display.library_html(self)

    def _ipython_key_completions_(self) -> list[str]:
        return self.keys()

    def _for_workers(self, name: str) -> Library:
        """A library from whose pickle another process reads this member as the caller does."""
        if self._is_uncommitted(name):
            raise InvalidError(
                f'table "{name}" has changes in an open transaction, which a pickle or a Dask frame '
                "would not show. Commit first."
            )
        return self.snapshot() if self._is_uncommitted(None) else self

    def _append(self, name: str, data: Any, **options: Any) -> None:
        """`append` for whatever the extension did not convert itself."""
        self.write(name, data, if_exists="append", **options)


def _is_at_exit() -> bool:
    """Whether the caller is an `atexit` function, which runs however the job ended."""
    main = threading.main_thread()
    return threading.current_thread() is main and not main.is_alive()


def _stops_the_job(error: BaseException | None) -> bool:
    return error is not None and not (isinstance(error, SystemExit) and error.code in (None, 0))


def _schemas(sources: Any) -> list[pa.Schema]:
    single = isinstance(sources, pa.Schema) or hasattr(sources, "schema") or not isinstance(sources, Iterable)
    schemas = [getattr(source, "schema", source) for source in ([sources] if single else sources)]
    if not all(isinstance(schema, pa.Schema) for schema in schemas):
        raise InvalidTypeError('metadata_from takes tables or schemas, such as [lib["orders"]]')
    return schemas
