"""The contenders on the synthetic tables: each a store with its settings, and the kept file that it reads."""

from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from ..data import Dataset
from ..harness import Bench
from .base import Store
from .checks import check_store


@dataclass(frozen=True)
class Contender:
    kind: str
    """Module and class. Imported on first use, since the peers take seconds to load."""
    file: str
    """Contenders that differ only in how they read share a file."""
    settings: dict[str, Any] = field(default_factory=dict)


_TUNED = {"tuned": True}
_BOUNDLIB = "library.Boundlib"

CONTENDERS = {
    "boundlib": Contender(_BOUNDLIB, "rows.blib"),
    "boundlib-plain": Contender(_BOUNDLIB, "plain.blib", {"write": {"compression": "none"}}),
    "boundlib-dicts": Contender(_BOUNDLIB, "rows.blib", {"dicts": True}),
    "arrow-ipc": Contender("ipc.ArrowIpc", "arrow"),
    "arrow-ipc-tuned": Contender("ipc.ArrowIpc", "arrow", _TUNED),
    "lance": Contender("lance.Lance", "lance"),
    "lance-tuned": Contender("lance.Lance", "lance", _TUNED),
    "duckdb": Contender("sql.DuckDb", "duckdb"),
    "lmdb": Contender("lmdb.Lmdb", "lmdb"),
    "lmdb-tuned": Contender("lmdb.Lmdb", "lmdb", _TUNED),
    "sqlite": Contender("sql.Sqlite", "sqlite"),
    "sqlite-tuned": Contender("sql.Sqlite", "sqlite", _TUNED),
}


def store_at(path: Path, name: str, data: Dataset) -> Store:
    contender = CONTENDERS[name]
    module, kind = contender.kind.split(".")
    store: Store = getattr(import_module(f"{__name__}.{module}"), kind)(path, data, **contender.settings)
    return store


def new_store(path: Path, name: str, data: Dataset) -> Store:
    store = store_at(path, name, data)
    store.write(data.reader())
    check_store(store)
    return store


def kept_store(bench: Bench, name: str, data: Dataset) -> Store:
    """The contender's store of this table, built unless an earlier run left it."""
    path = bench.kept(f"{data.name}.{CONTENDERS[name].file}", lambda path: new_store(path, name, data))
    return store_at(path, name, data)
