"""SAS and mainframe options as keywords. The formats themselves are tested in Rust."""

import datetime
from decimal import Decimal

import pytest

import boundlib

COPYBOOK = """
01 PARTY.
   05 KIND PIC 9.
   05 PERSON.
      10 PAY PIC S9(3)V99 COMP-3.
   05 FIRM REDEFINES PERSON.
      10 TITLE PIC X(3).
"""
RECORDS = bytes.fromhex("F1 12345D F2 C14A40")


@pytest.fixture
def layout(tmp_path):
    (tmp_path / "party.cpy").write_text(COPYBOOK)
    segments = {"segment_field": "KIND", "segment": {1: "PERSON", 2: "FIRM"}}
    return {"copybook": tmp_path / "party.cpy", "codepage": 1141, "floats": "ieee", **segments}


def test_records_come_back_as_they_were(lib, tmp_path, layout):
    (tmp_path / "party.dat").write_bytes(b"HEAD" + RECORDS)
    table = lib.import_file(tmp_path / "party.dat", recfm="FB", header_records=1, **layout)
    assert table.to_arrow().to_pydict() == {
        "KIND": [1, 2],
        "PAY": [Decimal("-123.45"), None],
        "TITLE": [None, "AÄ"],
    }
    lib.export_file("party", tmp_path / "again.dat", **layout)
    assert (tmp_path / "again.dat").read_bytes() == RECORDS


def test_a_late_bad_digit_leaves_the_library_unchanged(lib, tmp_path, layout):
    (tmp_path / "party.dat").write_bytes(RECORDS * 100_000 + bytes.fromhex("F1 1A345D"))
    with pytest.raises(boundlib.Error, match="record 200001.*PAY.*X'1A345D'"):
        lib.import_file(tmp_path / "party.dat", **layout)
    assert list(lib) == []
    with pytest.warns(UserWarning, match="PAY made null: 1"):
        assert lib.import_file(tmp_path / "party.dat", bad_values="null", **layout)[-1]["PAY"] is None


@pytest.mark.parametrize("version", [5, 8])
def test_another_reader_takes_an_exported_transport_file(lib, tmp_path, version):
    pyreadstat = pytest.importorskip("pyreadstat")
    values = {"day": [datetime.date(1960, 1, 2)], "dose": [0.0], "site": ["Zürich"]}
    lib.write("first visits", values, label="Visits")
    lib["first visits"].set_metadata(columns={"dose": {"label": "Dose, mg", "format": "8.2"}})
    lib.export_file("first visits", tmp_path / "v.xpt", member="visits", xpt_version=version)
    found, about = pyreadstat.read_xport(str(tmp_path / "v.xpt"))
    assert found.to_dict("list") == values
    assert (about.table_name, about.file_label, about.column_labels[1]) == ("VISITS", "Visits", "Dose, mg")
    raw = lib.import_file(tmp_path / "v.xpt", member="visits", raw_dates=True, special_missing=True)
    assert raw[0] == {"day": 1.0, "dose": 0.0, "site": "Zürich"}


def test_rejects_gather_in_their_file(lib, tmp_path, layout):
    data, rejects = tmp_path / "party.dat", tmp_path / "rejects.csv"
    data.write_bytes(RECORDS + bytes.fromhex("F1 1A345D"))
    for _ in range(2):
        with pytest.warns(UserWarning, match="set aside in .*rejects.csv: 1"):
            lib.import_file(data, reject=rejects, append=True, **layout)
    assert len(lib["party"]) == 4
    line = f"{data},3,8,field PAY at offset 1 has a bad digit: X'1A345D',F11A345D"
    assert rejects.read_text("utf-8-sig").splitlines() == ["file,record,offset,cause,data", line, line]
    with pytest.raises(boundlib.InvalidError, match="not a file of rejects"):
        lib.import_file(data, reject=data, append=True, **layout)
