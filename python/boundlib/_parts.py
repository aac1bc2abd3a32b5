"""Writing one table from many workers.

Each attempt at a task writes a library of its own, under a random name, in a directory beside the
target. The driver then copies the pages of the parts that the scheduler reports, in one
transaction. Parts of failed or repeated attempts are never reported, and go with the directory.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import uuid
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

import boundlib
from boundlib._errors import ExistsError

_MEMBER = "part"
_PARTITION_BYTES = 128 << 20


def row_ranges(table: boundlib.Table, partition_rows: int | None) -> list[tuple[int, int]]:
    """Consecutive ranges that cover the table, of about 128 MiB each by default; at least one."""
    rows = len(table)
    if partition_rows is None:
        partition_rows = max(
            1, rows * _PARTITION_BYTES // max(1, table.library._summary(table.name)["size_bytes"])
        )
    if partition_rows < 1:
        raise boundlib.InvalidError(f"partition_rows must be 1 or more, not {partition_rows}")
    return [(start, min(start + partition_rows, rows)) for start in range(0, max(rows, 1), partition_rows)]


class PartsWriter:
    """Made on the driver, and pickled to the workers. `options` are those of `Library.write`.

    Without a schema each part has the types of its own rows, and the table those that hold them all.
    """

    def __init__(
        self,
        library: boundlib.Library,
        name: str,
        schema: pa.Schema | None,
        if_exists: str,
        options: dict[str, Any],
    ) -> None:
        if library.path is None:
            raise boundlib.InvalidError("workers can't reach a temporary library; write to one in a file")
        if if_exists not in ("replace", "fail", "append"):
            raise boundlib.InvalidError(f'if_exists must be "replace", "fail" or "append", not {if_exists!r}')
        if if_exists == "fail" and name in library:
            raise ExistsError(f'{library.name} already has a member "{name}"; replace it, or append to it')
        self._name = name
        self._if_exists: Any = if_exists
        self._options = {key: value for key, value in options.items() if value is not None}
        # Only the whole table can tell whether a key repeats, so the parts go without one.
        self._key = self._options.pop("key", None)
        self._keep = self._options.pop("keep", None)
        evolve = self._options.pop("evolve", False)
        self._directory = f"{os.path.abspath(library.path)}.parts-{uuid.uuid4().hex}"
        if if_exists == "append" and name in library and not evolve:
            # Parts shaped like the table can join it page by page.
            table = library[name]
            info = table.library._summary(table.name)
            layout = info["layout"] if info["layout"] in ("rows", "columns") else info["groups"]
            self._options = {"schema": table.schema, "layout": layout, "compression": info["compression"]}
        self._options.setdefault("schema", None if evolve else schema)
        os.mkdir(self._directory)

    def write_part(self, data: Any) -> str:
        """On a worker: store some rows, and return the name by which to commit them."""
        part = f"{uuid.uuid4().hex}.blib"
        with boundlib.open(os.path.join(self._directory, part), "x") as library:
            library.write(_MEMBER, data, **self._options)
        return part

    def commit(self, library: boundlib.Library, parts: Sequence[str]) -> None:
        """On the driver: make these parts the table's rows, in order, all or none."""
        with library._bulk_transaction(self._name):
            schema = self._options["schema"]
            options = {**self._options, "schema": schema or self._schema_of(parts[0]), "key": self._key}
            library.write(
                self._name, [], if_exists=self._if_exists, evolve=schema is None, keep=self._keep, **options
            )
            for part in parts:
                with boundlib.open(os.path.join(self._directory, part)) as source:
                    library.append(self._name, source[_MEMBER], evolve=schema is None)

    @contextlib.contextmanager
    def keeping(self, parts: Sequence[str]) -> Iterator[None]:
        """Around the commit. If it fails, the finished parts are set aside and the exception says where."""
        try:
            yield
        except BaseException as error:
            kept = self._directory + "-kept"
            with contextlib.suppress(OSError):
                os.mkdir(kept)
                for number, part in enumerate(parts):
                    os.rename(os.path.join(self._directory, part), os.path.join(kept, f"{number:08}.blib"))
            note = (
                f"The finished parts are kept in {kept}, in order. Each is a library with the one member "
                f'"{_MEMBER}": append those to "{self._name}", or remove the directory.'
            )
            if hasattr(error, "add_note"):
                error.add_note(note)
            else:
                warnings.warn(note, RuntimeWarning, stacklevel=1)
            raise

    def _schema_of(self, part: str) -> pa.Schema:
        with boundlib.open(os.path.join(self._directory, part)) as source:
            return source[_MEMBER].schema

    def clean_up(self) -> None:
        # Moved away first, so that a task still running after a failure can't add to it.
        with contextlib.suppress(FileNotFoundError):
            os.rename(self._directory, self._directory + "-done")
        shutil.rmtree(self._directory + "-done", ignore_errors=True)
