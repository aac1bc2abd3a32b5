"""Copying libraries, files and directories between hosts."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias

from boundlib import _native
from boundlib._errors import InvalidError, InvalidTypeError

Location: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def copy(
    source: Location | Iterable[Location],
    destination: Location,
    *,
    replace: bool = False,
    resend: bool = False,
    members: str | Iterable[str] | None = None,
    at: str | None = None,
    as_files: bool = False,
    compression: Literal["none", "lz4", "zstd"] | None = None,
    limit: int | str | None = None,
    streams: int | None = None,
    unencrypted: bool = False,
    shared: str | os.PathLike[str] | None = None,
    access: Literal["auto", "cached", "direct"] | None = None,
    retries: int | None = None,
    timeout: float | None = None,
    config: str | os.PathLike[str] | None = None,
    ssh: str | None = None,
    remote_command: str | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> dict[str, Any]:
    """Copy libraries, files and directories, as `boundlib copy` does, and return its report.

    A string is a path, "HOST:PATH" (ssh) or "boundlib://PEER/SHARE/PATH"; a `pathlib.Path` is
    always local. The keywords are the command's options. `progress` is called ten times a second
    with the bytes done and the total so far. If it raises, or on Ctrl-C, the copy stops, and the
    same call resumes it.
    """
    is_one = isinstance(source, str | bytes | os.PathLike) or not isinstance(source, Iterable)
    sources: list[Any] = [source] if is_one else list(source)  # type: ignore[arg-type]
    if members is not None:
        members = [members] if isinstance(members, str) else list(members)
        if not members:
            raise InvalidError("members is empty; leave it out to copy the whole library")
    keywords = {
        "replace": replace,
        "resend": resend,
        "members": members,
        "at": at,
        "as_files": as_files,
        "compression": compression,
        "limit": limit,
        "streams": streams,
        "unencrypted": unencrypted,
        "shared": shared,
        "access": access,
        "retries": retries,
        "timeout": timeout,
        "config": config,
        "ssh": ssh,
        "remote_command": remote_command,
    }
    locations = [_text(each) for each in sources]
    report: dict[str, Any] = json.loads(_native.copy(locations, _text(destination), keywords, progress))
    for warning in report["warnings"]:
        warnings.warn(warning, stacklevel=2)
    return report


def _text(location: object) -> str:
    if isinstance(location, str | bytes):
        return os.fsdecode(location)
    if not isinstance(location, os.PathLike):
        raise InvalidTypeError(f"a location is a string or a path, not {type(location).__name__}")
    # A colon in a relative path would otherwise end a host's name.
    path = os.fsdecode(location)
    return os.path.join(".", path) if ":" in path.partition("/")[0] else path
