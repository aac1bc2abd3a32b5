import datetime as dt
import decimal
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import boundlib
from support import blocks_read, ids

MICROS = [0, -1, 1, 1_711_846_800_000_000, 1_729_990_800_000_000, 1_729_987_200_000_000, -(10**16), None]

COLUMNS = [
    pa.array([-128, 127, None], pa.int8()),
    pa.array([2**64 - 1, 0, None], pa.uint64()),
    pa.array([np.float16(1.5), np.float16("inf"), None], pa.float16()),
    pa.array([0.1, -0.0, None], pa.float32()),
    pa.array([True, False, None]),
    pa.array(["", "größe 表", None], pa.large_string()),
    pa.array([b"\0\xff", b"ab", None], pa.binary(2)),
    pa.array([dt.date.min, dt.date.max, dt.date(2024, 2, 29), None]),
    pa.array([dt.date(1969, 12, 31), None], pa.date64()),
    pa.array([0, 86_399, None], pa.time32("s")),
    pa.array([dt.time.max, None]),
    pa.array([dt.timedelta(-3, 5, 7), None]),
    *(pa.array(MICROS, pa.timestamp("us", zone)) for zone in (None, "UTC", "Europe/Oslo", "-03:30")),
    pa.array([-1, 253_402_300_799, None], pa.timestamp("s")),
    pa.array([decimal.Decimal("-12.30"), decimal.Decimal("0.00"), None], pa.decimal128(9, 2)),
    pa.array([decimal.Decimal("1" * 50), None], pa.decimal256(50)),
    pa.array(["b", "a", None, "b"]).dictionary_encode(),
    pa.array([[1.0, 2.0], None], pa.list_(pa.float32(), 2)),
    pa.array([{"a": [1, None], "b": "x"}, None]),
    pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int8())),
    pa.array([uuid.UUID(int=7).bytes, None], pa.uuid()),
    pa.nulls(2),
]


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: str(column.type))
def test_a_row_has_the_values_pyarrow_gives_and_can_be_appended(lib, column):
    table = lib.write("t", {"value": column})
    expected = pa.table({"value": column}).to_pylist()
    assert repr([table[number] for number in range(len(column))]) == repr(expected)
    for row in expected:
        table.append([row])
    assert repr(list(table)) == repr(expected * 2)


def test_nanoseconds_are_not_lost_from_a_row(lib):
    pd = pytest.importorskip("pandas")
    table = lib.write("t", {"at": pa.array([1000, 1001], pa.timestamp("ns"))})
    assert [table[0]["at"], table[1]["at"]] == [pd.Timestamp(1000), pd.Timestamp(1001)]
    table.append([table[1]])
    assert table["at"].cast(pa.int64()).to_pylist() == [1000, 1001, 1001]


def test_indexing(orders):
    assert orders[7] == orders[-3] == orders[np.int32(7)] == {"id": 7, "total": 10.5, "note": "h"}
    assert orders[0] is not orders[0]
    assert orders[["note", "id"]].column_names == ["note", "id"]
    assert ids(orders[[3, 1]]) == [3, 1] and ids(orders[np.array([4])]) == [4]
    assert ids(orders[pc.field("id") > 7]) == [8, 9] and ids(orders.head(2)) == [0, 1]


@pytest.mark.parametrize(
    "bounds", [(2, 5), (None, -7), (-3, None), (8, 99), (5, 2), (-99, 2), (1, 9, 3), (9, 0, -4)]
)
def test_slices_are_those_of_a_list(orders, bounds):
    assert ids(orders[slice(*bounds)]) == list(range(10))[slice(*bounds)]


@pytest.mark.parametrize("number", [10, -11, 2**63 - 1, 2**63, -(2**70)])
def test_a_row_out_of_range(orders, number):
    for action in (orders.__getitem__, lambda n: orders.take([0, n]), lambda n: orders.delete([0, n])):
        with pytest.raises(IndexError, match="10 rows") as caught:
            action(number)
        assert isinstance(caught.value, boundlib.Error)
    assert len(orders) == 10


@pytest.mark.parametrize(
    "kind",
    [
        list,
        tuple,
        iter,
        np.array,
        pa.array,
        lambda rows: np.array(rows, np.int8),
        lambda rows: pa.chunked_array([rows]),
    ],
)
def test_take_keeps_the_order_asked(orders, kind):
    assert orders.take(kind([9, 2, 2, -2]), columns=["note", "id"]).to_pydict() == {
        "note": ["j", "c", "c", "i"],
        "id": [9, 2, 2, 8],
    }


def test_take_of_nothing_a_range_and_a_mask(orders):
    assert orders.take([]).schema == orders.schema and len(orders.take([])) == 0
    assert ids(orders.take(range(8, 2, -3))) == [8, 5]
    assert ids(orders.take(np.arange(10) > 7)) == [8, 9]
    for rows in (range(10**15), [True, False]):
        with pytest.raises(IndexError):
            orders.take(rows)


@pytest.mark.parametrize("rows", [[1.5], ["a"], [[1, 2]], [[1], [2, 3]], None, "id", [1, None], 1.0])
def test_rows_must_be_whole_numbers(orders, rows):
    with pytest.raises(boundlib.InvalidTypeError):
        orders.take(rows)


def test_a_missing_column_is_named(orders):
    for action in (
        lambda: orders["totl"],
        lambda: orders.take([0], ["totl"]),
        lambda: orders.scan(["totl"]),
        lambda: orders.scan(where=pc.field("totl") > 1),
    ):
        with pytest.raises(boundlib.NoColumnError, match="totl"):
            action()


def test_scan_filters_on_columns_that_it_does_not_return(orders):
    reader = orders.scan("note", pc.field("total") > 5, start=2, stop=-4)
    assert isinstance(reader, pa.RecordBatchReader)
    assert reader.read_all().to_pydict() == {"note": ["e", "f"]}
    assert orders.to_arrow(where=pc.field("id") < 0).schema == orders.schema


def test_where_numbers_rows_across_batches_and_skips_nulls(lib):
    values = np.arange(3_000_000)
    table = lib.write("t", {"n": pa.array(values, mask=values == 0)})
    assert table.where((pc.field("n") < 2) | (pc.field("n") > 2_999_998)).tolist() == [1, 2_999_999]
    assert len(table.where(pc.scalar(True))) == len(values)


def test_where_reads_only_the_columns_it_tests(lib, path):
    # The names "a" and "to" appear in the text of the expression, though it doesn't use them.
    columns = {name: np.arange(200_000) for name in ("a", "to", "total")}
    lib.write("t", columns, layout="columns", compression="none")
    with boundlib.open(path) as reader:
        assert reader["t"].where(pc.field("total") == 5).tolist() == [5]
        assert blocks_read(reader) < reader["t"].info()["blocks"] * 0.45


def test_where_needs_a_condition(orders):
    with pytest.raises(boundlib.InvalidTypeError, match="pc.field"):
        orders.where(3)
    for expression in (pc.field("id") + 1, pc.field("note") > 1):
        with pytest.raises(boundlib.SchemaError):
            orders.where(expression)


def test_a_table_is_an_arrow_stream_any_number_of_times(orders):
    assert pa.schema(orders) == orders.schema
    assert pa.table(orders) == pa.table(orders) == orders.to_arrow()


def test_results_outlive_the_library(lib, orders):
    taken, scanned = orders.take([1]), orders.to_arrow()
    lib["orders"] = {"other": [0]}
    lib.close()
    assert ids(taken) == [1] and ids(scanned) == list(range(10))
