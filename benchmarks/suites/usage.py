"""Usage accounting: how well calibration predicts, and a report of a million records."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from ..harness import MIB, Bench, Case, Metrics, Target, expect
from . import _usage_log

TARGETS = [
    Target(
        "predict",
        "Calibration predicts a transfer 4x its size within 25%",
        metric="error_percent",
        at_most=25,
    ),
    Target("report", "A million records are reported in seconds", at_most=10),
    Target("report", "A report's memory is bounded", metric="process_peak_bytes", at_most=100 * MIB),
]
PATHS = ("tls", "plain", "shared", "local")
COMMAND = [sys.executable, "-m", "boundlib"]
# A child's peak size starts from its parent's, so the report is run from a small parent.
WITH_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""


def _records(bench: Bench) -> int:
    return 20_000 if bench.quick else 1_000_000


def prepare(bench: Bench) -> Path:
    records = _records(bench)
    return bench.kept(f"usage-{records}.jsonl", lambda path: _usage_log.write(path, records))


def _calibrate(directory: Path, path: str, size_bytes: int, runs: int) -> dict[str, Any]:
    options = ["--dir", str(directory), "--paths", path, f"--size={size_bytes}", f"--runs={runs}"]
    command = [*COMMAND, "calibrate", "--json", *options]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    cost: dict[str, Any] = json.loads(output)["paths"][0]
    return cost


def _predict(bench: Bench, path: str) -> None:
    with bench.scratch() as directory:
        small = _calibrate(directory, path, bench.size_bytes, runs=1 if bench.quick else 3)
        large = _calibrate(directory, path, 4 * bench.size_bytes, runs=1)
    predicted, used = (cost["machine_cpu_ms_per_mb"] * large["bytes"] / 1e9 for cost in (small, large))
    figures = {
        "machine_cpu_ms_per_mb": small["machine_cpu_ms_per_mb"],
        "captured_percent": 100 * small["captured_share"],
        "predicted_cpu_seconds": predicted,
        "machine_cpu_seconds": used,
        "error_percent": 100 * abs(predicted - used) / max(used, 0.01),
    }
    bench.record("predict", {"boundlib": figures}, table=path, note=small["unreliable"] or "")


def _report(bench: Bench) -> None:
    log = prepare(bench)
    command = [sys.executable, "-c", WITH_PEAK, *COMMAND, "report", str(log), "--json"]

    def check(done: subprocess.CompletedProcess[bytes]) -> Metrics:
        total = json.loads(done.stdout)["chargeback"]["total"]
        expect(total["records"] == _records(bench), "every record to be counted")
        return Metrics(process_peak_bytes=int(done.stderr) * 1024)

    case = Case(lambda: subprocess.run(command, check=True, capture_output=True), check=check)
    bench.compare("report", {"boundlib": case}, size_bytes=log.stat().st_size)


def run(bench: Bench) -> None:
    if bench.wants("report"):
        _report(bench)
    for path in PATHS:
        if bench.wants("predict", path):
            _predict(bench, path)
