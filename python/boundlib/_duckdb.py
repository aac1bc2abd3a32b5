"""Gives DuckDB 2 a table's row count, and takes its choice of columns and its filters.

DuckDB has a class for such sources, but no way yet to register one: it makes an `ArrowStreamSource` of any
object that it doesn't know. So that name is replaced, by a function that differs only for Boundlib's tables.
A release that lacks any of this reads the plain stream.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from boundlib import _native
from boundlib._where.tree import DEPTH_MAX, MIRRORED, Leaves, Meaning, Path, Tree


class NoticingDuckDB:
    """A method that introduces tables to DuckDB when it is looked up, as DuckDB does before it adapts one."""

    def __init__(self, method: Callable[..., object]) -> None:
        self._method = method

    def __get__(self, table: object, owner: type | None = None) -> Any:
        if "duckdb._sources" in sys.modules:
            _introduce(sys.modules["duckdb._sources"])
        return self._method.__get__(table, owner)


@functools.cache
def _introduce(sources: Any) -> None:
    try:
        base, plain, is_exact = sources.ArrowScanSource, sources.ArrowStreamSource, sources.nodes.exact_value
    except AttributeError:
        return

    class TableSource(base):  # type: ignore[misc, valid-type]
        @functools.cached_property
        def _coded(self) -> list[str]:
            """Chosen once, so that every stream has the types that DuckDB planned for."""
            return list(self.obj._engine_snapshot().flags())

        def __arrow_c_schema__(self) -> object:
            return self.obj._engine_snapshot().coded_schema(self._coded).__arrow_c_schema__()

        def rows(self) -> int:
            return len(self.obj)

        def accepts(self, predicate: Any) -> bool:
            return _tree(predicate, Leaves(self.obj.schema, Meaning.ENGINE), is_exact) is not None

        def stream(self, columns: Sequence[int] | None, filters: Sequence[Any]) -> tuple[object, bool]:
            snapshot = self.obj._engine_snapshot()
            leaves, names = Leaves(snapshot.schema, Meaning.ENGINE), snapshot.schema.names
            chosen = (
                None if columns is None or len(set(names)) < len(names) else [names[at] for at in columns]
            )
            matches = snapshot.matching(
                ("and", [_tree(predicate, leaves, is_exact) for predicate in filters])
            )
            return matches.stream(chosen, self._coded), chosen is not None

    sources.ArrowStreamSource = lambda obj: (TableSource if isinstance(obj, _native.Table) else plain)(obj)


def _tree(node: Any, leaves: Leaves, is_exact: Callable[[Any], bool], depth: int = 0) -> Tree | None:
    """DuckDB orders NaN, zeros and text as the core does."""

    def values(path: Path, constants: list[Any]) -> pa.Array | None:
        kind = _type_of_constants(leaves.kind(path))
        if kind is None or not all(
            type(constant).__name__ == "Lit" and is_exact(constant) for constant in constants
        ):
            return None
        return pa.array([constant.value for constant in constants], kind)

    kind, operator = type(node).__name__, getattr(node, "op", None)
    first = getattr(node, "left", None) or getattr(node, "operand", None)
    if depth > DEPTH_MAX:
        return None
    if operator in ("AND", "OR", "NOT"):
        operands = [first] if operator == "NOT" else [first, node.right]
        parts = [_tree(operand, leaves, is_exact, depth + 1) for operand in operands]
        return None if None in parts else (operator.lower(), parts[0] if operator == "NOT" else parts)
    if (path := getattr(first, "parts", None)) is None:
        return None
    if operator in ("IS NULL", "IS NOT NULL"):
        test = leaves.is_null(path)
        return test and (test if operator == "IS NULL" else ("not", test))
    if kind == "In" and (listed := values(path, node.values)) is not None:
        return leaves.is_in(path, listed)
    if kind == "Binary" and operator in MIRRORED and (value := values(path, [node.right])) is not None:
        return leaves.compare(path, operator, value)
    return None


def _type_of_constants(kind: pa.DataType | None) -> pa.DataType | None:
    """None for a column that DuckDB reads inexactly, or whose constants would lose digits in Python.

    DuckDB 2.0 offers no comparison on nanoseconds at all.
    """
    types = pa.types
    if (
        kind is None
        or kind in (pa.float16(), pa.date64())
        or types.is_decimal256(kind)
        or types.is_duration(kind)
    ):
        return None
    if types.is_timestamp(kind):
        return None if kind.unit == "ns" else pa.timestamp("us", kind.tz)
    if types.is_time(kind):
        return None if kind.unit == "ns" else pa.time64("us")
    if types.is_fixed_size_binary(kind):
        return pa.binary()
    return None if isinstance(kind, pa.BaseExtensionType) or types.is_nested(kind) else kind
