"""The bare device, as fio measures it. Times are fio's own, without its start-up."""

import json
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from .files import MIB, evict, remove
from .measure import Case, Metrics, expect


def _fio(path: Path, **options: object) -> Metrics:
    if not shutil.which("fio"):
        raise FileNotFoundError("fio is not installed: install it, or leave it out of --contenders")
    command = ["fio", "--name=bench", "--output-format=json", f"--filename={path.name}"]
    command += [f"--{name}={value}" for name, value in options.items()]
    done = subprocess.run(command, cwd=path.parent, check=True, capture_output=True, text=True)
    job = json.loads(done.stdout[done.stdout.index("{") :])["jobs"][0]
    moved = job["read"]["io_bytes"] + job["write"]["io_bytes"]
    expect(moved >= int(str(options.get("io_size", options["size"]))), "fio to move every byte")
    seconds = max(job["read"]["runtime"], job["write"]["runtime"], 1) / 1e3
    return Metrics(seconds=seconds, cpu_seconds=seconds * (job["usr_cpu"] + job["sys_cpu"]) / 100)


@cache
def _engine() -> str:
    """io_uring, unless this machine forbids it."""
    probe = ["fio", "--name=probe", "--ioengine=io_uring", "--filename=/dev/zero", "--size=4k"]
    if shutil.which("fio") and subprocess.run(probe, check=False, capture_output=True).returncode:
        return "libaio"
    return "io_uring"


def _queued(path: Path, **options: object) -> Metrics:
    return _fio(path, ioengine=_engine(), direct=1, **options)


def fill(path: Path, size_bytes: int) -> None:
    """Write a file for the reading cases."""
    chunk = os.urandom(MIB)
    with path.open("wb") as file:
        for _ in range(-(-size_bytes // MIB)):
            file.write(chunk)


def _read(path: Path, **options: object) -> Case:
    """fio would drop the file from the kernel's cache itself, but on its own clock."""
    return Case(lambda: _queued(path, invalidate=0, **options), before=lambda: evict(path))


def sequential_read(path: Path, size_bytes: int) -> Case:
    return _read(path, rw="read", bs=MIB, iodepth=16, size=size_bytes)


def sequential_write(path: Path, size_bytes: int) -> Case:
    """To a new file, flushed at the end."""
    return Case(
        lambda: _queued(path, rw="write", bs=MIB, iodepth=16, size=size_bytes, end_fsync=1),
        before=lambda: remove(path),
        close=lambda: remove(path),
    )


def random_read(path: Path, count: int, block_bytes: int = 4096) -> Case:
    return _read(
        path,
        rw="randread",
        bs=block_bytes,
        iodepth=255,
        iodepth_batch_submit=32,
        iodepth_batch_complete_max=255,
        size=path.stat().st_size,
        io_size=count * block_bytes,
        norandommap=1,
        randrepeat=0,
    )


def write_and_flush(path: Path, count: int) -> Case:
    """Overwrite 4 KiB of a filled file and flush it, `count` times."""
    size_bytes = path.stat().st_size
    return Case(
        lambda: _fio(
            path,
            ioengine="psync",
            direct=1,
            rw="write",
            bs=4096,
            fdatasync=1,
            size=size_bytes,
            io_size=count * 4096,
        ),
        count=count,
    )
