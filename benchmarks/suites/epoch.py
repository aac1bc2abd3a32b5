"""A shuffled PyTorch epoch over cold embeddings, beside LMDB."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
import torch

import boundlib
import boundlib.torch

from ..harness import Bench, Case, Target, evict, expect

TARGETS = [Target("epoch", "Shuffled cold epoch: 2x LMDB", against=["lmdb"], speedup=2)]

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
    with lmdb.open(str(path), map_size=3 * rows * RECORD.itemsize + (1 << 24)) as environment:
        for chunk in records(rows):
            with environment.begin(write=True) as transaction:
                for record in chunk:
                    transaction.put(int(record["label"]).to_bytes(8, "big"), record.tobytes(), append=True)


def tensors(batch: Any) -> dict[str, Any]:
    return {name: torch.from_numpy(batch[name]) for name in ("label", "embedding")}


@contextmanager
def open_lmdb(path: Path) -> Iterator[Fetch]:
    with lmdb.open(str(path), readonly=True, lock=False) as environment:
        with environment.begin(buffers=True) as transaction:

            def fetch(rows: Sequence[int]) -> dict[str, Any]:
                values = [transaction.get(row.to_bytes(8, "big")) for row in rows]
                return tensors(np.frombuffer(bytearray().join(values), RECORD))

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
    shuffle = torch.Generator().manual_seed(0)
    loader = torch.utils.data.DataLoader(
        dataset, BATCH_ROWS, shuffle=True, generator=shuffle, collate_fn=collate
    )
    seen = (
        torch.stack([batch["label"], batch["embedding"][:, -1].long()]) for batch in islice(loader, batches)
    )
    return torch.cat(list(seen), 1).numpy()


def boundlib_epoch(path: Path, batches: int | None) -> Any:
    with boundlib.open(path) as lib:
        return epoch(boundlib.torch.Dataset(lib["samples"]), batches)


def lmdb_epoch(rows: int, path: Path, batches: int | None) -> Any:
    with open_lmdb(path) as fetch:
        return epoch(Batched(fetch, rows), batches, lambda batch: batch)


def prepare(bench: Bench) -> Path:
    return bench.kept("embeddings.lmdb", partial(build_lmdb, bench.size_bytes // RECORD.itemsize))


def run(bench: Bench) -> None:
    rows = bench.size_bytes // RECORD.itemsize

    def check(seen: Any) -> None:
        expect(len(np.unique(seen[0])) == len(seen[0]) == rows, "every row once")
        expect((seen[0] == seen[1]).all(), "each embedding with its own label")

    def case(way: Callable[[Path, int | None], Any], path: Path) -> Case:
        # Each package imports modules on first use, which is no part of an epoch.
        way(path, 1)
        return Case(partial(way, path, None), before=partial(evict, path), check=check)

    cases = {
        "boundlib": lambda: case(
            boundlib_epoch, bench.kept("embeddings.blib", partial(build_boundlib, rows))
        ),
        "lmdb": lambda: case(partial(lmdb_epoch, rows), prepare(bench)),
    }
    note = f"{rows:,} rows of {DIMENSIONS} float32, in batches of {BATCH_ROWS}, no workers"
    bench.compare("epoch", cases, size_bytes=rows * RECORD.itemsize, note=note)
