"""The nycflights13 tables in one library: import, look up, filter, scan and change, with what each cost.

The data is every flight out of New York in 2013, from the nycflights13 package (CC0).
Usage: flights_demo.py [LIBRARY]
"""

import contextlib
import importlib.metadata
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

import boundlib

# A flight number alone is used again, even on one day.
KEY = ["month", "day", "carrier", "flight", "origin"]


def data_files(scratch: Path) -> list[Path]:
    # Importing the package would load every table into pandas.
    data = Path(str(importlib.metadata.distribution("nycflights13").locate_file("nycflights13/data")))
    with zipfile.ZipFile(data / "flights.csv.zip") as archive:
        flights = Path(archive.extract("flights.csv", scratch))
    return [flights, *sorted(data.glob("*.csv"))]


@contextlib.contextmanager
def step(lib: boundlib.Library, title: str, repeats: int = 1) -> Iterator[None]:
    before, start = io_counts(lib), time.perf_counter()
    yield
    seconds = (time.perf_counter() - start) / repeats
    took = f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"
    counts = [(after - earlier) / repeats for after, earlier in zip(io_counts(lib), before, strict=True)]
    print(f"{title:<46}{took:>10}" + "".join(f"{count:>15,.0f}" for count in counts))


def io_counts(lib: boundlib.Library) -> tuple[int, int, int]:
    io = lib.stats()["io"]
    written = io["overwrites"]["blocks"] + io["first_writes"]["blocks"]
    return io["system_calls"], io["reads"]["blocks"], written


def main(path: Path, scratch: Path) -> None:
    random = np.random.default_rng(2013)
    # pyarrow loads its query engine on first use, which is no part of what is measured here.
    importlib.import_module("pyarrow.acero")
    print(f"{'':<46}{'time':>10}{'system calls':>15}{'blocks read':>15}{'blocks written':>15}")

    with boundlib.open(path, "w") as lib:
        for file in data_files(scratch):
            with step(lib, f"import {file.name} ({file.stat().st_size / 1e6:.2f} MB)"):
                lib.import_file(file, null_values=["NA"])

    with boundlib.open(path, "a") as lib:
        flights = lib["flights"]
        stored_bytes = flights.info()["size_bytes"]
        rows = random.choice(len(flights), 10_000, replace=False)
        with step(lib, f"scan all {len(flights):,} flights"):
            everything = flights.to_arrow()
        with step(lib, "filter: from JFK on the 4th of July"):
            holiday = flights.to_arrow(where="month = 7 and day = 4 and origin = 'JFK'")
        with step(lib, "take 10,000 random flights"):
            sample = flights.take(rows)
        with step(lib, "make the key"):
            flights.create_index(KEY, unique=True)
        keys = [tuple(row.values()) for row in sample.select(KEY).to_pylist()]
        with step(lib, "get one flight by key (mean of 10,000)", len(keys)):
            found = [flights.get(key) for key in keys]
        with step(lib, "find the flights that left early"):
            early = flights.where("dep_delay < 0")
        with step(lib, "update 10,000 of them, durably"):
            flights.update(random.choice(early, 10_000, replace=False), {"dep_delay": 0})
        with step(lib, "append one flight, durably (mean of 1,000)", 1000):
            for number in range(1000):
                flights.append([{**found[0], "carrier": "ZZ", "flight": number, "dep_delay": 0}])

        is_holiday = (pc.field("month") == 7) & (pc.field("day") == 4) & (pc.field("origin") == "JFK")
        assert holiday.equals(everything.filter(is_holiday))
        assert sample.equals(everything.take(rows)) and found == sample.to_pylist()
        assert len(flights) == len(everything) + 1000
        assert flights.count("dep_delay < 0") == len(early) - 10_000
        print(f"\nflights: {stored_bytes / 1e6:.1f} MB on disk, {everything.nbytes / 1e6:.1f} MB in Arrow")
        print(f"I/O back end: {lib.stats()['io']['backend']}\n\n{lib!r}")


if __name__ == "__main__":
    library = Path(sys.argv[1] if len(sys.argv) > 1 else "build/flights.blib")
    library.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as directory:
        main(library, Path(directory))
    command = Path(sys.executable).with_name("boundlib")
    print(f'\nTry: {command} show {library} flights --where "dep_delay > 900"')
