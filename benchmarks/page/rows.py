"""A row of the page: Boundlib's figure, its peers', and the ratio to the best of those."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from ..harness import Results
from ..harness.targets import matches
from ..harness.units import digits, unit_of

OURS = "Boundlib"
ABSENT = "not measured"


@dataclass(frozen=True)
class Row:
    title: str
    suite: str
    operation: str
    peers: Mapping[str, str] = field(default_factory=dict)
    """Each peer's name on the page, and a pattern for its contenders, of which the best counts."""
    _: KW_ONLY
    tables: Sequence[str] = ("",)
    subject: str = "boundlib"
    metric: str = "seconds"
    more_is_better: bool = False
    why_lost: str = ""
    """Shown only while the row is a loss."""

    def values(self, results: Results, table: str) -> dict[str, float | None]:
        """Boundlib's median and each peer's, from the newest run that measured the most of them together."""
        patterns = {OURS: self.subject, **self.peers}
        best = max if self.more_is_better else min
        found: list[dict[str, float | None]] = [dict.fromkeys(patterns)]
        for figure in results.history(self.suite, self.operation, table):
            medians = {
                n: figure.median(n, self.metric) for n in figure.contenders if figure.has(n, self.metric)
            }
            values: dict[str, float | None] = {}
            for label, pattern in patterns.items():
                # A peer's slower setting must not stand in for one that failed.
                has_failed = any(matches(name, [pattern]) for name in figure.failures)
                own = [value for name, value in medians.items() if matches(name, [pattern])]
                values[label] = best(own) if own and not has_failed else None
            found.append(values)
        return min(reversed(found), key=lambda values: list(values.values()).count(None))

    def ratio(self, values: Mapping[str, float | None]) -> float | None:
        """How many times better Boundlib is than the best peer, if all were measured."""
        ours, *theirs = known = [value for value in values.values() if value] or [0.0]
        if len(known) < len(values) or not theirs:
            return None
        return ours / max(theirs) if self.more_is_better else min(theirs) / ours


def is_loss(ratio: float | None) -> bool:
    return ratio is not None and round(ratio, 2) < 1


def _ratio_text(ratio: float | None) -> str:
    if ratio is None:
        return ABSENT
    text = f"{ratio:.2f}x" if ratio < 10 else f"{ratio:.0f}x"
    return f"**{text} loss**" if is_loss(ratio) else text


def _line(row: Row, by_table: Sequence[Mapping[str, float | None]]) -> str:
    unit, scale = unit_of(row.metric, min(filter(None, (each[OURS] for each in by_table)), default=1))

    def cell(label: str) -> str:
        return " / ".join(ABSENT if (v := each[label]) is None else digits(v / scale) for each in by_table)

    cells = [
        f"{row.title}, {unit}" if unit else row.title,
        cell(OURS),
        "; ".join(f"{peer} {cell(peer)}" for peer in row.peers),
        " / ".join(_ratio_text(row.ratio(each)) for each in by_table) if row.peers else "",
    ]
    return f"| {' | '.join(cells)} |"


def render(rows: Sequence[Row], results: Results) -> tuple[str, list[str]]:
    """A table with the reasons for its losses below it, and the figures that it lacks."""
    lines, reasons, gaps = [f"| Measure | {OURS} | Beside | Ratio |", "|---|---|---|---|"], [], []
    for row in rows:
        by_table = [row.values(results, table) for table in row.tables]
        lines.append(_line(row, by_table))
        if row.why_lost and any(is_loss(row.ratio(each)) for each in by_table):
            reasons.append(f"- {row.why_lost}")
        for table, values in zip(row.tables, by_table, strict=True):
            if absent := [label for label, value in values.items() if value is None]:
                gaps.append(f"{row.suite} {row.operation} {table}".strip() + f": {', '.join(absent)}")
    return "\n".join([*lines, "", *dict.fromkeys(reasons)]).strip(), gaps
