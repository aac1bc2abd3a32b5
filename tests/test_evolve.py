"""Tables that change shape."""

import datetime as dt
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import boundlib

NOON = dt.datetime(2026, 7, 1, 12)
CATEGORY = pa.dictionary(pa.int8(), pa.string())
ROWS = 20_000

WIDENED = [
    (pa.array([1], pa.int8()), pa.array([300], pa.int16()), pa.int16()),
    (pa.array([255], pa.uint8()), pa.array([-1], pa.int8()), pa.int16()),
    (pa.array([1]), pa.array([2**63], pa.uint64()), pa.uint64()),
    (pa.array([1]), pa.array([0.5]), pa.float64()),
    (pa.array([0.5], pa.float32()), pa.array([0.1]), pa.float64()),
    (pa.array([Decimal("10.5")]), pa.array([Decimal("0.125")]), pa.decimal128(5, 3)),
    (pa.array([7]), pa.array([Decimal("0.5")]), pa.decimal128(21, 1)),
    (pa.array([NOON], pa.timestamp("s")), pa.array([NOON.replace(microsecond=1)]), pa.timestamp("us")),
    (pa.array([dt.time(1)], pa.time32("s")), pa.array([dt.time(1, 0, 0, 1)]), pa.time64("us")),
    (pa.array([b"ab"], pa.binary(2)), pa.array([b"abc"]), pa.binary()),
    (pa.array([[1, 2]], pa.list_(pa.int8(), 2)), pa.array([[0.5]]), pa.list_(pa.float64())),
    (pa.array([1]).dictionary_encode(), pa.array([0.5]), pa.dictionary(pa.int32(), pa.float64())),
]


def blocks_written(library):
    return sum(volume["write_blocks"] for volume in library.stats()["io"]["volumes"])


@pytest.fixture
def wide(lib):
    """Twenty columns that don't compress."""
    numbers = np.random.default_rng(0).integers(2**31, size=(20, ROWS), dtype=np.int32)
    return lib.write("wide", {f"c{n}": column for n, column in enumerate(numbers)})


@pytest.mark.parametrize(("old", "new", "kind"), WIDENED, ids=lambda item: str(getattr(item, "type", item)))
def test_types_widen_as_far_as_the_values_need(lib, old, new, kind):
    table = lib.write("t", {"id": [1], "v": old})
    with pytest.raises(boundlib.SchemaError, match=r'"v".*evolve'):
        table.append({"id": [2], "v": new})
    table.append({"id": [2], "v": new}, evolve=True)
    assert table.schema.field("v").type == kind
    assert table["v"].to_pylist() == old.to_pylist() + new.to_pylist()


def test_a_type_that_holds_the_values_stays(lib):
    table = lib.write("t", {"n": pa.array([1], pa.int8())})
    table.append({"n": [2.0, None]}, evolve=True)
    assert table.schema.types == [pa.int8()]


@pytest.mark.parametrize(
    ("old", "new"),
    [(2**53 + 1, 0.5), (-1, 2**63), (1, "one"), (NOON, NOON.replace(tzinfo=dt.timezone.utc))],
    ids=str,
)
def test_nothing_is_lost_to_evolve(lib, old, new):
    table = lib.write("t", {"v": [old]})
    with pytest.raises(boundlib.SchemaError, match='"v"'):
        table.append({"v": [new], "more": [1]}, evolve=True)
    assert list(table) == [{"v": old}]


def test_new_and_absent_columns(lib):
    schema = pa.schema([pa.field("id", pa.int64(), nullable=False), ("point", pa.struct([("x", pa.int8())]))])
    table = lib.write("t", [{"id": 1, "point": {"x": 1}}], schema=schema)
    for data in ({"id": [2]}, [{"id": 2, "tag": "a"}]):
        with pytest.raises(boundlib.SchemaError, match=r"(point|tag).*evolve"):
            table.append(data)
    lib.append("t", {"tag": pa.array(["a"], CATEGORY), "point": [{"y": 0.5}]}, evolve=True)
    table.append([{"id": 3}], evolve=True)
    assert list(table) == [
        {"id": 1, "point": {"x": 1, "y": None}, "tag": None},
        {"id": None, "point": {"x": None, "y": 0.5}, "tag": "a"},
        {"id": 3, "point": None, "tag": None},
    ]


def test_the_pieces_of_a_stream_are_matched_by_name(lib):
    pieces = [pa.table({"a": [1], "b": [2]}), pa.table({"b": [4], "a": [3]})]
    assert lib.write("t", iter(pieces)).to_arrow().to_pydict() == {"a": [1, 3], "b": [2, 4]}
    table = lib.write("t", iter([*pieces, pa.table({"c": ["x"], "a": [0.5]})]), evolve=True)
    assert table.to_arrow().to_pydict() == {"a": [1, 3, 0.5], "b": [2, 4, None], "c": [None, None, "x"]}


def test_frames_keep_their_dtypes_as_they_evolve(lib):
    first = pd.DataFrame({"n": pd.array([1, None], "Int8")})
    more = pd.DataFrame({"n": pd.array([300], "Int16"), "flag": pd.array([True], "boolean")})
    table = lib.write("t", first)
    table.append(more, evolve=True)
    assert_frame_equal(table.to_pandas(), pd.concat([first, more], ignore_index=True))
    assert table.take([2]).to_pandas()["n"].tolist() == [300]
    table.cast_columns({"n": pa.float64()})
    assert table.to_pandas()["n"].dtype == "Float64"


