"""The README's chart: a panel for each headline measure, with Boundlib's bar above its peers'."""

from typing import Any

import matplotlib
from matplotlib.figure import Figure

from ..harness import Results
from ..harness.units import show
from .contents import HEADLINES
from .rows import ABSENT, OURS, Row, is_loss

WIN, LOSS, PEER, INK = "#1f6fb2", "#d9660f", "#b4bcc6", "#24292f"
LONGEST_BAR = 6
"""In lengths of Boundlib's. A far slower peer would otherwise hide how the close ones stand."""
LINES_PER_TABLE = 5.4


def _bars(axes: Any, row: Row, values: dict[str, float | None], top: float) -> None:
    known = list(filter(None, values.values()))
    full = min(max(known, default=1), LONGEST_BAR * (values[OURS] or max(known, default=1)))
    lost = is_loss(row.ratio(values))
    for line, (label, value) in enumerate(values.items()):
        y, length, is_ours = top + line, min(1, (value or 0) / full), label == OURS
        colour = (LOSS if lost else WIN) if is_ours else PEER
        axes.barh(y, length, 0.72, color=colour)
        if value and value > full:
            axes.fill([0.86, 0.89, 0.92, 0.89], [y + 0.4, y + 0.4, y - 0.4, y - 0.4], "white")
        text = ABSENT if value is None else show(row.metric, value) + (", loss" if is_ours and lost else "")
        style = {"va": "center", "weight": "bold" if is_ours else "normal"}
        axes.text(-0.04, y, label, ha="right", **style)
        axes.text(length + 0.03, y, text, **style)


def draw(results: Results) -> Figure:
    # Text stays text, which keeps the file small. The white ground suits light and dark pages alike.
    style = {"svg.fonttype": "none", "svg.hashsalt": "boundlib", "font.size": 9, "text.color": INK}
    matplotlib.rcParams.update(style | {"font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"]})
    figure = Figure(figsize=(9, 5.2), facecolor="white")
    margins = {"left": 0.02, "right": 0.98, "top": 0.93, "bottom": 0.06, "wspace": 0.05, "hspace": 0.2}
    for axes, row in zip(figure.subplots(2, 3, gridspec_kw=margins).flat, HEADLINES, strict=True):
        title = row.title.replace("`n`", "the rows")
        axes.set_title(title[0].upper() + title[1:], loc="left", fontsize=10, weight="bold")
        for n, table in enumerate(row.tables):
            axes.text(0, n * LINES_PER_TABLE, table, style="italic", va="center")
            _bars(axes, row, row.values(results, table), n * LINES_PER_TABLE + 1)
        axes.set(xlim=(-0.62, 1.9), ylim=(2 * LINES_PER_TABLE - 0.8, -0.5))
        axes.axis("off")
    note = "Shorter is better. Orange: a peer beats Boundlib. A broken bar is cut short."
    figure.text(0.02, 0.02, note)
    return figure
