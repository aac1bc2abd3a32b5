"""What several test modules need."""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa

ROOT = Path(__file__).resolve().parent.parent
CORPUS = Path(os.environ.get("BOUNDLIB_CORPUS", ROOT.parent / "shared" / "corpus"))


def ids(data):
    return data["id"].to_pylist()


def run_python(code, *arguments, **options):
    """The standard output of a new interpreter, which must succeed."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def blocks_read(library):
    return library.stats()["io"]["reads"]["blocks"]


def assert_same(actual, expected):
    """Equal in types, metadata and values. Dictionaries are compared by value, and NaN equals NaN."""
    assert actual.schema.equals(expected.schema, check_metadata=True), f"{actual.schema}\n\n{expected.schema}"
    assert len(actual) == len(expected)
    actual.validate(full=_is_valid(expected))
    for field, got, wanted in zip(expected.schema, actual.columns, expected.columns, strict=True):
        assert got.equals(wanted) or repr(got.to_pylist()) == repr(wanted.to_pylist()), field


def _is_valid(table):
    try:
        table.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
