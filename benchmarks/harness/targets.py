"""Targets, and whether the results meet them."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from fnmatch import fnmatchcase

from .results import Results
from .units import show


def matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


@dataclass(frozen=True)
class Verdict:
    target: str
    table: str
    measured: str
    outcome: str


@dataclass(frozen=True)
class Target:
    """A bound on the subject's median, or with `against` on its ratio to the lowest of those.

    `at_most` and `at_least` bound subject / rival. `speedup` is the least rival / subject.
    """

    operation: str
    text: str
    _: KW_ONLY
    subject: str = "boundlib"
    against: Sequence[str] = ()
    metric: str = "seconds"
    speedup: float | None = None
    at_most: float | None = None
    at_least: float | None = None
    tables: Sequence[str] = ("*",)

    def __post_init__(self) -> None:
        if [self.speedup, self.at_most, self.at_least].count(None) != 2:
            raise ValueError(f"target {self.text!r}: give one of speedup, at_most and at_least")

    def judge(self, suite: str, results: Results) -> Iterator[Verdict]:
        tables = [
            table
            for operation, table in results.measured(suite)
            if operation == self.operation and matches(table, self.tables)
        ]
        for table in tables or [""]:
            found = self.measure(suite, table, results)
            if found is None:
                yield Verdict(self.text, table, "", "not measured")
                continue
            value, rival = found
            text = f"{value:.2f}x ({rival})" if rival else show(self.metric, value)
            outcome = "met" if self._holds(value) else "missed"
            failures = results.history(suite, self.operation, table)[-1].failures
            if failed := [name for name in failures if matches(name, [self.subject, *self.against])]:
                outcome = f"unknown: {', '.join(failed)} failed"
            yield Verdict(self.text, table, text, outcome)

    def measure(self, suite: str, table: str, results: Results) -> tuple[float, str] | None:
        """The bounded value, and the rival that it was taken against."""
        medians = {
            name: figure.median(name, self.metric)
            for name, figure in results.latest(suite, self.operation, table).items()
            if figure.has(name, self.metric)
        }
        if self.subject not in medians:
            return None
        if not self.against:
            return medians[self.subject], ""
        rivals = [name for name in medians if name != self.subject and matches(name, self.against)]
        if not rivals:
            return None
        # The best rival of any run, so that a run without it cannot flatter the subject.
        rival = min(rivals, key=medians.__getitem__)
        names = (self.subject, rival) if self.speedup is None else (rival, self.subject)
        ratio = results.ratio(suite, self.operation, table, names, self.metric)
        return None if ratio is None else (ratio, rival)

    def _holds(self, value: float) -> bool:
        if self.at_most is not None:
            return value <= self.at_most
        return value >= (self.speedup or self.at_least or 0)
