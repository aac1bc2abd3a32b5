"""Each suite in a process of its own, so that a crash, a hang or a swollen heap ends with it."""

import signal
import sys
from importlib import import_module
from multiprocessing import get_context

from .bench import Bench
from .files import GIB, remove
from .results import Results

LIMIT_SECONDS = 600
"""For a suite at the default size: over twice what the longest takes on two cores."""
CLEAN_UP_SECONDS = 15


def _run(bench: Bench, module: str, function: str) -> None:
    # Unwinding stops the suite's servers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    bench.results = Results(bench.results.directory)
    if work := getattr(import_module(module), function, None):
        work(bench)
    sys.exit(1 if bench.has_failed else 0)


def run_apart(bench: Bench, module: str, function: str) -> bool:
    """Whether all of it succeeded. What it measured is in the results' file either way."""
    process = get_context("spawn").Process(target=_run, args=(bench, module, function))
    process.start()
    limit_seconds = LIMIT_SECONDS * max(1, bench.size_bytes / GIB) * max(1, bench.repeats / 3)
    process.join(limit_seconds)
    if process.is_alive():
        print(f"error: {bench.suite} was stopped after {limit_seconds:.0f} s", file=sys.stderr)
        process.terminate()
        process.join(CLEAN_UP_SECONDS)
        process.kill()
        process.join()
    remove(bench.scratch_path)
    return process.exitcode == 0
