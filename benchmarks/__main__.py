"""Run benchmark suites, merge their figures into one report, and publish it."""

import argparse
import re
import sys
import time
from pathlib import Path

from .harness import GIB, MIB, Bench, Results, environment, size_on_disk
from .harness.report import verdict_table, write_report
from .harness.runner import run_apart
from .suites import SUITES, targets

ROOT = Path(__file__).parent.parent
FILTERS = ("tables", "operations", "contenders")


def _size(text: str) -> int:
    match = re.fullmatch(r"([1-9]\d*)(MiB|GiB)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 64MiB or 1GiB")
    return int(match[1]) * (MIB if match[2] == "MiB" else GIB)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all, in this order)")
    add("--quick", action="store_true", help="small inputs and one run")
    add("--size", type=_size, help="scales every input: lineitem's size (1GiB, or 32MiB with --quick)")
    add("--dir", type=Path, default=ROOT / "target" / "bench", help="keeps inputs and results (target/bench)")
    add("--prepare", action="store_true", help="build the peers' inputs and measure nothing")
    add("--rebuild", action="store_true", help="build the selected inputs again, though they are kept")
    add("--report", action="store_true", help="write the report again and measure nothing")
    add("--publish", action="store_true", help="write docs/benchmarks.md and the chart, and measure nothing")
    add("--repeats", type=int, help="runs of each contender (default: 3, or 1 with --quick)")
    add("--budget", type=float, default=10, help="seconds after which one isn't repeated (10)")
    for name in FILTERS:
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
    if arguments.publish and (arguments.quick or arguments.size not in (None, GIB)):
        parser.error("--publish takes the figures of the default size only")
    return arguments


def _report(results: Results, fresh_from: int) -> None:
    """Writes the report, and prints the targets that the figures from `fresh_from` on bear on."""
    measured = {name: targets(name) for name in SUITES if results.measured(name)}
    write_report(results, measured)
    fresh = {(f.suite, f.operation, f.table) for f in results.figures[fresh_from:]}
    for name, suite_targets in measured.items():
        verdicts = [
            verdict
            for target in suite_targets
            for verdict in target.judge(name, results)
            if (name, target.operation, verdict.table) in fresh
        ]
        if verdicts:
            print(f"## Targets: {name}\n\n{verdict_table(verdicts)}")
    print(f"report: {results.directory / 'report.md'}")


def _measure(arguments: argparse.Namespace, directory: Path, size_bytes: int, results: Results) -> int:
    is_whole = not arguments.suites and all(getattr(arguments, name) == ["*"] for name in FILTERS)
    if not arguments.prepare:
        results.begin(environment.describe(directory), afresh=is_whole)
    earlier = len(results.figures)
    failed, seconds = [], {}
    for name in arguments.suites or SUITES:
        bench = Bench(
            suite=name,
            dir=directory,
            size_bytes=size_bytes,
            quick=arguments.quick,
            repeats=arguments.repeats or (1 if arguments.quick else 3),
            budget_seconds=arguments.budget,
            tables=arguments.tables,
            operations=arguments.operations,
            contenders=arguments.contenders,
            results=results,
            rebuild=arguments.rebuild,
        )
        print(f"## {name}\n", flush=True)
        start = time.monotonic()
        if not run_apart(bench, f"{__package__}.suites.{name}", "prepare" if arguments.prepare else "run"):
            failed.append(name)
        seconds[name] = time.monotonic() - start
        print(
            f"{name} took {seconds[name]:.0f} s, and all so far {sum(seconds.values()):.0f} s\n", flush=True
        )

    results = Results(results.directory)
    if len(results.figures) > earlier:
        _report(results, earlier)
    elif not arguments.prepare and not failed:
        print("error: nothing matches --tables, --operations and --contenders", file=sys.stderr)
        return 2
    print("seconds:", ", ".join(f"{name} {each:.0f}" for name, each in seconds.items()))
    print(f"{directory} keeps {size_on_disk(directory) / GIB:.1f} GiB")
    if failed:
        print(f"error: something failed in: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


def main() -> int:
    arguments = _arguments()
    size_bytes = arguments.size or (32 * MIB if arguments.quick else GIB)
    directory = arguments.dir.resolve() / f"{size_bytes // MIB}MiB"
    results = Results(directory / "results")
    if (arguments.report or arguments.publish) and not results.figures:
        print(f"error: {results.directory} has no figures: run the suites first", file=sys.stderr)
        return 2
    if arguments.publish:
        from .page import publish

        gaps = publish(results, ROOT / "docs")
        for gap in gaps:
            print(f"error: the page lacks {gap}", file=sys.stderr)
        return 1 if gaps else 0
    if arguments.report:
        _report(results, 0)
        return 0
    return _measure(arguments, directory, size_bytes, results)


if __name__ == "__main__":
    sys.exit(main())
