"""Results as Markdown and JSON."""

import json
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from .measure import Samples
from .results import Results
from .targets import Target, Verdict
from .units import heading, show


def _markdown(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in ruled)


def _cell(samples: Samples, metric: str) -> str:
    return show(metric, statistics.median(samples[metric])) if metric in samples else ""


def _spread(samples: Samples) -> str:
    times = samples.get("seconds", [])
    if len(times) < 2:
        return "one run" if times else ""
    return f"{show('seconds', min(times))} to {show('seconds', max(times))}, {len(times)} runs"


def figure_table(title: str, note: str, contenders: Mapping[str, Samples]) -> str:
    metrics = list(dict.fromkeys(metric for each in contenders.values() for metric in each))
    rows = [["Contender", *map(heading, metrics)]]
    rows += [[name, *(_cell(each, m) for m in metrics)] for name, each in contenders.items()]
    if "seconds" in metrics:
        for row, spread in zip(rows, ["Spread", *map(_spread, contenders.values())], strict=True):
            row.insert(metrics.index("seconds") + 2, spread)
    return "\n\n".join(filter(None, [f"### {title}", note, _markdown(rows)]))


def verdict_table(verdicts: Sequence[Verdict]) -> str:
    rows = [[v.target, v.table, v.measured, v.outcome] for v in verdicts]
    return _markdown([["Target", "Table", "Measured", "Outcome"], *rows])


def _overview(suite: str, results: Results, table: str) -> str:
    """Median times on one table: a row for each contender, a column for each operation."""
    columns: dict[str, dict[str, str]] = {}
    for operation in (o for o, t in results.measured(suite) if t == table):
        latest = results.latest(suite, operation, table).items()
        if cells := {n: _cell(f.contenders[n], "seconds") for n, f in latest if f.has(n, "seconds")}:
            columns[operation] = cells
    if len(columns) < 2:
        return ""
    names = dict.fromkeys(name for cells in columns.values() for name in cells)
    rows = [[name, *(cells.get(name, "") for cells in columns.values())] for name in names]
    return f"### Median times {table}".strip() + "\n\n" + _markdown([["", *columns], *rows])


def write_report(results: Results, targets: Mapping[str, Sequence[Target]]) -> None:
    """Merge all runs into report.md and report.json."""
    sections = ["# Benchmark results\n"]
    document = {}
    for suite, suite_targets in targets.items():
        measured = results.measured(suite)
        verdicts = [v for target in suite_targets for v in target.judge(suite, results)]
        sections += [f"## {suite}\n", verdict_table(verdicts) if verdicts else ""]
        sections += [_overview(suite, results, t) for t in dict.fromkeys(t for _, t in measured)]
        figures = []
        for operation, table in measured:
            latest = results.latest(suite, operation, table)
            contenders = {name: figure.contenders[name] for name, figure in latest.items()}
            times = {name: figure.measured_at for name, figure in latest.items()}
            note = results.history(suite, operation, table)[-1].note
            if len(set(times.values())) > 1:
                note = f"{note} The rows come from more than one run.".strip()
            sections.append(figure_table(f"{operation} {table}".strip(), note, contenders))
            figures.append({"operation": operation, "table": table, "at": times, "contenders": contenders})
        document[suite] = {"targets": [asdict(v) for v in verdicts], "figures": figures}
    (results.directory / "report.md").write_text("\n".join(filter(None, sections)))
    (results.directory / "report.json").write_text(json.dumps(document, indent=1) + "\n")
