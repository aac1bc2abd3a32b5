"""Striping: what it gains on volumes that are each limited in speed."""

import json
import subprocess
from collections import defaultdict

from ..harness import Bench, Target
from ..harness.examples import example

SIMULATED = "SIMULATED volumes of 50 MB/s and 1 ms each, driven from one thread"


def _name(volumes: int, depth: int) -> str:
    return f"{volumes} x depth {depth}"


TARGETS = [
    Target(
        f"simulated-{work}",
        f"Simulated {work}, 8 volumes at depth 255: {gain}x {text}",
        subject=_name(8, 255),
        against=[rival],
        metric="MB/s",
        at_least=gain,
    )
    for work in ("read", "write")
    for gain, rival, text in ((7, _name(1, 255), "one volume"), (6.5, _name(8, 1), "depth 1"))
]


def run(bench: Bench) -> None:
    if not any(bench.wants(target.operation) for target in TARGETS):
        return
    rates: dict[str, dict[str, dict[str, float]]] = defaultdict(dict)
    for line in subprocess.check_output([example("boundlib-io", "striping")]).splitlines():
        point = json.loads(line)
        rates[point["work"]][_name(point["volumes"], point["depth"])] = {"MB/s": point["rate"]}
    for work, values in rates.items():
        bench.record(f"simulated-{work}", values, note=SIMULATED)
