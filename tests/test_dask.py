import os
from decimal import Decimal

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import boundlib
from support import blocks_read, ids

pytestmark = pytest.mark.engines

ROWS = 10_000


@pytest.fixture(scope="module")
def client():
    from dask.distributed import Client

    with Client(n_workers=2, threads_per_worker=1, processes=True, dashboard_address=None) as client:
        yield client


@pytest.fixture
def sales(lib):
    numbers = np.arange(ROWS)
    columns = {
        "id": numbers,
        "units": pa.array(numbers % 7, mask=numbers == ROWS - 1),
        "shop": pa.array(["north", "south"] * (ROWS // 2)).dictionary_encode(),
        "tags": [["a", "b"]] * ROWS,
    }
    return lib.write("sales", columns, layout="columns")


def test_partitions_are_ranges_of_one_pinned_snapshot(client, lib, sales):
    frame = sales.to_dask(partition_rows=3000)
    for _ in range(4):
        lib["sales"] = {"other": np.arange(200_000)}
    lib.compact()
    assert frame.map_partitions(len).compute().tolist() == [3000, 3000, 3000, 1000]
    result = frame.compute()
    assert result["id"].tolist() == result.index.tolist() == list(range(ROWS))
    assert result["units"].dtype == frame["units"].dtype == pd.Int64Dtype()
    assert frame.groupby("shop", observed=True).size().compute().to_dict() == {"north": 5000, "south": 5000}


def test_a_selection_is_pushed_down(lib, monkeypatch):
    columns = {f"c{n}": np.arange(100_000) for n in range(10)}
    table = lib.write("t", columns, layout="columns", compression="none")
    pinned = lib.snapshot()
    monkeypatch.setattr(boundlib.Library, "snapshot", lambda _: pinned)
    assert table.to_dask()["c3"].max().compute(scheduler="synchronous") == 99_999
    assert 0.09 < blocks_read(pinned) / table.info()["blocks"] < 0.13


@pytest.mark.parametrize(("where", "first"), [(None, 0), ("odd = 1", 1)])
def test_head_reads_only_the_first_rows(lib, monkeypatch, where, first):
    numbers = np.arange(4_000_000)
    table = lib.write("t", {"id": numbers, "odd": numbers % 2}, compression="none")
    pinned = lib.snapshot()
    monkeypatch.setattr(boundlib.Library, "snapshot", lambda _: pinned)
    frame = table.to_dask(where=where)
    head = frame["id"].head(3, compute=False).compute(scheduler="synchronous")
    assert head.tolist() == head.index.tolist() == [first + step * (first + 1) for step in range(3)]
    assert blocks_read(pinned) / table.info()["blocks"] < 0.5
    # The limit is the head's alone.
    total = frame["id"].head(3, compute=False).count() + frame["id"].count()
    assert total.compute(scheduler="synchronous") == 3 + len(numbers) // (first + 1)


def test_a_filtered_frame_is_appended_to_a_numbered_frame(lib, sales):
    table = lib.write("t", pd.DataFrame({"id": [7]}))
    frame = sales.to_dask("id")
    with dask.config.set(scheduler="synchronous"):
        lib.append("t", frame[frame["id"].isin([1, 2, 5])])
    assert ids(table) == [7, 1, 2, 5]


def test_write_then_append(client, lib, sales, tmp_path):
    frame = sales.to_dask(partition_rows=3000)
    lib.write("copy", frame[frame["id"] >= 4000], compression="zstd")
    lib.append("copy", frame[frame["id"] < 10])
    assert ids(lib["copy"]) == [*range(4000, ROWS), *range(10)]
    assert lib["copy"][-1] == sales[9] and lib["copy"].info()["compression"] == "zstd"
    assert os.listdir(tmp_path) == ["test.blib"]


def test_a_failed_task_leaves_no_rows(client, lib, sales, tmp_path):
    def fail_late(part):
        return 1 / 0 if part["id"].max() == ROWS - 1 else part

    frame = sales.to_dask(partition_rows=3000)
    with pytest.raises(ZeroDivisionError):
        lib.append("sales", frame.map_partitions(fail_late, meta=frame))
    assert len(sales) == ROWS and os.listdir(tmp_path) == ["test.blib"]


def test_a_task_that_runs_again_doubles_no_rows(client, lib, sales, tmp_path):
    marker = tmp_path / "died"

    def die_once_after_writing():
        from boundlib._parts import PartsWriter

        write = PartsWriter.write_part

        def write_part(self, data):
            part = write(self, data)
            if not marker.exists():
                marker.touch()
                os._exit(1)
            return part

        PartsWriter.write_part = write_part

    client.run(die_once_after_writing)
    lib["copy"] = sales.to_dask(partition_rows=3000)
    assert marker.exists() and ids(lib["copy"]) == list(range(ROWS))


def test_objects_are_computed_once_and_typed_by_every_partition(lib):
    import dask
    import dask.dataframe as dd

    computed, days = [], pd.date_range("2026", periods=3)
    values = [None, Decimal("1.5"), Decimal("0.125")]

    def part(number):
        computed.append(number)
        return pd.DataFrame({"price": pd.Series([values[number]], days[[number]], object)})

    with dask.config.set({"dataframe.convert-string": False, "scheduler": "synchronous"}):
        lib["t"] = dd.from_map(part, range(3), meta=pd.DataFrame({"price": []}, days[:0], dtype=object))
    assert sorted(computed) == [0, 1, 2]
    assert lib["t"].to_pandas()["price"].to_dict() == dict(zip(days, values, strict=True))


def test_filters_and_lengths_reach_the_table(lib):
    table = lib.write("t", {"n": np.arange(100_000), "x": np.random.default_rng(0).random(100_000)})
    frame, expected = table.to_dask(partition_rows=40_000), table.to_pandas()
    for choose in (
        lambda rows: rows[(rows["n"] >= 99_990) & (rows["x"] < 0.5)],
        lambda rows: rows[rows["n"] < 3][["x"]],
        lambda rows: rows[(rows["n"] < 50_010) & (rows["n"] > rows["n"].mean())],
    ):
        found = choose(frame).compute(scheduler="synchronous")
        assert found["x"].to_dict() == choose(expected)["x"].to_dict()
    assert "pushed" in frame[frame["n"] < 3][["x"]].simplify().expr.tree_repr()
    assert len(frame) == 100_000 and len(frame[frame["n"] < 3]) == 3
    assert table.to_dask("x", "n in (5, 70000)").compute(scheduler="synchronous").index.tolist() == [
        5,
        70_000,
    ]
