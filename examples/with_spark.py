"""Read a table into Spark, and write a result back as one transaction."""

import os

import numpy as np
from pyspark.sql import SparkSession

import boundlib
import boundlib.spark

path = os.path.abspath("shop.blib")  # The executors have working directories of their own.
with boundlib.open(path, "w") as lib:
    lib.write("sales", {"id": np.arange(100_000), "total": np.arange(100_000) % 100}, layout="columns")

spark = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false").getOrCreate()
boundlib.spark.register(spark)

sales = spark.read.format("boundlib").load(path, table="sales", partition_rows=50_000)
sales.where("total >= 90").write.format("boundlib").mode("overwrite").save(path, table="large")

print(f"{len(boundlib.open(path)['large'])} large sales")
