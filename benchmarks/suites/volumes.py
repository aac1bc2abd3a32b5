"""Striping: what it gains on volumes that are each limited in speed, and what it costs on one disk."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path

import numpy as np

import boundlib

from .. import data
from ..harness import Bench, Case, Results, Target, evict, expect, remove

SIMULATED = "SIMULATED volumes of 50 MB/s and 1 ms each, driven from one thread"
VOLUMES = (1, 2, 4, 8)
DEPTHS = (1, 2, 10, 100, 255)
WORKS = {"read": "sequential read", "write": "sequential write", "random": "random 4 KiB read"}
SETS = {"1 volume": 1, "4 volumes": 4}
TAKEN_ROWS = 10_000


def _name(volumes: int, depth: int) -> str:
    return f"{volumes} x depth {depth}"


TARGETS = [
    *(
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
    ),
    *(
        Target(
            operation,
            f"One disk, {operation}: 4 volumes cost at most 10%",
            subject="4 volumes",
            against=["1 volume"],
            at_most=1.1,
        )
        for operation in ("write", "scan-cold", "take-cold")
    ),
]


def _simulate(bench: Bench) -> None:
    if not any(bench.wants(f"simulated-{work}") for work in WORKS):
        return
    command = ["cargo", "run", "-q", "--release", "-p", "boundlib-io", "--example", "striping"]
    rates: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(1 if bench.quick else min(bench.repeats, 3)):
        for line in subprocess.check_output(command, cwd=Path(__file__).parent).splitlines():
            point = json.loads(line)
            rates[point["work"]][_name(point["volumes"], point["depth"])].append(point["rate"])
    for work, cells in rates.items():
        values = {name: {"MB/s": samples} for name, samples in cells.items()}
        bench.record(f"simulated-{work}", values, note=SIMULATED)


def _on_one_disk(bench: Bench, scratch: Path) -> None:
    table = data.dataset("tall", bench.size_bytes).table()
    rows = np.random.default_rng(0).integers(0, len(table), TAKEN_ROWS)
    taken = table.take(rows)

    def write(name: str) -> None:
        directory = scratch / name
        directory.mkdir()
        with boundlib.open(directory / "t", "x", volumes=[directory] * (SETS[name] - 1)) as library:
            library["t"] = table

    def scan(name: str) -> int:
        with boundlib.open(scratch / name / "t") as library:
            return sum(len(batch) for batch in library["t"].scan())

    def take(name: str) -> object:
        with boundlib.open(scratch / name / "t") as library:
            return library["t"].take(rows)

    def cases(name: str) -> dict[str, Case]:
        return {
            "write": Case(lambda: write(name), before=lambda: remove(scratch / name)),
            "scan-cold": Case(
                lambda: scan(name),
                before=lambda: evict(scratch / name),
                check=lambda count: expect(count == len(table), "every row"),
            ),
            "take-cold": Case(
                lambda: take(name),
                before=lambda: evict(scratch / name),
                check=lambda found: expect(found.equals(taken), "the rows asked for"),
            ),
        }

    for operation in ("write", "scan-cold", "take-cold"):
        size_bytes = None if operation == "take-cold" else table.nbytes
        chosen = {name: cases(name)[operation] for name in SETS}
        bench.compare(operation, chosen, table="tall", size_bytes=size_bytes, warmups=1)
        for name in SETS:
            if not (scratch / name).exists():
                write(name)


def run(bench: Bench) -> None:
    _simulate(bench)
    if any(bench.wants(operation, "tall") for operation in ("write", "scan-cold", "take-cold")):
        with bench.scratch() as scratch:
            _on_one_disk(bench, scratch)


def plot(results: Results) -> None:
    from matplotlib.figure import Figure

    chart = Figure(figsize=(10, 3.4), layout="constrained")
    chart.suptitle(SIMULATED)
    panels = chart.subplots(1, len(WORKS), sharey=True)
    for panel, (work, title) in zip(panels, WORKS.items(), strict=True):
        figures = results.latest("volumes", f"simulated-{work}", "")
        if not figures:
            return
        for volumes in VOLUMES:
            names = [_name(volumes, depth) for depth in DEPTHS]
            rates = [figures[name].median(name, "MB/s") for name in names]
            panel.plot(DEPTHS, rates, marker="o", label=str(volumes))
        panel.set(title=title, xlabel="queue depth", xscale="log", ylim=(0, 420))
        panel.set_xticks(DEPTHS, [str(depth) for depth in DEPTHS])
    panels[0].set_ylabel("MB/s")
    panels[0].legend(title="volumes")
    chart.savefig(results.directory / "volumes.png", dpi=100)
