"""Polars' expressions as trees.

Their JSON form gives the shape. It is not stable, so whatever is not recognised is left to Polars. It also
loses some literals, so those are evaluated from the expression itself.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa

from boundlib import _native, _polars
from boundlib._errors import NoColumnError, SchemaError
from boundlib._where.tree import DEPTH_MAX, MIRRORED, Computed, Leaves, Meaning, Path, Tree, never_null

_COMPARISONS = {"Eq": "=", "NotEq": "!=", "Lt": "<", "LtEq": "<=", "Gt": ">", "GtEq": ">="}
_JOINTS = {
    **dict.fromkeys(["And", "LogicalAnd", "AllHorizontal"], "and"),
    **dict.fromkeys(["Or", "LogicalOr", "AnyHorizontal"], "or"),
}
_PATTERNS = {"StartsWith": "{}%", "EndsWith": "%{}", "Contains": "%{}%"}
_ENDS = {"Both": (">=", "<="), "Left": (">=", "<"), "Right": (">", "<="), "None": (">", "<")}

# Operations whose value for a row depends on that row alone. Any other sees whole columns, as a mean must.
_ROW_WISE = {
    *_COMPARISONS,
    *_JOINTS,
    *_PATTERNS,
    *"Column Literal Alias Cast Ternary Plus Minus Multiply TrueDivide FloorDivide".split(),
    *"Modulus Abs Negate Round".split(),
    *"Not IsNull IsNotNull IsNan IsNotNan IsBetween FillNull FieldByName EqValidity NotEqValidity".split(),
    *"Lowercase Uppercase LenChars LenBytes Year Month Day WeekDay Hour Minute".split(),
}


class _Node(NamedTuple):
    expression: pl.Expr
    name: str
    """Of the operator or function, or else of the kind of node."""
    options: Any
    inputs: list[Any]
    """In JSON."""

    def children(self) -> list[_Node]:
        # Polars gives an expression's inputs last first.
        popped = self.expression.meta.pop()[::-1]
        if len(popped) != len(self.inputs):
            return [_Node(child, "", None, []) for child in popped]
        return [_node(child, form) for child, form in zip(popped, self.inputs, strict=True)]


def translate(expression: pl.Expr, snapshot: _native.TableSnapshot, meaning: Meaning) -> Tree:
    """With the engine's meaning, parts that are left to Polars can't be evaluated here."""
    return _walk(_root(expression), 0, _Leaves(snapshot.schema, meaning), snapshot, meaning)


# Not a closure: one that calls itself is a cycle, which would hold the snapshot until the next collection.
def _walk(
    node: _Node, depth: int, leaves: _Leaves, snapshot: _native.TableSnapshot, meaning: Meaning
) -> Tree:
    if depth < DEPTH_MAX and node.name in _JOINTS:
        parts, pending = [], [node]
        while pending:
            part = pending.pop()
            if _JOINTS.get(part.name) == _JOINTS[node.name]:
                pending.extend(part.children()[::-1])
            else:
                parts.append(_walk(part, depth + 1, leaves, snapshot, meaning))
        return (_JOINTS[node.name], parts)
    if depth < DEPTH_MAX and node.name in ("Not", "Alias"):
        inner = _walk(node.children()[0], depth + 1, leaves, snapshot, meaning)
        return ("not", inner) if node.name == "Not" else inner
    return leaves.test(node) or ("engine", meaning is Meaning.COLUMNS and _condition(node, snapshot))


def computed(expression: pl.Expr, snapshot: _native.TableSnapshot) -> Computed:
    return _computed(_root(expression), snapshot)


def _root(expression: pl.Expr) -> _Node:
    try:
        return _node(expression, json.loads(expression.meta.serialize(format="json")))
    except (pl.exceptions.PolarsError, ImportError, RecursionError):
        return _Node(expression, "", None, [])


def _node(expression: pl.Expr, form: Any) -> _Node:
    return _Node(expression, *_described(form))


def _described(form: Any) -> tuple[str, Any, list[Any]]:
    match form:
        case {"BinaryExpr": {"left": left, "op": str(name), "right": right}}:
            return name, None, [left, right]
        case {"Function": {"input": list(inputs), "function": function}}:
            for family in ("Boolean", "StringExpr", "StructExpr", "TemporalExpr"):
                function = function.get(family, function) if isinstance(function, dict) else function
            name, options = next(iter(function.items())) if isinstance(function, dict) else (function, None)
            return name, options, inputs
        case {"Column": str(name)}:
            return "Column", name, []
        case {"Literal": {"Dyn": _} | {"Scalar": _}}:
            return "Literal", None, []
        case {"Literal": {"Series": _}}:
            return "Series", None, []
        case {"Alias": [inner, _]} | {"Cast": {"expr": inner}}:
            return next(iter(form)), None, [inner]
        case {"Ternary": {"predicate": predicate, "truthy": truthy, "falsy": falsy}}:
            return "Ternary", None, [predicate, truthy, falsy]
    return "", None, []


def _has_only(node: _Node, names: set[str]) -> bool:
    pending = [(node.name, node.options, node.inputs)]
    while pending:
        name, _, inputs = pending.pop()
        if name not in names:
            return False
        pending.extend(map(_described, inputs))
    return True


def _path(node: _Node) -> Path | None:
    if node.name == "FieldByName" and isinstance(node.options, str):
        return (parent := _path(node.children()[0])) and (*parent, node.options)
    return (node.options,) if node.name == "Column" else None


def _constant(node: _Node, *also: str) -> pl.Series | None:
    if not _has_only(node, {"Literal", "Alias", "Cast", "Negate", *also}):
        return None
    try:
        series = pl.select(node.expression).to_series()
    except pl.exceptions.PolarsError:
        return None
    return None if series.dtype == pl.Object or str(series.dtype).endswith("Int128") else series


class _Leaves:
    def __init__(self, schema: pa.Schema, meaning: Meaning) -> None:
        self._leaves = Leaves(schema, meaning)
        self._meaning = meaning

    def test(self, node: _Node) -> Tree | None:
        leaves = self._leaves
        if path := _path(node):
            return leaves.is_true(path)
        if (constant := _constant(node)) is not None:
            return ("constant", constant.item()) if constant.dtype == pl.Boolean else None
        first, *others = node.children() or [node]
        if node.name in _COMPARISONS and len(others) == 1:
            return self._compare(first, _COMPARISONS[node.name], others[0])
        if (path := _path(first)) is None:
            return None
        match node.name, node.options, others:
            case "IsNull" | "IsNan", _, []:
                return leaves.is_null(path) if node.name == "IsNull" else leaves.is_nan(path)
            case "IsNotNull" | "IsNotNan", _, []:
                return (
                    test := leaves.is_null(path) if node.name == "IsNotNull" else leaves.is_nan(path)
                ) and ("not", test)
            case "IsBetween", {"closed": str(closed)}, [_, _] if closed in _ENDS:
                ends = [
                    self._compare(first, sign, end) for sign, end in zip(_ENDS[closed], others, strict=True)
                ]
                return ("and", ends) if all(ends) else None
            case "IsIn", {"nulls_equal": bool(nulls_equal)}, [values]:
                return self._membership(path, _constant(values, "Series"), nulls_equal)
            case ("StartsWith" | "EndsWith", None, [text]) | ("Contains", {"literal": True}, [text]):
                pattern = _constant(text)
                return None if pattern is None else leaves.like(path, _PATTERNS[node.name], pattern.item())
        return None

    def _compare(self, left: _Node, comparison: str, right: _Node) -> Tree | None:
        path, other = _path(left), _path(right)
        if path and other:
            return self._leaves.compare_columns(path, comparison, other)
        if other:
            path, right, comparison = other, left, MIRRORED[comparison]
        value = self._values(path, _constant(right)) if path else None
        return self._leaves.compare(path, comparison, value) if path and value is not None else None

    def _membership(self, path: Path, listed: pl.Series | None, nulls_equal: bool) -> Tree | None:
        if listed is not None and listed.dtype == pl.List:
            listed = listed.item() if len(listed) == 1 else None
        values = self._values(path, listed)
        if values is None or (test := self._leaves.is_in(path, values)) is None:
            return None
        return never_null(test, path, of_null=values.null_count > 0) if nulls_equal else test

    def _values(self, path: Path, series: pl.Series | None) -> pa.Array | None:
        kind = self._leaves.kind(path)
        if series is None or kind is None:
            return None
        # Polars may cut a column down to the unit of a coarser literal.
        if self._meaning is Meaning.ENGINE and series.dtype.is_temporal():
            if not pa.types.is_temporal(kind) or series.dtype != pl.Series(pa.nulls(0, kind)).dtype:
                return None
        return series.to_arrow()


def _condition(node: _Node, snapshot: _native.TableSnapshot) -> Computed:
    part = _computed(node, snapshot)
    kind = part.evaluate(snapshot.take(b"", part.columns)[0], pa.array([], pa.int64())).type
    if kind != pa.bool_():
        raise SchemaError(f"where must be true or false for each row, but {node.expression} is {kind}")
    return part


def _computed(node: _Node, snapshot: _native.TableSnapshot) -> Computed:
    from boundlib._lazy import lazy

    def column_of(frame: Callable[[], pl.LazyFrame]) -> pa.Array:
        name = "boundlib value"
        try:
            query = frame().with_columns(node.expression.alias(name)).select(name)
            return query.collect(engine="streaming")[name].to_arrow()
        except pl.exceptions.PolarsError as error:
            kind = NoColumnError if isinstance(error, pl.exceptions.ColumnNotFoundError) else SchemaError
            reason = str(error).splitlines()[0]
            raise kind(f'can\'t evaluate {node.expression} on table "{snapshot.name}": {reason}') from error

    columns = list(dict.fromkeys(node.expression.meta.root_names()))
    if columns and _has_only(node, _ROW_WISE) and set(columns) <= set(snapshot.schema.names):
        return Computed(columns, lambda batch, _: column_of(_polars.from_arrow(batch.select(columns)).lazy))
    whole = column_of(lambda: lazy(snapshot))
    return Computed([], lambda _, numbers: whole.take(numbers))
