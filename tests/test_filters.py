import datetime as dt
import functools
import math
import operator
import uuid
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pytest

import boundlib
from support import blocks_read, ids

ROWS = 100_000
LEVELS = ["low", "medium", "high"]
UUID = uuid.UUID(int=2**100 + 5)


@pytest.fixture(scope="module")
def kinds():
    """Three rows of many types. The last is null."""
    columns = {
        "money": pa.array([Decimal("504.77"), Decimal("-1.00"), None], pa.decimal128(11, 2)),
        "single": pa.array([0.1, 0.2, None], pa.float32()),
        "double": [-0.0, math.nan, None],
        "count": pa.array([2, 255, None], pa.uint8()),
        "big": [2**53, 2**53 + 1, None],
        "risk": pa.array(pd.Categorical(["low", "high", None], LEVELS, ordered=True)),
        "limit": pa.array(pd.Categorical(["medium", "medium", "low"], LEVELS, ordered=True)),
        "runs": pc.run_end_encode(pa.array(["a", "a", None])),
        "order": ["O'Hara_%", "été", None],
        "Date": [dt.date(2026, 1, 1), dt.date(2026, 1, 2), None],
        "nanos": pa.array([1000, 1500, None], pa.timestamp("ns")),
        "zoned": pa.array([0, 3600, None], pa.timestamp("s", "Europe/Paris")),
        "time": [dt.time(8), dt.time(13, 45), None],
        "wait": [dt.timedelta(minutes=90), dt.timedelta(days=2), None],
        "bytes": [b"\x00\xff", b"", None],
        "uuid": pa.array([UUID.bytes, bytes(16), None], pa.uuid()),
        "point": pa.array([{"x": 0.1}, {"x": None}, None], pa.struct([("x", pa.float32())])),
        "list": [[1], [], None],
        "paid": [True, False, None],
        "nothing": [None, None, None],
    }
    with boundlib.work() as work:
        yield work.write("kinds", columns)


@pytest.fixture
def cold(lib, path):
    """Rows in the order of `n`, through a handle that has read none of them."""
    noise = np.random.default_rng(0).integers(0, 2**62, ROWS)
    lib["t"] = {"n": np.arange(ROWS), "noise": noise, "x": np.arange(ROWS) / 2}
    with boundlib.open(path) as reader:
        yield reader["t"]


def share_read(table):
    return blocks_read(table.library) / table.info()["blocks"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("money = 504.77", [0]),
        ("money = 504.771 or money = 1e300", []),
        ("money < -0.999 and money > -1.001", [1]),
        ("single = 0.1", [0]),
        ("single < 1e300", [0, 1]),
        ("double = 0", [0]),
        ("double > 'infinity' and double = 'nan'", [1]),
        ("count between 1.5 and 1000", [0, 1]),
        ("count = -1 or count = 2.5", []),
        ("9007199254740993 = big", [1]),
        ("risk > 'low'", [1]),
        ("risk < limit", [0]),
        ("risk = 'unheard of'", []),
        ("runs in ('a')", [0, 1]),
        ("order = 'O''Hara_%'", [0]),
        ("order > 'z'", [1]),
        ("order like '_t_' and order ilike 'ÉT%' and order not like '%x%'", [1]),
        ("order like '%a!_!%' escape '!'", [0]),
        ("date = '2026-01-02' and \"Date\" > timestamp '2026-01-01 00:00:00.001'", [1]),
        ("nanos = timestamp '1970-01-01 00:00:00.000001500'", [1]),
        ("nanos < date '9999-12-31'", [0, 1]),
        ("zoned = '1970-01-01 01:00:00'", [0]),
        ("zoned = timestamp '1970-01-01T01:00:00Z'", [1]),
        ("time > time '13:44:59.999999999'", [1]),
        ("wait = interval '90' minute or wait > '1 day 23 hours'", [0, 1]),
        ("bytes = x'00ff'", [0]),
        (f"uuid = '{UUID}'", [0]),
        ("point.x = 0.1", [0]),
        ("point.x is null", [1, 2]),
        ("list is not null", [0, 1]),
        ("not paid", [1]),
        ("paid is not true", [1, 2]),
        ("(count > 2) is not false", [1, 2]),
        ("count not in (2, null)", []),
        ("count not in ()", [0, 1]),
        ("not (count = null) or nothing = 1", []),
        ("1 = 1 and nothing is null", [0, 1, 2]),
        ("money > count", [0]),
    ],
)
def test_sql_text(kinds, text, expected):
    assert kinds.where(text).tolist() == expected


