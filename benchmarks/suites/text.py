"""Importing CSV and JSON Lines, beside PyArrow's readers."""

from pathlib import Path

import pyarrow.csv
import pyarrow.json

import boundlib

from .. import data
from ..harness import Bench, Case, Target, expect

TARGETS = [
    Target(
        "csv",
        "CSV: an import takes at most 1.3x as long as PyArrow's reader",
        against=["pyarrow"],
        at_most=1.3,
    )
]
OPERATIONS = {".csv": "csv", ".jsonl": "jsonl"}
READERS = {".csv": pyarrow.csv.read_csv, ".jsonl": pyarrow.json.read_json}


def _dataset(bench: Bench, name: str, suffix: str) -> data.Dataset:
    # PyArrow holds the whole table in memory, and JSON repeats every name in every row.
    return data.dataset(name, bench.size_bytes // (8 if suffix == ".csv" else 32))


def _write_json(dataset: data.Dataset, path: Path) -> None:
    with boundlib.work() as work:
        work["t"] = dataset.reader()
        work.export_file("t", path, format="jsonl", replace=True)


def _write_csv(dataset: data.Dataset, path: Path) -> None:
    with pyarrow.csv.CSVWriter(path, dataset.schema) as writer:
        for batch in dataset.batches():
            writer.write_batch(batch)


def prepare(bench: Bench) -> list[tuple[str, str, Path]]:
    def source(name: str, suffix: str) -> Path:
        write = _write_csv if suffix == ".csv" else _write_json
        return bench.kept(f"text-{name}{suffix}", lambda path: write(_dataset(bench, name, suffix), path))

    return [
        (name, suffix, source(name, suffix))
        for suffix, operation in OPERATIONS.items()
        for name in ("flights", "wide")
        if bench.wants(operation, name)
    ]


def _compare(bench: Bench, name: str, suffix: str, source: Path, library: Path) -> None:
    dataset = _dataset(bench, name, suffix)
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
        "pyarrow": Case(lambda: len(READERS[suffix](source)), check=check_rows),
    }
    bench.compare(
        OPERATIONS[suffix],
        cases,
        table=name,
        size_bytes=source.stat().st_size,
        warmups=1,
        note="Boundlib also writes a durable library; PyArrow only reads into memory.",
    )


def run(bench: Bench) -> None:
    for name, suffix, source in prepare(bench):
        with bench.scratch() as scratch:
            _compare(bench, name, suffix, source, scratch / "text.blib")
