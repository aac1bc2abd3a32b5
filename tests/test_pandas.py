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


def test_appending_a_filtered_frame_ignores_its_leftover_index(lib, frame):
    lib["t"] = frame
    lib.append("t", frame.iloc[[2, 0, 1]])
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
