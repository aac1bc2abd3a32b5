"""What the usage log says of a job that dies."""

import json
import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("job", "endings"),
    [
        ("lib = boundlib.open('a.blib', 'a')", ["library ok"]),
        ("lib = boundlib.open('a.blib', 'a'); raise KeyError('private')", ["library failed"]),
        ("with boundlib.open('a.blib', 'a'): raise KeyError('private')", ["library failed"]),
        ("boundlib.open('a.blib', 'a').close(); raise KeyError('private')", ["library ok", "job failed"]),
        ("raise KeyError('private')", []),
    ],
)
def test_an_uncaught_exception_is_recorded_once(tmp_path, job, endings):
    log = tmp_path / "usage.jsonl"
    log.touch()
    environment = {**os.environ, "BOUNDLIB_USAGE_LOG": str(log)}
    command = [sys.executable, "-c", f"import boundlib\n{job}"]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert run.returncode == ("raise" in job), run.stderr
    records = [json.loads(line) for line in log.read_text().splitlines()]
    assert [f"{record['kind']} {record['outcome']}" for record in records] == endings
    assert all("KeyError" in record["error"] for record in records if record["outcome"] == "failed")
    assert "private" not in log.read_text()
