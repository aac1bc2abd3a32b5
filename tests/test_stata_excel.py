"""Stata and Excel files against other programs' readers and writers, and value labels."""

import datetime
import json
import random
import struct
import subprocess
import sys
import zipfile

import pandas as pd
import pyarrow as pa
import pytest

import boundlib

SURVEY = pd.DataFrame(
    {
        "sex": pd.Series([1, 2, 9], dtype="int8"),
        "visits": pd.Series([-7, 300, 0], dtype="int16"),
        "weight": pd.Series([0.5, None, 81.25], dtype="float32"),
        "income": [1234.5, None, -1.0],
        "town": ["Zürich", "", "Ayr"],
        "born": pd.to_datetime(["1959-12-31", None, "2024-02-29"]),
        "seen": pd.to_datetime(["2024-01-02 03:04:05", "1970-01-01 00:00:00", None]),
    }
)


def stata(path, version=118, **options):
    SURVEY.to_stata(
        path,
        version=version,
        write_index=False,
        convert_dates={"born": "td", "seen": "tc"},
        data_label="Survey",
        variable_labels={"sex": "Sex"},
        value_labels={"sex": {1: "Male", 2: "Female"}},
        **options,
    )
    return path


def command(*arguments):
    words = [sys.executable, "-m", "boundlib", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


@pytest.mark.filterwarnings("ignore:Text that is not UTF-8")
@pytest.mark.parametrize("order", ["<", ">"])
@pytest.mark.parametrize("version", [114, 117, 118, 119])
def test_a_stata_file(lib, tmp_path, version, order):
    long_text = {"convert_strl": ["town"]} if version > 114 else {}
    table = lib.import_file(stata(tmp_path / "t.dta", version, byteorder=order, **long_text)).to_arrow()
    assert table.to_pydict() == {
        "sex": [1, 2, 9],
        "visits": [-7, 300, 0],
        "weight": [0.5, None, 81.25],
        "income": [1234.5, None, -1.0],
        "town": ["Zürich", "", "Ayr"],
        "born": [datetime.date(1959, 12, 31), None, datetime.date(2024, 2, 29)],
        "seen": [datetime.datetime(2024, 1, 2, 3, 4, 5), datetime.datetime(1970, 1, 1), None],
    }
    about = table.schema.field("sex").metadata
    assert (table.schema.metadata[b"label"], about[b"label"]) == (b"Survey", b"Sex")
    assert json.loads(about[b"value_labels"]) == {"1": "Male", "2": "Female"}


def test_statas_special_missing_values_are_kept(lib, tmp_path):
    file = stata(tmp_path / "t.dta")
    dot, dot_b = (struct.pack("<Q", (0x7FE0 << 48) + (rank << 40)) for rank in (0, 2))
    file.write_bytes(file.read_bytes().replace(dot, dot_b, 1))
    assert lib.import_file(file).to_arrow()["income_missing"].to_pylist() == [None, "b", None]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("version", [114, 118])
def test_a_damaged_stata_file_is_read_or_refused(tmp_path, version):
    file, chance, refused = stata(tmp_path / "t.dta", version), random.Random(version), 0
    original = file.read_bytes()
    filled = [at for at, byte in enumerate(original) if byte]
    with boundlib.work() as work:
        for _ in range(200):
            damaged = bytearray(original)
            damaged[chance.choice(filled)] = chance.choice([0, 1, 127, 255])
            file.write_bytes(damaged)
            try:
                work.import_file(file, replace=True)
            except boundlib.Error:
                refused += 1
    assert 0 < refused < 200


def test_labels_are_decoded_on_request(lib, path, tmp_path):
    table = lib.import_file(stata(tmp_path / "t.dta"))
    assert table.to_pandas()["sex"].tolist() == [1, 2, 9]
    decoded = table.to_pandas(labels=True)["sex"]
    assert decoded.dtype == "category" and decoded.tolist() == ["Male", "Female", "9"]
    lib.export_file("t", tmp_path / "t.csv", columns=["sex"], labels=True)
    assert (tmp_path / "t.csv").read_text() == "sex\nMale\nFemale\n9\n"
    assert "Female" in command("show", path, "t", "--labels") and "Female" not in command("show", path, "t")
    assert "Female,1" in command("count", path, "t", "--by", "sex", "--labels", "--format", "csv")


def test_a_library_is_a_workbook_whose_text_is_never_a_formula(lib, tmp_path):
    lib["a"], lib["b"] = {"text": ["=1+1", "007"]}, {"day": [datetime.date(2024, 2, 29)]}
    lib.export_all(tmp_path / "all.xlsx")
    sheet = zipfile.ZipFile(tmp_path / "all.xlsx").read("xl/worksheets/sheet1.xml")
    assert b"<t>=1+1</t>" in sheet and b"<f>" not in sheet
    with boundlib.work() as work:
        work.import_file(tmp_path / "all.xlsx")
        assert [work[name].to_arrow() for name in work] == [lib[name].to_arrow() for name in lib]


def test_more_rows_than_a_sheet_holds_are_refused(lib, tmp_path):
    lib["t"] = {"n": pa.nulls(2**20, pa.int8())}
    with pytest.raises(boundlib.LimitError, match="1048575"):
        lib.export_file("t", tmp_path / "t.xlsx")
    assert not (tmp_path / "t.xlsx").exists()


@pytest.mark.parametrize("engine", ["pandas", "polars", "duckdb"])
def test_a_rewritten_table_keeps_its_labels_and_formats(lib, tmp_path, engine):
    table = lib.import_file(stata(tmp_path / "t.dta"))
    before = table.schema
    if engine == "duckdb":
        lib["t"] = pytest.importorskip("duckdb").from_arrow(table.to_arrow()).order("income")
    else:
        lib["t"] = table.lazy().sort("income") if engine == "polars" else table.to_pandas().iloc[::-1]
    after = lib["t"].schema
    assert after.metadata[b"label"] == b"Survey"
    assert all(before.field(name).metadata == after.field(name).metadata for name in ("sex", "born"))
    lib.write("t", {"sex": pa.array([1], pa.int8())}, metadata_from=[])
    assert lib["t"].schema.field("sex").metadata is None


def test_a_retyped_column_loses_its_date_format(lib):
    dated = pa.schema([pa.field("day", pa.date32(), metadata={"label": "Day", "format": "DATE9."})])
    lib["t"] = lib["u"] = pa.table({"day": [datetime.date(2024, 2, 29)]}, dated)
    assert lib.write("v", {"day": [1]}, metadata_from=dated).schema.field(0).metadata == {b"label": b"Day"}
    lib["t"] = {"day": [1]}
    assert lib["t"].schema.field(0).metadata is None
    lib["u"].cast_columns({"day": pa.timestamp("s")})
    assert lib["u"].schema.field(0).metadata == {b"label": b"Day"}
