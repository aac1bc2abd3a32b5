"""Columns are matched by name, and cast only where nothing is lost."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import boundlib

NOON = dt.datetime(2026, 7, 1, 12)
NOON_UTC = NOON.replace(tzinfo=dt.timezone.utc)
CATEGORY = pa.dictionary(pa.int8(), pa.string())
POINT = pa.struct([("x", pa.int8())])

KEPT = [
    (pa.array(["a"], pa.large_string()), pa.string()),
    (pa.array(["a"], pa.string_view()), pa.large_string()),
    (pa.array(["a"]), CATEGORY),
    (pa.array(["a"]).dictionary_encode(), CATEGORY),
    (pa.array(["a"]).dictionary_encode(), pa.string()),
    (pa.array([NOON_UTC], pa.timestamp("ns", "Asia/Tokyo")), pa.timestamp("s", "UTC")),
    (pa.nulls(1), pa.list_(pa.int8())),
    (pa.array([127]), pa.int8()),
    (pa.array([3]), pa.float64()),
    (pa.array([3.0]), pa.int32()),
    (pa.array([Decimal("1.5")]), pa.decimal128(9, 2)),
    (pa.array([[1, 2]]), pa.list_(pa.int16(), 2)),
    (pa.array([{"x": 1}]), POINT),
]

REFUSED = [
    (128, pa.int8()),
    (-1, pa.uint64()),
    (1.5, pa.int64()),
    (2**53 + 1, pa.float64()),
    (1e300, pa.float32()),
    ("7", pa.int64()),
    (7, pa.string()),
    (True, pa.int64()),
    (2, pa.bool_()),
    (NOON, pa.timestamp("us", "UTC")),
    (NOON_UTC, pa.timestamp("us")),
    (NOON.replace(microsecond=1), pa.timestamp("ms")),
    (NOON, pa.date32()),
    (Decimal("1.234"), pa.decimal128(9, 2)),
    ([1.5], pa.list_(pa.int64())),
    ([1, 2, 3], pa.list_(pa.int64(), 2)),
    ("ab", pa.list_(pa.string())),
    ({"x": 1, "y": 2}, POINT),
]


def one_null_row(lib, kind):
    return lib.write("t", {"price": pa.nulls(1, kind)})


@pytest.mark.parametrize(("values", "kind"), KEPT, ids=lambda item: str(getattr(item, "type", item)))
def test_lossless_casts(lib, values, kind):
    table, value = one_null_row(lib, kind), values[0].as_py()
    table.update([0], {"price": values})
    table.append({"price": values})
    table.append([{"price": value}])
    assert table.schema.types == [kind] and table["price"].to_pylist() == [value] * 3


@pytest.mark.parametrize(("value", "kind"), REFUSED, ids=str)
def test_lossy_casts_are_refused_by_name(lib, value, kind):
    table = one_null_row(lib, kind)
    for action in (
        lambda: table.append([{"price": value}]),
        lambda: table.append({"price": pa.array([value])}),
        lambda: table.update([0], [{"price": value}]),
    ):
        with pytest.raises(boundlib.SchemaError, match="price"):
            action()
    assert list(table) == [{"price": None}]


def test_a_python_float_is_rounded_to_a_float32_column(lib):
    table = one_null_row(lib, pa.float32())
    table.update([0], {"price": 0.1})
    table.append([{"price": 0.1}])
    assert table["price"].to_pylist() == pa.array([0.1, 0.1], pa.float32()).to_pylist()


def test_columns_match_by_name(orders):
    orders.append({"note": ["z"], "total": [1.0], "id": [10]})
    assert orders[-1] == {"id": 10, "total": 1.0, "note": "z"}
    for data in ([{"id": 11, "totl": 1.0}], {"id": [11], "total": [1.0], "note": ["z"], "totl": [1.0]}):
        with pytest.raises(boundlib.SchemaError, match="totl"):
            orders.append(data)
    assert len(orders) == 11


def test_a_required_column_takes_no_null(lib):
    table = lib.write(
        "t", [], schema=pa.schema([pa.field("id", pa.int64(), nullable=False), ("n", pa.int64())])
    )
    for row in ({"id": None}, {"n": 1}):
        with pytest.raises(boundlib.SchemaError, match="id"):
            table.append([row])


def test_views_are_stored_as_their_plain_kinds(lib):
    table = lib.write("t", {"text": pa.array(["a long enough string", None], pa.string_view())})
    assert table.schema.types[0] in (pa.string(), pa.large_string())
    assert table["text"].to_pylist() == ["a long enough string", None]


@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.parametrize(
    ("blank", "value"),
    [(None, "a"), (None, NOON_UTC), (None, [{"x": 1}]), ([], [1.5]), ({"x": None}, {"x": b"a"})],
    ids=str,
)
def test_a_column_of_nulls_takes_the_type_of_its_first_values(lib, layout, blank, value):
    rows = [{"id": n, "v": blank} for n in range(3)]
    appended, updated = (lib.write(name, rows, layout=layout) for name in "ab")
    appended.set_metadata(columns={"v": {"label": "kept"}})
    appended.append([{"id": 3, "v": value}])
    updated.update([1], [{"v": value}])
    assert list(appended) == [*rows, {"id": 3, "v": value}]
    assert updated["v"].to_pylist() == [blank, value, blank]
    assert appended.schema.types == updated.schema.types == [pa.int64(), pa.array([value]).type]
    assert appended.schema.field("v").metadata == {b"label": b"kept"} and lib.verify()["ok"]


def test_a_stream_whose_column_starts_with_nulls(lib):
    notes = [None] * 40_000 + ["late"]
    table = lib.write("t", ({"note": note} for note in notes))
    assert table["note"].to_pylist() == notes


def test_inferred_types_have_room_for_later_values(lib):
    table = lib.write("t", [{"price": Decimal("1.50"), "hash": 2**63}])
    table.append([{"price": Decimal("1234567.89"), "hash": 1}])
    assert table.schema.types == [pa.decimal128(38, 2), pa.uint64()]


def test_numpy_times_in_units_that_arrow_lacks(lib):
    table = lib.write("t", {"at": np.array(["2026-07-01T12"], "M8[h]"), "on": np.array(["2026-07"], "M8[M]")})
    assert table[0] == {"at": NOON, "on": NOON.date()}
    table.update([0], {"on": np.datetime64("2026-08-02")})
    assert table[0]["on"] == dt.date(2026, 8, 2)
