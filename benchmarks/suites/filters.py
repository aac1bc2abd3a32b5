"""Filters on the real tables, and TPC-H queries through engines. Every store is opened afresh in each run."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import vortex

import boundlib

from ..harness import Bench, Case, Target, evict, expect
from ..real import REAL_TABLES
from ..stores.whole import stored

# From the TPC-H specification, with its validation parameters.
QUERIES = {
    "q1": """
        SELECT l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice),
            sum(l_extendedprice * (1 - l_discount)), sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)),
            avg(l_quantity), avg(l_extendedprice), avg(l_discount), count(*)
        FROM lineitem WHERE l_shipdate <= DATE '1998-09-02' GROUP BY ALL ORDER BY 1, 2""",
    "q3": """
        SELECT l_orderkey, sum(l_extendedprice * (1 - l_discount)) AS revenue, o_orderdate, o_shippriority
        FROM customer, orders, lineitem
        WHERE c_mktsegment = 'BUILDING' AND c_custkey = o_custkey AND l_orderkey = o_orderkey
            AND o_orderdate < DATE '1995-03-15' AND l_shipdate > DATE '1995-03-15'
        GROUP BY ALL ORDER BY revenue DESC, o_orderdate LIMIT 10""",
    "q5": """
        SELECT n_name, sum(l_extendedprice * (1 - l_discount)) AS revenue
        FROM customer, orders, lineitem, supplier, nation, region
        WHERE c_custkey = o_custkey AND l_orderkey = o_orderkey AND l_suppkey = s_suppkey
            AND c_nationkey = s_nationkey AND s_nationkey = n_nationkey AND n_regionkey = r_regionkey
            AND r_name = 'ASIA' AND o_orderdate >= DATE '1994-01-01' AND o_orderdate < DATE '1995-01-01'
        GROUP BY n_name ORDER BY revenue DESC""",
    "q6": """
        SELECT sum(l_extendedprice * l_discount) FROM lineitem
        WHERE l_shipdate >= DATE '1994-01-01' AND l_shipdate < DATE '1995-01-01'
            AND l_discount BETWEEN 0.05 AND 0.07 AND l_quantity < 24""",
    "order": "SELECT * FROM lineitem WHERE l_orderkey = {order} ORDER BY l_linenumber",
}
TPCH_TABLES = ("lineitem", "orders", "customer", "supplier", "nation", "region")

TARGETS = [
    Target(
        "range", "1% range, cold: 2x as fast as Parquet and Vortex", against=["parquet", "vortex*"], speedup=2
    ),
    Target(
        "sparse", "A filter that skips nothing and keeps 1%: faster than a scan", against=["scan"], speedup=1
    ),
    *(
        Target(
            f"duckdb-{query}",
            f"TPC-H {query.upper()} through DuckDB: as fast as Parquet",
            against=["parquet"],
            speedup=1,
        )
        for query in ("q1", "q3", "q5", "q6")
    ),
    Target("polars-q6", "TPC-H Q6 through Polars: as fast as scan_parquet", against=["parquet"], speedup=1),
    Target(
        "duckdb-order",
        "One order's lines through DuckDB: 2x as fast as Parquet",
        against=["parquet"],
        speedup=2,
    ),
    Target(
        "polars-order",
        "One order's lines through Polars: 2x as fast as Parquet",
        against=["parquet"],
        speedup=2,
    ),
]


def prepare(bench: Bench) -> None:
    for name in dict.fromkeys([*REAL_TABLES, *TPCH_TABLES]):
        stored(bench, name, "parquet")
        if name in REAL_TABLES:
            stored(bench, name, "vortex")


def _order_key(bench: Bench) -> int:
    """One two thirds of the way through. TPC-H uses the first few of every 32 keys."""
    return bench.scaled(4_000_000) // 32 * 32 + 1


def _read(path: Path, where: str | None) -> pa.Table:
    with boundlib.open(path) as lib:
        return lib["t"].to_arrow(where=where)


def _filters(bench: Bench, name: str) -> None:
    paths = {
        store: stored(bench, name, store) for store in ("boundlib", "parquet", "vortex", "vortex-mapped")
    }
    rows = pq.read_metadata(paths["parquet"]).num_rows
    low, count = rows // 2, rows // 100
    high, n = low + count, vortex.expr.column("n")

    def from_vortex(mapped: bool) -> pa.Table:
        file = vortex.open(str(paths["vortex"]), memory_map=mapped)
        return file.to_arrow(expr=(n >= low) & (n < high)).read_all()

    ways = {
        "boundlib": partial(_read, paths["boundlib"], f"n >= {low} and n < {high}"),
        "parquet": partial(
            pq.read_table, paths["parquet"], filters=(pc.field("n") >= low) & (pc.field("n") < high)
        ),
        "vortex": partial(from_vortex, False),
        "vortex-mapped": partial(from_vortex, True),
    }

    def has(wanted: int) -> Callable[[pa.Table], None]:
        return lambda found: expect(len(found) == wanted, f"{wanted} rows")

    cases = {store: Case(way, partial(evict, paths[store]), has(count)) for store, way in ways.items()}
    bench.compare("range", cases, table=name, warmups=1, brief=True)
    cases = {
        "boundlib": Case(partial(_read, paths["boundlib"], f"key < {count}"), check=has(count)),
        "scan": Case(partial(_read, paths["boundlib"], None), check=has(rows)),
    }
    bench.compare("sparse", cases, table=name, warmups=1)


def _duckdb(paths: dict[str, Path], query: str) -> list[Any]:
    with duckdb.connect() as sql:
        for name, path in paths.items():
            if path.suffix == ".parquet":
                sql.execute(f"CREATE VIEW {name} AS FROM read_parquet('{path}')")
            else:
                sql.register(name, boundlib.open(path)["t"])
        return sql.sql(query).fetchall()


def _polars(path: Path, query: str, order: int) -> list[Any]:
    frame = pl.scan_parquet(path) if path.suffix == ".parquet" else boundlib.open(path)["t"].lazy()
    if query == "order":
        return frame.filter(pl.col("l_orderkey") == order).collect().rows()
    year = pl.col("l_shipdate").is_between(pl.date(1994, 1, 1), pl.date(1995, 1, 1), closed="left")
    chosen = frame.filter(year, pl.col("l_discount").is_between(0.05, 0.07), pl.col("l_quantity") < 24)
    return chosen.select((pl.col("l_extendedprice") * pl.col("l_discount")).sum()).collect().rows()


def _race(bench: Bench, operation: str, ways: dict[str, Callable[[], list[Any]]]) -> None:
    answer = cache(ways["parquet"])
    cases = {
        store: Case(way, check=lambda rows: expect(rows and rows == answer(), "Parquet's answer"))
        for store, way in ways.items()
    }
    bench.compare(operation, cases, warmups=1, brief=True)


def run(bench: Bench) -> None:
    for name in REAL_TABLES:
        if bench.wants("range", name) or bench.wants("sparse", name):
            with bench.guard(name):
                _filters(bench, name)
    stores, order = ("boundlib", "parquet"), _order_key(bench)
    for name, query in QUERIES.items():
        if bench.wants(f"duckdb-{name}"):
            tables = [table for table in TPCH_TABLES if table in query]
            paths = {store: {table: stored(bench, table, store) for table in tables} for store in stores}
            ways = {store: partial(_duckdb, paths[store], query.format(order=order)) for store in stores}
            _race(bench, f"duckdb-{name}", ways)
    for name in ("q6", "order"):
        if bench.wants(f"polars-{name}"):
            ways = {
                store: partial(_polars, stored(bench, "lineitem", store), name, order) for store in stores
            }
            _race(bench, f"polars-{name}", ways)