@pytest.mark.parametrize("as_stream", [False, True])
def test_a_csv_file_in_chunks(lib, as_stream):
    text = "id,note,size\n1,,\n2,,\n3,late,1\n4,,2\n5,,2.5\n"
    chunks = pd.read_csv(io.StringIO(text), chunksize=2)
    for data in [chunks] if as_stream else chunks:
        lib.append("t", data)
    assert_frame_equal(lib["t"].to_pandas(), pd.read_csv(io.StringIO(text)))
    assert not any(field.metadata for field in lib["t"].schema)


def test_only_a_column_that_never_had_a_value_takes_another_type(lib):
    table = lib.write("t", pl.DataFrame({"v": [None]}, {"v": pl.String}))
    table.update([0], {"v": 5})
    table.update([0], {"v": None})
    declared = lib.write("u", pd.DataFrame({"v": [np.nan]}), schema=pa.schema([("v", pa.float64())]))
    for each in (table, declared):
        with pytest.raises(boundlib.SchemaError, match='"v"'):
            each.append({"v": ["late"]})


def test_a_tensors_shape_must_match(lib):
    table = lib.write("t", {"image": np.zeros((1, 2, 3))})
    other = lib.write("u", {"image": np.zeros((1, 3, 2))})
    for data in (other, other.to_arrow(), {"image": np.zeros((1, 3, 2))}, [{"image": np.zeros((3, 2))}]):
        with pytest.raises(boundlib.SchemaError, match="image"):
            table.append(data)
    assert len(table) == 1


def test_cast_columns(orders):
    orders.set_metadata(columns={"id": {"label": "kept"}})
    before = list(orders)
    for types in ({"total": pa.int64()}, {"id": pa.int8(), "note": pa.float64()}, {"absent": pa.int8()}):
        with pytest.raises(boundlib.SchemaError, match=list(types)[-1]):
            orders.cast_columns(types)
    for kinds in (
        [pa.uint8(), pa.decimal128(4, 1), CATEGORY],
        [pa.string(), pa.float32(), pa.large_string()],
        [pa.int64(), pa.float64(), pa.string()],
    ):
        orders.cast_columns(dict(zip(orders.columns, kinds, strict=True)))
        assert orders.schema.types == kinds
    assert list(orders) == before and orders.schema.field("id").metadata == {b"label": b"kept"}


def test_adding_or_widening_a_column_does_not_rewrite_the_table(lib, path, wide):
    expected, size, before = wide.to_arrow(), wide.info()["blocks"], blocks_written(lib)
    wide.append({"c7": [0.5], "new": ["x"]}, evolve=True)
    assert blocks_written(lib) - before < size / 5
    wide.update([3], {"c6": 6, "c7": 7.5, "c8": 8})
    wide.delete([0, 1, 2])
    with boundlib.open(path) as reader:
        table = reader["wide"]
        assert [table[0][name] for name in ("c6", "c7", "c8", "new")] == [6, 7.5, 8, None]
        assert table[1:-1].drop_columns("new").cast(expected.schema) == expected[4:]
        assert table[-1] == {**dict.fromkeys(table.columns), "c7": 0.5, "new": "x"}
    rows = wide.to_arrow()
    assert lib.verify()["ok"]
    lib.compact()
    assert wide.to_arrow() == rows and len(wide.info()["groups"]) == 2 and lib.verify()["ok"]


def test_erase_reaches_the_values_that_a_cast_left_behind(lib, path):
    table = lib.write("t", {"n": np.arange(ROWS), "text": ["secret"] * ROWS}, compression="none")
    table.cast_columns({"text": pa.large_string()})
    table.update(slice(None), {"text": "public"})
    lib.compact(erase=True)
    assert b"secret" not in path.read_bytes() and table[-1] == {"n": ROWS - 1, "text": "public"}


def test_import_evolves(lib, tmp_path):
    (tmp_path / "a.csv").write_text("zip,n,gone\n01234,1,x\n")
    (tmp_path / "b.csv").write_text("n,zip,new\n1.5,99999,y\n")
    lib.import_file(tmp_path / "a.csv", "t")
    with pytest.raises(boundlib.Error):
        lib.import_file(tmp_path / "b.csv", "t", append=True)
    assert list(lib.import_file(tmp_path / "b.csv", "t", evolve=True)) == [
        {"zip": "01234", "n": 1, "gone": "x", "new": None},
        {"zip": "99999", "n": 1.5, "gone": None, "new": "y"},
    ]


def test_a_files_empty_column_takes_the_type_of_a_later_files(lib, tmp_path):
    for name, text in {"a.csv": "id,n,s\n1,,x\n", "b.csv": "id,n,s\n2,5,7\n"}.items():
        (tmp_path / name).write_text(text)
        table = lib.import_file(tmp_path / name, "t", append=True)
    assert list(table) == [{"id": 1, "n": None, "s": "x"}, {"id": 2, "n": 5, "s": "7"}]
