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


def figure_table(
    title: str, note: str, contenders: Mapping[str, Samples], failures: Mapping[str, str]
) -> str:
    metrics = list(dict.fromkeys(metric for each in contenders.values() for metric in each))
    rows = [["Contender", *map(heading, metrics)]]
    rows += [[name, *(_cell(each, m) for m in metrics)] for name, each in contenders.items()]
    if "seconds" in metrics:
        for row, spread in zip(rows, ["Spread", *map(_spread, contenders.values())], strict=True):
            row.insert(metrics.index("seconds") + 2, spread)
    failed = [f"FAILED {name}: {cause}" for name, cause in failures.items()]
    return "\n\n".join(filter(None, [f"### {title}", note, *failed, _markdown(rows)]))


def verdict_table(verdicts: Sequence[Verdict]) -> str:
    rows = [[v.target, v.table, v.measured, v.outcome] for v in verdicts]
    return _markdown([["Target", "Table", "Measured", "Outcome"], *rows])


def write_report(results: Results, targets: Mapping[str, Sequence[Target]]) -> None:
    """Merge all runs into report.md and report.json."""
    sections = ["# Benchmark results\n", "".join(f"- {k}: {v}\n" for k, v in results.environment.items())]
    document = {}
    for suite, suite_targets in targets.items():
        measured = results.measured(suite)
        verdicts = [v for target in suite_targets for v in target.judge(suite, results)]
        sections += [f"## {suite}\n", verdict_table(verdicts) if verdicts else ""]
        figures = []
        for operation, table in measured:
            latest = results.latest(suite, operation, table)
            contenders = {name: figure.contenders[name] for name, figure in latest.items()}
            times = {name: figure.measured_at for name, figure in latest.items()}
            newest = results.history(suite, operation, table)[-1]
            note = newest.note
            if len(set(times.values())) > 1:
                note = f"{note} The rows come from more than one run.".strip()
            sections.append(figure_table(f"{operation} {table}".strip(), note, contenders, newest.failures))
            figures.append({"operation": operation, "table": table, "at": times, "contenders": contenders})
        document[suite] = {"targets": [asdict(v) for v in verdicts], "figures": figures}
    (results.directory / "report.md").write_text("\n".join(filter(None, sections)))
    (results.directory / "report.json").write_text(json.dumps(document, indent=1) + "\n")
