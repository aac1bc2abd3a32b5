"""A made-up site's usage log: a week of day-time analysis, night batches and transfers."""

import json
import random
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

WEEK_START = datetime(2026, 3, 2, tzinfo=timezone.utc)
JOBS = [
    # user, job, kind, usual hour, usual size in MB
    ("billing", "invoices.py", "work", 2, 1500),
    ("billing", "ledger-push", "transfer", 4, 9000),
    ("claims", "claims-load", "library", 1, 3000),
    ("claims", "triangles.py", "work", 14, 500),
    ("risk", "stress.py", "work", 11, 900),
    ("risk", "market-pull", "transfer", 7, 4000),
    ("marketing", "segments.py", "library", 15, 400),
    ("archive", "offsite", "transfer", 22, 14000),
]
BUDGET_BYTES = 2 << 30
WEEK_RECORDS_MAX = 20_000


def _record(dice: random.Random) -> dict[str, Any]:
    user, job, kind, hour, megabytes = dice.choice(JOBS)
    size = int(megabytes * 1e6 * dice.lognormvariate(0, 0.6))
    start = WEEK_START + timedelta(days=dice.randrange(7), hours=dice.gauss(hour, 2) % 24)
    cpu = round(size / 1e9 * dice.uniform(0.5, 0.9) * (1 if kind == "transfer" else 5), 6)
    record: dict[str, Any] = {
        "v": 1,
        "kind": kind,
        "name": "WORK" if kind == "work" else f"/data/{user}.blib",
        "user": user,
        "job": job,
        "host": "batch1",
        "pid": dice.randrange(1 << 22),
        "start": start.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "seconds": round(cpu * dice.uniform(20, 60), 6),
        "outcome": "failed" if dice.random() < 0.01 else "ok",
        "bytes_in": size,
        "bytes_out": size,
        "path": {"transfer": "tls", "work": "memory", "library": "uring"}[kind],
        "cpu": {"seconds": cpu, "process_seconds": cpu, "scope": "process"},
    }
    if kind == "transfer":
        record["bytes_out" if "pull" in job else "bytes_in"] = 0
        record["transfer"] = {"id": f"{dice.getrandbits(64):x}", "peer": "warehouse", "files": 1}
        return record
    hits, misses = dice.randrange(90_000), dice.randrange(megabytes * 10)
    record["io"] = {"pool_hits": hits, "pool_misses": misses}
    record["io"] |= {"kernel_cache_hits": misses - misses // 5, "device_waits": misses // 5}
    if kind == "work":
        spilled = max(0, size - BUDGET_BYTES)
        record["work"] = {"budget_bytes": BUDGET_BYTES, "peak_bytes": size}
        record["work"] |= {"spill_written_bytes": spilled, "spill_read_bytes": spilled}
        record["work"]["spill_wait_seconds"] = round(spilled / 5e8, 6)
    elif user == "marketing":
        record |= {"path": "threads", "fallback": "io_uring is not permitted"}
    return record


def write(path: Path, records: int) -> None:
    """A long log repeats the week in the months that follow."""
    dice = random.Random(1)
    count = min(records, WEEK_RECORDS_MAX)
    week = [json.dumps(_record(dice), separators=(",", ":")) + "\n" for _ in range(count)]
    with path.open("w") as log:
        for month, written in enumerate(range(0, records, count), start=WEEK_START.month - 1):
            prefix = f'"{WEEK_START.year + month // 12}-{month % 12 + 1:02}-'
            log.write("".join(week[: records - written]).replace(f'"{WEEK_START:%Y-%m}-', prefix))
