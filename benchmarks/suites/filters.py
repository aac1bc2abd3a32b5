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

from ..harness import GIB, Bench, Case, Target, evict, expect
from ..real import REAL_TABLES, real_table, tpch

ROW_GROUP_ROWS = 122_880
ORDER_KEY = 4_000_001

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
    "order": f"SELECT * FROM lineitem WHERE l_orderkey = {ORDER_KEY} ORDER BY l_linenumber",
}
TPCH_TABLES = ("lineitem", "orders", "customer", "supplier", "nation", "region")

TARGETS = [
    Target(
        "range", "1% range, cold: 2x as fast as Parquet and Vortex", against=["parquet", "vortex"], speedup=2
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


def _stored(bench: Bench, name: str, store: str) -> Path:
    def build(path: Path) -> None:
        table = _table(name, bench.size_bytes / GIB)
        if store == "parquet":
            pq.write_table(table, path, compression="zstd", row_group_size=ROW_GROUP_ROWS)
        elif store == "vortex":
            vortex.io.write(table, str(path))
        else:
            with boundlib.open(path, "x") as lib:
                lib[name] = table

    return bench.kept(f"filters-{name}.{store}", build)


@cache
def _table(name: str, scale: float) -> pa.Table:
    return real_table(name, scale) if name in REAL_TABLES else tpch(name, scale)


def prepare(bench: Bench) -> None:
    for name in dict.fromkeys([*REAL_TABLES, *TPCH_TABLES]):
        for store in ("boundlib", "parquet", "vortex")[: 3 if name in REAL_TABLES else 2]:
            _stored(bench, name, store)
    _table.cache_clear()


def _read(path: Path, name: str, where: str | None) -> pa.Table:
    with boundlib.open(path) as lib:
        return lib[name].to_arrow(where=where)


def _filters(bench: Bench, name: str) -> None:
    paths = {store: _stored(bench, name, store) for store in ("boundlib", "parquet", "vortex")}
    rows = pq.read_metadata(paths["parquet"]).num_rows
    low, count = rows // 2, rows // 100
    high, n = low + count, vortex.expr.column("n")
    ways = {
        "boundlib": partial(_read, paths["boundlib"], name, f"n >= {low} and n < {high}"),
        "parquet": partial(
            pq.read_table, paths["parquet"], filters=(pc.field("n") >= low) & (pc.field("n") < high)
        ),
        "vortex": lambda: vortex.open(str(paths["vortex"])).to_arrow(expr=(n >= low) & (n < high)).read_all(),
    }

    def has(wanted: int) -> Callable[[pa.Table], None]:
        return lambda found: expect(len(found) == wanted, f"{wanted} rows")

    cases = {store: Case(way, partial(evict, paths[store]), has(count)) for store, way in ways.items()}
    bench.compare("range", cases, table=name, warmups=1)
    cases = {
        "boundlib": Case(partial(_read, paths["boundlib"], name, f"key < {count}"), check=has(count)),
        "scan": Case(partial(_read, paths["boundlib"], name, None), check=has(rows)),
    }
    bench.compare("sparse", cases, table=name, warmups=1)


def _duckdb(paths: dict[str, Path], query: str) -> list[Any]:
    with duckdb.connect() as sql:
        for name, path in paths.items():
            if path.suffix == ".parquet":
                sql.execute(f"CREATE VIEW {name} AS FROM read_parquet('{path}')")
            else:
                sql.register(name, boundlib.open(path)[name])
        return sql.sql(query).fetchall()


def _polars(path: Path, query: str) -> list[Any]:
    frame = pl.scan_parquet(path) if path.suffix == ".parquet" else boundlib.open(path)["lineitem"].lazy()
    if query == "order":
        return frame.filter(pl.col("l_orderkey") == ORDER_KEY).collect().rows()
    year = pl.col("l_shipdate").is_between(pl.date(1994, 1, 1), pl.date(1995, 1, 1), closed="left")
    chosen = frame.filter(year, pl.col("l_discount").is_between(0.05, 0.07), pl.col("l_quantity") < 24)
    return chosen.select((pl.col("l_extendedprice") * pl.col("l_discount")).sum()).collect().rows()


def _race(bench: Bench, operation: str, ways: dict[str, Callable[[], list[Any]]]) -> None:
    answer = cache(ways["parquet"])
    cases = {
        store: Case(way, check=lambda rows: expect(rows == answer(), "Parquet's answer"))
        for store, way in ways.items()
    }
    bench.compare(operation, cases, warmups=1)


def run(bench: Bench) -> None:
    prepare(bench)
    for name in REAL_TABLES:
        _filters(bench, name)
    stores = ("boundlib", "parquet")
    for operation, query in QUERIES.items():
        names = [name for name in TPCH_TABLES if name in query]
        paths = {store: {name: _stored(bench, name, store) for name in names} for store in stores}
        _race(
            bench, f"duckdb-{operation}", {store: partial(_duckdb, paths[store], query) for store in stores}
        )
    for query in ("q6", "order"):
        ways = {store: partial(_polars, _stored(bench, "lineitem", store), query) for store in stores}
        _race(bench, f"polars-{query}", ways)
