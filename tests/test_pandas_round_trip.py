"""A frame comes back equal, or its write is refused: over pandas' kinds of index, label and dtype."""

import datetime as dt
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from dateutil.tz import tzoffset
from pandas.testing import assert_frame_equal, assert_series_equal

import boundlib

ROWS = 12
N = np.arange(ROWS)
WORDS = [f"wörd {n % 5}" for n in N]
DAYS = pd.date_range("2026-03-25", periods=ROWS)
PLUS_FIVE = dt.timezone(dt.timedelta(hours=5))


def objects(values, missing=None):
    array = np.fromiter(values, object, ROWS)
    array[3] = missing
    return pd.Series(array, dtype=object)


def with_gap(values, dtype=None):
    return pd.Series(values, dtype=dtype).mask(N == 3)


VALUES = {
    **{name: pd.Series(N, dtype=name) for name in ("int8", "uint16", "int64", "uint64")},
    **{name: with_gap(N / 4, name) for name in ("float32", "float64", "Float32", "Float64")},
    **{name: with_gap(N, name) for name in ("Int8", "UInt32", "int16[pyarrow]")},
    **{name: with_gap(N % 2 == 0, name) for name in ("boolean", "bool[pyarrow]")},
    **{f"text as {name}": with_gap(WORDS, name) for name in ("str", "string[python]", "string[pyarrow]")},
    **{f"times in {unit}": with_gap(DAYS.as_unit(unit)) for unit in ("s", "us", "ns")},
    **{f"times of {tz}": with_gap(DAYS.tz_localize(tz)) for tz in ("UTC", "Europe/Oslo", PLUS_FIVE)},
    "times of zoneinfo": with_gap(DAYS.tz_localize(ZoneInfo("Europe/Oslo"))),
    "times of dateutil": with_gap(DAYS.tz_localize("dateutil/Europe/London")),
    "times of an offset": with_gap(DAYS.tz_localize(tzoffset(None, -3600))),
    "bool": pd.Series(N % 2 == 0),
    "large": with_gap(N + 2**62, "Int64"),
    "arrow text": with_gap(WORDS, pd.ArrowDtype(pa.string())),
    "arrow decimals": with_gap([Decimal(int(n)) / 4 for n in N], pd.ArrowDtype(pa.decimal128(5, 2))),
    "durations": with_gap(pd.to_timedelta(N, "s")),
    "periods": with_gap(pd.period_range("2026", periods=ROWS, freq="Q-NOV")),
    "intervals": with_gap(pd.interval_range(0.0, ROWS, closed="left")),
    "intervals of times": pd.Series(pd.interval_range(DAYS[0], periods=ROWS)),
    "categories": with_gap(pd.Categorical(WORDS, [*sorted(set(WORDS), reverse=True), "unused"], True)),
    "categories of objects": with_gap(pd.Categorical(WORDS, pd.Index(sorted(set(WORDS)), object))),
    "categories of numbers": with_gap(pd.Categorical(N % 3)),
    "categories of masked": with_gap(pd.Categorical(pd.array(N % 3, "Int8"))),
    "categories of bins": with_gap(pd.cut(N, 3)),
    "categories of periods": with_gap(pd.Categorical(DAYS.to_period("W"))),
    "categories of zoned times": with_gap(pd.Categorical(DAYS.tz_localize("Asia/Tokyo"))),
    "no categories": pd.Series(pd.Categorical([None] * ROWS)),
    "text and None": objects(WORDS),
    "text and NaN": objects(WORDS, np.nan),
    "bytes": objects((word.encode() for word in WORDS), pd.NA),
    "Booleans": objects((bool(n % 2) for n in N), np.nan),
    "integers": objects(int(n) + 2**62 for n in N),
    "floats": objects((n / 3 for n in N), np.nan),
    "decimals": objects(Decimal(int(n)) / 8 for n in N),
    "dates": objects(DAYS.date, pd.NaT),
    "datetimes": objects(DAYS.to_pydatetime()),
    "Timestamps": objects(DAYS.as_unit("ns").tz_localize("UTC") + pd.Timedelta(1)),
    "times of day": objects(dt.time(n) for n in range(ROWS)),
    "tuples": objects((n, 2**62 + 1) for n in range(ROWS)),
    "only None": objects([None] * ROWS),
    "only NaN": pd.Series([np.nan] * ROWS),
}
# These can't be labels.
COLUMNS = {
    **VALUES,
    "float16": with_gap(N, "float16"),
    "text with NUL": objects(word + "\0x" for word in WORDS),
    "fixed bytes": pd.Series(np.array([b"a\0b"] * ROWS)),
    "lists": objects([2**62 + 1, None] * (n % 3) for n in range(ROWS)),
    "dicts": objects({"x": n, "tags": ["a"]} for n in range(ROWS)),
    "arrays": objects(np.full(2, n, np.float32) for n in N),
    "arrow lists": pd.Series([[1]] * ROWS, dtype=pd.ArrowDtype(pa.list_(pa.int8()))),
}
INDEXES = {
    **{name: pd.Index(values, dtype=values.dtype, tupleize_cols=False) for name, values in VALUES.items()},
    "range": pd.RangeIndex(ROWS),
    "range from 10": pd.RangeIndex(10, 10 + 3 * ROWS, 3),
    "range backwards": pd.RangeIndex(ROWS)[::-1],
    "range named 0": pd.RangeIndex(ROWS, name=0),
    "named as a column": pd.Index(N * 2, name="n"),
    "named by a tuple": pd.Index(WORDS, name=("a", 1)),
    "days": DAYS.tz_localize("Europe/Oslo").rename("day"),
    "business days": pd.bdate_range("2026", periods=ROWS, freq="C", holidays=["2026-01-06"]),
    "every two months": pd.date_range("2026-01-15", periods=ROWS, freq=pd.DateOffset(months=2)),
    "minutes": pd.timedelta_range(0, periods=ROWS, freq="90s"),
    "one level": pd.MultiIndex.from_arrays([WORDS]),
    "levels": pd.MultiIndex.from_arrays([VALUES["categories"], DAYS, N / 2], names=[1, None, 0]),
    "levels of one name": pd.MultiIndex.from_arrays([WORDS, VALUES["large"]], names=["a", "a"]),
}


