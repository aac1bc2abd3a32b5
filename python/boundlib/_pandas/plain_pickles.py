"""Reading the pickles of plain data that pandas puts in HDF5 files, without running a pickle's code.

A pickle runs code only by naming a function or a class. Here a name finds nothing but a maker of
plain values. NumPy's own makers are not among them, since they can be told to take bytes for pointers.
"""

from __future__ import annotations

import datetime as dt
import io
import math
import pickle
import re
from collections.abc import Callable
from decimal import Decimal
from types import SimpleNamespace
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from dateutil import relativedelta, tz

from boundlib._pandas import literals


class UntrustedPickle(BaseException):
    """Names what a pickle asked for. PyTables would swallow an `Exception`, and take the pickle for text."""


class _Dtype:
    """Stands in for a dtype, whose pickled flags could hide that it holds objects."""

    def __init__(self, name: str, *_flags: object) -> None:
        if not re.fullmatch(r"[biufcSUOMm]\d+", name):
            raise UntrustedPickle(f"the NumPy dtype {name}")
        self.real = np.dtype("O" if name.startswith("O") else name)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        byte_order, name = state[1], self.real.str[1:]
        if self.real.kind in "mM":
            unit, count = state[8][1][:2]
            name = f"{name}[{count:d}{unit.decode() if isinstance(unit, bytes) else unit}]"
        self.real = np.dtype(name).newbyteorder(byte_order)


def _real(dtype: Any) -> Any:
    if type(dtype) is not _Dtype:
        raise pickle.UnpicklingError("an array has no dtype")
    return dtype.real


class _Array(np.ndarray[Any, Any]):
    def __setstate__(self, state: Any) -> None:
        version, shape, dtype, is_by_column, values = state
        if _real(dtype).hasobject and len(values) != math.prod(shape):
            raise pickle.UnpicklingError("an array's values don't fill its shape")
        super().__setstate__((version, shape, _real(dtype), is_by_column, values))


def _scalar(dtype: Any, data: bytes | str) -> Any:
    data = data.encode("latin1") if isinstance(data, str) else data
    return np.frombuffer(data, _real(dtype))[0] if data else _real(dtype).type()


def _named_zone(name: str, *_rest: object) -> ZoneInfo:
    return ZoneInfo(name)


def _pytz_zone(name: str, *_rest: object) -> Any:
    """The zone that this release of pandas means by the name: pytz's before pandas 3."""
    return pd.DatetimeTZDtype("s", ZoneInfo(name).key).tz


def _dateutil_zone(path: str) -> Any:
    """By its name, which `ZoneInfo` checks, since the path could be that of any file."""
    return tz.gettz.nocache(ZoneInfo(path.rpartition("zoneinfo/")[2]).key)


def _attribute(_owner: object, name: str) -> Any:
    """Before protocol 4, this is how a pickle names `ZoneInfo._unpickle`."""
    if name != "_unpickle":
        raise UntrustedPickle(f"the attribute {name}")
    return lambda *arguments: _named_zone(*arguments)


_NUMPY: dict[str, Callable[..., Any]] = {
    "_frombuffer": lambda data, dtype, shape, order: np.frombuffer(data, _real(dtype)).reshape(
        shape, order=order
    ),
    "_reconstruct": lambda *_: _Array(0),
    "dtype": _Dtype,
    "ndarray": lambda *_: _Array(0),
    "scalar": _scalar,
}
_OFFSETS = {
    name: kind
    for name, kind in vars(pd.offsets).items()
    if isinstance(kind, type) and issubclass(kind, pd.offsets.BaseOffset)
}
_BUILTINS = {"complex": complex, "frozenset": frozenset, "getattr": _attribute, "object": object, "set": set}
# By the first part of a module's name, since the rest has changed from release to release.
_MAKERS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("builtins", "__builtin__"), _BUILTINS),
    **dict.fromkeys(("copyreg", "copy_reg"), {"_reconstructor": lambda make, _base, _state: make()}),
    "_codecs": {"encode": lambda text, _encoding: str.encode(text, "latin1")},
    "datetime": {
        name: getattr(dt, name) for name in ("date", "datetime", "time", "timedelta", "timezone", "tzinfo")
    },
    "dateutil": {
        "_ttinfo": SimpleNamespace,
        "_unpickle": lambda _class, _key, path, _data: _dateutil_zone(path),
        "relativedelta": relativedelta.relativedelta,
        "tzfile": lambda _file, path: _dateutil_zone(path),
        "tzlocal": tz.tzlocal,
        "tzoffset": lambda name=None, offset=0: tz.tzoffset.instance(name, offset),
        "tzutc": tz.tzutc,
    },
    "decimal": {"Decimal": Decimal},
    "numpy": _NUMPY,
    "pandas": {
        **_OFFSETS,
        "Interval": pd.Interval,
        "Period": pd.Period,
        "__nat_unpickle": lambda *_: pd.NaT,
        "_nat_unpickle": lambda *_: pd.NaT,
        "_timedelta_unpickle": pd.Timedelta(0).__reduce__()[0],
        "_unpickle_timestamp": pd.Timestamp(0).__reduce__()[0],
        "Timedelta": pd.Timedelta,
    },
    "pytz": {
        "FixedOffset": lambda minutes: literals.pytz_offset(dt.timedelta(minutes=minutes)),
        "_UTC": lambda: dt.timezone.utc,
        "_p": _pytz_zone,
    },
    "zoneinfo": {"ZoneInfo": _named_zone, "ZoneInfo._unpickle": _named_zone},
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if (package, name) == ("pandas", "NA"):
            return pd.NA
        if (make := _MAKERS.get(package, {}).get(name)) is None:
            raise UntrustedPickle(f"{module}.{name}")
        # A pickle can set attributes of what it has named, so it gets a class that nothing else uses.
        return type(name, (), {"__new__": lambda _, *arguments: make(*arguments)})


def loads(data: bytes, *, encoding: str = "latin1", **_options: object) -> Any:
    """`pickle.loads` for plain data. Raises `UntrustedPickle` for anything else."""
    value = _Unpickler(io.BytesIO(data), encoding=encoding).load()
    return value.view(np.ndarray) if isinstance(value, _Array) else value
