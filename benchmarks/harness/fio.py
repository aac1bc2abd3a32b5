"""The bare device, as fio measures it. Times are fio's own, without its start-up."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from .files import MIB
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


def fill(path: Path, size_bytes: int) -> None:
    """Write a file for fio to overwrite."""
    chunk = os.urandom(MIB)
    with path.open("wb") as file:
        for _ in range(-(-size_bytes // MIB)):
            file.write(chunk)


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


def read_and_rewrite(source: Path, target: Path, count: int, page_bytes: int) -> Case:
    """Read `count` pages at random through a deep queue, then write as many in a row and flush them."""
    size_bytes = count * page_bytes

    def run() -> Metrics:
        queued = {"ioengine": "io_uring", "direct": 1, "io_size": size_bytes}
        read = _fio(source, **queued, rw="randread", iodepth=255, bs=page_bytes, size=source.stat().st_size)
        written = _fio(target, **queued, rw="write", iodepth=16, bs=MIB, size=size_bytes + MIB, end_fsync=1)
        return Metrics({name: read[name] + written[name] for name in read})

    fill(target, size_bytes + MIB)
    return Case(run)
