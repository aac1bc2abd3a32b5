"""Boundlib under other engines: a PyTorch epoch, column pushdown, and the cost of importing it."""

import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import boundlib

from .. import data
from ..harness import Bench, Case, Target, evict, expect

PEERS = ["lmdb*", "hdf5*", "lance*"]
TARGETS = [
    Target(
        "epoch-start", "Start of a shuffled cold epoch: 3x LMDB, HDF5 and Lance", against=PEERS, speedup=3
    ),
    Target("epoch", "Shuffled cold epoch: 2x LMDB", against=["lmdb*"], speedup=2),
    *(
        Target(
            "pushdown",
            f"{name} reads only its 2 columns",
            subject=name.lower(),
            metric="share_read",
            at_most=1.02,
        )
        for name in ("Polars", "DuckDB")
    ),
    Target("import", "import boundlib adds under 50 ms to pyarrow", at_most=0.05),
]

DIMENSIONS = 768
BATCH_ROWS = 256
RECORD = np.dtype([("label", np.int64), ("embedding", np.float32, DIMENSIONS)])

Fetch = Callable[[Sequence[int]], dict[str, Any]]


def records(rows: int) -> Iterator[Any]:
    """Random embeddings. The label is the row's number, and so is the embedding's last value."""
    random = np.random.default_rng(0)
    for start in range(0, rows, 8192):
        chunk = np.empty(min(8192, rows - start), RECORD)
        chunk["embedding"] = random.random((len(chunk), DIMENSIONS), np.float32)
        chunk["embedding"][:, -1] = chunk["label"] = np.arange(start, start + len(chunk))
        yield chunk


def build_boundlib(rows: int, path: Path) -> None:
    with boundlib.open(path, "x") as lib:
        lib.write("samples", records(rows))


def build_lmdb(rows: int, path: Path) -> None:
    import lmdb

    with lmdb.open(str(path), map_size=3 * rows * RECORD.itemsize + (1 << 24)) as environment:
        for chunk in records(rows):
            with environment.begin(write=True) as transaction:
                for record in chunk:
                    transaction.put(int(record["label"]).to_bytes(8, "big"), record.tobytes(), append=True)


def build_hdf5(rows: int, path: Path) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        # One contiguous row of bytes for each record: one read, and no conversion of fields.
        dataset = file.create_dataset("samples", (rows, RECORD.itemsize), np.uint8)
        for chunk in records(rows):
            start = chunk["label"][0]
            dataset[start : start + len(chunk)] = chunk.view(np.uint8).reshape(len(chunk), -1)


def build_lance(rows: int, path: Path) -> None:
    import lance

    schema = pa.schema([("label", pa.int64()), ("embedding", pa.list_(pa.float32(), DIMENSIONS))])
    batches = (
        pa.record_batch(
            [chunk["label"], pa.FixedSizeListArray.from_arrays(chunk["embedding"].ravel(), DIMENSIONS)],
            schema,
        )
        for chunk in records(rows)
    )
    lance.write_dataset(pa.RecordBatchReader.from_batches(schema, batches), str(path))


def tensors(batch: Any) -> dict[str, Any]:
    import torch

    return {name: torch.from_numpy(batch[name]) for name in ("label", "embedding")}


@contextmanager
def open_lmdb(path: Path, *, readahead: bool) -> Iterator[Fetch]:
    import lmdb

    with lmdb.open(str(path), readonly=True, lock=False, readahead=readahead) as environment:
        with environment.begin(buffers=True) as transaction:

            def fetch(rows: Sequence[int]) -> dict[str, Any]:
                values = [transaction.get(row.to_bytes(8, "big")) for row in rows]
                return tensors(np.frombuffer(bytearray().join(values), RECORD))

            yield fetch


@contextmanager
def open_hdf5(path: Path) -> Iterator[Fetch]:
    import h5py

    with h5py.File(path) as file:
        dataset = file["samples"]
        # h5py wants increasing indexes, and the order within a batch doesn't matter to training.
        yield lambda rows: tensors(dataset[np.sort(rows)].view(RECORD).ravel())


@contextmanager
def open_lance(path: Path) -> Iterator[Fetch]:
    import lance

    dataset = lance.dataset(str(path))

    def fetch(rows: Sequence[int]) -> dict[str, Any]:
        taken = dataset.take(sorted(rows)).combine_chunks()
        embeddings = taken["embedding"].chunk(0).flatten().to_numpy().reshape(-1, DIMENSIONS)
        return tensors({"label": taken["label"].to_numpy().copy(), "embedding": embeddings.copy()})

    yield fetch


class Batched:
    """A peer as a dataset that also fetches whole batches, which is its best case."""

    def __init__(self, fetch: Fetch, rows: int) -> None:
        self.__getitems__ = fetch
        self.rows = rows

    def __len__(self) -> int:
        return self.rows


