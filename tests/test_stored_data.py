"""What is accepted can be read, keeps nothing hidden, and stays as private as it was."""

import os
import signal
import stat

import numpy as np
import pyarrow as pa
import pytest

import boundlib
from support import run_python

SECRET = "SECRET-0451"
HIDE_FIRST = pa.array([True, False])


def _offsets(*numbers):
    return pa.py_buffer(np.array(numbers, "int32"))


def _hidden_columns():
    text = pa.array([SECRET, "kept"])
    number = pa.array([int.from_bytes(b"SECRET-0", "little"), 1], pa.uint64())
    items = pa.ListArray.from_arrays([0, 1, 2], text)
    ids = pa.array([1, 0], pa.int8())

    def under_struct(child):
        return pa.StructArray.from_arrays([child], ["x"], mask=HIDE_FIRST)

    return {
        "struct": under_struct(text),
        "view": under_struct(text.cast(pa.string_view())),
        "number": under_struct(number),
        "deep": under_struct(pa.StructArray.from_arrays([items], ["y"])),
        "runs": under_struct(pa.RunEndEncodedArray.from_arrays([1, 2], text)),
        "list": pa.ListArray.from_arrays([0, 1, 2], text, mask=HIDE_FIRST),
        "list view": pa.ListViewArray.from_arrays([0, 1], [1, 1], text, mask=HIDE_FIRST),
        "fixed list": pa.FixedSizeListArray.from_arrays(number, 1, mask=HIDE_FIRST),
        "map": pa.MapArray.from_arrays([0, 1, 2], text, number, mask=HIDE_FIRST),
        "union": pa.UnionArray.from_sparse(ids, [text, pa.array([5, 6])]),
        "dense": under_struct(
            pa.UnionArray.from_dense(pa.array([0, 0], pa.int8()), pa.array([0, 1], pa.int32()), [text])
        ),
    }


@pytest.mark.parametrize("kind", _hidden_columns())
def test_nothing_is_stored_under_a_null(lib, path, kind):
    column = _hidden_columns()[kind]
    table = lib.write("t", pa.table({"c": column}), compression="none")
    table.append(pa.table({"c": column[:1]}))
    assert table["c"].to_pylist() == column.to_pylist() + column[:1].to_pylist()
    assert b"SECRET-0" not in path.read_bytes()


@pytest.mark.parametrize("nullable", [True, False])
def test_a_null_struct_may_hold_a_categorical(lib, nullable):
    inner = pa.struct([pa.field("kind", pa.dictionary(pa.int8(), pa.string()), nullable)])
    for kind in (inner, pa.struct([pa.field("inner", inner, nullable)]), pa.list_(inner, 1)):
        lib["t"] = pa.table({"c": pa.array([None], kind)})
        assert lib["t"]["c"].to_pylist() == [None]
        assert lib.verify()["ok"]


def _malformed_columns():
    def text(offsets, data):
        return pa.Array.from_buffers(
            pa.string(), len(offsets) - 1, [None, _offsets(*offsets), pa.py_buffer(data)]
        )

    not_utf8 = text([0, 2], b"\xff\xfe")
    return {
        "not UTF-8": not_utf8,
        "half a character": text([0, 1, 2], "é".encode()),
        "offsets go back": text([0, 3, 1, 3], b"abc"),
        "nested": pa.ListArray.from_arrays([0, 1], not_utf8),
        "category": pa.DictionaryArray.from_arrays(pa.array([0]), not_utf8),
        "key": pa.DictionaryArray.from_arrays(pa.array([7]), pa.array(["a"]), safe=False),
        "negative key": pa.DictionaryArray.from_arrays(pa.array([-1]), pa.array(["a"]), safe=False),
    }


@pytest.mark.parametrize("kind", _malformed_columns())
def test_what_could_not_be_read_is_refused(lib, kind):
    with pytest.raises((boundlib.InvalidError, boundlib.SchemaError), match='column "c"'):
        lib["t"] = pa.table({"c": _malformed_columns()[kind]})
    assert "t" not in lib


@pytest.mark.parametrize("columns", [{"a": [1], "b": [2]}, {"a": ["x"]}, {"a": [[1]]}])
def test_an_array_that_does_not_match_its_schema_is_refused(lib, columns):
    class Lying:
        def __arrow_c_array__(self, requested_schema=None):
            return pa.record_batch({"a": [1]}).__arrow_c_array__()[0], pa.record_batch(
                columns
            ).__arrow_c_array__()[1]

    with pytest.raises((boundlib.InvalidError, pa.ArrowInvalid)):
        lib["t"] = Lying()


def test_new_categories_do_not_pile_up_in_memory(path):
    code = """
import sys, boundlib, pyarrow as pa
def resident():
    return int(next(line for line in open("/proc/self/status") if "RssAnon" in line).split()[1]) >> 10
lib = boundlib.open(sys.argv[1], "a", cache="16MiB")
lib["t"] = {"c": pa.array([f"{n:0200}" for n in range(10_000)]).dictionary_encode()}
reader, before = boundlib.open(sys.argv[1], cache="16MiB", refresh="auto"), resident()
for n in range(60):
    lib["t"].append({"c": pa.array([f"new-{n}", f"new-{n // 2}"]).dictionary_encode()})
    assert reader["t"][-2:]["c"].to_pylist() == [f"new-{n}", f"new-{n // 2}"]
assert len(lib["t"][-1:]["c"].chunk(0).dictionary) == 10_060
print(resident() - before)
"""
    assert int(run_python(code, path)) < 70


def test_a_private_library_stays_private(lib, path, orders, tmp_path):
    path.chmod(0o600)
    lib.add_volume(tmp_path / "volume")
    boundlib.salvage(path, tmp_path / "salvaged")
    lib.copy_to(tmp_path / "striped", volumes=[tmp_path / "stripe"])
    boundlib.copy(path, tmp_path / "copied")
    assert {file.name: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == dict.fromkeys(
        [path.name, "volume", "salvaged", "striped", "stripe", "copied"], 0o600
    )


def test_a_salvage_that_is_killed_leaves_nothing(lib, path, tmp_path):
    lib.write_blob("large", os.urandom(4 << 20))
    # The kernel ends a process whose file passes this limit, which is in the middle of the salvage.
    code = f"""
import os, resource, signal, sys, boundlib
if os.fork() == 0:
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    boundlib.salvage(sys.argv[1], {str(tmp_path / "rescued")!r})
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert int(run_python(code, path)) == -signal.SIGXFSZ
    assert not (tmp_path / "rescued").exists()
