import errno
import io
import json
import os
import struct

import pyarrow as pa
import pytest

import boundlib
from support import ids, run_python


def test_modes(path):
    with pytest.raises(FileNotFoundError, match="test.blib") as missing:
        boundlib.open(path)
    assert isinstance(missing.value, boundlib.Error) and missing.value.errno == errno.ENOENT
    with boundlib.open(path, "a") as lib:
        lib["t"] = {"id": [1]}
    with pytest.raises(FileExistsError):
        boundlib.open(path, "x")
    with boundlib.open(path, "a") as lib:
        assert list(lib) == ["t"] and lib.writable and lib.path == path
    with boundlib.open(os.fsencode(path)) as lib, pytest.raises(boundlib.ReadOnlyError):
        lib["t"].append([{"id": 2}])
    with boundlib.open(path, "w") as lib:
        assert len(lib) == 0 and lib


@pytest.mark.parametrize(
    "options",
    [{"mode": "rw"}, {"io": "fast"}, {"access": 3}, {"cache": "lots"}, {"cache": -1}, {"queue_depth": 0}]
    + [{"timeout": -1}, {"timeout": float("nan")}, {"refresh": True}],
    ids=str,
)
def test_a_bad_option_is_refused_before_anything_is_created(path, options):
    with pytest.raises(boundlib.InvalidError):
        boundlib.open(path, **{"mode": "a", **options})
    assert not path.exists()


def test_members_are_like_a_dict(lib, orders):
    lib["größe 表"] = orders
    lib.write_blob("model", b"weights")
    assert list(lib) == ["größe 表", "model", "orders"] and len(lib) == 3
    assert "orders" in lib and "other" not in lib and 7 not in lib
    assert [each["name"] for each in lib.members() if each["kind"] == "table"] == ["größe 表", "orders"]
    with pytest.raises(boundlib.ExistsError):
        lib.rename("orders", "model")
    lib.rename("orders", "model", replace=True)
    del lib["größe 表"]
    assert [(member["name"], member["rows"]) for member in lib.members()] == [("model", 10)]


def test_a_missing_member_is_a_key_error(lib, orders):
    for action in (lambda: lib["ordres"], lambda: lib.remove("ordres"), lambda: lib.rename("ordres", "x")):
        with pytest.raises(KeyError, match="ordres") as caught:
            action()
        assert isinstance(caught.value, boundlib.Error) and not str(caught.value).startswith("'")
    assert list(lib) == ["orders"]


@pytest.mark.parametrize("mode", ["r", "a", "w"])
@pytest.mark.parametrize(
    "content", [b"id,total\n1,2\n", b"PAR1" + struct.pack("q", 7) * 4096], ids=["csv", "binary"]
)
def test_another_kind_of_file_is_refused_and_left_alone(path, mode, content):
    path.write_bytes(content)
    with pytest.raises(boundlib.FormatError, match="test.blib"):
        boundlib.open(path, mode)
    assert path.read_bytes() == content


def test_a_directory_is_not_a_library(tmp_path):
    with pytest.raises(IsADirectoryError):
        boundlib.open(tmp_path, "a")


