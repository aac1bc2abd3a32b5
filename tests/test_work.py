import contextlib
import gc
import json
import multiprocessing
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import boundlib

MIB = 1 << 20
KEPT_BYTES = 32 * MIB
"""The freed memory that a process keeps for good."""

pytestmark = pytest.mark.filterwarnings("ignore:WORK")


def numbers(mebibytes, start=0):
    return pa.table({"n": np.arange(start, start + mebibytes * MIB // 8)})


def resident_bytes(pid):
    """Without the pages of mapped files, such as the extension's code."""
    resident, shared = map(int, Path(f"/proc/{pid}/statm").read_text().split()[1:3])
    return (resident - shared) * os.sysconf("SC_PAGESIZE")


def thread_names(pid):
    names = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            names.append((task / "comm").read_text().strip())
    return names


def spill_files(directory, pid="self"):
    found = []
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        # Another thread may close a file between the listing and the look.
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(descriptor).startswith(f"{os.path.realpath(directory)}/"):
                found.append(descriptor)
    return found


def script(text, *arguments):
    return [sys.executable, "-c", textwrap.dedent(text), *map(str, arguments)]


@pytest.mark.parametrize("memory", [None, 0, "2MiB"])
def test_it_is_a_library_at_any_budget(memory, tmp_path):
    with boundlib.work(memory, tmp_path) as work:
        work["step"] = numbers(6)
        work["step"] = work["step"].lazy().filter(pl.col("n") % 2 == 1)
        step = work["step"]
        with pytest.raises(ZeroDivisionError), work.transaction():
            step.delete([0])
            raise ZeroDivisionError
        step.update([1], {"n": -3})
        step.append([{"n": 0}])
        work.write_blob("note", b"text")
        assert step.take([0, 1, 2, -1])["n"].to_pylist() == [1, -3, 5, 0]
        assert (list(work), work.read_blob("note"), work.path) == (["note", "step"], b"text", None)
        assert (work.stats()["spill_written_bytes"] > 0) == (memory is not None)
    assert spill_files(tmp_path) == []


def test_a_table_passes_through_a_small_budget_and_several_directories(tmp_path):
    directories = [tmp_path / "a", tmp_path / "b"]
    for directory in directories:
        directory.mkdir()
    table = numbers(40)
    with boundlib.work("8MiB", directories) as work:
        work["big"] = table
        for _ in range(3):
            before = work.stats()
            assert work["big"].to_arrow().equals(table)
            after = work.stats()
            # A scan reads what has spilled once, and loses none of the part that is in memory.
            assert (
                32 * MIB <= after["spill_read_bytes"] - before["spill_read_bytes"] <= before["spilled_bytes"]
            )
            assert after["spilled_bytes"] <= before["spilled_bytes"]
        stats = work.stats()
        assert stats["peak_resident_bytes"] == stats["budget_bytes"] == 8 * MIB
        assert 40 * MIB <= stats["size_bytes"] <= stats["peak_size_bytes"] < 42 * MIB
        # Nothing is written twice.
        assert 32 * MIB <= stats["spilled_bytes"] <= stats["spill_written_bytes"] <= stats["written_bytes"]
        assert stats["spill_wait_seconds"] > 0
        for directory in directories:
            assert spill_files(directory)[0].stat().st_size > 10 * MIB
            assert list(directory.iterdir()) == []


def test_deleting_a_member_gives_back_memory_and_disk(tmp_path):
    command = script(
        """
        import sys, boundlib, numpy, pyarrow
        table = pyarrow.table({"n": numpy.arange(12 << 20)})
        with boundlib.work("80MiB", sys.argv[1]) as work:
            work["small"] = table.slice(0, 10)
            print(flush=True), input()
            work["big"] = table
            print(work.stats()["resident_bytes"], flush=True), input()
            del work["big"]
            print(work.stats()["resident_bytes"], flush=True), input()
        """,
        tmp_path,
    )
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:

        def step():
            print(file=job.stdin, flush=True)
            return int(job.stdout.readline())

        job.stdout.readline()
        at_first = resident_bytes(job.pid)
        assert step() == 80 * MIB <= resident_bytes(job.pid) - at_first + 2 * MIB
        assert step() <= 4 * MIB
        # Both are given back by background threads. The test's timeout ends the wait if they never are.
        spill = spill_files(tmp_path, job.pid)[0]
        while spill.stat().st_blocks * 512 > MIB or "boundlib-sweep" in thread_names(job.pid):
            time.sleep(0.02)
        assert resident_bytes(job.pid) - at_first <= KEPT_BYTES + 8 * MIB
        print(file=job.stdin, flush=True)


def test_nothing_remains_after_a_kill(tmp_path):
    command = script(
        """
        import sys, boundlib
        work = boundlib.work(0, sys.argv[1])
        work.write_blob("data", bytes(1 << 20))
        print(flush=True)
        input()
        """,
        tmp_path,
    )
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        files = [each.stat() for each in spill_files(tmp_path, job.pid)]
        job.kill()
    assert files
    assert all(file.st_nlink == 0 and file.st_size >= MIB for file in files)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("memory", [0, 4 * MIB])
def test_a_full_spill_disk_is_a_clear_error_and_loses_nothing(memory, tmp_path):
    command = script(
        """
        import os, resource, sys, boundlib
        resource.setrlimit(resource.RLIMIT_FSIZE, (12 << 20, 12 << 20))
        work, kept = boundlib.work(int(sys.argv[2]), sys.argv[1]), os.urandom(8 << 20)
        work.write_blob("first", kept)
        try:
            work.write_blob("second", bytes(32 << 20))
        except OSError as error:
            print(error)
        assert list(work) == ["first"] and work.read_blob("first") == kept
        del work["first"]
        work.write_blob("third", kept)
        assert work.read_blob("third") == kept
        """,
        tmp_path,
        memory,
    )
    message = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert f"the spill disk ({tmp_path}) is full; earlier members are still readable" in message


def test_members_are_copied_out_and_in(lib, tmp_path):
    with boundlib.work("2MiB", tmp_path) as work:
        work.write("step", numbers(5), compression="lz4", label="Kept")
        lib["kept"] = work["step"]
        work["again"] = lib["kept"]
        assert work["again"].to_arrow().equals(numbers(5))
    assert lib["kept"].info()["compression"] == "lz4"
    assert lib["kept"].to_arrow().equals(numbers(5))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_workers_read_while_the_parent_goes_on(tmp_path):
    context = multiprocessing.get_context("fork")
    replaced = context.Event()

    def worker():
        replaced.wait()
        assert work["step"].to_arrow().equals(numbers(12))
        with pytest.raises(boundlib.ReadOnlyError):
            del work["step"]
        work.close()

    with boundlib.work("4MiB", tmp_path) as work:
        work["step"] = numbers(12)
        workers = [context.Process(target=worker, daemon=True) for _ in range(2)]
        for each in workers:
            each.start()
        del work["step"]
        time.sleep(0.6)  # Long enough for the freed space to be given back, were that allowed.
        work["step"] = numbers(12, start=7)
        replaced.set()
        for each in workers:
            each.join()
        assert [each.exitcode for each in workers] == [0, 0]
        assert work["step"].to_arrow().equals(numbers(12, start=7))


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs /dev/shm")
def test_a_spill_directory_in_memory_is_warned_of():
    with pytest.warns(RuntimeWarning, match="/dev/shm is itself in memory") as warned:
        boundlib.work(dir="/dev/shm").close()
    assert [warning.filename for warning in warned] == [__file__]


def test_options_come_from_the_environment_and_are_checked(tmp_path, monkeypatch):
    monkeypatch.setenv("BOUNDLIB_WORK_MEMORY", "6MiB")
    monkeypatch.setenv("BOUNDLIB_WORK_DIR", f"{tmp_path}:{tmp_path}")
    stats = boundlib.work().stats()
    assert (stats["budget_bytes"], stats["directories"]) == (6 * MIB, [str(tmp_path)] * 2)
    with pytest.raises(FileNotFoundError, match="no spill file can be made in"):
        boundlib.work(dir=tmp_path / "missing")
    for memory in ("lots", -1):
        with pytest.raises(boundlib.InvalidError):
            boundlib.work(memory)


@pytest.mark.parametrize(
    "where", [pl.col("n") > 5, pc.field("n") > 5, "n > 5"], ids=["polars", "arrow", "sql"]
)
def test_a_filter_holds_no_space_once_it_is_done(where, tmp_path):
    gc.disable()
    try:
        with boundlib.work(0, tmp_path) as work:
            assert work.write("t", {"n": range(1000)}).count(where=where) == 994
        assert spill_files(tmp_path) == []
    finally:
        gc.enable()


def test_libraries_and_work_leave_usage_records_only_when_asked(tmp_path, monkeypatch):
    log = tmp_path / "usage.jsonl"
    monkeypatch.setenv("BOUNDLIB_USAGE_LOG", str(log))
    with boundlib.work("4MiB", tmp_path) as work, boundlib.open(tmp_path / "a.blib", "a") as lib:
        work["step"] = numbers(10)
        lib.write("kept", work["step"], compression="none")
    lib.close()
    monkeypatch.setenv("BOUNDLIB_USAGE_LOG", str(tmp_path / "missing" / "usage.jsonl"))
    boundlib.work().close()
    monkeypatch.delenv("BOUNDLIB_USAGE_LOG")
    boundlib.work().close()

    library, temporary = map(json.loads, log.read_text().splitlines())
    assert (library["kind"], library["name"], library["outcome"]) == ("library", str(lib.path), "ok")
    assert (
        10 * MIB <= library["bytes_in"] == sum(library["io"]["bytes_by_path"].values()) - library["bytes_out"]
    )
    assert (temporary["kind"], temporary["work"]["budget_bytes"]) == ("work", 4 * MIB)
    assert 10 * MIB <= temporary["work"]["peak_bytes"] < 11 * MIB
    assert temporary["work"]["spill_written_bytes"] == work.stats()["spill_written_bytes"] >= 6 * MIB
    assert library["cpu"]["seconds"] + temporary["cpu"]["seconds"] <= temporary["cpu"]["process_seconds"]
