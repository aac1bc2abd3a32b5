"""Importing the files of pandas' HDFStore."""

import datetime as dt
import gzip
import pickle
import subprocess
import sys
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from dateutil import tz
from pandas.testing import assert_frame_equal, assert_series_equal

import boundlib
from boundlib._pandas import plain_pickles

pytestmark = [pytest.mark.engines, pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")]

DAYS = pd.date_range("2026-03-28", periods=3, tz="Europe/Oslo", name="day")
FRAME = pd.DataFrame({"n": [1, 2, 3], "x": [0.5, np.nan, 2], "text": ["å", np.nan, "c"], "at": DAYS})


class Touches:
    """Unpickling this makes a file, and gives its name."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return eval, (f"open({str(self.path)!r}, 'w').name",)


def test_every_key_of_a_store(tmp_path, path):
    # More rows than are read at once.
    long = pd.DataFrame(np.arange(2_400_000.0).reshape(-1, 4))
    either = {
        "plain": FRAME,
        "by/day": FRAME.set_axis(DAYS),
        "levels": FRAME.set_index(["n", "x"]),
        "series": FRAME["x"].set_axis(DAYS),
        "long": long,
        "long_and_labelled": long.set_axis(long.index.to_numpy().clip(max=len(long) - 2)),
    }
    fixed = {"objects": pd.DataFrame({"d": [Decimal("1.5")], "on": [dt.date.max]}), "empty": FRAME[:0]}
    with pd.HDFStore(tmp_path / "old.h5") as store:
        for form, own in (("fixed", fixed), ("table", {"categories": FRAME.astype({"text": "category"})})):
            for key, data in {**either, **own}.items():
                store.put(f"as_{form}/{key}", data, format=form, index=False, track_times=False)
        store.get_storer("as_fixed/plain").attrs.source = {"wave": 3}
        expected = {key[1:]: store[key] for key in store if "/meta/" not in key}
    subprocess.run([sys.executable, "-m", "boundlib", "import", path, tmp_path / "old.h5"], check=True)
    with boundlib.open(path) as lib:
        assert list(lib) == sorted(expected)
        for key, data in expected.items():
            (assert_series_equal if data.ndim == 1 else assert_frame_equal)(lib[key].to_pandas(), data)
        assert lib["as_table/long"].columns == lib["as_fixed/long"].columns == ["0", "1", "2", "3"]
        assert lib["as_fixed/plain"].to_pandas().attrs == {"source": {"wave": 3}}


@pytest.mark.parametrize("place", ["column", "attribute"])
def test_a_pickle_runs_only_if_the_file_is_trusted(lib, tmp_path, place):
    marker = tmp_path / "ran"
    with pd.HDFStore(tmp_path / "old.h5") as store:
        store["first"] = FRAME
        store["t"] = pd.DataFrame({"v": [Touches(marker) if place == "column" else str(marker)]})
        if place == "attribute":
            store.get_storer("t").attrs.extra = Touches(marker)
    with pytest.raises(boundlib.FormatError, match="pickle.*eval.*--trust"):
        lib.import_file(tmp_path / "old.h5")
    assert not marker.exists() and list(lib) == []
    lib.import_file(tmp_path / "old.h5", trust=True)
    assert marker.exists() and lib["t"][0] == {"v": str(marker)}


def test_a_key_that_cannot_be_stored_is_named(lib, tmp_path):
    with pd.HDFStore(tmp_path / "old.h5") as store:
        store["good"], store["odd"] = FRAME, pd.DataFrame({"mixed": [1, "a"]})
    packed = tmp_path / "old.h5.gz"
    packed.write_bytes(gzip.compress((tmp_path / "old.h5").read_bytes()))
    with pytest.raises(boundlib.FormatError, match='"odd".*"mixed".*--member'):
        lib.import_file(packed)
    assert_frame_equal(lib.import_file(packed, member="/good").to_pandas(), FRAME)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_plain_data_is_unpickled(protocol):
    values = [
        *(
            DAYS[0],
            ZoneInfo("Asia/Tokyo"),
            DAYS.freq,
            pd.DateOffset(months=2),
            pd.offsets.BDay(2),
            pd.Timedelta(5),
            pd.NaT,
        ),
        *(pd.NA, pd.Period("2026-01"), pd.Interval(0, 1), Decimal("1.5"), b"\xff", {1}, dt.time(1)),
        *(np.float32(0.1), np.str_("å"), np.datetime64("2026-01"), np.arange(4).reshape(2, 2).T),
        *(tz.gettz("Europe/London"), tz.tzoffset(None, 60), tz.tzutc()),
        np.array([["a", None]], object),
    ]
    for value in values:
        assert repr(plain_pickles.loads(pickle.dumps(value, protocol))) == repr(value)


def test_a_pickle_cannot_pass_off_bytes_as_objects():
    class Forged:
        def __reduce__(self):
            return np.ndarray, ((1,), np.dtype(object), b"\x41" * 8)

    assert plain_pickles.loads(pickle.dumps(Forged())).size == 0