@pytest.mark.parametrize("mode", ["r", "a"])
def test_a_truncated_library_is_reported(path, mode):
    with boundlib.open(path, "x") as lib:
        lib["t"] = {"id": range(500_000)}
    os.truncate(path, path.stat().st_size // 4)
    before = path.read_bytes()
    with pytest.raises(boundlib.CorruptError, match="test.blib"), boundlib.open(path, mode) as lib:
        lib["t"].to_arrow()
    assert path.read_bytes() == before


def test_damage_is_a_corrupt_error_through_every_reader(path):
    with boundlib.open(path, "x") as lib:
        lib.write("t", {"text": [f"value {n:08}" for n in range(100_000)]}, compression="none")
    content = bytearray(path.read_bytes())
    content[content.index(b"value 00050000")] ^= 1
    path.write_bytes(content)
    table = boundlib.open(path)["t"]
    for read in (lambda: table[50_000], lambda: table.take([50_000]), table.to_arrow, table.scan().read_all):
        with pytest.raises(boundlib.CorruptError, match='member "t"'):
            read()
    assert table[0] == {"text": "value 00000000"}


def test_a_table_keeps_its_library_open(path):
    table = boundlib.open(path, "x").write("t", {"id": [1]})
    table.append([{"id": 2}])
    del table
    with boundlib.open(path, "a", timeout=0) as lib:
        assert ids(lib["t"]) == [1, 2]


def test_a_closed_library_says_so(lib, orders):
    lib.close()
    lib.close()
    assert lib.closed
    for action in (
        lambda: orders[0],
        lambda: len(orders),
        lambda: list(lib),
        lambda: lib.append("t", [{"a": 1}]),
    ):
        with pytest.raises(boundlib.ClosedError):
            action()


def test_a_transaction_is_all_or_nothing(lib, orders):
    with pytest.raises(ZeroDivisionError), lib.transaction():
        orders.append([{"id": 10}])
        lib["other"] = {"id": [1]}
        assert len(orders) == 11 and "other" in lib
        raise ZeroDivisionError
    assert len(orders) == 10 and list(lib) == ["orders"]


def test_an_inner_transaction_is_a_savepoint(lib, orders):
    with lib.transaction():
        orders.delete([0])
        with pytest.raises(IndexError), lib.transaction():
            orders.delete([0])
            orders.delete([99])
    assert ids(orders) == list(range(1, 10))


def test_readers_keep_their_snapshot_until_they_refresh(lib, orders, path):
    with boundlib.open(path) as manual, boundlib.open(path, refresh="auto") as auto, lib.snapshot() as pinned:
        table, scan = manual["orders"], orders.scan()
        orders.append([{"id": 10}])
        assert (len(table), len(auto["orders"]), len(pinned["orders"]), len(scan.read_all())) == (
            10,
            11,
            10,
            10,
        )
        assert manual.refresh() and len(table) == 11 and not manual.refresh()


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)"])
def test_a_commit_survives_an_exit_without_close(path, ending):
    start = "import boundlib, os, sys; table = boundlib.open(sys.argv[1], 'x').write('t', {'id': [1]})"
    run_python(f"{start}; scan = table.scan(); table.append([{{'id': 2}}]); {ending}", path)
    assert ids(boundlib.open(path)["t"]) == [1, 2]


def test_blobs(lib):
    data = os.urandom(3_000_000)
    for source in (data, bytearray(data), memoryview(data), io.BytesIO(data), pa.py_buffer(data)):
        assert lib.write_blob("model", source) == len(data)
        assert lib.read_blob("model") == data
    with lib.open_blob("model") as blob:
        lib.write_blob("model", b"")
        blob.seek(-10, io.SEEK_END)
        assert blob.read(99) == data[-10:]
        blob.seek(1_234_567)
        assert blob.read() == data[1_234_567:]
    assert lib.read_blob("model") == b""
    for text in ("text", io.StringIO("text")):
        with pytest.raises(boundlib.InvalidTypeError):
            lib.write_blob("model", text)


def test_a_failing_file_leaves_the_old_blob(lib):
    class Failing(io.RawIOBase):
        def read(self, size):
            raise ConnectionResetError("gone")

    lib.write_blob("model", b"old")
    with pytest.raises(ConnectionResetError, match="gone"):
        lib.write_blob("model", Failing())
    assert lib.read_blob("model") == b"old"


def test_compact_gives_space_back(lib, path):
    lib["large"] = {"id": range(2_000_000)}
    lib["small"] = {"id": [1]}
    del lib["large"]
    report = lib.compact(erase=True)
    assert report["size_after_bytes"] == path.stat().st_size < report["size_before_bytes"] / 2
    assert lib["small"][0] == {"id": 1}


def test_stats_name_the_back_end_in_use(orders, path):
    with boundlib.open(path, io="threads") as lib:
        assert lib.stats()["io"]["backend"] == "threads"


def test_every_exception_is_a_boundlib_error():
    names = [name for name in dir(boundlib) if name.endswith("Error")]
    assert len(names) > 10 and all(issubclass(getattr(boundlib, name), boundlib.Error) for name in names)


def test_import_is_light():
    code = "import boundlib, sys; boundlib.open; print(*sys.modules)"
    assert not {"pandas", "polars", "duckdb", "torch", "dask", "pyspark", "tqdm"} & set(
        run_python(code).split()
    )


@pytest.mark.parametrize(
    ("error", "outcome"),
    [(ValueError("private"), "failed"), (SystemExit(3), "failed"), (SystemExit(0), "ok")],
    ids=repr,
)
def test_the_usage_record_says_whether_the_with_block_raised(path, monkeypatch, error, outcome):
    log = path.with_name("usage.jsonl")
    monkeypatch.setenv("BOUNDLIB_USAGE_LOG", str(log))
    with pytest.raises(type(error)), boundlib.open(path, "x"), boundlib.work():
        raise error
    records = [json.loads(line) for line in log.read_text().splitlines()]
    assert [record["outcome"] for record in records] == [outcome] * 2
    assert (type(error).__name__ in log.read_text()) == (outcome == "failed")
    assert "private" not in log.read_text()
