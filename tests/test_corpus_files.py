"""Importing Apache Arrow's and Parquet's own test files gives what PyArrow reads from them."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import CORPUS, assert_same
from test_corpus import FILES, READERS, as_stored


@pytest.mark.skipif(not FILES, reason=f"no corpus at {CORPUS}; set BOUNDLIB_CORPUS")
@pytest.mark.filterwarnings("ignore:INT96")
@pytest.mark.parametrize("file", FILES or [CORPUS], ids=lambda file: f"{file.parent.name}/{file.name}")
def test_import_matches_pyarrow(lib, file):
    expected = READERS[file.suffix](file)
    imported = lib.import_file(file, name="t").to_arrow()
    if file.stem == "int96_from_spark":
        # PyArrow wraps years past 2262 around; the Rust tests hold this file's published values.
        expected = pq.read_table(file, coerce_int96_timestamp_unit="us").slice(0, 5)
        imported = imported.slice(0, 5)
    if file.suffix == ".parquet":
        # The two readers name the parts of lists and maps differently, and keep different metadata.
        assert imported.schema.types == expected.schema.types
        expected = pa.table(expected.columns, names=expected.column_names).cast(imported.schema)
    assert_same(imported, as_stored(expected, imported.schema))
