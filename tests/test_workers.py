"""Threads, Ctrl-C, pickles and forks."""

import concurrent.futures
import itertools
import multiprocessing
import operator
import pickle
import signal
import threading

import numpy as np
import pyarrow as pa
import pytest

import boundlib
from support import ids


@pytest.fixture
def interrupt_soon():
    """Raises KeyboardInterrupt in the main thread, as Ctrl-C does."""
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    timer = threading.Timer(0.2, signal.pthread_kill, (threading.main_thread().ident, signal.SIGUSR1))
    yield timer.start
    timer.cancel()
    signal.signal(signal.SIGUSR1, previous)


def test_ctrl_c_stops_an_endless_write(lib, orders, interrupt_soon):
    batch = pa.record_batch({"id": [1]})
    interrupt_soon()
    with pytest.raises(KeyboardInterrupt):
        # No bytecode runs in this source, so only Boundlib can notice the signal.
        lib["orders"] = pa.RecordBatchReader.from_batches(batch.schema, itertools.repeat(batch))
    assert ids(orders) == list(range(10))


def test_ctrl_c_stops_a_wait_for_the_lock(lib, path, interrupt_soon):
    with lib.transaction(), pytest.raises(KeyboardInterrupt):
        interrupt_soon()
        boundlib.open(path, "a", timeout=float("inf")).write_blob("blob", b"")


def test_threads_append_and_read_together(lib):
    table = lib.write("t", {"id": [-1]})

    def work(thread):
        for number in range(25):
            table.append([{"id": thread * 25 + number}])
            assert table[-1]["id"] >= 0 and len(table.take([0, -1])) == 2

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert sorted(ids(table)) == list(range(-1, 200))


def test_a_source_can_wait_on_other_threads_that_use_the_library(lib, orders):
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        waiting = []

        def batches():
            for number in range(10):
                # This writer queues behind the write that is pulling us, and must not hold the GIL.
                waiting.append(pool.submit(lib.append, "log", [{"id": number}]) if number == 1 else None)
                yield {"id": np.array([pool.submit(orders.__getitem__, number).result()["id"]])}

        lib["copy"] = map(pa.table, batches())
        waiting[1].result()
    assert ids(lib["copy"]) == list(range(10)) and ids(lib["log"]) == [1]


def test_a_source_can_read_the_library_that_it_is_written_to(lib, orders):
    lib["copy"] = (orders[number : number + 1] for number in range(10))
    assert lib["copy"].to_arrow() == orders.to_arrow()


def test_a_scan_outlives_the_thread_that_started_it(lib):
    table = lib.write("t", {"id": np.arange(3_000_000)})
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        scan = pool.submit(table.scan).result()
        first = pool.submit(scan.read_next_batch).result()
    assert len(first) + len(scan.read_all()) == 3_000_000


def test_a_pickle_is_a_read_only_snapshot(lib, orders, monkeypatch):
    pickled = pickle.dumps(orders)
    orders.append([{"id": 10}])
    monkeypatch.chdir("/")
    copy = pickle.loads(pickled)
    assert isinstance(copy, boundlib.Table) and ids(copy) == list(range(10))
    with pytest.raises(boundlib.ReadOnlyError):
        copy.delete([0])


def test_a_pickle_expires_unless_its_snapshot_is_pinned(lib, orders):
    def churn():
        for _ in range(4):
            lib["orders"] = {"id": np.arange(300_000)}
        lib.compact()

    with lib.snapshot() as pinned:
        pickled = pickle.dumps(pinned["orders"])
        churn()
        assert ids(pickle.loads(pickled)) == list(range(10))
    churn()
    with pytest.raises(boundlib.SnapshotExpiredError):
        pickle.loads(pickled)


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_tables_and_errors_cross_to_other_processes(orders, method):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert pool.submit(operator.getitem, orders, 3).result() == orders[3]
        with pytest.raises(boundlib.OutOfRangeError):
            pool.submit(operator.getitem, orders, 99).result()
        with pytest.raises(FileNotFoundError):
            pool.submit(boundlib.open, orders.library.path.with_name("absent")).result()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_reads_the_parents_snapshot(lib, orders, path):
    context = multiprocessing.get_context("fork")
    appended = context.Event()

    def child():
        assert appended.wait(60)
        assert ids(orders) == list(range(10)) and orders[-1]["id"] == 9
        with pytest.raises(boundlib.ReadOnlyError):
            orders.append([{"id": -1}])
        lib.close()

    process = context.Process(target=child)
    process.start()
    orders.append([{"id": 10}])
    with lib.transaction():
        appended.set()
        process.join(60)
        assert process.exitcode == 0
        with pytest.raises(boundlib.LockedError):
            boundlib.open(path, "a", timeout=0).remove("orders")
    assert ids(orders) == list(range(11))
