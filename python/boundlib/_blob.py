"""Blobs as binary files."""

from __future__ import annotations

import io
from typing import Any

import pyarrow as pa

from boundlib import _native
from boundlib._errors import InvalidError, InvalidTypeError

_BUFFER_BYTES = 256 << 10


def source(data: Any) -> Any:
    """`bytes`, or an object with `read`."""
    if isinstance(data, bytes) or hasattr(data, "read"):
        return data
    try:
        return pa.BufferReader(memoryview(data).cast("B"))
    except TypeError:
        raise InvalidTypeError(
            f"a blob is bytes or a binary file, not {type(data).__name__}; encode text first"
        ) from None


def reader(blob: _native.BlobReader) -> io.BufferedReader:
    return io.BufferedReader(_RawBlob(blob), _BUFFER_BYTES)


class _RawBlob(io.RawIOBase):
    def __init__(self, blob: _native.BlobReader) -> None:
        self._blob = blob
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        position = offset + (0, self._position, self._blob.size)[whence]
        if position < 0:
            raise InvalidError(f"can't seek to {position}, before the start of the blob")
        self._position = position
        return position

    def readinto(self, buffer: Any, /) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._read(self._blob.size)

    def close(self) -> None:
        # The blob pins its snapshot.
        self.__dict__.pop("_blob", None)
        super().close()

    def _read(self, size: int) -> bytes:
        data = self._blob.read_at(self._position, size)
        self._position += len(data)
        return data
