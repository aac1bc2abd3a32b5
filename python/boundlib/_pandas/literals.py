"""Labels, names, frequencies and `attrs` as JSON.

A value that JSON lacks is an object whose one key names its type. Only the types listed here are
ever built from a file, so reading one runs none of its code.
"""

from __future__ import annotations

import datetime as dt
import importlib.util
import math
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path, PosixPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
from dateutil import tz

MISSING = {"None": None, "nan": np.nan, "NA": pd.NA, "NaT": pd.NaT}


def name_of_missing(mark: Any) -> str:
    """The key of `MISSING` for a missing value."""
    return next((name for name, known in MISSING.items() if known is mark), "nan")


def zone_name(zone: dt.tzinfo | None) -> str | None:
    """Arrow's name for the zone, after that of its package where pandas tells the packages' zones apart."""
    if zone is None:
        return None
    if isinstance(zone, tz.tzlocal):
        return "tzlocal()"
    name: str = pa.timestamp("s", zone).tz
    package = type(zone).__module__.partition(".")[0]
    is_told_apart = (
        name.startswith(("+", "-")) if package == "pytz" else package == "dateutil" and name != "UTC"
    )
    if isinstance(zone, ZoneInfo):
        # To pandas 2, a name means pytz's zone.
        is_told_apart = pd.DatetimeTZDtype("s", zone) != pd.DatetimeTZDtype("s", name)
    return f"{package}/{name}" if is_told_apart else name


def zone_named(name: str) -> Any:
    """The inverse of `zone_name`, as pandas takes it."""
    package, _, offset = name.partition("/")
    if package == "zoneinfo":
        return ZoneInfo(offset)
    if package not in ("pytz", "dateutil") or not offset.startswith(("+", "-")):
        return name
    span = pd.Timestamp(0, tz=offset).utcoffset()
    return tz.tzoffset(None, span) if package == "dateutil" else pytz_offset(span)


def pytz_offset(span: dt.timedelta) -> Any:
    """Python's own zone stands in if pytz is not installed."""
    if importlib.util.find_spec("pytz") is None:
        return dt.timezone(span)
    return importlib.import_module("pytz").FixedOffset(span // dt.timedelta(minutes=1))


def _timestamp(text: str, unit: str, zone: str | None) -> pd.Timestamp:
    moment = pd.Timestamp(text).as_unit(unit)
    return moment if zone is None else moment.tz_convert(zone_named(zone))


def _datetime(text: str, zone: str | None) -> Any:
    return dt.datetime.fromisoformat(text) if zone is None else _timestamp(text, "us", zone).to_pydatetime()


def _offset(name: str, n: int, normalize: bool, keywords: dict[str, Any]) -> Any:
    kind = getattr(pd.offsets, name)
    if not (isinstance(kind, type) and issubclass(kind, pd.offsets.BaseOffset)):
        raise ValueError(f"{name!r} is not a frequency")
    return kind(n, normalize, **keywords)


def _offset_parts(offset: Any) -> list[Any]:
    # A calendar is made again from the holidays and the week mask.
    keywords = {key: value for key, value in offset.kwds.items() if key != "calendar"}
    return [type(offset).__name__, offset.n, offset.normalize, keywords]


def _numpy_parts(value: Any) -> list[Any]:
    array = np.asarray(value)
    items = array.astype(np.int64) if array.dtype.kind in "mM" else array
    return [array.dtype.str, list(array.shape), items.ravel().tolist()]


def _array(dtype: str, shape: list[int], items: list[Any]) -> Any:
    return (
        np.fromiter(items, np.dtype(dtype) if np.dtype(dtype).kind not in "SU" else object)
        .astype(dtype)
        .reshape(shape)
    )


# For each type: its name, its parts, and how to make it from them. A subclass comes before its base.
_TYPES: list[tuple[type, str, Callable[[Any], Any], Callable[..., Any]]] = [
    (np.generic, "scalar", _numpy_parts, lambda *parts: _array(*parts)[()]),
    (np.ndarray, "array", _numpy_parts, _array),
    (float, "float", lambda value: [repr(value)], float),
    (complex, "complex", lambda value: [value.real, value.imag], complex),
    (bytes, "bytes", lambda value: [value.hex()], bytes.fromhex),
    (tuple, "tuple", list, lambda *items: items),
    (set, "set", list, lambda *items: set(items)),
    (frozenset, "frozenset", list, lambda *items: frozenset(items)),
    (dict, "dict", lambda value: map(list, value.items()), lambda *items: dict(items)),
    (range, "range", lambda value: [value.start, value.stop, value.step], range),
    (Decimal, "decimal", lambda value: [str(value)], Decimal),
    (PosixPath, "path", lambda value: [str(value)], Path),
    (UUID, "uuid", lambda value: [str(value)], UUID),
    (type(pd.NA), "NA", lambda _: [], lambda: pd.NA),
    (type(pd.NaT), "NaT", lambda _: [], lambda: pd.NaT),
    (pd.Timestamp, "Timestamp", lambda at: [at.isoformat(), at.unit, zone_name(at.tzinfo)], _timestamp),
    (dt.datetime, "datetime", lambda at: [at.isoformat(), zone_name(at.tzinfo)], _datetime),
    (dt.date, "date", lambda value: [value.isoformat()], dt.date.fromisoformat),
    (dt.time, "time", lambda value: [value.isoformat()], dt.time.fromisoformat),
    (pd.Timedelta, "Timedelta", lambda value: [value.to_timedelta64()], pd.Timedelta),
    (dt.timedelta, "timedelta", lambda span: [span.days, span.seconds, span.microseconds], dt.timedelta),
    (
        pd.Period,
        "Period",
        lambda value: [value.ordinal, value.freqstr],
        lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    ),
    (pd.Interval, "Interval", lambda value: [value.left, value.right, value.closed], pd.Interval),
    (pd.offsets.BaseOffset, "offset", _offset_parts, _offset),
]
_MAKERS = {name: make for _, name, _, make in _TYPES}


def encode(value: Any) -> Any:
    """Raises `TypeError` for a value of any other type."""
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, list):
        return [encode(item) for item in value]
    # NumPy's records and long doubles have no parts that are any simpler.
    is_opaque = isinstance(value, (np.generic, np.ndarray)) and value.dtype.char in "VgG"
    for kind, name, parts, _ in _TYPES:
        if isinstance(value, kind) and not is_opaque:
            return {name: [encode(part) for part in parts(value)]}
    if isinstance(value, (str, int)):
        # An enum's member, which equals its value.
        return value
    raise TypeError(f"{value!r:.60} is of type {type(value).__name__}, which could only be pickled")


def decode(encoded: Any) -> Any:
    if isinstance(encoded, list):
        return [decode(item) for item in encoded]
    if isinstance(encoded, dict):
        ((name, parts),) = encoded.items()
        return _MAKERS[name](*decode(parts))
    return encoded
