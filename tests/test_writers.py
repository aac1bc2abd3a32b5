import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import boundlib
from support import ids

# More than is read ahead to tell a long write from a short one.
LONG = pa.record_batch({"id": np.arange(1_100_000)})


@pytest.fixture
def other(lib, orders, path):
    with boundlib.open(path, "a", timeout=60) as library:
        yield library


def test_a_transaction_reads_the_latest_commit_and_other_reads_wait_for_a_refresh(lib, orders, other, path):
    with boundlib.open(path, "a", refresh="auto") as following:
        other["orders"].append([{"id": 10}])
        assert (len(orders), len(following["orders"])) == (10, 11)
    with lib.transaction():
        assert len(orders) == 11
    other["orders"].append([{"id": 11}])
    assert lib.refresh() and len(orders) == 12


def test_a_timeout_and_info_name_the_holder_and_ctrl_c_ends_a_wait(lib, orders, path):
    code = """if True:
        import boundlib, sys
        with boundlib.open(sys.argv[1], "a").transaction():
            print(flush=True)
            sys.stdin.read()
    """
    environment = {**os.environ, "BOUNDLIB_JOB": "nightly"}
    command = [sys.executable, "-c", code, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as holder:
        holder.stdout.readline()
        named = f'process {holder.pid} on host "{os.uname().nodename}", job "nightly", since 2'
        with pytest.raises(boundlib.LockedError, match=named):
            boundlib.open(path, "a", timeout=0).remove("orders")
        assert lib.info()["writer"]["process"] == holder.pid
        assert named in subprocess.check_output([sys.executable, "-m", "boundlib", "info", path], text=True)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            lib.remove("orders")
    assert "orders" in lib


@pytest.mark.parametrize("is_same_handle", [False, True])
def test_other_members_are_committed_during_a_long_write(lib, orders, other, path, is_same_handle):
    def batches():
        yield LONG
        rival = lib if is_same_handle else other
        pool.submit(rival.append, "orders", [{"id": 10}]).result()
        pool.submit(rival.write, "small", {"id": range(100_000)}).result()
        boundlib.copy(path, copy)
        waiting.append(pool.submit(rival.append, "long", [{"id": -1}]))
        yield LONG

    waiting, copy = [], path.with_name("copy.blib")
    with ThreadPoolExecutor(1) as pool:
        lib.write("long", batches())
        waiting[0].result()
    lib.refresh()
    assert (len(orders), len(lib["long"]), lib["long"][-1]) == (11, 2 * len(LONG) + 1, {"id": -1})
    assert lib.verify()["ok"]
    boundlib.copy(path, copy)
    assert boundlib.open(copy)["long"].to_arrow() == lib["long"].to_arrow()


def test_other_members_are_committed_during_an_import(lib, other, path):
    pipe = path.with_name("piped.csv")
    os.mkfifo(pipe)
    with ThreadPoolExecutor(1) as pool:
        importing = pool.submit(lib.import_file, pipe)
        with pipe.open("w") as file:
            other["orders"].append([{"id": 10}])
            file.write("id\n7\n")
        assert ids(importing.result()) == [7] and len(lib["orders"]) == 11


def test_found_rows_are_not_changed_after_another_writers_delete(lib, orders, other):
    rows = orders.where(pc.field("id") >= 5)
    other["orders"].delete([0])
    with pytest.raises(boundlib.ConflictError):
        orders.update(rows.tolist(), {"id": -1})
    # A later read makes other numbers good again, and not these.
    orders.head()
    for use in (orders.delete, orders.take, lambda rows: orders.update(rows, {"id": -1})):
        with pytest.raises(boundlib.ConflictError):
            use(rows[:2])
    orders.delete(orders.where(pc.field("id") >= 5))
    assert ids(orders) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "copy",
    [
        lambda rows: rows.tolist(),
        lambda rows: sorted(rows.tolist())[1:],
        lambda rows: [0, *rows],
        lambda rows: rows[0],
        lambda rows: rows[rows > 6],
        lambda rows: rows.copy(),
        np.sort,
        np.asarray,
    ],
)
def test_copies_of_found_rows_stay_refused_after_a_read(lib, orders, other, copy):
    stale = copy(orders.where("id >= 5"))
    other["orders"].delete([0])
    lib.refresh()
    fresh = copy(orders.where("id >= 5"))
    for use in (orders.delete, orders.take, lambda rows: orders.update(rows, {"id": -1})):
        with pytest.raises(boundlib.ConflictError):
            use(stale)
    assert orders.delete(fresh) == np.size(fresh)


