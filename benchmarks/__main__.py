"""Run benchmark suites, and merge their figures into one report."""

import argparse
import importlib
import pkgutil
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType

from . import suites
from .harness import GIB, MIB, Bench, Results
from .harness.report import verdict_table, write_report

SUITES = [m.name for m in pkgutil.iter_modules(suites.__path__) if not m.name.startswith("_")]
DEFAULT_DIR = Path(__file__).parent.parent / "target" / "bench"


def _size(text: str) -> int:
    match = re.fullmatch(r"([1-9]\d*)(MiB|GiB)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 64MiB or 1GiB")
    return int(match[1]) * (MIB if match[2] == "MiB" else GIB)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)")
    add("--quick", action="store_true", help="small inputs and few runs")
    add("--size", type=_size, help="size of each table (default: 1GiB, or 32MiB with --quick)")
    add("--dir", type=Path, default=DEFAULT_DIR, help="keeps inputs and results (target/bench)")
    add("--prepare", action="store_true", help="build the inputs and measure nothing")
    add("--rebuild", action="store_true", help="build the selected inputs again, though they are kept")
    add("--report", action="store_true", help="write the report again and measure nothing")
    add("--repeats", type=int, help="runs of each contender (default: 5, or 3 with --quick)")
    add("--budget", type=float, default=6, help="seconds after which one isn't repeated (6)")
    for name in ("tables", "operations", "contenders"):
        add(
            f"--{name}",
            type=lambda text: text.split(","),
            default=["*"],
            metavar="A,B",
            help=f"only these {name}; * is a wildcard",
        )
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite {', '.join(sorted(unknown))}; choose from {', '.join(SUITES)}")
    if arguments.repeats is not None and arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    return arguments


def _suite(name: str) -> ModuleType:
    return importlib.import_module(f"{suites.__name__}.{name}")


def _report(results: Results, fresh_from: int) -> None:
    measured = {name: _suite(name) for name in SUITES if results.measured(name)}
    targets = {name: getattr(suite, "TARGETS", []) for name, suite in measured.items()}
    write_report(results, targets)
    fresh = {(f.suite, f.operation, f.table) for f in results.figures[fresh_from:]}
    for name, suite in measured.items():
        verdicts = [
            verdict
            for target in targets[name]
            for verdict in target.judge(name, results)
            if (name, target.operation, verdict.table) in fresh
        ]
        if verdicts:
            print(f"## Targets: {name}\n\n{verdict_table(verdicts)}")
        if hasattr(suite, "plot") and any(name == each[0] for each in fresh):
            suite.plot(results)
    print(f"report: {results.directory / 'report.md'}")


def main() -> int:
    arguments = _arguments()
    size_bytes = arguments.size or (32 * MIB if arguments.quick else GIB)
    directory = arguments.dir.resolve() / f"{size_bytes // MIB}MiB"
    results = Results(directory / "results")
    if arguments.report:
        _report(results, 0)
        return 0

    earlier = len(results.figures)
    failed = []
    for name in arguments.suites or SUITES:
        bench = Bench(
            suite=name,
            dir=directory,
            size_bytes=size_bytes,
            quick=arguments.quick,
            repeats=arguments.repeats or (3 if arguments.quick else 5),
            budget_seconds=arguments.budget,
            tables=arguments.tables,
            operations=arguments.operations,
            contenders=arguments.contenders,
            results=results,
            rebuild=arguments.rebuild,
        )
        print(f"## {name}\n", flush=True)
        try:
            suite = _suite(name)
            if not arguments.prepare:
                suite.run(bench)
            elif hasattr(suite, "prepare"):
                suite.prepare(bench)
        except Exception:  # noqa: BLE001
            # The other suites' figures are still worth having.
            traceback.print_exc()
            failed.append(name)

    if len(results.figures) > earlier:
        _report(results, earlier)
    elif not arguments.prepare and not failed:
        print("error: nothing matches --tables, --operations and --contenders", file=sys.stderr)
        return 2
    if failed:
        print(f"error: failed suites: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