def assert_equal(actual, expected, **options):
    assert_frame_equal(actual, expected, check_exact=True, **options)


def lives_through_changes(lib, frame, random):
    """`frame` has the column "n", which counts its rows."""
    assert_equal(lib.write("t", frame).to_pandas(), frame)
    assert_equal(lib.write("t", frame.iloc[:0]).to_pandas(), frame.iloc[:0])
    cut = random.integers(1, ROWS)
    table = lib.write("t", frame.iloc[:cut])
    table.append(frame.iloc[cut:])
    assert_equal(table.to_pandas(), frame)

    rows = random.choice(ROWS, 5)
    assert_equal(table.to_pandas(rows=rows), frame.iloc[rows], check_freq=False)
    for kept in (N[:0], N[2:7], np.unique(rows)):
        found = table.to_pandas(where=pc.field("n").isin(pa.array(kept)))
        assert_equal(found, frame.iloc[kept], check_freq=False)

    changed = frame.iloc[random.permutation(ROWS)]
    table.update(N, changed.reset_index(drop=True))
    assert_equal(table.to_pandas(), changed.set_axis(frame.index))


@pytest.fixture
def lib():
    with boundlib.work() as library:
        yield library


@pytest.mark.parametrize("seed", range(len(INDEXES)), ids=list(INDEXES))
def test_every_index_with_some_columns(lib, seed):
    random, names = np.random.default_rng(seed), list(COLUMNS)
    chosen = {names[seed % len(names)], *random.choice(names, 2).tolist()}
    frame = pd.DataFrame({"n": N, **{name: COLUMNS[name] for name in sorted(chosen)}})
    lives_through_changes(lib, frame.set_axis(list(INDEXES.values())[seed]), random)


@pytest.mark.parametrize("labels", INDEXES.values(), ids=list(INDEXES))
def test_every_index_as_the_labels_of_columns(lib, labels):
    labels = labels[~labels.duplicated()]
    frame = pd.DataFrame([N[: len(labels)]], columns=labels)
    table = lib.write("t", frame)
    assert_equal(table.to_pandas(), frame)
    assert_equal(table.to_pandas(table.columns[-1:]), frame.iloc[:, -1:])
    # pyarrow's own conversion may show the labels as text, but it must work.
    assert table[:].to_pandas().shape == frame.shape


