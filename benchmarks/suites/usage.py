"""Usage accounting: a report of a million records."""

import json
import subprocess
import sys
from pathlib import Path

from ..harness import MIB, Bench, Case, Metrics, Target, expect
from . import _usage_log

TARGETS = [
    Target("report", "A million records are reported in seconds", at_most=10),
    Target("report", "A report's memory is bounded", metric="process_peak_bytes", at_most=100 * MIB),
]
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


def run(bench: Bench) -> None:
    if not bench.wants("report"):
        return
    log = prepare(bench)
    command = [sys.executable, "-c", WITH_PEAK, *COMMAND, "report", str(log), "--json"]

    def check(done: subprocess.CompletedProcess[bytes]) -> Metrics:
        total = json.loads(done.stdout)["chargeback"]["total"]
        expect(total["records"] == _records(bench), "every record to be counted")
        return Metrics(process_peak_bytes=int(done.stderr) * 1024)

    case = Case(lambda: subprocess.run(command, check=True, capture_output=True), check=check)
    bench.compare("report", {"boundlib": case}, size_bytes=log.stat().st_size)
