"""Passes SIZE bytes through a WORK library of BUDGET bytes in DIRECTORY, and prints the figures."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

import boundlib

FLOATS = 7
ROW_BYTES = 8 * (1 + FLOATS)
BATCH_ROWS = 65_536


def rows(start: int, stop: int) -> pa.RecordBatch:
    ids = np.arange(start, stop)
    return pa.record_batch({"id": ids} | {f"x{n}": ids * (n + 0.37) for n in range(FLOATS)})


def main(size: int, budget: int, directory: str) -> None:
    count = size // ROW_BYTES
    with boundlib.work(memory=budget, dir=directory) as work:
        start = time.perf_counter()
        work["big"] = (rows(n, min(n + BATCH_ROWS, count)) for n in range(0, count, BATCH_ROWS))
        written = time.perf_counter()
        seen = wrong = 0
        for batch in work["big"].scan():
            wrong += not batch.equals(rows(seen, seen + len(batch)))
            seen += len(batch)
        figures = {
            "write_seconds": written - start,
            "check_seconds": time.perf_counter() - written,
            "spilled_bytes": work.stats()["spilled_bytes"],
            "wrong_batches": wrong + (seen != count),
        }
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    print(json.dumps({**figures, "process_peak_bytes": int(peak) * 1024}))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
