"""The contenders: each a store with its settings, and the kept file that it reads."""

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
    "boundlib-columns": Contender(_BOUNDLIB, "columns.blib", {"write": {"layout": "columns"}}),
    "boundlib-threads": Contender(_BOUNDLIB, "rows.blib", {"open": {"io": "threads"}}),
    "boundlib-depth1": Contender(_BOUNDLIB, "rows.blib", {"open": {"queue_depth": 1}}),
    "boundlib-dicts": Contender(_BOUNDLIB, "rows.blib", {"dicts": True}),
    "arrow-ipc": Contender("files.ArrowIpc", "arrow"),
    "arrow-ipc-tuned": Contender("files.ArrowIpc", "arrow", _TUNED),
    "parquet": Contender("files.Parquet", "parquet"),
    "parquet-tuned": Contender("files.Parquet", "tuned.parquet", _TUNED),
    "vortex": Contender("files.Vortex", "vortex"),
    "vortex-tuned": Contender("files.Vortex", "vortex", _TUNED),
    "lance": Contender("lance.Lance", "lance"),
    "lance-tuned": Contender("lance.Lance", "lance", _TUNED),
    "duckdb": Contender("sql.DuckDb", "duckdb"),
    "duckdb-tuned": Contender("sql.DuckDb", "tuned.duckdb", _TUNED),
    "hdf5": Contender("records.Hdf5", "h5"),
    "hdf5-tuned": Contender("records.Hdf5", "h5", _TUNED),
    "lmdb": Contender("records.Lmdb", "lmdb"),
    "lmdb-tuned": Contender("records.Lmdb", "lmdb", _TUNED),
    "sqlite": Contender("sql.Sqlite", "sqlite"),
    "sqlite-tuned": Contender("sql.Sqlite", "sqlite", _TUNED),
}
PEERS = [name for name in CONTENDERS if not name.startswith("boundlib")]


def store_at(path: Path, name: str, data: Dataset) -> Store:
    contender = CONTENDERS[name]
    module, kind = contender.kind.split(".")
    store: Store = getattr(import_module(f"{__name__}.{module}"), kind)(path, data, **contender.settings)
    return store


def kept_name(name: str, data: Dataset) -> str:
    return f"{data.name}.{CONTENDERS[name].file}"


def new_store(path: Path, name: str, data: Dataset) -> Store:
    store = store_at(path, name, data)
    store.write(data.reader())
    check_store(store)
    return store


def kept_store(bench: Bench, name: str, data: Dataset, prefix: str = "") -> Store:
    """The contender's store of this table, built unless an earlier run left it."""
    path = bench.kept(prefix + kept_name(name, data), lambda path: new_store(path, name, data))
    return store_at(path, name, data)
