"""What a run was made on and with."""

import os
import platform
import re
import sqlite3
import subprocess
import zlib
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from .files import GIB

PEER_PACKAGES = {
    "PyArrow": "pyarrow",
    "Vortex": "vortex-data",
    "Lance": "pylance",
    "DuckDB": "duckdb",
    "Polars": "polars",
    "pandas": "pandas",
    "py-lmdb": "lmdb",
    "pyreadstat": "pyreadstat",
}


@cache
def build() -> str:
    """A checksum of Boundlib's extension, which tells one build from another."""
    from boundlib import _native

    return f"{zlib.crc32(Path(_native.__file__).read_bytes()):08x}"


def _output(*command: str) -> str:
    try:
        words = subprocess.check_output(command, cwd=Path(__file__).parent, text=True).split()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
    return words[-1]


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "absent"


def describe(directory: Path) -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GIB
    versions = {"Python": platform.python_version(), "SQLite": sqlite3.sqlite_version}
    versions |= {name: _version(package) for name, package in PEER_PACKAGES.items()}
    return {
        "build": build(),
        "commit": _output("git", "describe", "--always", "--dirty", "--exclude=*"),
        "machine": (
            f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
            f"{memory_gib:.0f} GiB of memory, Linux {'.'.join(platform.release().split('.')[:2])} "
            f"and {_output('df', '--output=fstype', str(directory))}"
        ),
        "versions": ", ".join(f"{name} {number}" for name, number in versions.items()),
    }