def test_found_rows_are_ordinary_numbers(orders):
    rows = orders.where("id in (2, 7)")
    assert json.dumps(rows.tolist()) == "[2, 7]" and repr(rows) == "array([2, 7])"
    assert pa.array(list(rows)) == pa.array(rows.tolist()) == pa.array(rows) == pa.array([2, 7])
    assert [orders[row]["id"] for row in [*rows, *rows.tolist()]] == [2, 7, 2, 7]
    frame = orders.to_pandas()
    assert (
        frame.iloc[rows]["id"].tolist()
        == frame.loc[rows, "id"].tolist()
        == pd.Series(rows).tolist()
        == [2, 7]
    )
    assert orders.to_polars()[rows]["id"].to_list() == np.union1d(rows, rows).tolist() == [rows[0].item(), 7]
    copies = pickle.loads(pickle.dumps([rows, rows[0], rows.tolist()[0]]))
    assert list(map(type, [*copies, rows.sum(), rows + 1])) == [
        np.ndarray,
        int,
        int,
        np.int64,
        np.ndarray,
    ]


@pytest.mark.parametrize(
    "name_rows", [lambda frame: frame.index, lambda frame: frame.index[5:7], lambda frame: frame["id"] == 5]
)
def test_a_frames_labels_are_refused_after_another_writers_delete(lib, orders, other, name_rows):
    frame = orders.to_pandas()
    other["orders"].delete([0])
    other["orders"].append([{"id": 10}])
    lib.refresh()
    orders.head(2)
    for use in (orders.delete, lambda rows: orders.update(rows, {"id": -1})):
        with pytest.raises(boundlib.ConflictError):
            use(name_rows(frame))
    fresh = orders.to_pandas()
    with pytest.raises(boundlib.ConflictError):
        orders.delete(frame.index)
    assert orders.delete(name_rows(fresh)) > 0


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.update([0], {"x": 0.1}),
        lambda table: table.upsert({"id": [1], "x": [0.1]}),
        lambda table: table.update_by("id", {"id": [1], "x": [0.1]}),
        lambda table: table.append({"id": [2], "x": [0.1]}),
        lambda table: table.append(iter([{"id": 2, "x": 0.1}])),
        lambda table: table.library.append("t", {"id": [2], "x": [0.1]}),
    ],
)
def test_floats_are_not_rounded_to_a_type_that_another_writer_has_widened(lib, other, change):
    table = lib.write("t", {"id": [1], "x": np.ones(1, np.float32)}, key="id")
    other.refresh()
    other["t"].cast_columns({"x": pa.float64()})
    change(table)
    assert table[-1]["x"] == 0.1


def test_found_rows_are_not_used_by_a_handle_that_opens_after_a_delete(lib, orders, path):
    stale = orders.where("id = 5")
    with lib.transaction():
        orders.delete([0])
        good = orders.where("id = 5")
    lib.close()
    with boundlib.open(path, "a") as writer, boundlib.open(path) as reader:
        for use in (writer["orders"].delete, reader["orders"].take):
            with pytest.raises(boundlib.ConflictError):
                use(stale)
        assert reader["orders"].take(good)["id"].to_pylist() == [5]
        writer["orders"].delete(good)
        assert ids(writer["orders"]) == [1, 2, 3, 4, 6, 7, 8, 9]


def test_an_append_creates_a_table_that_another_writer_has_removed(lib, orders, other):
    other.remove("orders")
    lib.append("orders", [{"id": 1, "total": 1.0, "note": "a"}])
    assert ids(lib["orders"]) == [1]


def test_a_reader_that_refreshes_itself_takes_the_rows_that_it_found(orders, path):
    table = boundlib.open(path, refresh="auto")["orders"]
    rows = table.where(pc.field("id") == 5)
    orders.update([5], {"id": 50})
    assert table.take(rows)["id"].to_pylist() == [50]
    orders.delete([0])
    assert table.take(rows)["id"].to_pylist() == [5] and len(table) == 9


def test_a_snapshot_of_a_shared_reader_is_there_however_it_is_refreshed(lib, orders, path):
    reader, is_done = boundlib.open(path, refresh="auto"), threading.Event()

    def churn():
        while not is_done.is_set():
            lib.write_blob("blob", b"x")
            len(reader)

    with ThreadPoolExecutor(1) as pool:
        churning = pool.submit(churn)
        try:
            assert {len(reader.snapshot()["orders"]) for _ in range(100)} == {10}
        finally:
            is_done.set()
        churning.result()


def test_a_deleted_file_takes_no_commit(orders, path):
    path.unlink()
    with pytest.raises(boundlib.ReplacedError, match="deleted"):
        orders.append([{"id": 10}])


def test_finished_parts_survive_a_commit_that_fails(lib, path):
    from boundlib._parts import PartsWriter

    writer = PartsWriter(lib, "t", pa.schema({"id": pa.int64()}), "fail", {})
    parts = [writer.write_part({"id": [n]}) for n in range(3)]
    lib["t"] = {"id": [-1]}
    with pytest.raises(boundlib.ExistsError), writer.keeping(parts):
        writer.commit(lib, parts)
    writer.clean_up()
    kept = sorted(path.parent.glob("*.parts-*/*"))
    assert [ids(boundlib.open(part)["part"]) for part in kept] == [[0], [1], [2]]
