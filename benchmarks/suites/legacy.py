"""Importing SAS transport files and mainframe records, durable at the end."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pyreadstat
from numpy.typing import NDArray

import boundlib

from ..harness import Bench, Case, Target, expect, remove, warm

TARGETS = [
    Target(
        "xpt",
        "Import of xpt: 3x as fast as pyreadstat reads it",
        against=["pyreadstat", "pyreadstat-dict"],
        speedup=3,
    ),
    Target("fb", "Import of FB records with packed fields: 300 MB/s", metric="MB/s", at_least=300),
]

# Each file repeats a piece of this many random rows. Nothing compresses or caches by content, and
# a multiple of 80 rows fills whole cards of a transport file.
PIECE_ROWS = 40_000
WORDS = ["ALBUMIN", "BILIRUBIN", "CALCIUM", "GLUCOSE", "HEMOGLOBIN A1C", "PLATELET COUNT", "UREA"]

# A record's fields: X is text of so many bytes, and Z (zoned) and P (packed) have so many digits.
RECORDS = {
    "mixed": "Z8 X16 X30 X30 X2 Z8 Z8 X20 X10 P11 P11 P11 P9 P9 P9 P7 P7 P5 P15 X14",
    "packed": "Z8 " + "P11 P9 P15 P7 " * 8,
}
PICTURES = {"X": "X({})", "Z": "9({})", "P": "S9({})V99 COMP-3"}


def repeat(path: Path, head: bytes, piece: bytes, size_bytes: int) -> None:
    with path.open("wb") as file:
        file.write(head)
        for _ in range(max(1, size_bytes // len(piece))):
            file.write(piece)


def laboratory_results() -> pd.DataFrame:
    """12 numbers, a tenth of them missing, 2 dates and 6 texts."""
    random = np.random.default_rng(1)
    columns: dict[str, Any] = {"SEQ": np.arange(PIECE_ROWS, dtype=float)}
    for index in range(11):
        values = random.normal(100, 30, PIECE_ROWS).round(2)
        columns[f"N{index}"] = np.where(random.random(PIECE_ROWS) < 0.1, np.nan, values)
    for index in range(2):
        columns[f"D{index}"] = random.integers(15_000, 24_000, PIECE_ROWS).astype(float)
    for index in range(6):
        columns[f"T{index}"] = random.choice(WORDS, PIECE_ROWS)
    return pd.DataFrame(columns)


def build_xpt(path: Path, size_bytes: int) -> None:
    formats = {"D0": "DATE9.", "D1": "DATE9."}
    pyreadstat.write_xport(laboratory_results(), str(path), file_format_version=5, variable_format=formats)
    whole = path.read_bytes()
    start = whole.index(b"HEADER RECORD*******OBS") + 80
    repeat(path, whole[:start], whole[start:], size_bytes)


def encode_field(code: str, random: np.random.Generator) -> tuple[NDArray[np.uint8], int]:
    """A field's bytes for each row, and the sum of a number's digits taken as an integer."""
    kind, size = code[0], int(code[1:])
    if kind == "X":
        words = np.array([list(word.ljust(size)[:size].encode("cp037")) for word in WORDS])
        return words[random.integers(len(WORDS), size=PIECE_ROWS)].astype(np.uint8), 0
    values = random.integers(10**size, size=PIECE_ROWS)
    digits = values[:, None] // 10 ** np.arange(size)[::-1] % 10
    if kind == "Z":
        return (digits | 0xF0).astype(np.uint8), sum(values.tolist())
    negative = random.random(PIECE_ROWS) < 0.2
    nibbles = np.column_stack([digits, np.where(negative, 0xD, 0xC)])
    packed = nibbles[:, ::2] << 4 | nibbles[:, 1::2]
    return packed.astype(np.uint8), sum(np.where(negative, -values, values).tolist())


def encode_records(layout: str) -> tuple[bytes, list[int]]:
    random = np.random.default_rng(2)
    fields = [encode_field(code, random) for code in RECORDS[layout].split()]
    return np.hstack([cells for cells, _ in fields]).tobytes(), [total for _, total in fields]


def copybook(layout: str) -> str:
    lines = ["01 RECORD."]
    for index, code in enumerate(RECORDS[layout].split()):
        size = int(code[1:]) - (2 if code[0] == "P" else 0)
        lines.append(f"05 F{index} PIC {PICTURES[code[0]].format(size)}.")
    return "\n".join(lines)


def xpt_file(bench: Bench) -> Path:
    # pyreadstat holds the file as Python objects, at several times its size.
    return bench.kept("legacy.xpt", lambda path: build_xpt(path, bench.size_bytes // 16))


def fb_file(bench: Bench, layout: str) -> Path:
    def build(path: Path) -> None:
        repeat(path, b"", encode_records(layout)[0], bench.size_bytes // 4)

    return bench.kept(f"legacy-{layout}.fb", build)


def prepare(bench: Bench) -> None:
    xpt_file(bench)
    for layout in RECORDS:
        fb_file(bench, layout)


def importing(source: Path, library: Path, check: Callable[[boundlib.Table], object], **options: Any) -> Case:
    def before() -> None:
        remove(library)
        warm(source)

    def run() -> None:
        with boundlib.open(library, "x") as opened:
            opened.import_file(source, name="imported", **options)

    def check_library(_: None) -> None:
        with boundlib.open(library) as opened:
            check(opened["imported"])

    return Case(run, before=before, check=check_library)


def compare_xpt(bench: Bench, scratch: Path) -> None:
    source = xpt_file(bench)
    frame = laboratory_results()
    row_bytes = 14 * 8 + 6 * max(map(len, WORDS))
    rows = source.stat().st_size // (row_bytes * PIECE_ROWS) * PIECE_ROWS

    def check(table: boundlib.Table) -> None:
        expect(len(table) == rows, "every row")
        numbers_and_text = frame.drop(columns=["D0", "D1"])
        last = table[rows - PIECE_ROWS : rows].to_pandas()[numbers_and_text.columns]
        expect(last.equals(numbers_and_text), "the values that were written")

    def peer(**options: Any) -> Case:
        return Case(
            lambda: pyreadstat.read_xport(str(source), **options)[0],
            before=lambda: warm(source),
            check=lambda columns: expect(len(columns["SEQ"]) == rows, "every row"),
        )

    cases = {
        "boundlib": importing(source, scratch / "xpt.blib", check),
        "pyreadstat": peer(),
        "pyreadstat-dict": peer(output_format="dict", disable_datetime_conversion=True),
    }
    note = "source cached; pyreadstat only reads into memory"
    bench.compare("xpt", cases, size_bytes=source.stat().st_size, note=note)


def compare_fb(bench: Bench, scratch: Path, layout: str) -> None:
    source, book = fb_file(bench, layout), scratch / "record.cpy"
    book.write_text(copybook(layout))
    piece, totals = encode_records(layout)
    rows = source.stat().st_size // len(piece) * PIECE_ROWS

    def check(table: boundlib.Table) -> None:
        expect(len(table) == rows, "every record")
        last = table[rows - PIECE_ROWS : rows]
        for column, code, total in zip(last.columns, RECORDS[layout].split(), totals, strict=True):
            if code[0] != "X":
                found = pc.sum(column).as_py() * (100 if code[0] == "P" else 1)
                expect(found == total, "the sum of each number")

    cases = {"boundlib": importing(source, scratch / "fb.blib", check, copybook=book)}
    note = "source cached; the rate is of its bytes"
    bench.compare("fb", cases, table=layout, size_bytes=source.stat().st_size, warmups=1, note=note)


def run(bench: Bench) -> None:
    with bench.scratch() as scratch:
        for layout in RECORDS:
            if bench.wants("fb", layout):
                compare_fb(bench, scratch, layout)
        if bench.wants("xpt"):
            compare_xpt(bench, scratch)
