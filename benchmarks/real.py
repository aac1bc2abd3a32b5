"""The real tables: TPC-H's lineitem and nycflights13, each with a row number `n` and a shuffled `key`."""

import subprocess
import sys
import tempfile
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .data import flights
from .harness import GIB, Bench

REAL_TABLES = ("lineitem", "flights")
NOISE_TABLES = ("floats", "embeddings")
"""Random numbers, which no store can pack."""
TWO_COLUMNS = {"lineitem": ["l_orderkey", "l_extendedprice"], "flights": ["dep_delay", "distance"]}
FLIGHTS_COPIES = 10
BATCH_ROWS = 1 << 17


def _tpch(name: str, scale: float) -> pa.Table:
    """One table of TPC-H, with plain strings."""
    with tempfile.TemporaryDirectory() as directory:
        generator = Path(sys.executable).with_name("tpchgen-cli")
        options = ["--scale-factor", str(scale), "--tables", name, "--output-dir", directory]
        subprocess.run([generator, "parquet", *options], check=True, capture_output=True)
        table = pq.read_table(Path(directory, f"{name}.parquet"))
    plain = [f.with_type(pa.string()) if f.type == pa.string_view() else f for f in table.schema]
    return table.cast(pa.schema(plain))


def _real(name: str, scale: float) -> pa.Table:
    """lineitem at that TPC-H scale, or flights ten times over for each unit of it."""
    if name == "lineitem":
        table = _tpch(name, scale)
    else:
        table = pa.concat_tables([flights()] * max(1, round(FLIGHTS_COPIES * scale)))
    table = table.append_column("n", pa.array(np.arange(len(table))))
    table = table.append_column("key", pa.array(np.random.default_rng(0).permutation(len(table))))
    return pa.Table.from_batches(table.combine_chunks().to_batches(BATCH_ROWS))


def _noise(name: str, size_bytes: int) -> pa.Table:
    random, width = np.random.default_rng(0), {"floats": 16, "embeddings": 768}[name]
    if name == "floats":
        return pa.table({f"x{n}": random.normal(size=size_bytes // 8 // width) for n in range(width)})
    rows = size_bytes // 4 // width
    vectors = pa.FixedSizeListArray.from_arrays(random.standard_normal(rows * width, np.float32), width)
    return pa.table({"id": np.arange(rows), "vector": vectors})


def arrow_file(bench: Bench, name: str) -> Path:
    """A real table, a table of noise or another of TPC-H's, as a kept Arrow IPC file."""

    def build(path: Path) -> None:
        if name in NOISE_TABLES:
            table = _noise(name, bench.size_bytes // 4)
        else:
            table = (_real if name in REAL_TABLES else _tpch)(name, bench.size_bytes / GIB)
        with pa.ipc.new_file(path, table.schema) as file:
            file.write_table(table)

    return bench.kept(f"real-{name}.arrow", build)


@lru_cache(maxsize=1)
def _read(path: Path) -> pa.Table:
    # Not mapped, or the first store to be timed would pay for reading it.
    with pa.OSFile(str(path)) as file:
        return pa.ipc.open_file(file).read_all()


def loaded(bench: Bench, name: str) -> pa.Table:
    return _read(arrow_file(bench, name))