@pytest.mark.parametrize("field", [pc.field, pl.col])
def test_a_literal_takes_its_columns_type_in_an_expression(lib, kinds, field):
    table = lib.write("t", kinds.to_arrow(["money", "single", "risk", "count", "Date"]))
    computed = field("count") + field("count") * 0 == 255
    for expression, expected in [
        (field("money") == 504.77, [0]),
        (field("money") < 0, [1]),
        (field("single") == 0.1, [0]),
        (field("risk") > "low", [1]),
        (field("Date") > "2026-01-01", [1]),
        ((field("single") == 0.1) | computed, [0, 1]),
        (~((field("risk") >= "medium") & computed), [0]),
    ]:
        assert table.where(expression).tolist() == expected, expression


def test_all_else_means_what_it_does_to_the_engine(kinds):
    assert kinds.where(pc.field("double") > -1).tolist() == [0]
    assert kinds.where(pl.col("double") > -1).tolist() == [0, 1]
    assert kinds.where(~pc.field("count").isin([2])).tolist() == [1, 2]
    assert kinds.where(~pl.col("count").is_in([2])).tolist() == [1]
    assert kinds.where(pc.utf8_upper(pc.field("runs")) == "A").tolist() == [0, 1]
    assert kinds.where(pc.field("paid") & (pc.field("count").cast(pa.string()) == "2")).tolist() == [0]
    assert kinds.where(pc.field(3) == 2).tolist() == [0]
    pushed = kinds.to_dataset()
    assert pushed.count_rows(pc.field("single") == 0.1) == 0
    assert pushed.count_rows(pc.field("risk") > "high") == 1


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("mony > 1", boundlib.NoColumnError, 'no column "mony"'),
        ('order = "NY"', boundlib.NoColumnError, "single quotes"),
        ("point.y = 1", boundlib.NoColumnError, 'no field "y"'),
        ("order = 5", boundlib.SchemaError, '"order".* with 5'),
        ("date = '2026-02-30'", boundlib.SchemaError, "'2026-02-30': it is not a date"),
        ("risk > 'hihg'", boundlib.SchemaError, '\'hihg\'.*"low", "medium", "high"'),
        ("nanos = '1970-01-01 00:00:00Z'", boundlib.SchemaError, "has a time zone"),
        ("zoned = '2026-10-25 02:30:00'", boundlib.SchemaError, "skip or repeat"),
        ("list = 1", boundlib.SchemaError, "is null"),
        ("count * 2 > 1", boundlib.InvalidError, r"arithmetic.*\n\| count \* 2 > 1\n\|       \^"),
        ("count = 1; drop table kinds", boundlib.InvalidError, r"\n\|          \^"),
        ("count = (select 1)", boundlib.InvalidError, "can't read"),
        ("1 < count < 5", boundlib.InvalidError, "Join comparisons"),
        ("count > 1 & paid", boundlib.InvalidError, "`and`"),
        ("order = 'open", boundlib.InvalidError, "Unterminated"),
        ("", boundlib.InvalidError, "found the end"),
    ],
)
def test_an_error_points_at_its_cause(kinds, text, error, message):
    with pytest.raises(error, match=message):
        kinds.count(text)


@pytest.mark.parametrize("field", [pc.field, pl.col])
def test_a_long_chain_of_conditions(orders, field):
    assert orders.count(functools.reduce(operator.or_, (field("id") == n for n in range(3, 300)))) == 7


@pytest.mark.parametrize(
    "read",
    [
        lambda table: len(table.to_arrow(where="n between 50000 and 50009")),
        lambda table: len(table.to_pandas(where=(pc.field("x") >= 25_000) & (pc.field("x") < 25_005))),
        lambda table: table.count(pl.col("n").is_between(50_000, 50_019) & (pl.col("n") % 2 == 0)),
        lambda table: len(table.lazy().filter(pl.col("n") >= ROWS - 10).collect()),
        lambda table: len(table.to_dataset().filter(ds.field("n") < 10).to_table()),
        lambda table: duckdb.sql('SELECT count(noise) FROM "table" WHERE x > 49994.5').fetchall()[0][0],
    ],
)
def test_every_way_in_skips(cold, read):
    assert read(cold) == 10
    assert share_read(cold) < 0.2


