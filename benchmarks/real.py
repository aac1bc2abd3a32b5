"""The real tables: TPC-H's lineitem and nycflights13, each with a row number `n` and a shuffled `key`."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .data import flights

REAL_TABLES = ("lineitem", "flights")
TWO_COLUMNS = {"lineitem": ["l_orderkey", "l_extendedprice"], "flights": ["dep_delay", "distance"]}
FLIGHTS_COPIES = 10
BATCH_ROWS = 1 << 17


def tpch(name: str, scale: float) -> pa.Table:
    """One table of TPC-H, with plain strings."""
    with tempfile.TemporaryDirectory() as directory:
        generator = Path(sys.executable).with_name("tpchgen-cli")
        options = ["--scale-factor", str(scale), "--tables", name, "--output-dir", directory]
        subprocess.run([generator, "parquet", *options], check=True, capture_output=True)
        table = pq.read_table(Path(directory, f"{name}.parquet"))
    plain = [f.with_type(pa.string()) if f.type == pa.string_view() else f for f in table.schema]
    return table.cast(pa.schema(plain))


def real_table(name: str, scale: float = 1.0) -> pa.Table:
    """lineitem at that TPC-H scale, or flights ten times over for each unit of it."""
    if name == "lineitem":
        table = tpch(name, scale)
    else:
        table = pa.concat_tables([flights()] * max(1, round(FLIGHTS_COPIES * scale)))
    table = table.append_column("n", pa.array(np.arange(len(table))))
    table = table.append_column("key", pa.array(np.random.default_rng(0).permutation(len(table))))
    return pa.Table.from_batches(table.combine_chunks().to_batches(BATCH_ROWS))
