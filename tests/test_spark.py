import datetime as dt
import os
import runpy
import sys

import numpy as np
import pyarrow as pa
import pytest

import boundlib
from support import ROOT, ids

pytestmark = pytest.mark.engines

ROWS = 1000


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    from pyspark.sql import SparkSession

    import boundlib.spark

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        settings = {
            "spark.ui.enabled": "false",
            "spark.sql.shuffle.partitions": "2",
            "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        }
        # Two threads, and two attempts at each task.
        with SparkSession.builder.master("local[2,2]").config(map=settings).getOrCreate() as session:
            boundlib.spark.register(session)
            yield session


@pytest.fixture
def sales(path):
    columns = {
        "id": np.arange(ROWS),
        "shop": pa.array(["north", "south"] * (ROWS // 2)).dictionary_encode(),
        "units": np.full(ROWS, 255, np.uint8),
        "at": pa.array([dt.datetime(2026, 1, 1)] * ROWS, pa.timestamp("ms")),
        "vector": np.ones((ROWS, 2), np.float32),
    }
    with boundlib.open(path, "x") as lib:
        lib.write("sales", columns, layout="columns").set_metadata(columns={"id": {"label": "Sale"}})
    return str(path)


def test_read_one_snapshot_and_append_it_elsewhere(spark, sales, tmp_path):
    frame = spark.read.format("boundlib").load(sales, table="sales", partition_rows=400)
    with boundlib.open(sales, "a") as lib:
        expected = lib["sales"].to_arrow()
        lib["history"] = expected[:1]
        for _ in range(4):
            lib["sales"] = {"other": np.arange(200_000)}
        lib.compact()
    assert frame.schema["id"].metadata == {"label": "Sale"}
    frame.write.format("boundlib").mode("append").save(sales, table="history")
    assert list(boundlib.open(sales)["history"]) == expected[:1].to_pylist() + expected.to_pylist()
    assert os.listdir(tmp_path) == ["test.blib"]


def test_columns_are_pushed_down(spark, sales, path):
    # Were the damaged column read, the query would fail.
    path.write_bytes(path.read_bytes().replace(b"\xff" * ROWS, b"\x01" * ROWS))
    with pytest.raises(boundlib.CorruptError):
        boundlib.open(path)["sales"]["units"]
    frame = spark.read.format("boundlib").load(sales, table="sales", columns="shop, id")
    assert frame.columns == ["shop", "id"] and frame.tail(1)[0].asDict() == {"shop": "south", "id": ROWS - 1}


def failing(frame, attempts):
    """The second partition fails partway through, on its first attempts."""

    def pass_on(batches):
        from pyspark import TaskContext

        yield from batches
        task = TaskContext.get()
        if task.partitionId() == 1 and task.attemptNumber() < attempts:
            raise RuntimeError("lost an executor")

    return frame.mapInArrow(pass_on, frame.schema)


def test_a_retried_task_doubles_no_rows(spark, path):
    writer = failing(spark.range(30_000, numPartitions=2), 1).write.format("boundlib")
    writer.mode("overwrite").save(str(path), table="t", compression="zstd")
    table = boundlib.open(path)["t"]
    assert ids(table) == list(range(30_000)) and table.info()["compression"] == "zstd"


def test_a_failed_job_leaves_the_table_as_it_was(spark, sales, tmp_path):
    writer = failing(spark.range(30_000, numPartitions=2), 2).write.format("boundlib")
    with pytest.raises(Exception, match="lost an executor"):
        writer.mode("overwrite").save(sales, table="sales")
    assert len(boundlib.open(sales)["sales"]) == ROWS and os.listdir(tmp_path) == ["test.blib"]


def test_the_example(spark, tmp_path, monkeypatch, capsys):
    # Run here, and not with the other examples, to share the JVM.
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / "with_spark.py"))
    assert "10000 large sales" in capsys.readouterr().out


def test_maps_of_unsigned_integers_and_times_of_day(spark, path):
    columns = {
        "counts": pa.array([[(255, 2**64 - 1)]], pa.map_(pa.uint8(), pa.uint64())),
        "opens": pa.array([dt.time(9, 30)], pa.time32("s")),
    }
    with boundlib.open(path, "x") as lib:
        lib["t"] = columns
    (row,) = spark.read.format("boundlib").load(str(path), table="t").collect()
    assert row.asDict() == {"counts": {255: 2**64 - 1}, "opens": dt.time(9, 30)}


def test_the_where_option_filters_each_partition(sales):
    from boundlib.spark import _Source

    source = _Source(
        {"path": sales, "table": "sales", "columns": "id", "where": "id in (3, 900)", "partition_rows": "400"}
    )
    reader = source.reader(source.schema())
    assert [ids(batch) for part in reader.partitions() for batch in reader.read(part)] == [[3], [900]]


def test_a_filter_on_one_scan_leaves_the_others_whole(spark, sales):
    """A reader that took pushed filters would fail this: Spark shares it among the scans of one frame."""
    spark.conf.set("spark.sql.python.filterPushdown.enabled", "true")
    try:
        frame = spark.read.format("boundlib").load(sales, table="sales", columns="id")
        assert len(frame.where("id < 2").union(frame).collect()) == 2 + ROWS
    finally:
        spark.conf.unset("spark.sql.python.filterPushdown.enabled")
