"""The object that a suite is run with."""

import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from . import environment
from .files import GIB, flush, remove
from .measure import Case, Samples, interleave
from .report import figure_table
from .results import Figure, Results
from .targets import matches

BRIEF_FACTOR = 3
"""How many times as often an operation of milliseconds is repeated, since it is noisier."""


@dataclass
class Bench:
    suite: str
    dir: Path
    """Where this size's inputs are kept between runs."""
    size_bytes: int
    """How large the main input should be."""
    quick: bool
    repeats: int
    budget_seconds: float
    tables: Sequence[str]
    operations: Sequence[str]
    contenders: Sequence[str]
    results: Results
    rebuild: bool = False
    has_failed: bool = False
    _built: set[str] = field(default_factory=set)

    def wants(
        self, operation: str | None = None, table: str | None = None, contender: str | None = None
    ) -> bool:
        """Whether the command line selects all that is named. Ask before any costly set-up."""
        asked = [(operation, self.operations), (table, self.tables), (contender, self.contenders)]
        return all(not name or matches(name, patterns) for name, patterns in asked)

    def scaled(self, count: int) -> int:
        """A count that is meant for 1 GiB, in proportion to this run's size."""
        return max(1, count * self.size_bytes // GIB)

    def kept(self, name: str, build: Callable[[Path], object]) -> Path:
        """A file or directory that `build` makes once, and that later runs find again.

        A name that ends in `.blib` is built again whenever Boundlib's extension has changed.
        """
        path, stamp = self.dir / name, self.dir / f".{name}.complete"
        maker = environment.build() if name.endswith(".blib") else ""
        is_current = path.exists() and stamp.exists() and stamp.read_text() == maker
        if not is_current or (self.rebuild and name not in self._built):
            stamp.unlink(missing_ok=True)
            remove(path)
            print(f"building {path}", flush=True)
            build(path)
            flush(path)
            stamp.write_text(maker)
            self._built.add(name)
        return path

    @contextmanager
    def guard(self, what: str) -> Iterator[None]:
        """A failure inside fails the run, and the suite goes on to its next part."""
        try:
            yield
        except Exception:
            traceback.print_exc()
            print(f"error: {self.suite}: {what} failed", flush=True)
            self.has_failed = True

    @property
    def scratch_path(self) -> Path:
        return self.dir / f"scratch-{self.suite}"

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty directory on the measured device, removed afterwards."""
        path = self.scratch_path
        remove(path)
        path.mkdir()
        try:
            yield path
        finally:
            remove(path)

    def compare(
        self,
        operation: str,
        cases: Mapping[str, Case | Callable[[], Case]],
        *,
        table: str = "",
        size_bytes: int | None = None,
        count: int = 1,
        warmups: int = 0,
        brief: bool = False,
        note: str = "",
    ) -> None:
        """Time the selected cases side by side, and record the figure.

        `size_bytes` is the data that one run moves, and adds rates to the figure. If a run
        does the operation `count` times, its times are divided by that. A case that is costly to set up
        is given as a function, which is called only if it is selected.
        """
        chosen = {name: case for name, case in cases.items() if self.wants(operation, table, name)}
        if not chosen:
            return
        repeats = self.repeats * (BRIEF_FACTOR if brief and not self.quick else 1)
        contenders, failures = interleave(
            chosen, repeats=repeats, warmups=warmups, budget_seconds=self.budget_seconds
        )
        for samples in contenders.values():
            if size_bytes:
                gigabytes = size_bytes / 1e9
                samples["MB/s"] = [size_bytes / 1e6 / each for each in samples["seconds"]]
                samples["cpu_seconds_per_gb"] = [s / gigabytes for s in samples["cpu_seconds"]]
            for metric in ("seconds", "cpu_seconds"):
                samples[metric] = [each / count for each in samples[metric]]
        self._add(operation, table, note, contenders, failures)

    def record(
        self,
        operation: str,
        values: Mapping[str, Mapping[str, float | Sequence[float]]],
        *,
        table: str = "",
        note: str = "",
    ) -> None:
        """Record figures taken some other way: contender, then metric, then value or samples."""
        contenders = {
            name: {m: list(v) if isinstance(v, Sequence) else [v] for m, v in metrics.items()}
            for name, metrics in values.items()
        }
        if contenders:
            self._add(operation, table, note, contenders, {})

    def _add(
        self, operation: str, table: str, note: str, contenders: dict[str, Samples], failures: dict[str, str]
    ) -> None:
        now = datetime.now().astimezone().isoformat(timespec="milliseconds")
        self.results.add(Figure(self.suite, operation, table, now, note, contenders, failures))
        self.has_failed |= bool(failures)
        print(figure_table(f"{operation} {table}".strip(), note, contenders, failures), flush=True)
