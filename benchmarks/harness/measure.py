"""Timing contenders in turn."""

import gc
import resource
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Samples = dict[str, list[float]]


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


def interleave(
    cases: Mapping[str, Case], *, repeats: int, warmups: int, budget_seconds: float
) -> dict[str, Samples]:
    """Run the cases in rounds, so that a drift in the machine's speed falls on all alike.

    A case sits out the remaining rounds once its timed runs have used up the budget.
    """
    samples: dict[str, Samples] = {name: {} for name in cases}
    peaks = dict.fromkeys(cases, 0.0)
    names = list(cases)
    with ExitStack() as stack:
        for case in cases.values():
            if case.close:
                stack.callback(case.close)
        for turn in range(-warmups, repeats):
            first = turn % len(names)
            for name in names[first:] + names[:first]:
                if turn > 0 and sum(samples[name]["seconds"]) >= budget_seconds:
                    continue
                try:
                    sample = _sample(cases[name])
                except WrongResultError as error:
                    raise WrongResultError(f"{name}: {error}") from error
                # Allocators keep what the first run took, so later runs understate the peak.
                peaks[name] = max(peaks[name], sample.pop("peak_bytes"))
                if turn >= 0:
                    for metric, value in sample.items():
                        samples[name].setdefault(metric, []).append(value)
    return {name: {**samples[name], "peak_bytes": [peaks[name]]} for name in names}
