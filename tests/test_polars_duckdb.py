import datetime as dt

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import boundlib
from support import blocks_read, ids

ROWS = 100_000


@pytest.fixture
def columnar(lib, path):
    """Ten equal columns, through a handle that has read none of them."""
    lib.write("t", {f"c{n}": np.arange(ROWS) + n for n in range(10)}, layout="columns", compression="none")
    with boundlib.open(path) as reader:
        yield reader["t"]


def share_read(table):
    return blocks_read(table.library) / table.info()["blocks"]


@pytest.mark.parametrize("lazy", [False, True])
def test_polars_round_trip(lib, lazy):
    frame = pl.DataFrame(
        {
            "text": ["a string of more than twelve bytes", None],
            "category": pl.Series(["x", "y"], dtype=pl.Categorical),
            "size": pl.Series(["large", None], dtype=pl.Enum(["small", "large"])),
            "at": pl.Series([dt.datetime(2026, 1, 1), None]).dt.replace_time_zone("Asia/Tokyo"),
            "tags": [["a"], []],
            "vector": np.ones((2, 3), np.float32),
            "point": [{"x": 1, "name": "p"}, None],
            "nothing": [None, None],
        }
    )
    lib["t"] = frame.lazy() if lazy else frame
    assert_frame_equal(lib["t"].to_polars(), frame)
    assert_frame_equal(lib["t"].lazy().collect(), frame)
    assert_frame_equal(lib.write("slice", frame[1:]).to_polars(), frame[1:])
    lib["empty"] = frame.lazy().filter(pl.lit(False))
    assert_frame_equal(lib["empty"].lazy().collect(), frame.clear())


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize(
    "query",
    [
        lambda frame: frame.filter(pl.col("total") > 5).select("note"),
        lambda frame: frame.filter(pl.col("total") > 5).head(2),
        lambda frame: frame.head(6).filter(pl.col("total") > 5),
        lambda frame: frame.slice(3, 2).select("note", "id"),
        lambda frame: frame.tail(2),
        lambda frame: frame.select(pl.len()),
        lambda frame: frame.sort("total", descending=True).head(3),
        lambda frame: frame.filter(pl.col("id") > pl.col("id").mean()),
        lambda frame: frame.join(frame, on="id").sort("id"),
    ],
)
def test_lazy_queries_match_polars(orders, query, engine):
    assert_frame_equal(
        query(orders.lazy()).collect(engine=engine), query(orders.to_polars().lazy()).collect()
    )


def test_lazy_keeps_its_snapshot_and_can_replace_its_own_table(lib, orders):
    before = orders.lazy()
    lib["orders"] = before.filter(pl.col("id") >= 8)
    assert ids(orders) == [8, 9] and before.collect().height == 10


def test_a_failing_polars_query_raises_its_own_error(lib, orders):
    with pytest.raises(pl.exceptions.InvalidOperationError):
        lib["orders"] = orders.lazy().with_columns(pl.col("note").cast(pl.Int64))
    assert len(orders) == 10


def test_polars_expressions_name_rows(orders):
    orders.delete(pl.col("total") > 3)
    assert orders.to_polars("id", where=pl.col("note") != "a")["id"].to_list() == [1, 2]
    with pytest.raises(boundlib.NoColumnError, match="totl"):
        orders.where(pl.col("totl") > 3)


def test_a_polars_condition_sees_whole_columns(lib):
    table = lib.write("t", {"n": np.arange(3_000_000)})
    above_mean = pl.col("n") > pl.col("n").mean()
    assert table.where(above_mean)[[0, -1]].tolist() == [1_500_000, 2_999_999]
    assert table.scan(where=above_mean, start=10, stop=1_500_001).read_all()["n"].to_pylist() == [1_500_000]


def test_polars_reads_only_the_columns_it_needs(columnar):
    assert (
        columnar.lazy().filter(pl.col("c1") * pl.col("c1") <= 9).select(pl.col("c7").sum()).collect().item()
        == 24
    )
    assert 0.19 < share_read(columnar) < 0.23


def test_polars_reads_only_the_rows_it_needs(columnar):
    assert columnar.lazy().head(3).collect()["c0"].to_list() == [0, 1, 2]
    assert share_read(columnar) < 0.15


def test_duckdb_reads_only_the_columns_it_needs(columnar):
    with duckdb.connect() as sql:
        sql.register("t", columnar)
        assert sql.sql("SELECT sum(c7) FROM t WHERE c1 * c1 <= 9").fetchall() == [(24,)]
    assert 0.19 < share_read(columnar) < 0.23


