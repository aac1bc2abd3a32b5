"""WORK: a temporary library in memory that spills to disk."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from typing import Literal

from boundlib import _native
from boundlib._library import Library, Path


def work(
    memory: int | str | None = None,
    dir: Path | Sequence[Path] | None = None,
    *,
    cache: int | str | None = None,
    io: Literal["auto", "uring", "threads"] | None = None,
    access: Literal["auto", "cached", "direct"] | None = None,
    queue_depth: int | None = None,
) -> Library:
    """Make a temporary library, which is gone when it is closed or the process ends.

    The budget bounds the library, not the engine that sorts or joins its tables. A forked worker reads
    what it held at the fork. `library["name"] = work["name"]` keeps a member. `stats()` adds its sizes,
    its traffic to and from the spill files, and any warnings.

    Args:
        memory: The most memory to take, in bytes or as text such as "2GiB"; 0 keeps everything on
            disk. By default `BOUNDLIB_WORK_MEMORY`, or else half of what is available at each moment.
        dir: The directory or directories that take the rest, in files that have no name. By default
            `BOUNDLIB_WORK_DIR`, or else the system's temporary directory.
        cache: The size of the page pool, which is not part of the budget.
        io: The back end for the spill files.
        access: "cached" sends the spill files through the kernel's cache, which they otherwise bypass.
        queue_depth: The most requests in flight at once.
    """
    directories = [dir] if isinstance(dir, str | bytes | os.PathLike) else dir or []
    options = {"cache": cache, "io": io, "access": access, "queue_depth": queue_depth}
    return Work(_native.work(memory, [os.fsdecode(each) for each in directories], options))


class Work(Library):
    """A temporary library, which passes on its device's warnings."""

    def __init__(self, opened: _native.Library, /) -> None:
        super().__init__(opened)
        self._warned = len(self._warn(0))

    def close(self) -> None:
        """Give back all memory and disk space, and warn if spilling cost more than it saved."""
        try:
            if not self.closed:
                self._warn(self._warned)
        finally:
            super().close()

    def _warn(self, first: int) -> list[str]:
        messages: list[str] = self.stats()["warnings"][first:]
        for message in messages:
            warnings.warn(f"WORK: {message}", RuntimeWarning, stacklevel=4)
        return messages