@pytest.mark.parametrize(
    "find",
    [
        lambda table, key: duckdb.sql(f'SELECT n FROM "table" WHERE noise = {key}').fetchall(),
        lambda table, key: table.lazy().filter(pl.col("noise") == key).select("n").collect().rows(),
    ],
    ids=["duckdb", "polars"],
)
def test_an_engine_finds_rows_by_an_index(lib, path, cold, find):
    key = lib["t"][50_000]["noise"]
    assert find(cold, key) == [(50_000,)] and share_read(cold) > 0.5
    lib["t"].create_index("noise")
    with boundlib.open(path) as reader:
        assert find(reader["t"], key) == [(50_000,)]
        assert blocks_read(reader) < blocks_read(cold.library) / 5


def test_explain_says_what_will_be_read(cold):
    plan = cold.explain("n = 9000 and noise > 0")
    assert (plan["rows_to_read"], plan["rows"], plan["index"]) == (8192, ROWS, None)
    assert plan["columns_tested"] == ["n", "noise"] and 0 < plan["pages_to_read"] < plan["pages"] / 10
    assert cold.explain()["pages_to_read"] == plan["pages"]
    assert cold.explain(pc.field("x") * 2 == 1)["columns_left_to_engine"] == ["x"]


def test_a_count_reads_only_the_zones_in_doubt(cold):
    assert cold.count("n >= 100") == ROWS - 100 and cold.count() == ROWS
    assert share_read(cold) < 0.2


def test_first_and_last_matches_with_progress(cold):
    assert cold.head(2, "n > 60000")["n"].to_pylist() == [60_001, 60_002]
    assert cold.tail(2, "n < 60000")["n"].to_pylist() == [59_998, 59_999]
    assert cold.scan("n", "x >= 5", 8, 12).read_all()["n"].to_pylist() == [10, 11]
    seen = []
    cold.to_arrow(where="n = 5", progress=lambda *call: seen.append(call))
    assert seen == [(8192, ROWS), (ROWS, ROWS)]


def test_duckdb_knows_the_number_of_rows(cold):
    assert "100,000 rows" in duckdb.sql("EXPLAIN FROM cold").fetchall()[0][1]


def test_a_dataset_has_pyarrows_methods(orders, tmp_path):
    dataset, expected = orders.to_dataset(), ds.dataset(orders.to_arrow())
    wanted, columns = ds.field("id") > 6, {"twice": ds.field("total") * 2}
    for read in (
        lambda data: data.to_table(columns, wanted),
        lambda data: data.filter(wanted).filter(ds.field("id") < 9).to_table(["note"]),
        lambda data: data.head(2, filter=wanted),
        lambda data: data.take([2, 0], filter=wanted),
        lambda data: [len(batch) for batch in data.to_batches(batch_size=4)],
        lambda data: data.scanner(columns).projected_schema,
        lambda data: data.sort_by([("id", "descending")]).to_table(),
        lambda data: data.join(data, "id", right_suffix="2").count_rows(),
    ):
        assert read(dataset) == read(expected)
    with pytest.raises(OSError, match="its own methods"):
        ds.Scanner.from_dataset(dataset).to_table()


def test_changes_by_filter(lib, orders, tmp_path):
    orders.update(
        "note in ('b', 'c')", {"total": pc.field("total") * 2, "id": pc.field("id") + 100, "note": "x"}
    )
    orders.update([-1], {"total": pl.col("total") - pl.col("total").max()})
    orders.update("id < 0", {"total": pc.field("total") * 2})
    assert orders.delete("id between 3 and 7") == 5 and orders.delete(pc.field("id") * 1 == 8) == 1
    assert [tuple(row.values()) for row in orders] == [(0, 0, "a"), (101, 3, "x"), (102, 6, "x"), (9, 0, "j")]
    assert lib.export_file("orders", tmp_path / "some.csv", where="note = 'x'") == 2
    assert ids(orders.to_arrow(where="total > 0")) == [101, 102]


def test_erasing_leaves_no_deleted_value_in_the_bounds(lib, path):
    names = [f"name {n:05}" for n in range(20_000)]
    table = lib.write("t", {"name": [*names[:9000], "zzsecret"[:7], *names[9000:]]})
    assert b"zzsecre" in path.read_bytes()
    table.delete("name like 'zz%'")
    lib.compact(erase=True)
    assert b"zzsecre" not in path.read_bytes() and table.explain("name > 'o'")["rows_to_read"] == 0
