"""Importing CSV, beside PyArrow's reader."""

from pathlib import Path

import pyarrow.csv

import boundlib

from .. import data
from ..harness import Bench, Case, Target, expect

TARGETS = [
    Target(
        "import CSV",
        "CSV: an import takes at most 1.3x as long as PyArrow's reader",
        against=["pyarrow"],
        at_most=1.3,
    )
]


def _dataset(bench: Bench, name: str) -> data.Dataset:
    # PyArrow holds the whole table in memory.
    return data.dataset(name, bench.size_bytes // 4)


def _write(dataset: data.Dataset, path: Path) -> None:
    with pyarrow.csv.CSVWriter(path, dataset.schema) as writer:
        for batch in dataset.batches():
            writer.write_batch(batch)


def prepare(bench: Bench) -> dict[str, Path]:
    def source(name: str) -> Path:
        return bench.kept(f"text-{name}.csv", lambda path: _write(_dataset(bench, name), path))

    return {name: source(name) for name in data.TABLES if bench.wants("import CSV", name)}


def _compare(bench: Bench, name: str, source: Path, library: Path) -> None:
    dataset = _dataset(bench, name)
    last = dataset.slice(dataset.rows - 1, dataset.rows)[dataset.updated_column][0].as_py()

    def import_file() -> None:
        with boundlib.open(library, "x") as lib:
            lib.import_file(source, name="t")

    def check_library(_: object) -> None:
        with boundlib.open(library) as lib:
            expect(len(lib["t"]) == dataset.rows, "every row")
            expect(lib["t"][-1][dataset.updated_column] == last, "the last value")

    def check_rows(rows: object) -> None:
        expect(rows == dataset.rows, "every row")

    cases = {
        "boundlib": Case(import_file, before=lambda: library.unlink(missing_ok=True), check=check_library),
        "pyarrow": Case(lambda: len(pyarrow.csv.read_csv(source)), check=check_rows),
    }
    bench.compare(
        "import CSV",
        cases,
        table=name,
        size_bytes=source.stat().st_size,
        warmups=1,
        note="Boundlib also writes a durable library; PyArrow only reads into memory.",
    )


def run(bench: Bench) -> None:
    for name, source in prepare(bench).items():
        with bench.scratch() as scratch:
            _compare(bench, name, source, scratch / "text.blib")
