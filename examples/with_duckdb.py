"""SQL over tables, and a query's result as a new table."""

import duckdb

import boundlib

with boundlib.open("shop.blib", "w") as lib:
    lib.write(
        "sales", duckdb.sql("SELECT range AS id, range % 4 AS shop FROM range(100000)"), layout="columns"
    )
    lib["shops"] = {"shop": [0, 1, 2, 3], "city": ["Oslo", "Lima", "Pune", "Lima"]}

    shops = lib["shops"]  # DuckDB finds a table by its variable's name.
    sales = lib["sales"]  # It reads only the columns and rows that the query uses.
    lib["by_city"] = duckdb.sql(
        "SELECT city, count(*) AS sales FROM sales JOIN shops USING (shop) GROUP BY city"
    )

    by_city = lib["by_city"]
    print("busiest:", duckdb.sql("SELECT * FROM by_city ORDER BY sales DESC").fetchall()[0])
