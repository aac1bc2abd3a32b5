import asyncio
import contextlib
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pyarrow.compute as pc
import pytest

import boundlib
from support import ids


@pytest.fixture
def lib(path):
    with boundlib.open(path, "a", timeout=5) as library:
        library["t"] = {"id": [0]}
        yield library


def stored(lib):
    with boundlib.open(lib.path) as reader:
        return ids(reader["t"])


def add(lib, n):
    lib["t"].append([{"id": n}])


def elsewhere(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


@pytest.mark.parametrize("second_has_block", [True, False])
def test_a_task_does_not_join_the_transaction_of_another(lib, second_has_block):
    async def first(begun, tried):
        with pytest.raises(ZeroDivisionError), lib.transaction():
            add(lib, 1)
            begun.set()
            await tried.wait()
            raise ZeroDivisionError

    async def second(begun, tried):
        await begun.wait()
        assert ids(lib["t"]) == [0]
        block = lib.transaction() if second_has_block else contextlib.nullcontext()
        with pytest.raises(boundlib.LockedError, match="another task"), block:
            add(lib, 2)
        tried.set()

    async def both():
        events = asyncio.Event(), asyncio.Event()
        await asyncio.wait_for(asyncio.gather(first(*events), second(*events)), 20)

    asyncio.run(both())
    add(lib, 3)
    assert stored(lib) == [0, 3]


def test_tasks_started_in_a_block_read_it_and_change_it_through_tx(lib):
    async def awaited():
        add(lib, 1)

    async def child(tx, n):
        assert 1 in ids(lib["t"])
        with pytest.raises(boundlib.LockedError):
            add(lib, -1)
        add(tx, n)

    async def parent():
        with lib.transaction() as tx:
            await awaited()
            await asyncio.gather(child(tx, 2), child(tx, 3))
            await asyncio.to_thread(add, tx, 4)
            assert stored(lib) == [0]

    asyncio.run(parent())
    assert stored(lib) == [0, 1, 2, 3, 4]


def job(lib, n):
    with lib.transaction():
        add(lib, n)
        yield
        add(lib, n + 1)


def test_a_suspended_generator_keeps_its_transaction_to_itself(lib):
    first = job(lib, 1)
    next(first)
    assert ids(lib["t"]) == [0]
    for outsider in (lambda: next(job(lib, 10)), lambda: add(lib, 20)):
        with pytest.raises(boundlib.LockedError):
            outsider()
    del first
    add(lib, 30)
    assert stored(lib) == [0, 30]


def test_a_block_can_be_left_on_another_thread(lib):
    running = job(lib, 1)
    next(running)
    elsewhere(list, running)
    add(lib, 3)
    assert stored(lib) == [0, 1, 2, 3]


def test_helpers_open_a_block_for_their_users(lib):
    @contextlib.contextmanager
    def atomic():
        with lib.transaction():
            yield

    @contextlib.asynccontextmanager
    async def atomic_async():
        with lib.transaction():
            yield

    async def task():
        async with atomic_async():
            add(lib, 3)
            assert stored(lib) == [0, 1, 2]

    with contextlib.ExitStack() as stack:
        stack.enter_context(atomic())
        add(lib, 1)
        stack.enter_context(lib.transaction())
        add(lib, 2)
        assert stored(lib) == [0]
    asyncio.run(task())
    assert stored(lib) == [0, 1, 2, 3]


@pytest.mark.parametrize("fails", [False, True])
def test_a_pool_shares_a_transaction_through_tx(lib, fails):
    def work(table, n):
        table.append([{"id": n}, {"id": -n}])
        # It has a savepoint of its own.
        table.delete(pc.field("id") == -n)

    with contextlib.suppress(ZeroDivisionError), lib.transaction() as tx, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [tx["t"]] * 20, range(1, 21)))
        assert len(lib["t"]) == 21 and elsewhere(len, lib["t"]) == 1
        if fails:
            raise ZeroDivisionError
    assert sorted(stored(lib)) == list(range(1 if fails else 21))


def test_an_ended_transaction_reads_as_the_library_and_refuses_changes(lib):
    with lib.transaction() as tx:
        table = tx["t"]
    add(lib, 1)
    assert ids(table) == [0, 1] and isinstance(tx, boundlib.Library)
    with pytest.raises(boundlib.ClosedError, match="has ended"):
        table.append([{"id": 2}])


def test_a_write_behind_a_transaction_honours_the_timeout(path):
    with boundlib.open(path, "a", timeout=0.2) as lib:
        lib["t"] = {"id": [0]}
        with lib.transaction():
            add(lib, 1)
            began = time.monotonic()
            with pytest.raises(boundlib.LockedError, match="as tx"):
                elsewhere(add, lib, 2)
            assert 0.2 <= time.monotonic() - began < 9
        orphan = lib.transaction()
        thread = threading.Thread(target=lambda block: add(block.__enter__(), 3), args=[orphan])
        thread.start()
        thread.join()
        with pytest.raises(boundlib.LockedError):
            add(lib, 4)
        del orphan
        add(lib, 5)
        assert stored(lib) == [0, 1, 5]


def test_closing_inside_a_block_rolls_it_back_and_says_so(lib):
    with pytest.raises(boundlib.ClosedError), lib.transaction():
        add(lib, 1)
        lib.close()
    assert stored(lib) == [0]