def test_duckdb_queries_a_table_any_number_of_times(orders):
    query = "SELECT count(*) FROM orders a JOIN orders b USING (id)"
    assert duckdb.sql(query).fetchall() == [(10,)]
    orders.append([{"id": 10}])
    assert duckdb.sql(query).fetchall() == [(11,)]


def test_a_relation_streams_into_the_table_that_it_reads(lib, orders):
    with lib.transaction():
        lib["orders"] = duckdb.sql("SELECT id, range AS copy FROM orders, range(30000) WHERE id < 5")
    assert len(orders) == 150_000 and orders.columns == ["id", "copy"]


def test_an_enum_grows_with_its_column_and_shrinks_when_erased(lib, path):
    def frame(value, categories):
        kind = pl.Enum(categories)
        return pl.DataFrame({"e": [value], "l": [[value]]}, {"e": kind, "l": pl.List(kind)})

    first, longer = ["secret", "é;"], ["secret", "é;", *map(str, range(300))]
    table = lib.write("t", frame("é;", first))
    table.append(frame("7", longer[:10]))
    table.append(frame("é;", first))
    table.update([2], frame("299", longer))
    expected = pl.concat(frame(value, longer) for value in ("é;", "7", "299"))
    for read in (table.to_polars(), table.lazy().collect(), pl.DataFrame(table)):
        assert read.schema == expected.schema and read.equals(expected)
    lib.compact(erase=True)
    assert table.to_polars().rows() == expected.rows() and b"secret" not in path.read_bytes()


def test_an_enums_list_is_not_carried_to_another_column(lib):
    old = lib.write("old", pl.DataFrame({"e": ["a"]}, {"e": pl.Enum(["a"])}))
    new = lib.write("new", {"e": pa.array(["b"]).dictionary_encode()}, metadata_from=old)
    assert new.to_polars().rows() == [("b",)]


def test_a_series_is_one_column_and_int128_is_refused_by_name(lib):
    assert list(lib.write("t", pl.Series("n", [1]))) == [{"n": 1}]
    with pytest.raises(boundlib.SchemaError, match="huge"):
        lib["t"] = pl.Series("huge", [1], pl.Int128)


def test_duckdb_sees_flags_as_text_whatever_is_added_to_them(lib):
    flags = ["A", "", None, "é", "A\0", "SEVEN77"] * 5000
    table = lib.write("t", {"flag": flags, "n": range(len(flags))})
    assert table._snapshot().flags() == ["flag"]
    letters = lib.write("letters", {"letter": list("\0NY\x7fN") * 5000})
    assert letters._snapshot().flags() == ["letter"]
    counts = duckdb.sql("SELECT letter, count(*) FROM letters GROUP BY ALL ORDER BY 1").fetchall()
    assert counts == [("\0", 5000), ("N", 10_000), ("Y", 5000), ("\x7f", 5000)]
    with duckdb.connect() as sql:
        sql.register("t", table)
        query = sql.sql(
            "SELECT flag, count(*), min(n) FROM t WHERE flag IS DISTINCT FROM 'é' GROUP BY ALL ORDER BY 3"
        )
        assert query.types[0] == "VARCHAR" and len(query.fetchall()) == 5
        added = [*(f"{n % 9000}" for n in range(30_000)), *["SEVEN777", "SEVEN778"] * 9, "A"]
        table.append({"flag": added, "n": range(len(flags), len(flags) + len(added))})
        sql.register("plain", table.to_arrow())
        assert query.fetchall() == sql.sql(query.sql_query().replace("FROM t ", "FROM plain ")).fetchall()


def test_a_polars_frame_in_uneven_chunks_is_stored_whole(lib):
    def chunks(*lengths):
        whole = pl.DataFrame({"n": range(sum(lengths))}).with_columns(
            text=pl.when(pl.col("n") % 7 > 0).then(pl.col("n").cast(pl.String) + " of a long list"),
            odd=pl.when(pl.col("n") % 5 > 0).then(pl.col("n") % 2 == 1),
        )
        ends = np.cumsum([0, *lengths])
        return pl.concat(
            [whole[start:end] for start, end in zip(ends, ends[1:], strict=False)], rechunk=False
        )

    frame = chunks(5001, 3, 1, 9000, 7).with_columns(chunks(11, 14_001)["text"].alias("other"))
    assert max(frame.n_chunks("all")) > 1
    assert_frame_equal(lib.write("t", frame).to_polars(), frame)
