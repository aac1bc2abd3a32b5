import math
from decimal import Decimal

import pyarrow as pa
import pytest

import boundlib


def test_every_kind_of_difference_is_reported(lib):
    old = lib.write("old", {"id": [1, 2, 3, 4], "total": [1.0, 2.0, None, 4.0], "gone": [0] * 4}, label="Old")
    new = lib.write("new", {"total": [4.5, 3.0, 1.0, 9.0], "id": pa.array([4, 3, 1, 5], pa.int32())})
    new.set_metadata(columns={"total": {"label": "Total"}})
    difference = {"column": "total", "right_row": 1, "key": ["3"], "left": None, "right": "3.0"}
    assert boundlib.compare(old, new, "id", limit=1) == {
        "equal": False,
        "left_rows": 4,
        "right_rows": 4,
        "paired_rows": 3,
        "columns_only_left": ["gone"],
        "columns_only_right": [],
        "types": [{"column": "id", "left": "Int64", "right": "Int32"}],
        "labels": [
            {"column": None, "left": "Old", "right": None},
            {"column": "total", "left": None, "right": "Total"},
        ],
        "rows_only_left": 1,
        "rows_only_right": 1,
        "first_only_left": [{"row": 1, "key": ["2"]}],
        "first_only_right": [{"row": 3, "key": ["5"]}],
        "differing_rows": 2,
        "differing_values": {"total": 2},
        "first_differences": [{"left_row": 2, **difference}],
        "notes": [],
    }


@pytest.mark.parametrize(
    ("left", "right", "tolerance", "differing"),
    [
        ([math.nan, 0.0, None, math.inf], [math.nan, -0.0, None, math.inf], 0, 0),
        ([math.nan, 1.0, 1.0], [1.0, 1.01, 1.02], 0.01, 2),
        ([Decimal("1.00"), Decimal("1.00")], [Decimal("1.010"), Decimal("1.011")], 0.01, 1),
        ([2**62, 2**62], [2**62 + 1, 2**62 + 2], 1, 1),
        ([Decimal("504.77")], [504.77], 0, 0),
        (pa.array(["a", "b", None]).dictionary_encode(), pa.array(["a", "b ", ""], pa.large_string()), 0, 2),
        (pa.array([1], pa.timestamp("s")), pa.array([1001], pa.timestamp("ms")), 5, 1),
        ([[1.0, 2.0], [], None, [1.0]], [[1.0, 2.001], None, None, [1.0, 1.0]], 0.01, 2),
        ([{"x": 1.0}, {"x": None}], [{"x": 1.001}, None], 0.01, 1),
        ([7, 8], ["7", "08"], 0, 1),
    ],
)
def test_values(lib, left, right, tolerance, differing):
    found = boundlib.compare(lib.write("a", {"v": left}), lib.write("b", {"v": right}), tolerance=tolerance)
    assert found["differing_rows"] == differing


def test_rows_that_share_a_key_are_paired_in_order(lib):
    left = lib.write("a", {"k": ["x", None, "x", "x"], "v": [1, 2, 3, 4]})
    right = lib.write("b", {"k": [None, "x", "x"], "v": [2, 1, 3]})
    found = boundlib.compare(left, right, ["k"])
    assert found["differing_rows"] == 0 and found["first_only_left"] == [{"row": 3, "key": ["x"]}]
    assert boundlib.compare(left, right)["first_only_left"] == [{"row": 3, "key": []}]


def test_files_and_text_read_with_the_other_sides_types(lib, tmp_path):
    table = lib.write("t", {"zip": ["007"], "total": pa.array([Decimal("1.50")])}, label="Orders")
    for name in ("t.csv", "t.parquet"):
        lib.export_file("t", tmp_path / name)
    assert boundlib.compare(tmp_path / "t.csv", table)["equal"]
    assert boundlib.compare(tmp_path / "t.parquet", str(tmp_path / "t.csv"), "zip")["equal"]
    (tmp_path / "bad.csv").write_text("zip,total\n007,unknown\n")
    assert boundlib.compare(table, tmp_path / "bad.csv")["differing_values"]["total"] == 1


def test_bad_arguments(orders, tmp_path):
    with pytest.raises(boundlib.InvalidError, match='"di"'):
        boundlib.compare(orders, orders, "di")
    with pytest.raises(boundlib.InvalidError, match="tolerance"):
        boundlib.compare(orders, orders, tolerance=math.nan)
    with pytest.raises(FileNotFoundError):
        boundlib.compare(orders, tmp_path / "absent.csv")
