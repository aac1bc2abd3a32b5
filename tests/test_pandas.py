import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest
from pandas.testing import assert_frame_equal

import boundlib


@pytest.fixture
def frame():
    frame = pd.DataFrame(
        {
            "size": pd.Categorical(["large", None, "small"], ["small", "medium", "large"], ordered=True),
            "at": pd.to_datetime(["2026-03-29 01:00", None, "2026-03-29 04:00"]).tz_localize("Europe/Oslo"),
            "count": pd.array([1, None, 2**62], "Int64"),
            "flag": pd.array([True, None, False], "boolean"),
            "text": ["a", None, "c"],
            "ratio": [0.5, np.nan, 2.0],
            "month": pd.period_range("2026-01", periods=3, freq="M"),
            "band": pd.interval_range(0, 3),
        }
    )
    frame.attrs = {"source": "survey", "wave": 3}
    return frame


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(3),
        pd.RangeIndex(10, 16, 2),
        pd.RangeIndex(3, name="row"),
        pd.Index([7, 3, 5]),
        pd.MultiIndex.from_arrays([["x", "x", "y"], [1, 2, 1]], names=["group", None]),
    ],
    ids=["range", "stepped", "named range", "unnamed", "levels"],
)
def test_round_trip(lib, frame, index):
    frame.index = index
    lib["t"] = frame
    assert_frame_equal(lib["t"].to_pandas(), frame)
    assert_frame_equal(lib["t"].to_pandas(columns=["count"]), frame[["count"]])
    assert lib["t"].to_pandas().attrs == frame.attrs


def test_a_sorted_frame_is_appended_once_its_index_is_dropped(lib, frame):
    lib["t"] = frame
    with pytest.raises(boundlib.SchemaError, match="reset_index"):
        lib.append("t", frame.iloc[[2, 0, 1]])
    lib.append("t", frame.iloc[[2, 0, 1]].reset_index(drop=True))
    assert_frame_equal(lib["t"].to_pandas(), pd.concat([frame, frame.iloc[[2, 0, 1]]], ignore_index=True))


def test_categories_survive_a_filter_and_can_grow(lib, frame):
    table = lib.write("t", frame[["size", "count"]])
    assert table.to_pandas(where=pc.field("count") == 1)["size"].dtype == frame["size"].dtype
    colours = lib.write("colours", pd.DataFrame({"colour": pd.Categorical(["red"])}))
    colours.append(pd.DataFrame({"colour": pd.Categorical(["blue", "red"])}))
    assert colours.to_pandas()["colour"].tolist() == ["red", "blue", "red"]


def test_a_named_index_is_a_key(lib):
    table = lib.write("t", pd.DataFrame({"n": [1, 2]}, pd.Index(["a", "b"], name="key")))
    table.update_by("key", pd.DataFrame({"n": [20]}, pd.Index(["b"], name="key")))
    assert table.to_pandas()["n"].to_dict() == {"a": 1, "b": 20}


def test_updating_leaves_an_unnamed_index_alone(lib):
    table = lib.write("t", pd.DataFrame({"n": [1, 2]}, ["a", "b"]))
    table.update([1], pd.DataFrame({"n": [20]}))
    assert table.to_pandas()["n"].to_dict() == {"a": 1, "b": 20}


def test_dtypes_and_index_follow_a_rename(lib, frame):
    frame = frame.set_index("text")
    table = lib.write("t", frame)
    table.rename_columns({"count": "n", "text": "key"})
    table.drop_columns("flag")
    assert_frame_equal(
        table.to_pandas(), frame.rename(columns={"count": "n"}).rename_axis("key").drop(columns="flag")
    )


def test_a_column_of_mixed_objects_is_named(lib):
    with pytest.raises(boundlib.SchemaError, match="mixed"):
        lib["t"] = pd.DataFrame({"mixed": [1, "a"]})


