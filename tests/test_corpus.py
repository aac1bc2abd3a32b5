"""Apache Arrow's and Parquet's own test files, through write, scan, take and update."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import boundlib
from support import CORPUS, assert_same

READERS = {
    ".arrow_file": lambda file: pa.ipc.open_file(file).read_all(),
    ".stream": lambda file: pa.ipc.open_stream(file).read_all(),
    ".parquet": pq.read_table,
}
FILES = sorted(
    file for kind in ("arrow", "parquet") for file in (CORPUS / kind).rglob("*") if file.suffix in READERS
)


def gather(table, rows):
    """`Table.take`, for the types that it lacks too."""
    runs = (table.slice(row, 1) for row in rows)
    return pa.concat_tables([table.slice(0, 0), *runs])


def as_stored(table, schema):
    """View types are stored as their plain kinds; nothing else may change."""
    # pyarrow itself renames a map's entries whenever it imports one through the C interface.
    table = pa.RecordBatchReader.from_stream(table).read_all()
    for index, (given, stored) in enumerate(zip(table.schema, schema, strict=True)):
        if "view" in str(given.type):
            values = pa.array(table.column(index).to_pylist(), stored.type)
            table = table.set_column(index, given.with_type(stored.type), values)
    return table


@pytest.mark.skipif(not FILES, reason=f"no corpus at {CORPUS}; set BOUNDLIB_CORPUS")
@pytest.mark.parametrize("file", FILES or [CORPUS], ids=lambda file: f"{file.parent.name}/{file.name}")
def test_round_trip(path, file):
    given = READERS[file.suffix](file)
    count, random = len(given), np.random.default_rng(0)
    rows = random.integers(0, count, 12).tolist() if count else []
    targets = random.permutation(count)[:12].tolist()
    sources = rows[: len(targets)]
    after_update = list(range(count))
    for target, source in zip(targets, sources, strict=True):
        after_update[target] = source
    updated = None

    with boundlib.open(path, "x") as lib:
        for layout, compression in itertools.product(["rows", "columns"], ["none", "lz4", "zstd"]):
            table = lib.write(f"{layout} {compression}", given, layout=layout, compression=compression)
            expected = as_stored(given, table.schema)
            assert_same(table.to_arrow(), expected)
            assert_same(table[1:-1], expected[1:-1])
            assert_same(table.take(rows), gather(expected, rows))
            table.update(targets, table.take(sources))
            # Slices come in with offsets, at every level of nesting.
            table.append(given[count // 2 :])
            updated = updated or pa.concat_tables([gather(expected, after_update), expected[count // 2 :]])

    with boundlib.open(path) as lib:
        for table in map(lib.get, lib):
            assert_same(table.to_arrow(), updated)
