"""The charts that the README and the docs show."""

from typing import Any

from .data import TABLES
from .harness import Results, Target
from .stores import PEERS

COLOURS = ["#1f6fb2", "#e08a1e", "#3f9b5b"]
HEADLINES = [
    ("Take 10,000 rows, cold", "tables", "take-cold", "boundlib"),
    ("Take 10,000 rows, warm", "tables", "take-warm", "boundlib"),
    ("Update 10,000 rows, cold", "tables", "update-cold", "boundlib"),
    ("Write, durable", "tables", "write", "boundlib"),
    ("Scan, cold", "tables", "scan-cold", "boundlib"),
    ("Scan, warm", "tables", "scan-warm", "boundlib"),
    ("Two columns, cold (column layout)", "tables", "two-columns-cold", "boundlib-columns"),
    ("Read one row, warm", "tables", "row-warm", "boundlib"),
    ("Commit one row", "commits", "append-one", "boundlib"),
]


def _figure(width: float, height: float) -> Any:
    # Imported late: it takes a second, and most runs of one figure never draw.
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def _save(figure: Any, results: Results, name: str) -> None:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(results.directory / name, metadata={"Date": None, "Creator": None})


def headline(results: Results) -> None:
    """Boundlib's speed as a multiple of the fastest peer's, losses included."""
    bars = []
    for title, suite, operation, subject in HEADLINES:
        target = Target(operation, title, subject=subject, against=PEERS, speedup=1)
        found = {table: target.measure(suite, table, results) for table in TABLES}
        if measured := {table: value for table, value in found.items() if value}:
            bars.append((title, measured))
    if not bars:
        return
    figure = _figure(8, 1.2 + 0.55 * len(bars))
    axes = figure.subplots()
    for offset, (table, colour) in enumerate(zip(TABLES, COLOURS, strict=True)):
        rows = [(n, *each[table]) for n, (_, each) in enumerate(bars) if table in each]
        if not rows:
            continue
        drawn = axes.barh(
            [n + (offset - 1) * 0.27 for n, _, _ in rows],
            [ratio - 1 for _, ratio, _ in rows],
            left=1,
            height=0.25,
            color=colour,
            label=table,
        )
        labels = [f"{ratio:.2f}x {rival}" for _, ratio, rival in rows]
        axes.bar_label(drawn, labels, padding=3, fontsize=7)
    ratios = [1.0, *(ratio for _, each in bars for ratio, _ in each.values())]
    axes.set_xscale("log", base=2)
    axes.set_xlim(min(ratios) / 3, max(ratios) * 3)
    axes.xaxis.set_major_formatter("{x:.3g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(bars)), [title for title, _ in bars])
    axes.invert_yaxis()
    axes.set_xlabel("Boundlib's speed over the fastest peer's (right of the line is faster)")
    figure.legend(loc="outside upper right", ncols=len(TABLES), frameon=False)
    _save(figure, results, "headline.svg")


def hit_rates(results: Results, suite: str, operations: dict[int, str], table: str) -> None:
    """Time and CPU of one transaction, a line for each contender, over the hit rate."""
    latest = {rate: results.latest(suite, name, table) for rate, name in operations.items()}
    names = dict.fromkeys(name for each in latest.values() for name in each)
    if not names:
        return
    figure = _figure(8, 3.2)
    panels = {"seconds": "Time", "cpu_seconds": "CPU"}
    for axes, (metric, title) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for name, colour in zip(names, COLOURS, strict=False):
            rates = [rate for rate in latest if name in latest[rate]]
            values = [latest[rate][name].median(name, metric) * 1e6 for rate in rates]
            axes.plot(rates, values, marker="o", color=colour, label=name)
        axes.set(xlabel="Hit rate, %", ylabel=f"{title} for one transaction, µs", ylim=(0, None))
    figure.axes[0].legend(frameon=False)
    _save(figure, results, "hit-rate.svg")