def test_codes_widen_as_categories_arrive(lib):
    def cities(numbers):
        return pd.DataFrame({"city": pd.Categorical([f"city {n}" for n in numbers]), "n": numbers})

    appended, updated = (lib.write(name, cities(range(100))) for name in "ab")
    appended.append(cities(range(100, 200)))
    updated.update(range(50), cities(range(100, 150)))
    for table, numbers in [(appended, range(200)), (updated, [*range(100, 150), *range(50, 100)])]:
        frame = table.to_pandas()
        assert frame["city"].cat.codes.dtype == "int16"
        assert_frame_equal(frame.astype({"city": str}), cities(numbers).astype({"city": str}))


def test_an_ordered_column_widens_and_keeps_its_order(lib):
    grades = [f"g{n}" for n in range(300, 0, -1)]
    table = lib.write("t", pd.DataFrame({"grade": pd.Categorical(["g300"], grades[:100], ordered=True)}))
    with pytest.raises(boundlib.SchemaError, match="order"):
        table.append({"grade": grades})
    table.append(pd.DataFrame({"grade": pd.Categorical(["g1"], grades, ordered=True)}))
    expected = pd.DataFrame({"grade": pd.Categorical(["g300", "g1"], grades, ordered=True)})
    assert_frame_equal(table.to_pandas(), expected)


@pytest.mark.parametrize("index", [[], ["c"], ["n", "c"]], ids=["column", "index", "level"])
@pytest.mark.parametrize(
    "values",
    [
        pd.cut([1, 9, np.nan], 3),
        pd.Categorical(pd.period_range("2026-01", periods=3, freq="M")),
        pd.Categorical(pd.date_range("2026", periods=3, tz="Europe/Oslo")),
    ],
    ids=["intervals", "periods", "zoned times"],
)
def test_categories_of_pandas_own_types(lib, values, index):
    frame = pd.DataFrame({"n": [1, 2, 3], "c": values, "x": 0.5})
    frame = frame.set_index(index) if index else frame
    table = lib.write("t", frame)
    table.append(frame)
    expected = pd.concat([frame, frame], ignore_index=not index)
    assert_frame_equal(table.to_pandas(), expected, check_freq=False, check_categorical=False)
    assert list(table.to_pandas().reset_index()["c"].cat.categories) == list(values.categories)
    assert table.to_pandas(["c"], pc.field("n") > 9).empty


def test_added_columns_keep_their_dtypes_and_follow_the_index(lib):
    frame = pd.DataFrame({"n": [1, 2]}, pd.Index(["a", "b"], name="key"))
    table = lib.write("t", frame)
    extra = pd.DataFrame({"big": pd.array([2**62 + 1, None], "Int64")}, frame.index)
    with pytest.raises(boundlib.SchemaError, match="index"):
        table.add_columns(extra.rename(index={"a": "z"}))
    table.add_columns(extra[::-1])
    assert_frame_equal(table.to_pandas(), frame.join(extra))


def test_numbered_columns_can_be_joined_by_named_ones(lib):
    added, renamed = (lib.write(name, pd.DataFrame(np.eye(2))) for name in "ab")
    assert list(added.to_pandas()) == [0, 1]
    added.add_columns({"label": "x"})
    renamed.rename_columns({"0": "first"})
    assert list(added.to_pandas()) == ["0", "1", "label"] and list(renamed.to_pandas()) == ["first", "1"]


def test_an_empty_frame_takes_its_types_from_the_first_rows(lib, frame):
    frame = frame[["size", "at", "text", "ratio"]]
    table = lib.write("t", pd.DataFrame(columns=list(frame)))
    table.append(frame)
    assert_frame_equal(
        table.to_pandas().astype({"text": frame["text"].dtype}), frame, check_column_type=False
    )


def test_pandas_marks_for_missing_values_are_nulls_in_rows(lib):
    row = {"text": "a", "n": 1, "at": pd.Timestamp("2026"), "x": 1.0}
    marked = [dict.fromkeys(row, mark) for mark in (np.nan, pd.NA, pd.NaT)]
    table = lib.write("t", [row])
    table.append([row, *marked])
    table.update([0], {"n": np.nan, "text": pd.NA})
    assert [column.null_count for column in table.to_arrow().columns] == [4, 4, 3, 2]
    assert lib.write("new", [row, marked[0]])["text"].to_pylist() == ["a", None]
