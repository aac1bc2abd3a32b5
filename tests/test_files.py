"""import_file, export_file and the console command."""

import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import boundlib
from support import ids


@pytest.fixture
def csv(tmp_path):
    file = tmp_path / "places.csv"
    file.write_text("id,city\n1,Oslo\n2,Lima\n")
    return file


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "boundlib", *map(str, arguments)], capture_output=True, text=True
    )


def test_import_names_the_table_and_overwrites_nothing(lib, csv):
    assert lib.import_file(csv).name == "places"
    with pytest.raises(boundlib.ExistsError):
        lib.import_file(csv)
    assert ids(lib.import_file(csv, append=True)) == [1, 2, 1, 2]
    table = lib.import_file(csv, name="places", replace=True, types={"id": "int8"}, compression="zstd")
    assert table.schema.types[0] == pa.int8() and table.info()["compression"] == "zstd"


def test_import_errors(lib, csv, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent.csv"):
        lib.import_file(tmp_path / "absent.csv")
    with pytest.raises(boundlib.InvalidError, match="delimeter"):
        lib.import_file(csv, delimeter=";")
    with pytest.raises(boundlib.FormatError, match="city"):
        lib.import_file(csv, types={"city": "int8"})
    assert list(lib) == []


def test_export(lib, orders, tmp_path):
    file = tmp_path / "out.parquet"
    assert lib.export_file("orders", file, columns=["note"], where=pc.field("id") > 7) == 2
    assert pq.read_table(file).to_pydict() == {"note": ["i", "j"]}
    with pytest.raises(FileExistsError):
        lib.export_file("orders", file)
    lib.export_file("orders", file, replace=True)
    assert pq.read_table(file) == orders.to_arrow()


def test_the_command_and_the_package_agree(path, csv):
    assert command("import", path, csv).returncode == 0
    with boundlib.open(path) as lib:
        assert ids(lib["places"]) == [1, 2]
        assert json.loads(command("info", path, "--json").stdout).keys() >= lib.info().keys()


def test_exit_status(path):
    failed = command("ls", path)
    assert failed.returncode == 1 and "test.blib" in failed.stderr and not failed.stdout
    assert command("no-such-command").returncode == 2
    assert boundlib.__version__ in command("--version").stdout


def test_an_unknown_option_is_named(tmp_path):
    (tmp_path / "t.csv").write_text("a\n1\n")
    with boundlib.work() as work, pytest.raises(boundlib.Error, match="unknown option `segment_fields`"):
        work.import_file(tmp_path / "t.csv", segment_fields="A")


def test_an_export_never_replaces_a_file_of_its_library(tmp_path):
    with boundlib.open(tmp_path / "a.blib", "x", volumes=[tmp_path / "a.2"]) as lib:
        lib["t"] = {"id": [7]}
        (tmp_path / "link.csv").symlink_to("a.blib")
        (tmp_path / "hard.csv").hardlink_to(tmp_path / "a.2")
        for name in "a.blib", "a.2", "link.csv", "hard.csv":
            with pytest.raises(boundlib.InvalidError, match="the library itself"):
                lib.export_file("t", tmp_path / name, format="csv", replace=True)
            refused = command("export", lib.path, "t", tmp_path / name, "--format", "csv", "--replace")
            assert refused.returncode == 2 and "the library itself" in refused.stderr
    with boundlib.open(tmp_path / "a.blib") as lib:
        assert ids(lib["t"]) == [7]


def test_parquet_keeps_intervals_uuids_and_json(lib, tmp_path):
    duckdb = pytest.importorskip("duckdb")
    first, second = tmp_path / "first.parquet", tmp_path / "second.parquet"
    span = "interval 14 month + interval 3 day + interval 5 second"
    duckdb.sql(f"select {span} as span, [{span}] as spans, uuid() as id, '[1]'::json as doc").to_parquet(
        str(first)
    )
    assert tuple(lib.import_file(first).to_arrow()["span"][0].as_py()) == (14, 3, 5 * 10**9)
    lib.export_file("first", second)
    before, after = (duckdb.read_parquet(str(file)) for file in (first, second))
    assert after.types == before.types and after.fetchall() == before.fetchall()
    assert lib.import_file(second).to_arrow() == lib["first"].to_arrow()


def test_a_parquet_footer_that_counts_no_rows_hides_none(lib, tmp_path):
    pq.write_table(pa.table({"id": range(37)}), tmp_path / "t.parquet")
    # The count of 37 comes just before the list of one row group.
    data = (tmp_path / "t.parquet").read_bytes().replace(b"\x16\x4a\x19\x1c", b"\x16\x00\x19\x1c")
    (tmp_path / "t.parquet").write_bytes(data)
    assert pq.read_metadata(tmp_path / "t.parquet").num_rows == 0
    assert ids(lib.import_file(tmp_path / "t.parquet")) == list(range(37))


def test_an_arrow_stream_from_before_0_15(lib, tmp_path):
    table = pa.table({"id": [1, 2]})
    old = pa.ipc.IpcWriteOptions(use_legacy_format=True, metadata_version=pa.ipc.MetadataVersion.V4)
    with pa.ipc.new_stream(tmp_path / "old.stream", table.schema, options=old) as stream:
        stream.write(table)
    assert lib.import_file(tmp_path / "old.stream").to_arrow() == table


def test_a_directory_comes_in_whole_or_not_at_all(lib, csv, tmp_path):
    (tmp_path / "notes.md").write_text("# Notes")
    (tmp_path / "zones.csv").write_text("id,n\n1,2\n3,4\n5")
    with pytest.raises(boundlib.FormatError, match="zones.csv"):
        lib.import_file(tmp_path)
    assert list(lib) == []
    (tmp_path / "zones.csv").write_text("id\n7\n")
    with pytest.warns(UserWarning, match="passed over.*: notes.md$"):
        lib.import_file(tmp_path)
    assert list(lib) == ["places", "zones"]


def test_a_library_goes_out_whole_or_not_at_all(lib, orders, path, tmp_path):
    out = tmp_path / "out"
    lib["../up"] = {"id": [1]}
    lib.write_blob("model.bin", b"weights")
    with pytest.raises(boundlib.SchemaError, match="out/%2E.%2Fup.xpt"):
        lib.export_all(out, format="xpt")
    assert not out.exists()
    files = lib.export_all(out)
    assert sorted(file.name for file in out.iterdir()) == ["%2E.%2Fup.parquet", "model.bin", "orders.parquet"]
    assert (
        pq.read_table(files["orders"]) == orders.to_arrow() and files["model.bin"].read_bytes() == b"weights"
    )
    refused = command("export", path, "--all", out, "--format", "csv")
    assert "model.bin: the file exists" in refused.stderr and not (out / "orders.csv").exists()
    assert command("export", path, "--all", out, "--format", "csv", "--replace").returncode == 0
    assert (out / "orders.csv").read_text().startswith("id,total,note")
    assert command("export", path, "orders").returncode == 2


def test_a_parquet_page_that_fails_its_checksum_is_refused(lib, tmp_path):
    file, table = (
        tmp_path / "t.parquet",
        pa.table({"id": range(3000), "text": [f"line {n}" for n in range(3000)]}),
    )
    pq.write_table(table, file, compression="none", write_page_checksum=True, max_rows_per_page=100)
    assert lib.import_file(file).to_arrow() == table
    file.write_bytes(file.read_bytes().replace(b"line 1234", b"line 4321"))
    with pytest.raises(boundlib.FormatError, match="fails its checksum"):
        lib.import_file(file, replace=True)


def test_rows_with_no_header_are_appended_by_position(lib, tmp_path):
    lib["towns"] = {"town": ["Ayr"], "piers": [1]}
    (tmp_path / "towns.csv").write_text("Oban,3,\n")
    with pytest.warns(UserWarning, match="the table's, in order"):
        assert lib.import_file(tmp_path / "towns.csv", append=True)[1] == {"town": "Oban", "piers": 3}