def epoch(dataset: Any, batches: int | None, collate: Any = None) -> Any:
    """Each row's label, and the last value of its embedding."""
    import torch

    shuffle = torch.Generator().manual_seed(0)
    loader = torch.utils.data.DataLoader(
        dataset, BATCH_ROWS, shuffle=True, generator=shuffle, collate_fn=collate
    )
    seen = (
        torch.stack([batch["label"], batch["embedding"][:, -1].long()]) for batch in islice(loader, batches)
    )
    return torch.cat(list(seen), 1).numpy()


def boundlib_epoch(path: Path, batches: int | None) -> Any:
    from boundlib.torch import Dataset

    with boundlib.open(path) as lib:
        return epoch(Dataset(lib["samples"]), batches)


def peer_epoch(
    opener: Callable[[Path], AbstractContextManager[Fetch]], rows: int, path: Path, batches: int | None
) -> Any:
    with opener(path) as fetch:
        return epoch(Batched(fetch, rows), batches, lambda batch: batch)


def prepare(bench: Bench) -> dict[str, Path]:
    if not (bench.wants("epoch") or bench.wants("epoch-start")):
        return {}
    rows = bench.size_bytes // RECORD.itemsize
    builders: dict[str, Callable[[int, Path], None]] = {
        "blib": build_boundlib,
        "lmdb": build_lmdb,
        "hdf5": build_hdf5,
        "lance": build_lance,
    }
    return {name: bench.kept(f"embeddings.{name}", partial(build, rows)) for name, build in builders.items()}


def compare_epochs(bench: Bench, operation: str) -> None:
    """A whole epoch ends with the table in memory. Its start shows the pace for one that never fits."""
    paths, rows = prepare(bench), bench.size_bytes // RECORD.itemsize
    batches = None if operation == "epoch" else max(1, rows // BATCH_ROWS // 32)
    delivered = rows if batches is None else batches * BATCH_ROWS
    ways: dict[str, tuple[str, Callable[[Path, int | None], Any]]] = {
        "boundlib": ("blib", boundlib_epoch),
        "lmdb": ("lmdb", partial(peer_epoch, partial(open_lmdb, readahead=True), rows)),
        "lmdb-no-readahead": ("lmdb", partial(peer_epoch, partial(open_lmdb, readahead=False), rows)),
        "hdf5": ("hdf5", partial(peer_epoch, open_hdf5, rows)),
        "lance": ("lance", partial(peer_epoch, open_lance, rows)),
    }

    # Each package imports modules on first use, which is no part of an epoch.
    for name, (file, way) in ways.items():
        if bench.wants(operation, None, name):
            way(paths[file], 1)

    def check(seen: Any) -> None:
        expect(len(np.unique(seen[0])) == len(seen[0]) == delivered, "every row once")
        expect((seen[0] == seen[1]).all(), "each embedding with its own label")

    cases = {
        name: Case(partial(way, paths[file], batches), before=partial(evict, paths[file]), check=check)
        for name, (file, way) in ways.items()
    }
    note = f"{delivered:,} of {rows:,} rows of {DIMENSIONS} float32, in batches of {BATCH_ROWS}, no workers"
    bench.compare(operation, cases, size_bytes=delivered * RECORD.itemsize, note=note)


def record_pushdown(bench: Bench) -> None:
    import duckdb
    import polars as pl

    with bench.scratch() as scratch:
        path = scratch / "columns.blib"
        with boundlib.open(path, "x") as lib:
            table = lib.write("all", data.dataset("tall", bench.size_bytes // 8).reader(), layout="columns")
            first, second = table.columns[-2:]
            their_blocks = lib.write("two", table.scan([first, second]), layout="columns").info()["blocks"]
        queries: dict[str, Callable[[Any], Any]] = {
            "polars": lambda frame: (
                frame.filter(pl.col(first) > 0.5).select(pl.col(second).max()).collect().item()
            ),
            "duckdb": lambda frame: duckdb.sql(
                f"SELECT max({second}) FROM frame WHERE {first} > 0.5"
            ).fetchall()[0][0],
        }
        values, answers = {}, set()
        for engine, query in queries.items():
            with boundlib.open(path) as lib:
                answers.add(query(lib["all"].lazy()))
                blocks = lib.stats()["io"]["reads"]["blocks"]
            values[engine] = {"blocks_read": blocks, "share_read": blocks / their_blocks}
    expect(len(answers) == 1, "the same answer from both engines")
    bench.record("pushdown", values, note=f"the 2 columns of 10 take {their_blocks:,} blocks")


def record_import(bench: Bench) -> None:
    # `open` is named so that the modules which load on first use are counted too.
    code = "import pyarrow, time; start = time.perf_counter(); from boundlib import open; "
    code += "print(time.perf_counter() - start)"
    samples = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(7)]
    bench.record("import", {"boundlib": {"seconds": samples}}, note="after pyarrow, in a new interpreter")


def run(bench: Bench) -> None:
    for operation in filter(bench.wants, ("epoch", "epoch-start")):
        compare_epochs(bench, operation)
    if bench.wants("pushdown"):
        record_pushdown(bench)
    if bench.wants("import"):
        record_import(bench)