def test_an_engine_sees_what_the_thread_that_queries_sees(lib):
    def counts(db):
        return {db.sql("select count(id) from t").fetchall()[0][0] for _ in range(40)}

    def connected(table):
        db = duckdb.connect(config={"threads": 4})
        db.register("t", table)
        return db

    inside, outside = connected(lib["t"]), elsewhere(lambda: connected(lib["t"]))
    with lib.transaction() as tx:
        add(lib, 1)
        assert counts(inside) == {2}
        assert elsewhere(counts, outside) == {1}
        assert elsewhere(counts, connected(tx["t"])) == {2}


def test_pickles_and_dask_refuse_a_table_with_uncommitted_changes(lib):
    lib["other"] = {"id": [7]}
    with lib.transaction():
        add(lib, 1)
        for send in (lambda: pickle.dumps(lib["t"]), lambda: pickle.dumps(lib), lib["t"].to_dask):
            with pytest.raises(boundlib.InvalidError, match="Commit first"):
                send()
        assert ids(pickle.loads(pickle.dumps(lib["other"]))) == [7]
        assert ids(lib.snapshot()["t"]) == [0]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_reads_the_transaction_and_cannot_change_it(lib):
    def child():
        assert ids(lib["t"]) == [0, 1]
        with pytest.raises(boundlib.ReadOnlyError):
            add(lib, 2)

    with lib.transaction():
        add(lib, 1)
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
    assert process.exitcode == 0 and stored(lib) == [0, 1]


def test_mode_w_keeps_the_old_members_until_a_commit_or_a_clean_close(lib, path):
    lib.close()
    with pytest.raises(FileNotFoundError), boundlib.open(path, "w") as new:
        assert list(new) == []
        new.import_file(path.with_name("absent.csv"))
    new = boundlib.open(path, "w")
    with pytest.raises(ZeroDivisionError), contextlib.closing(new), new.transaction():
        new["t"] = {"id": [1]}
        raise ZeroDivisionError
    boundlib.open(path, "w")
    assert stored(lib) == [0]

    with boundlib.open(path, "w") as new:
        new["u"] = {"id": [1]}
        assert list(new) == list(boundlib.open(path)) == ["u"]
    boundlib.open(path, "w").close()
    assert list(boundlib.open(path)) == []


def test_mode_w_keeps_the_old_members_of_a_job_that_fails_and_closes_at_exit(lib, path):
    code = "import atexit, boundlib, sys; atexit.register(boundlib.open(sys.argv[1], 'w').close); sys.exit(3)"
    assert subprocess.run([sys.executable, "-c", code, path], check=False).returncode == 3
    assert stored(lib) == [0]


def test_a_table_of_any_level_reads_the_innermost_and_so_does_its_engine(lib):
    def counts(table):
        db = duckdb.connect(config={"threads": 4})
        db.register("t", table)
        return {len(table), *(db.sql("select count(id) from t").fetchall()[0][0] for _ in range(10))}

    with lib.transaction() as earlier:
        pass
    with lib.transaction() as outer:
        with lib.transaction() as ended:
            add(lib, 1)
        with lib.transaction():
            add(lib, 2)
            assert [counts(level["t"]) for level in (lib, earlier, outer, ended)] == [{3}] * 4
            assert [elsewhere(counts, level["t"]) for level in (earlier, outer, ended)] == [{1}, {2}, {2}]


@pytest.mark.parametrize("is_users_helper", [True, False])
def test_ctrl_c_as_a_block_begins_leaves_it_closed(lib, path, is_users_helper):
    @contextlib.contextmanager
    def helper():
        with lib.transaction():
            yield

    def hold():
        with other.transaction():
            is_held.set()
            # Too short for the wait itself to look for signals.
            time.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    table, is_held = lib["t"], threading.Event()
    rows = table.where("id = 0")
    with boundlib.open(path, "a") as other, ThreadPoolExecutor(1) as pool:
        # The exception is kept, as it is in a handler or a notebook, and with it any suspended generator.
        with pytest.raises(KeyboardInterrupt) as interrupted:
            pool.submit(hold)
            is_held.wait()
            with helper() if is_users_helper else contextlib.nullcontext():
                table.update(rows, {"id": 7})
        add(lib, 1)
        assert interrupted.value and stored(lib) == [0, 1]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("commits", [True, False])
def test_a_forked_child_keeps_what_it_reads_of_a_transaction_that_has_ended(lib, commits):
    def child():
        assert len(lib["big"]) == len(values)
        steps.wait()
        steps.wait()
        assert np.array_equal(lib["big"]["id"], values)

    values, context = np.frombuffer(os.urandom(1 << 21), np.int64), multiprocessing.get_context("fork")
    steps, process = context.Barrier(2, timeout=60), context.Process(target=child)
    with contextlib.suppress(ZeroDivisionError), lib.transaction():
        lib["big"] = {"id": values}
        process.start()
        steps.wait()
        if not commits:
            raise ZeroDivisionError
    for n in range(1, 5):
        lib["big"] = {"id": values + n}
    steps.wait()
    process.join()
    assert process.exitcode == 0 and lib.verify()["ok"]
