"""pandas frames, beside HDFStore and pandas' Parquet calls."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import boundlib

from ..data import flights
from ..harness import Bench, Case, Target, expect, flush, remove, warm

TICKS = 10_000_000
FLIGHTS_COPIES = 10
PEERS = ["hdf-*", "parquet"]
OPERATIONS = {
    "frame-write": "lib[name] = frame",
    "frame-read": "to_pandas()",
    "frame-range": "A time-range read",
}
TARGETS = [
    Target(operation, f"{text}: quicker than HDFStore and Parquet", against=PEERS, speedup=1)
    for operation, text in OPERATIONS.items()
]

Span = tuple[pd.Timestamp, pd.Timestamp]


def _ticks(bench: Bench) -> pd.DataFrame:
    """Only numbers, which HDFStore's fixed format stores without pickling."""
    count, random = bench.scaled(TICKS), np.random.default_rng(0)
    times = pd.Timestamp("2026-01-05").value + random.exponential(50e6, count).astype(np.int64).cumsum()
    cents = 1_000_000 + random.integers(-2, 3, count).cumsum()
    columns = {
        "price": cents / 100,
        "bid": (cents - random.integers(0, 3, count)) / 100,
        "ask": (cents + random.integers(1, 4, count)) / 100,
        "size": random.geometric(0.01, count),
    }
    return pd.DataFrame(columns, pd.DatetimeIndex(times.view("M8[ns]"), name="time"))


def _flights(bench: Bench) -> pd.DataFrame:
    frame = pd.concat([flights().to_pandas()] * bench.scaled(FLIGHTS_COPIES))
    times = pd.to_datetime(frame.pop("time_hour"), utc=True).dt.tz_localize(None)
    return frame.set_axis(pd.DatetimeIndex(times, name="time"))


def _within(frame: pd.DataFrame, span: Span) -> pd.DataFrame:
    return frame[(frame.index >= span[0]) & (frame.index < span[1])]


def _write_library(frame: pd.DataFrame, path: Path) -> None:
    with boundlib.open(path, "x") as library:
        library["t"] = frame


def _read_library(path: Path, span: Span | None = None) -> pd.DataFrame:
    where = span and f"time >= timestamp '{span[0]}' and time < timestamp '{span[1]}'"
    with boundlib.open(path) as library:
        return library["t"].to_pandas(where=where)


@dataclass
class _Store:
    write: Callable[[pd.DataFrame, Path], object]
    read: Callable[[Path], pd.DataFrame]
    read_span: Callable[[Path, Span], pd.DataFrame]


STORES = {
    "boundlib": _Store(_write_library, _read_library, _read_library),
    "hdf-fixed": _Store(
        lambda frame, path: frame.to_hdf(path, key="t"),
        pd.read_hdf,
        lambda path, span: _within(pd.read_hdf(path), span),
    ),
    "hdf-table": _Store(
        lambda frame, path: frame.to_hdf(path, key="t", format="table"),
        pd.read_hdf,
        lambda path, span: pd.read_hdf(path, where=f"index >= '{span[0]}' & index < '{span[1]}'"),
    ),
    "parquet": _Store(
        pd.DataFrame.to_parquet,
        pd.read_parquet,
        lambda path, span: pd.read_parquet(path, filters=[("time", ">=", span[0]), ("time", "<", span[1])]),
    ),
}
FRAMES = {"flights": _flights, "ticks": _ticks}


def _stored(bench: Bench, table: str, frame: pd.DataFrame, store: str) -> Path:
    file = f"frames-{table}.{'blib' if store == 'boundlib' else store}"
    return bench.kept(file, partial(STORES[store].write, frame))


def prepare(bench: Bench) -> None:
    for table, make in FRAMES.items():
        if bench.wants(table=table):
            frame = make(bench)
            for store in STORES.keys() - {"boundlib"}:
                _stored(bench, table, frame, store)


def _compare_writes(bench: Bench, table: str, frame: pd.DataFrame) -> None:
    with bench.scratch() as scratch:
        path = scratch / "frame"

        def write(store: _Store) -> None:
            store.write(frame, path)
            flush(path)

        cases = {name: Case(partial(write, store), lambda: remove(path)) for name, store in STORES.items()}
        bench.compare("frame-write", cases, table=table, note="Each write ends durable.")


def _compare_reads(bench: Bench, table: str, frame: pd.DataFrame) -> None:
    first, last = frame.index.min(), frame.index.max()
    span = tuple((first + (last - first) * share).floor("s") for share in (0.5, 0.51))

    def case(store: str, is_whole: bool) -> Case:
        path = _stored(bench, table, frame, store)
        expected, sample = frame if is_whole else _within(frame, span), slice(None, None, 997)

        def check(found: pd.DataFrame) -> None:
            expect(len(found) == len(expected) and found[sample].equals(expected[sample]), "the rows written")

        read = partial(STORES[store].read, path) if is_whole else partial(STORES[store].read_span, path, span)
        return Case(read, partial(warm, path), check)

    for operation, is_whole in (("frame-read", True), ("frame-range", False)):
        cases = {store: partial(case, store, is_whole) for store in STORES}
        bench.compare(operation, cases, table=table, note="The file is cached, and opened inside the timing.")


def run(bench: Bench) -> None:
    for table, make in FRAMES.items():
        if any(bench.wants(operation, table) for operation in OPERATIONS):
            frame = make(bench)
            _compare_writes(bench, table, frame)
            _compare_reads(bench, table, frame)
