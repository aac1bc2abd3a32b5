"""Boundlib's exceptions. Each is also the built-in that Python code would expect to catch."""

import errno


class Error(Exception):
    """The base of every exception that Boundlib raises."""

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__ and not cls.__name__.startswith("_"):
            cls.__module__ = "boundlib"

    def __str__(self) -> str:
        # KeyError would show the message in quotes.
        return BaseException.__str__(self) if isinstance(self, KeyError) else super().__str__()


Error.__module__ = "boundlib"


class FormatError(Error, ValueError):
    """The file is not what it should be, or its format is newer than this version reads."""


class CorruptError(Error):
    """Stored bytes are damaged or missing. The message names the member and the rows."""


class LockedError(Error):
    """Another writer was still in the way when the timeout ran out. The message says who."""


class ConflictError(Error):
    """Another writer's change overtook this one, which has not been made. Read again, and retry."""


class ReplacedError(Error):
    """The library's file was deleted or replaced while it was open."""


class SchemaError(Error, ValueError):
    """The data doesn't fit the table's columns, or casting it would lose something."""


class NoMemberError(Error, KeyError):
    """The library has no member of that name."""


class NoTagError(Error, KeyError):
    """The library has no tag of that name."""


class NoColumnError(SchemaError, KeyError):
    """The table has no column of that name."""


class NoKeyError(Error, KeyError):
    """`get_many` or `update_by` was given a key that is not in the table."""


class OutOfRangeError(Error, IndexError):
    """A row number is past either end of the table."""


class ReadOnlyError(Error):
    """The handle was opened with mode "r", or was inherited through a fork or a pickle."""


class ClosedError(Error, ValueError):
    """The library has been closed."""


class PoisonedError(Error):
    """A flush failed, so this handle can't be trusted to write. Open the library again."""


class SnapshotExpiredError(Error):
    """Nothing pinned the snapshot, and a writer has since reused its space."""


class LimitError(Error, ValueError):
    """The input is beyond one of the stated limits."""


class InvalidError(Error, ValueError):
    """An argument has a value that makes no sense."""


class DuplicateKeyError(InvalidError):
    """Several rows have, or would have, a value that must be one row's alone."""


class InvalidTypeError(Error, TypeError):
    """An argument is of a kind that Boundlib can't use."""


class IoError(Error, OSError):
    """The operating system refused; `errno` says why."""


class ExistsError(IoError, FileExistsError):
    """The file or member exists, and replacing it was not asked for."""


class TransferError(IoError):
    """A copy failed on its way, and retrying didn't help. Calling it again resumes it."""


class DivergedError(Error):
    """A library's copy is no longer a past state of its source, so it was left as it is."""


class _FileNotFoundError(IoError, FileNotFoundError):
    pass


class _PermissionError(IoError, PermissionError):
    pass


class _IsADirectoryError(IoError, IsADirectoryError):
    pass


class _NotADirectoryError(IoError, NotADirectoryError):
    pass


class _MemoryError(Error, MemoryError):
    pass


_CLASS_OF_ERRNO: dict[int | None, type[IoError]] = {
    errno.EACCES: _PermissionError,
    errno.EEXIST: ExistsError,
    errno.EISDIR: _IsADirectoryError,
    errno.ENOENT: _FileNotFoundError,
    errno.ENOTDIR: _NotADirectoryError,
    errno.EPERM: _PermissionError,
}

_ERRNO_OF_RUST_KIND = {
    "AlreadyExists": errno.EEXIST,
    "IsADirectory": errno.EISDIR,
    "NotADirectory": errno.ENOTDIR,
    "NotFound": errno.ENOENT,
    "PermissionDenied": errno.EACCES,
    "StorageFull": errno.ENOSPC,
}


def os_error(number: int | None, kind: str, message: str) -> Error:
    """The exception for a Rust I/O error, which has a kind and may have an errno."""
    if kind == "OutOfMemory":
        return _MemoryError(message)
    number = number or _ERRNO_OF_RUST_KIND.get(kind)
    cls = _CLASS_OF_ERRNO.get(number, IoError)
    return cls(number, message) if number else cls(message)