def test_a_long_frame_and_a_late_null(lib):
    numbers = np.arange(600_000)
    columns = {
        "n": numbers,
        "big": numbers + 2**62,
        "x": numbers / 2,
        "at": numbers.astype("M8[s]"),
        "s": "a",
    }
    frame = pd.DataFrame(columns).set_axis(pd.date_range("2026", periods=len(numbers), freq="s", name="t"))
    frame = frame.assign(c=pd.Categorical(numbers % 3, [2, 0, 1], True), p=frame.index.to_period("D"))
    frame.iloc[7, 2:4] = np.nan, pd.NaT
    table = lib.write("t", frame)
    back = table.to_pandas()
    assert_equal(back, frame)
    back.iat[0, 0] = 5
    table.update([-1], {"n": None, "big": None})
    expected = frame.astype({"n": float, "big": "Int64"})
    expected.iloc[-1, :2] = np.nan
    assert_equal(table.to_pandas(), expected)


def test_what_comes_back_can_be_changed(lib):
    """Arrow's memory is read-only, and a column without nulls could be a view of it."""
    frame = lib.write("t", pd.DataFrame(VALUES)[:3]).to_pandas()
    for column in range(frame.shape[1]):
        frame.iat[0, column] = frame.iat[1, column]
    assert_equal(frame[:1], pd.DataFrame(VALUES)[1:2].reset_index(drop=True))


def test_pyarrow_reads_every_dtype(lib):
    # pyarrow can make no categories of intervals.
    frame = pd.DataFrame(COLUMNS).drop(columns="categories of bins")
    theirs = lib.write("t", frame).take(N).to_pandas()
    assert list(theirs) == list(frame)
    same = ["Int8", "periods", "categories", "times of Europe/Oslo", "int16[pyarrow]"]
    assert_equal(theirs[same], frame[same])


@pytest.mark.parametrize("name", [None, "price", 0, ("a", 1), DAYS[0], "day"], ids=str)
def test_a_series_comes_back_a_series(lib, name):
    series = pd.Series(N / 2, DAYS.rename("day"), name=name)
    table = lib.write("t", series[:4])
    table.append(series[4:])
    assert_series_equal(table.to_pandas(), series)
    assert_series_equal(table.to_pandas(rows=slice(2, 5)), series[2:5])
    assert table.to_pandas(table.columns[:1]).shape == (ROWS, 1)


@pytest.mark.parametrize(
    "frame",
    [pd.DataFrame(), pd.DataFrame(index=range(3)), pd.DataFrame(index=DAYS), pd.DataFrame(columns=["a"])],
)
def test_frames_without_values(lib, frame):
    assert_equal(lib.write("t", frame).to_pandas(), frame)


def test_attrs_and_flags(lib):
    frame = pd.DataFrame({"n": N}).set_flags(allows_duplicate_labels=False)
    frame.attrs = {
        "loaded": DAYS[0].tz_localize("Europe/Oslo").as_unit("s"),
        7: (
            b"\xff",
            Decimal("1.10"),
            {dt.date.max},
            [np.float32(0.1), float("inf"), np.datetime64("2026-01")],
        ),
        "dict": {
            "every": pd.offsets.Week(2, weekday=1),
            "month": pd.Period("2026-01"),
            "no": pd.Timedelta(5),
        },
    }
    back = lib.write("t", frame).to_pandas()
    assert_equal(back, frame)
    assert back.attrs == frame.attrs and repr(back.attrs[7]) == repr(frame.attrs[7])
    frame.attrs = {"model": object()}
    with pytest.raises(boundlib.SchemaError, match="attrs"):
        lib["t"] = frame


NOON = dt.datetime(2026, 1, 1, 12)
UNSTORABLE = {
    "naive and zoned": [NOON, NOON.replace(tzinfo=PLUS_FIVE)],
    "zoned and naive": [NOON.replace(tzinfo=PLUS_FIVE), NOON],
    "date and datetime": [NOON.date(), NOON],
    "datetime and date": [NOON, NOON.date()],
    "datetime and number": [NOON, 5],
    "zoned time of day": [dt.time(1, tzinfo=PLUS_FIVE)],
    "within lists": [[NOON], [NOON.replace(tzinfo=PLUS_FIVE)]],
    "text and bytes": ["a", b"a"],
    "huge": [2**70],
    "rounded": [2**53 + 1, 0.5],
    "object": [object()],
}


