import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import boundlib
from support import ids


def test_update_by_number_where_the_last_duplicate_wins(orders):
    orders.update([1, -1, 1], {"total": [10, 20, 30], "note": "same"})
    assert orders.take([1, 9, 2]).to_pydict() == {
        "id": [1, 9, 2],
        "total": [30, 20, 3],
        "note": ["same", "same", "c"],
    }


@pytest.mark.parametrize("rows", [slice(7, None), pc.field("id") >= 7, np.arange(10) >= 7, range(7, 10)])
def test_every_way_to_name_rows(orders, rows):
    orders.update(rows, {"note": None})
    assert orders["note"].to_pylist() == [*"abcdefg", None, None, None]
    assert orders.delete(rows) == 3
    assert ids(orders) == list(range(7))


def test_nothing_matches(orders):
    before = orders.to_arrow()
    orders.update(pc.field("id") < 0, {"total": 0})
    orders.update([], {"total": []})
    assert orders.delete([]) == orders.delete(slice(5, 2)) == 0
    assert orders.to_arrow() == before


@pytest.mark.parametrize(
    "values", [{"total": [1.0]}, {"total": [1.0] * 3}, [{"total": 1.0}], {"id": [1, 2], "total": [1]}]
)
def test_only_scalars_are_broadcast(orders, values):
    with pytest.raises(boundlib.SchemaError):
        orders.update([0, 1], values)


def test_in_a_column_of_lists_a_flat_list_is_a_scalar(lib):
    table = lib.write("t", {"vector": np.zeros((3, 2), np.float32)})
    table.update([0, 1], {"vector": [0.5, 2]})
    table.update([1, 2], {"vector": [[3, 4], None]})
    assert table["vector"].to_pylist() == [[0.5, 2], [3, 4], None]
    table.update([0, 2], {"vector": np.ones(2, np.float32)})
    assert table["vector"].to_pylist() == [[1, 1], [3, 4], [1, 1]]


def test_update_by_key(orders):
    fixes = [{"id": 3, "total": 4.5, "note": "fixed"}, {"id": 42, "total": None, "note": "new"}]
    with pytest.raises(KeyError, match="42"):
        orders.update_by("id", fixes)
    assert orders[3]["note"] == "d"
    assert orders.update_by("id", fixes, missing="ignore") == {"updated": 1, "appended": 0, "ignored": 1}
    assert orders.update_by(["id"], fixes, missing="append") == {"updated": 1, "appended": 1, "ignored": 0}
    assert orders[3] == {"id": 3, "total": 4.5, "note": "fixed"}
    assert orders[-1] == {"id": 42, "total": None, "note": "new"}


def test_update_by_refuses_what_is_ambiguous(orders):
    before = orders.to_arrow()
    for fixes in ({"id": [1, 1], "note": ["x", "y"]}, [{"id": 1, "note": "x"}, {"id": 2, "total": 0.5}]):
        with pytest.raises(boundlib.Error):
            orders.update_by("id", fixes)
    assert orders.to_arrow() == before


def test_delete_moves_later_rows_up(orders):
    assert orders.delete([3, 4, 3, -1]) == 3
    assert orders.delete(slice(None, None, 3)) == 3
    assert ids(orders) == [1, 2, 6, 7]


def test_columns_come_and_go(orders):
    orders.add_columns({"double": pc.multiply(orders["id"], 2)})
    orders.drop_columns("note")
    orders.rename_columns({"id": "total", "total": "id"})
    assert orders[4] == {"total": 4, "id": 6.0, "double": 8}
    for action in (
        lambda: orders.add_columns({"short": [1]}),
        lambda: orders.add_columns({"id": pa.nulls(10)}),
        lambda: orders.drop_columns(["id", "absent"]),
        lambda: orders.rename_columns({"id": "double"}),
    ):
        with pytest.raises(boundlib.Error):
            action()
    assert orders.columns == ["total", "id", "double"]


def test_scalars_go_to_every_row_of_new_columns_and_of_keys(orders):
    orders.add_columns({"paid": False, "remark": None})
    assert orders.update_by("id", {"id": [1, 3], "paid": True, "remark": "late"})["updated"] == 2
    assert orders.update_by("id", {"id": 4, "paid": True})["updated"] == 1
    assert list(orders.where(pc.field("paid"))) == [1, 3, 4] and orders[3]["remark"] == "late"
    assert "paid" in orders and "unpaid" not in orders


def test_a_scalar_is_not_expanded_to_a_whole_column(lib):
    count, remark, held = 300_000, "x" * 200, []
    table = lib.write("t", {"n": np.arange(count, dtype=np.int32)})
    before = pa.total_allocated_bytes()
    table.add_columns(
        {"remark": remark, "again": np.arange(count)},
        progress=lambda *_: held.append(pa.total_allocated_bytes() - before),
    )
    assert max(held) < count * len(remark) / 4
    assert table[-1] == {"n": count - 1, "remark": remark, "again": count - 1}


def test_a_null_in_a_mask_selects_nothing(orders):
    assert orders.delete(pa.array([True, None] * 5)) == 5 and ids(orders) == [1, 3, 5, 7, 9]


def test_an_expression_is_not_a_new_column(orders):
    with pytest.raises(boundlib.InvalidTypeError, match="total"):
        orders.add_columns({"new total": pc.field("total") + 1})


def test_pandas_metadata_from_elsewhere_is_left_alone(lib):
    table = lib.write("t", pa.table({"a": [1], "b": [2]}, metadata={"pandas": "not JSON"}))
    table.drop_columns("a")
    assert table.schema.metadata == {b"pandas": b"not JSON"}


@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_rows_appended_alone_are_stored_as_in_a_batch(lib, path, layout):
    types = [pa.int8(), pa.decimal128(9, 2), pa.bool_(), pa.float32(), pa.string(), pa.date32(), pa.uint64()]
    values = [-7, Decimal("-1.25"), True, 0.5, "é" * 3, dt.date(1969, 1, 2), 2**40]
    schema = pa.schema([pa.field("id", pa.int16(), False), *zip("abcdefg", types, strict=True)])
    rows = [
        {"id": n, **{name: None if n >> at & 1 else values[at] for at, name in enumerate("abcdefg")}}
        for n in range(0, 128, 3)
    ]
    rows[1]["e"] = "long" * 200_000
    table = lib.write("t", schema.empty_table(), layout=layout, key="id")
    for row in rows:
        table.append([row])
    with pytest.raises(boundlib.SchemaError, match="not nullable"):
        table.append([{"a": 1}])
    with pytest.raises(boundlib.DuplicateKeyError):
        table.append(rows[:1])
    with boundlib.open(path) as replayed:
        assert replayed["t"].to_arrow().to_pylist() == table.to_arrow().to_pylist() == rows
