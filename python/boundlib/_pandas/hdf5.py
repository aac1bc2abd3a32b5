"""The program that reads a pandas HDFStore for `boundlib import`.

It has a process of its own, so that the guard against pickles covers all of PyTables and none of the
caller. The file is its standard input. It writes an Arrow stream for each key to standard output,
and to standard error its notes, or else why it failed. `boundlib-formats/src/hdf5.rs` is the other end.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shutil
import sys
import tempfile
import types
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import tables

from boundlib._errors import SchemaError
from boundlib._pandas import columns, literals, plain_pickles, write
from boundlib._pandas.plain_pickles import UntrustedPickle

_NAME_KEY = "boundlib:member"
_CHUNK_BYTES = 16 << 20
# The attributes that pandas itself gives a key's group.
_OWN_ATTRIBUTE = re.compile(
    r"pandas_\w+|encoding|errors|ndim|nblocks|name|table_type|index_cols|values_cols|non_index_axes"
    r"|data_columns|\w*nan_rep|levels|metadata|info|\w+_(variety|nlevels)"
)


def main(trust: str, only_key: str | None = None) -> None:
    """`trust` is "trusted" if the file's pickles may run."""
    warnings.simplefilter("ignore")
    # Without pickles PyTables can't read what pandas writes, so the guard judges them one by one.
    tables.parameters.ALLOW_PICKLE = True
    if trust != "trusted":
        _guard_against_pickles()
    place = "the file"
    try:
        with _path_of_input() as path, pd.HDFStore(path, "r") as store:
            for key in _keys(store, only_key):
                place = f'the key "{key}"'
                _send(store, key)
    except UntrustedPickle as error:
        sys.exit(
            f"{place} holds a pickle that would run code ({error}). If you trust whoever wrote the file, "
            "give --trust."
        )
    except SchemaError as error:
        sys.exit(f"in {place}, {error}. Other keys can be imported with --member.")
    except Exception as error:
        # HDF5's own errors come as a stack trace, whose innermost step has the cause.
        steps = getattr(error, "h5backtrace", None)
        cause = steps[-1][-1] if steps else " ".join(str(error).split()) or type(error).__name__
        sys.exit(f"pandas can't read {place}: {cause}")


