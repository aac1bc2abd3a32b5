"""Many Arrow tables in one crash-safe file, at device speed.

>>> import boundlib
>>> with boundlib.open("sales.blib", "a") as lib:
...     lib["orders"] = frame
...     lib["orders"][7]
"""

import importlib
from typing import TYPE_CHECKING

from boundlib import _usage  # noqa: F401 - registers its exit hook
from boundlib._errors import (
    ClosedError,
    ConflictError,
    CorruptError,
    DivergedError,
    DuplicateKeyError,
    Error,
    ExistsError,
    FormatError,
    InvalidError,
    InvalidTypeError,
    IoError,
    LimitError,
    LockedError,
    NoColumnError,
    NoKeyError,
    NoMemberError,
    NoTagError,
    OutOfRangeError,
    PoisonedError,
    ReadOnlyError,
    ReplacedError,
    SchemaError,
    SnapshotExpiredError,
    TransferError,
)
from boundlib._native import __version__, salvage

if TYPE_CHECKING:
    from boundlib._compare import compare
    from boundlib._copy import copy
    from boundlib._library import Library, open
    from boundlib._table import Table
    from boundlib._work import work

# Loaded on first use, so that the `boundlib` command starts without importing pyarrow.
_LAZY = {
    "Library": "_library",
    "Table": "_table",
    "compare": "_compare",
    "copy": "_copy",
    "open": "_library",
    "work": "_work",
}

__all__ = [
    "ClosedError",
    "ConflictError",
    "CorruptError",
    "DivergedError",
    "DuplicateKeyError",
    "Error",
    "ExistsError",
    "FormatError",
    "InvalidError",
    "InvalidTypeError",
    "IoError",
    "Library",
    "LimitError",
    "LockedError",
    "NoColumnError",
    "NoKeyError",
    "NoMemberError",
    "NoTagError",
    "OutOfRangeError",
    "PoisonedError",
    "ReadOnlyError",
    "ReplacedError",
    "SchemaError",
    "SnapshotExpiredError",
    "Table",
    "TransferError",
    "__version__",
    "compare",
    "copy",
    "open",
    "salvage",
    "work",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("dask", "spark", "torch"):
            return importlib.import_module(f"boundlib.{name}")
        if name not in _LAZY:
            raise AttributeError(f"module 'boundlib' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"boundlib.{_LAZY[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
