"""Columns are matched by name, and cast only where nothing is lost."""

import datetime as dt
from decimal import Decimal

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
