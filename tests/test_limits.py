import os

import numpy as np
import pyarrow as pa
import pytest

import boundlib


def nested(levels):
    kind = pa.int8()
    for _ in range(levels):
        kind = pa.list_(kind)
    return pa.table({"deep": pa.nulls(1, kind)})


def wide(columns):
    return pa.table([pa.array([1, None], pa.int8())] * columns, names=[f"c{n}" for n in range(columns)])


@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_ten_thousand_columns(lib, layout):
    data = wide(10_000)
    table = lib.write("t", data, layout=layout)
    table.append([table[0]])
    assert table[:2] == data and table[2] == table[0] == data.to_pylist()[0]


def test_values_from_empty_to_large(lib):
    values = [b"", bytes(range(256)) * 200_000, None, b"x"]
    table = lib.write("t", {"id": range(4), "data": values})
    table.update([1], {"id": -1})
    assert table["data"].to_pylist() == values and table[1] == {"id": -1, "data": values[1]}


@pytest.mark.parametrize("compression", ["none", "lz4"])
def test_one_huge_value(path, compression):
    """`make soak` makes it 1 GiB, which takes an unoptimised build minutes."""
    size_bytes = 2**30 if "BOUNDLIB_SOAK" in os.environ else 5 << 20
    value = pa.py_buffer(np.arange(size_bytes // 8, dtype=np.uint64))
    ends = pa.py_buffer(np.array([0, 0, value.size], np.int32))
    data = pa.table({"id": [0, 1], "data": pa.Array.from_buffers(pa.binary(), 2, [None, ends, value])})
    with boundlib.open(path, "x") as lib:
        lib.write("t", data, compression=compression).update([1], {"id": -1})
    with boundlib.open(path) as lib:
        # pytest would print the values of a comparison that failed.
        is_scanned = lib["t"]["data"].equals(data["data"])
        is_taken = lib["t"].take([1]).equals(data[1:].set_column(0, "id", [[-1]]))
        assert is_scanned and is_taken
    path.unlink()


def test_a_name_with_a_nul_is_refused_and_not_cut_short(lib):
    with pytest.raises(boundlib.SchemaError, match="NUL"):
        lib["t"] = {"a\0b": [1]}


def test_what_is_just_within_the_limits(lib):
    assert lib.write("n" * 1024, {"c" * 4096: [1]})[0] == {"c" * 4096: 1}
    assert lib.write("deep", nested(30)).to_arrow() == nested(30)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("n" * 1025, lambda: wide(1)),
        ("t", lambda: {"c" * 4097: [1]}),
        ("t", lambda: wide(32_768)),
        ("t", lambda: nested(33)),
        ("t", lambda: nested(1000)),
    ],
    ids=["member name", "column name", "columns", "nesting", "nesting that would overflow the stack"],
)
def test_what_is_beyond_them(lib, name, make):
    with pytest.raises(boundlib.LimitError):
        lib[name] = make()
    assert list(lib) == []


@pytest.mark.parametrize(
    "options", [{"page_size": "1GiB"}, {"layout": "diagonal"}, {"layout": [["x"]]}, {"compression": "rar"}]
)
def test_bad_write_options(lib, options):
    with pytest.raises(boundlib.Error):
        lib.write("t", {"id": [1]}, **options)


def test_metadata_must_be_text(lib):
    with pytest.raises(boundlib.SchemaError, match="UTF-8"):
        lib["t"] = pa.table({"id": [1]}, metadata={b"key": b"\xff"})
