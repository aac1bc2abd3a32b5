"""Operations on a store's files. Each takes a file or a directory."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30


def _tree(path: Path) -> list[Path]:
    return [path, *path.rglob("*")] if path.is_dir() else [path]


@contextmanager
def _descriptor(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def flush(path: Path) -> None:
    """Make the files and their directory entries durable."""
    for each in [*_tree(path), path.parent]:
        with _descriptor(each) as descriptor:
            os.fsync(descriptor)


def evict(path: Path) -> None:
    """Drop the files from the kernel's cache. Mapped pages stay, so close the store first."""
    for each in filter(Path.is_file, _tree(path)):
        with _descriptor(each) as descriptor:
            # The kernel keeps dirty pages.
            os.fdatasync(descriptor)
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def warm(path: Path) -> None:
    """Read a file into the kernel's cache."""
    with path.open("rb", buffering=0) as file:
        while file.read(MIB):
            pass


def size_on_disk(path: Path) -> int:
    """The summed lengths of the files."""
    return sum(each.stat().st_size for each in _tree(path) if each.is_file())


def remove(path: Path) -> None:
    """Delete what is there, and wait for the file system, so that no later flush pays for it."""
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()
    else:
        return
    with _descriptor(path.parent) as descriptor:
        os.fsync(descriptor)
