"""The figures of one build, kept one to a line so that an interrupted run loses none."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .measure import Samples


@dataclass
class Figure:
    """One operation on one table, by contenders that were measured side by side."""

    suite: str
    operation: str
    table: str
    measured_at: str
    note: str
    contenders: dict[str, Samples]
    failures: dict[str, str] = field(default_factory=dict)
    """Why each contender that has no samples failed."""

    def median(self, contender: str, metric: str = "seconds") -> float:
        return statistics.median(self.contenders[contender][metric])

    def has(self, contender: str, metric: str) -> bool:
        return metric in self.contenders.get(contender, {})


class Results:
    """Figures in the order measured. A later one supersedes an earlier one."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self._log = directory / "figures.jsonl"
        lines = self._log.read_text().splitlines() if self._log.exists() else []
        self.figures = [Figure(**json.loads(line)) for line in lines]
        self._described = directory / "environment.json"
        self.environment: dict[str, str] = {}
        if self._described.exists():
            self.environment = json.loads(self._described.read_text())

    def begin(self, environment: dict[str, str], *, afresh: bool) -> None:
        """Sets the figures so far aside, unless this run adds to them with the same build."""
        if afresh or environment["build"] != self.environment.get("build"):
            if self._log.exists():
                self.directory.rename(f"{self.directory}-until-{self._log.stat().st_mtime_ns}")
                self.directory.mkdir()
            self.figures, self.environment = [], environment
            self._described.write_text(json.dumps(environment, indent=1) + "\n")

    def add(self, figure: Figure) -> None:
        self.figures.append(figure)
        with self._log.open("a") as log:
            log.write(json.dumps(asdict(figure)) + "\n")

    def measured(self, suite: str) -> list[tuple[str, str]]:
        """The suite's (operation, table) pairs."""
        return list(dict.fromkeys((f.operation, f.table) for f in self.figures if f.suite == suite))

    def history(self, suite: str, operation: str, table: str) -> list[Figure]:
        key = (suite, operation, table)
        return [f for f in self.figures if (f.suite, f.operation, f.table) == key]

    def latest(self, suite: str, operation: str, table: str) -> dict[str, Figure]:
        """For each contender, the newest figure that it took part in."""
        return {name: f for f in self.history(suite, operation, table) for name in f.contenders}

    def ratio(
        self, suite: str, operation: str, table: str, names: tuple[str, str], metric: str
    ) -> float | None:
        """The first contender's median over the second's, from the newest run that had both."""
        for figure in reversed(self.history(suite, operation, table)):
            if all(figure.has(name, metric) for name in names):
                over, under = (figure.median(name, metric) for name in names)
                return over / under if under else None
        return None
