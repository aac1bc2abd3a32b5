import datetime as dt

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pytest

import boundlib
from support import assert_same, ids

DATA = pa.table({"id": [1, 2, 3], "name": ["a", None, "c"]})


class OnlyAStream:
    def __arrow_c_stream__(self, requested_schema=None):
        return DATA.__arrow_c_stream__()


SOURCES = {
    "table": lambda: DATA,
    "batch": lambda: DATA.to_batches()[0],
    "reader": DATA.to_reader,
    "dataset": lambda: pyarrow.dataset.dataset(DATA),
    "stream": OnlyAStream,
    "list of batches": lambda: DATA.to_batches(1),
    "iterator of tables": lambda: (DATA.slice(start, 1) for start in range(3)),
    "columns": DATA.to_pydict,
    "rows": DATA.to_pylist,
    "iterator of rows": lambda: iter(DATA.to_pylist()),
    "rows with keys left out": lambda: [{"id": 1, "name": "a"}, {"id": 2}, {"name": "c", "id": 3}],
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_every_kind_of_source(lib, source):
    lib["t"] = source()
    lib.append("t", source())
    lib["t"].append(source())
    assert_same(lib["t"].to_arrow(), pa.concat_tables([DATA] * 3))


@pytest.mark.parametrize(
    "data", [None, 7, "file.csv", b"bytes", [1, 2], [(1, 2)], {"a": 1}, np.zeros(3), pa.array([1])]
)
def test_what_is_not_a_table_is_refused(lib, data):
    with pytest.raises(boundlib.InvalidTypeError):
        lib["t"] = data
    assert list(lib) == []


def test_bad_columns_are_named(lib):
    for data in (
        {"a": [1], "bad": [1, 2]},
        {"bad": [1, "x"]},
        {"bad": [object()]},
        {"bad": [dt.date.min, dt.datetime.max]},
    ):
        with pytest.raises(boundlib.SchemaError, match="bad"):
            lib["t"] = data


def test_arrays_of_more_dimensions(lib):
    images = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    table = lib.write("t", {"embedding": np.arange(6.0).reshape(3, 2).T, "image": images})
    assert table.schema.types == [pa.list_(pa.float64(), 3), pa.fixed_shape_tensor(pa.uint8(), [3, 4])]
    assert table[1]["embedding"] == [1.0, 3.0, 5.0]
    table.append([{"embedding": np.ones(3), "image": images[0]}])
    assert (table["image"].combine_chunks().to_numpy_ndarray() == images[[0, 1, 0]]).all()


def test_schema_fixes_the_types(lib):
    schema = pa.schema([("id", pa.int8()), ("at", pa.timestamp("ms")), ("tags", pa.list_(pa.string()))])
    assert lib.write("empty", [], schema=schema).schema == schema
    table = lib.write("t", [{"id": 1, "at": dt.datetime(2026, 1, 1), "tags": []}], schema=schema)
    assert table.schema == schema and table[0]["at"] == dt.datetime(2026, 1, 1)
    with pytest.raises(boundlib.SchemaError, match="schema="):
        lib["unknown"] = []


def test_append_creates_the_table_with_options(lib):
    lib.append("t", [{"id": 1}], layout="columns", compression="zstd")
    lib.append("t", [{"id": 2}], layout="columns", compression="zstd")
    lib.append("t", [])
    assert ids(lib["t"]) == [1, 2]
    assert lib["t"].info()["compression"] == "zstd"


def test_if_exists(lib, orders):
    with pytest.raises(boundlib.ExistsError, match="orders"):
        lib.write("orders", DATA, if_exists="fail")
    lib.write("orders", orders, if_exists="append")
    assert ids(orders) == list(range(10)) * 2


def test_a_table_can_be_replaced_by_a_scan_of_itself(lib, orders):
    lib["orders"] = orders.scan(["id"], start=5)
    assert orders.to_arrow().to_pydict() == {"id": [5, 6, 7, 8, 9]}


class SourceFailed(Exception):
    pass


@pytest.mark.parametrize("as_reader", [False, True])
@pytest.mark.parametrize("operation", ["replace", "append", "create"])
def test_a_source_that_raises_halfway_changes_nothing(lib, path, operation, as_reader):
    batch = pa.record_batch({"id": np.arange(500_000)})
    lib["t"] = {"id": [1]}
    failure = SourceFailed("halfway")

    def batches():
        yield from [batch] * 3
        raise failure

    source = pa.RecordBatchReader.from_batches(batch.schema, batches()) if as_reader else batches()
    with pytest.raises(SourceFailed) as caught:
        lib.append("t", source) if operation == "append" else lib.write(
            "t" if operation == "replace" else "u", source
        )
    assert caught.value is failure
    lib.append("t", [{"id": 2}])
    lib.close()
    with boundlib.open(path) as reopened:
        assert list(reopened) == ["t"] and ids(reopened["t"]) == [1, 2]


def test_a_source_that_changes_its_columns_halfway_is_refused(lib):
    with pytest.raises(boundlib.SchemaError, match="id"):
        lib["t"] = iter([pa.record_batch({"id": [1]}), pa.record_batch({"id": ["one"]})])
    assert "t" not in lib


def test_metadata_is_kept_and_carried_over(lib, orders):
    orders.set_metadata(
        {"source system": "ERP"}, label="Orders", columns={"total": {"label": "EUR", "length": 8}}
    )
    orders.append([{"id": 10}])
    orders.update([0], {"total": 1})
    assert orders.label == "Orders" and orders.schema.metadata[b"source system"] == b"ERP"
    result = lib.write("result", {"total": [1.0], "new": [2]}, metadata_from=[orders], label="Result")
    assert result.schema.field("total").metadata == {b"label": b"EUR", b"length": b"8"}
    assert result.label == "Result"
    orders.set_metadata(label=None)
    assert orders.label is None


def test_progress_counts_rows(lib, capsys):
    calls = []
    data = {"id": np.arange(9_000_000)}
    table = lib.write("t", data, progress=lambda done, total: calls.append((done, total)))
    assert len(calls) > 1 and calls == sorted(calls) and calls[-1] == (9_000_000, 9_000_000)
    table.to_arrow(progress=True)
    assert "9.00M/9.00M" in capsys.readouterr().err
