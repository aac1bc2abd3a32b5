"""Rows keep their labels, and whatever has labels goes by them."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest
from pandas.testing import assert_frame_equal

import boundlib

INDEXES = {
    "numbered": pd.RangeIndex(4),
    "from 10": pd.RangeIndex(10, 18, 2),
    "shuffled": pd.Index([2, 0, 3, 1]),
    "named": pd.Index(list("dbca"), name="key"),
    "levels": pd.MultiIndex.from_product([["x", "y"], pd.to_datetime(["2026-01-01", "2026-01-02"])]),
}


@pytest.fixture(params=INDEXES.values(), ids=list(INDEXES))
def frame(request):
    return pd.DataFrame({"n": [5, -1, 7, -2]}, request.param)


def test_what_was_read_is_written_back_to_its_own_rows(lib, frame):
    table = lib.write("t", frame)
    for part in (
        table.to_pandas(where=pc.field("n") < 0),
        table.to_pandas(rows=[-1, 0]),
        table.tail(1).to_pandas(),
    ):
        table.update(part.index, part * 10)
        frame.loc[part.index] = part * 10
        assert_frame_equal(table.to_pandas(), frame)


ARROW_READS = {
    "take": lambda table: table.take([3, 1]),
    "take of all": lambda table: table.take([3, 1, 0, 2]),
    "take of a column": lambda table: table.take([3, 1], "n"),
    "get_many": lambda table: table.get_many([-2, -1], by="n"),
    "to_arrow": lambda table: table.to_arrow(where="n < 0"),
    "scan": lambda table: table.scan(where="n < 0").read_all(),
    "scan from a row": lambda table: table.scan(start=2).read_all(),
    "head": lambda table: table.head(where="n < 0"),
    "tail": lambda table: table.tail(where="n < 0"),
    "slice": lambda table: table[2:],
}


@pytest.mark.parametrize("read", ARROW_READS.values(), ids=list(ARROW_READS))
def test_a_frame_made_of_arrow_data_changes_its_own_rows_or_none(lib, frame, read):
    for data in (frame, {"n": frame["n"].tolist()}):
        table = lib.write("t", data)
        before = table.to_pandas()
        part = read(table).to_pandas()
        part = part[part["n"] < 0]
        try:
            table.update(part.index, {"n": 0})
        except (boundlib.InvalidError, KeyError):
            assert_frame_equal(table.to_pandas(), before)
        else:
            assert table["n"].to_pylist() == before["n"].mask(before["n"].isin(part["n"]), 0).tolist()


def test_labels_of_a_later_batch_are_refused(lib):
    table = lib.write("t", {"n": np.arange(2_000_000)})
    with pytest.raises(boundlib.InvalidError, match=r"to_pandas\(rows="):
        for batch in table.scan():
            table.update(batch.to_pandas().index[:1], {"n": -batch["n"][0].as_py()})
    assert table[0] == {"n": 0}


def test_other_reads_leave_true_labels_usable(orders, tmp_path):
    found = orders.to_pandas(where="id < 2")
    orders.take([7, 8, 9])
    orders.update(found.index, {"note": "found"})
    orders.update(orders.to_pandas().index[2:3], {"note": "derived"})
    assert orders.take([0, 1, 2])["note"].to_pylist() == ["found", "found", "derived"]
    whole = orders.to_pandas()
    orders.take([7, 8, 9])
    assert len(list(orders)) == orders.library.export_file("orders", tmp_path / "orders.csv")
    assert orders.delete(whole.index[[1, 5]]) == 2


def test_a_series_goes_by_its_index(lib, frame):
    table, ordered = lib.write("t", frame), frame["n"].sort_values()
    table.add_columns({"twice": ordered * 2, "one": 1})
    table.add_columns(ordered[ordered > 0].astype("Int8").rename("positive"))
    expected = frame.assign(twice=ordered * 2, one=1, positive=ordered[ordered > 0].astype("Int8"))
    assert_frame_equal(table.to_pandas(), expected)
    assert table.take(ordered < 0)["n"].to_pylist() == [-1, -2]
    assert table.delete(ordered < 0) == 2 and table["n"].to_pylist() == [5, 7]


def test_a_series_can_go_by_columns_that_its_index_is_named_after(orders):
    orders.add_columns({"rank": pd.Series([1, 2], pd.Index(["c", "a"], name="note"))})
    assert orders["rank"].to_pylist()[:4] == [2, None, 1, None]


def test_a_series_without_labels_goes_by_position_unless_that_is_ambiguous(lib):
    named, shuffled = (lib.write(k, pd.DataFrame({"n": range(4)}, INDEXES[k])) for k in ("named", "shuffled"))
    mask = pd.Series([True, False, False, False])
    assert named.delete(mask) == 1 and named["n"].to_pylist() == [1, 2, 3]
    with pytest.raises(boundlib.SchemaError, match="another order"):
        shuffled.delete(mask)


def test_labels_that_name_no_row_or_several_are_refused(lib):
    table = lib.write("t", pd.DataFrame({"n": [1, 2, 3]}, ["a", "a", "b"]))
    with pytest.raises(boundlib.SchemaError, match="'a' more than once"):
        table.delete(pd.Index(["a"]))
    with pytest.raises(KeyError, match="'z'"):
        table.delete(pd.Index(["b", "z"]))
    assert table.delete(pd.Index(["b"])) == 1 and table["n"].to_pylist() == [1, 2]
    table.add_columns(table.to_pandas()["n"].rename("same"))
    assert table["same"].to_pylist() == [1, 2]


def test_an_append_never_drops_an_index(lib):
    table = lib.write("t", pd.DataFrame({"n": [1]}))
    for index in (pd.to_datetime(["2026-01-01"]), ["a"], [42], pd.MultiIndex.from_tuples([(1, 2)])):
        with pytest.raises(boundlib.SchemaError, match="index"):
            table.append(pd.DataFrame({"n": [2]}, index))
    assert len(table) == 1
    # The chunks of a file are numbered by ranges.
    table.append(pd.DataFrame({"n": [2, 3]}, pd.RangeIndex(1000, 1002)))
    assert_frame_equal(table.to_pandas(), pd.DataFrame({"n": [1, 2, 3]}))


def test_slices_head_and_tail_keep_their_labels(lib, frame):
    table = lib.write("t", frame)
    assert_frame_equal(table[1:3].to_pandas(), frame.iloc[1:3])
    for count in (0, 1, 9, -1):
        assert table.head(count).to_pandas().index.tolist() == frame.head(count).index.tolist()
        assert table.tail(count).to_pandas().index.tolist() == frame.tail(count).index.tolist()


def test_a_table_that_was_no_frame_is_labelled_by_row_number(lib, orders):
    assert orders.to_pandas(where=pc.field("id").isin([7, 2])).index.tolist() == [2, 7]
    assert orders.to_pandas("note", rows=np.array([-1, 3])).index.tolist() == [9, 3]
    assert lib.get("orders").name == "orders" and lib.get("absent") is None
