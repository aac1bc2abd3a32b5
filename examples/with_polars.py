"""A lazy query reads only the columns it uses, and its result streams into the library."""

import polars as pl

import boundlib

sales = pl.select(id=pl.int_range(100_000)).with_columns(
    region=pl.col("id") % 4, total=(pl.col("id") % 100).cast(pl.Float64), note=pl.lit("not read by the query")
)

with boundlib.open("shop.blib", "w") as lib:
    lib.write("sales", sales, layout="columns")
    large = lib["sales"].lazy().filter(pl.col("total") >= 96)
    lib["by_region"] = large.group_by("region").agg(pl.col("total").sum()).sort("region")
    print(lib["by_region"].to_polars())
    print("best region:", lib["by_region"][-1])