@pytest.mark.parametrize("values", UNSTORABLE.values(), ids=list(UNSTORABLE))
def test_values_that_would_change_are_refused_by_name(lib, values):
    series = pd.Series(values, dtype=object)
    for data in (
        series.to_frame("odd"),
        {"odd": series},
        {"odd": values},
        [{"odd": each} for each in values],
    ):
        with pytest.raises(boundlib.SchemaError, match="odd"):
            lib["t"] = data


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"odd": [1j]}),
        pd.DataFrame({"odd": pd.arrays.SparseArray([0, 1])}),
        pd.DataFrame({"odd": [{"a": 1}, {"b": 2}]}),
        pd.DataFrame([[1, 2]], columns=["odd", "odd"]),
        pd.DataFrame({"n": [1, 2]}, pd.Index([1, "a"], name="odd")),
    ],
    ids=["complex", "sparse", "dicts of other keys", "repeated label", "mixed index"],
)
def test_frames_that_would_change_are_refused_by_name(lib, frame):
    with pytest.raises(boundlib.SchemaError, match="odd"):
        lib["t"] = frame


@pytest.mark.filterwarnings("ignore:Mismatched null-like")
@pytest.mark.parametrize(
    "marks", [(None, np.nan), (np.nan, pd.NA), (pd.NaT, None), (Decimal("NaN"),)], ids=str
)
def test_marks_for_missing_values_come_back_equal_or_are_refused(lib, marks):
    column = pd.Series(["a", *marks], dtype=object, name="odd")
    try:
        back = lib.write("t", column).to_pandas()
    except boundlib.SchemaError as error:
        assert '"odd"' in str(error) and "column.where(column.notna(), None)" in str(error)
    else:
        assert_series_equal(back, column)
    chosen = column.where(column.notna(), None)
    table = lib.write("t", chosen)
    table.append(column)
    assert_series_equal(table.to_pandas(), pd.concat([chosen, chosen], ignore_index=True))


@pytest.mark.parametrize("as_categories", [False, True])
@pytest.mark.parametrize(
    ("stored", "other"),
    [
        (pd.period_range("2024-01", periods=1, freq="M"), pd.period_range("2024-01-01", periods=1, freq="D")),
        (pd.interval_range(0, 1), pd.interval_range(0, 1, closed="left")),
        (pd.Index([1]), pd.period_range("2024-01", periods=1, freq="M")),
        (pd.period_range("2024-01", periods=1, freq="M"), pd.Index([1])),
    ],
    ids=["periods", "intervals", "into numbers", "from numbers"],
)
def test_a_types_parameters_must_match(lib, stored, other, as_categories):
    frames = [pd.DataFrame({"p": pd.Categorical(x) if as_categories else x}) for x in (stored, other)]
    table = lib.write("t", frames[0])
    for change in (table.append, lambda frame: table.update([0], frame)):
        with pytest.raises(boundlib.SchemaError, match='"p"'):
            change(frames[1])
    assert_equal(table.to_pandas(), frames[0])


def test_large_integers_survive_a_null(lib):
    table = lib.write("t", {"id": [2**53 + 1], "small": [1], "ids": [[2**53 + 1]]})
    table.append([{"ids": [None]}])
    frame = table.to_pandas()
    assert frame["id"].tolist() == [2**53 + 1, pd.NA] and frame["ids"][0][0] == 2**53 + 1
    assert frame["small"].dtype == "float64"


def test_numpy_text_and_bytes_are_whole(lib):
    table = lib.write("t", {"b": np.array([b"a\0b"]), "u": np.array([["a\0b"]])})
    assert table[0] == {"b": b"a\0b", "u": ["a\0b"]}


def test_a_frame_that_pyarrow_converted(lib):
    names = ["Int8", "int16[pyarrow]", "periods", "intervals", "categories", "times of Europe/Oslo"]
    frame = pd.DataFrame({n: COLUMNS[name] for n, name in enumerate(names)}).set_axis(
        INDEXES["range from 10"]
    )
    assert_equal(lib.write("t", pa.Table.from_pandas(frame)).to_pandas(), frame)
    unreadable = pa.Table.from_pandas(pd.DataFrame([[1]], columns=pd.interval_range(0, 1)))
    assert lib.write("t", unreadable).to_pandas().to_dict("list") == {"(0, 1]": [1]}
