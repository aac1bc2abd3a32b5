import signal

import pytest

import boundlib

# A job started in the background inherits an ignored SIGINT, and the Ctrl-C tests need one that raises.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "test.blib"


@pytest.fixture
def lib(path):
    with boundlib.open(path, "x") as library:
        yield library


@pytest.fixture
def orders(lib):
    """Ten rows, whose ids are their row numbers."""
    columns = {"id": list(range(10)), "total": [n * 1.5 for n in range(10)], "note": list("abcdefghij")}
    return lib.write("orders", columns)