def _guard_against_pickles() -> None:
    tables.atom.pickle = tables.attributeset.pickle = types.SimpleNamespace(loads=plain_pickles.loads)

    def refuse_other_unpicklers(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "pickle.find_class":
            raise UntrustedPickle(".".join(arguments))

    sys.addaudithook(refuse_other_unpicklers)


@contextlib.contextmanager
def _path_of_input() -> Iterator[str]:
    """HDF5 needs a name, which what came from a pipe or from a compressed file lacks."""
    if os.fstat(0).st_nlink:
        yield os.path.realpath("/dev/stdin")
        return
    with tempfile.NamedTemporaryFile() as copy:
        sys.stdin.buffer.seek(0)
        shutil.copyfileobj(sys.stdin.buffer, copy)
        copy.flush()
        yield copy.name


def _keys(store: pd.HDFStore, only_key: str | None) -> list[str]:
    every = {key.lstrip("/") for key in store.keys()}
    # The categories of a column are stored as a key within their frame's.
    keys = sorted(key for key in every if re.sub(r"/meta/[^/]+/meta$", "", key) not in every - {key})
    if not keys:
        sys.exit("this HDF5 file has nothing that pandas wrote. Read it with h5py, and write the arrays.")
    if only_key is not None and only_key.lstrip("/") not in keys:
        sys.exit(f'there is no key "{only_key}". The keys are {keys!r:.300}.')
    return keys if only_key is None else [only_key.lstrip("/")]


def _send(store: pd.HDFStore, key: str) -> None:
    chunks: Iterator[Any] = (_with_one_mark(chunk, key) for chunk in _chunks(store, key))
    first = next(chunks)
    first.attrs.update(_attributes(store.get_node(key), key))
    head = write.to_arrow(first, None, whole=True)
    schema = head.schema.with_metadata({**head.schema.metadata, _NAME_KEY: key})
    if (second := next(chunks, None)) is not None:
        # The only objects that can be read in chunks are text, which the first chunk may have none of.
        fields = [field.with_type(pa.string()) if field.type == pa.null() else field for field in schema]
        schema, chunks = pa.schema(fields, schema.metadata), itertools.chain([second], chunks)
    with pa.ipc.new_stream(sys.stdout.buffer, schema) as stream:
        for table in itertools.chain([head], (write.to_arrow(chunk, None, whole=True) for chunk in chunks)):
            if len(table) and table.num_columns:
                stream.write_table(table.cast(schema))
            else:
                stream.write_batch(_batch_without_values(table))


def _with_one_mark(data: Any, key: str) -> Any:
    """A column keeps one mark for its missing values. Whoever imports a file can't be asked to choose it."""

    def unified(values: Any) -> Any:
        if not columns.has_lost_marks(values):
            return values
        place = "the index" if isinstance(values, pd.Index) else f'column "{values.name}"'
        print(f'{place} of "{key}" marks missing values in several ways; all are None', file=sys.stderr)
        return values.where(values.notna(), None)

    if not isinstance(data.index, pd.MultiIndex):
        data.index = unified(data.index)
    if data.ndim == 1:
        return unified(data)
    for position in np.flatnonzero(data.dtypes == "object"):
        data.isetitem(position, unified(data.iloc[:, position]))
    return data


def _batch_without_values(table: pa.Table) -> pa.RecordBatch:
    """It still has the number of rows, or the categories."""
    if not table.num_columns:
        return pa.record_batch({"": pa.nulls(len(table))}).select([])
    return pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)


def _chunks(store: pd.HDFStore, key: str) -> Iterator[Any]:
    """One or more frames or Series."""
    group = store.get_node(key)
    leaves = list(group._v_leaves.values())
    is_table = "table" in group
    labels: Any = next((group[name] for name in ("table", "axis1", "index") if name in group), None)
    # The fixed format keeps a column of objects as one pickle, and the levels of an index whole.
    is_divisible = labels is not None and not any(isinstance(leaf, tables.VLArray) for leaf in leaves)
    count = len(labels) if is_divisible else 0
    step = max(1, count * _CHUNK_BYTES // max(1, sum(leaf.size_in_memory for leaf in leaves))) if count else 1
    if count <= step:
        whole = store.get(key)
        yield whole.reset_index(drop=True) if _counts_from(0, whole.index) else whole
        return
    starts = range(0, count, step)
    stored = labels.cols.index if is_table and "index" in labels.colnames else None if is_table else labels
    is_numbered = _counts_from(0, store.select(key, stop=1).index) and (
        stored is None or all(_counts_from(start, pd.Index(stored[start : start + step])) for start in starts)
    )
    for start in starts:
        chunk = store.select(key, start=start, stop=start + step)
        if is_numbered:
            chunk = chunk.reset_index(drop=True)
        elif isinstance(chunk.index, pd.RangeIndex):
            chunk.index = pd.Index(np.asarray(chunk.index), name=chunk.index.name)
        yield chunk


def _counts_from(start: int, index: pd.Index) -> bool:
    """HDFStore writes out a frame's default index like any other."""
    is_default = index.name is None and index.dtype == np.int64
    return bool(is_default and index.equals(pd.RangeIndex(start, start + len(index))))


def _attributes(group: Any, key: str) -> dict[str, Any]:
    """What was set through `store.get_storer(key).attrs`."""
    kept = {}
    for name in group._v_attrs._f_list("user"):
        if not _OWN_ATTRIBUTE.fullmatch(name):
            try:
                literals.encode(value := group._v_attrs[name])
                kept[name] = value
            except TypeError as error:
                print(f'the attribute "{name}" of "{key}" was left out: {error}', file=sys.stderr)
    return kept
