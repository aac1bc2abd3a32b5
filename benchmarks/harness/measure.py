"""Timing contenders in turn."""

import gc
import resource
import signal
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Samples = dict[str, list[float]]

RUN_LIMIT_SECONDS = 120
"""For one run of one contender, with its set-up and check."""


class WrongResultError(Exception):
    """A contender's answer was wrong, so its time means nothing."""


def expect(condition: object, what: str) -> None:
    """Fail the figure unless `condition` holds. `what` says what should have been true."""
    if not condition:
        raise WrongResultError(f"expected {what}")


class Metrics(dict[str, float]):
    """Figures that a case took itself. They add to the harness's own, or replace them."""


@dataclass
class Case:
    """One contender's way to do an operation. Only `run` is timed."""

    run: Callable[[], Any]
    before: Callable[[], object] | None = None
    """Called before each run."""
    check: Callable[[Any], object] | None = None
    """Called with each run's result. It raises if that is wrong, and may return `Metrics`."""
    close: Callable[[], object] | None = None
    """Called once at the end, after a failure too."""
    count: int = 1
    """How many times one run does the operation, where that differs between contenders."""


def memory_bytes(field: str) -> int:
    """This process's `VmRSS` (resident now) or `VmHWM` (resident at most)."""
    status = Path("/proc/self/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) * 1024


def cpu_seconds() -> float:
    """CPU time of all this process's threads, and of the children it has waited for."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _sample(case: Case) -> dict[str, float]:
    if case.before:
        case.before()
    # Resets VmHWM to the present size.
    Path("/proc/self/clear_refs").write_text("5")
    resident = memory_bytes("VmRSS")
    gc.disable()
    try:
        cpu_start, start = cpu_seconds(), time.perf_counter()
        result = case.run()
        seconds, cpu = time.perf_counter() - start, cpu_seconds() - cpu_start
    finally:
        gc.enable()
    peak = max(0, memory_bytes("VmHWM") - resident)
    sample = {"seconds": seconds, "cpu_seconds": cpu, "peak_bytes": peak}
    for reported in (result, case.check(result) if case.check else None):
        if isinstance(reported, Metrics):
            sample.update(reported)
    return sample


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise TimeoutError(f"no result within {seconds:g} s")

    handler = signal.signal(signal.SIGALRM, expire)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, *timer)


def interleave(
    cases: Mapping[str, Case | Callable[[], Case]],
    *,
    repeats: int,
    warmups: int,
    budget_seconds: float,
    limit_seconds: float = RUN_LIMIT_SECONDS,
) -> tuple[dict[str, Samples], dict[str, str]]:
    """Run the cases in rounds, so that a drift in the machine's speed falls on all alike.

    A case sits out the remaining rounds once its timed runs have used up the budget. One that fails
    loses all its samples, and the others go on. Returns the samples, and the cause of each failure.
    """
    samples: dict[str, Samples] = {name: {} for name in cases}
    peaks = dict.fromkeys(cases, 0.0)
    failures: dict[str, str] = {}
    ready: dict[str, Case] = {}

    @contextmanager
    def blame(name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            failures.setdefault(name, f"{type(error).__name__}: {error}")

    def close(name: str) -> None:
        with blame(name):
            if closing := ready[name].close:
                closing()

    names = list(cases)
    with ExitStack() as stack:
        for name, case in cases.items():
            with blame(name):
                ready[name] = case if isinstance(case, Case) else case()
                stack.callback(close, name)
        for turn in range(-warmups, repeats):
            first = turn % len(names)
            for name in names[first:] + names[:first]:
                if name in failures or (turn > 0 and sum(samples[name]["seconds"]) >= budget_seconds):
                    continue
                with blame(name), _time_limit(limit_seconds):
                    sample = _sample(ready[name])
                    # Allocators keep what the first run took, so later runs understate the peak.
                    peaks[name] = max(peaks[name], sample.pop("peak_bytes"))
                    if turn >= 0:
                        for metric, value in sample.items():
                            samples[name].setdefault(metric, []).append(value)
    for name, case in ready.items():
        for metric in samples[name].keys() & {"seconds", "cpu_seconds"}:
            samples[name][metric] = [each / case.count for each in samples[name][metric]]
    kept = [name for name in names if name not in failures]
    return {name: {**samples[name], "peak_bytes": [peaks[name]]} for name in kept}, failures
