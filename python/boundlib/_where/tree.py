"""Conditions as the tuples that the extension takes, and the rules that every engine's translation shares.

    ("and" | "or", [tree, ...])   ("not", tree)   ("constant", True | False | None)   ("null", path)
    ("compare", path, "<", values)   ("columns", path, "<", path)   ("in", path, values)
    ("like", path, pattern)

A path is a tuple of names, and values are a batch of one column. They mean what they do in SQL text.
("engine", Computed) stands for a part that only its own engine can evaluate.
"""

from __future__ import annotations

import enum
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

Tree: TypeAlias = tuple[Any, ...]
Path: TypeAlias = tuple[str, ...]

MIRRORED = {"=": "=", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}

# Deeper nesting is left to the engine. The core's own limit is higher.
DEPTH_MAX = 64


class Meaning(enum.Enum):
    COLUMNS = enum.auto()
    """For `where=`: a literal takes its column's type, and ordered categories compare in their order."""
    ENGINE = enum.auto()
    """For a filter that an engine pushes down: only what means just the same to the core is translated."""


class Computed(NamedTuple):
    """An expression for its engine. `evaluate` takes a batch that has `columns`, and its rows' numbers."""

    columns: list[str]
    evaluate: Callable[[pa.RecordBatch, Any], pa.Array]


def has_engine_part(tree: Tree) -> bool:
    if tree[0] in ("and", "or"):
        return any(map(has_engine_part, tree[1]))
    return has_engine_part(tree[1]) if tree[0] == "not" else bool(tree[0] == "engine")


def relaxed(tree: Tree, *, is_negated: bool = False) -> Tree:
    """A tree for the core that is true wherever this one is."""
    if tree[0] in ("and", "or"):
        return (tree[0], [relaxed(part, is_negated=is_negated) for part in tree[1]])
    if tree[0] == "not":
        return ("not", relaxed(tree[1], is_negated=not is_negated))
    return ("constant", not is_negated) if tree[0] == "engine" else tree


def never_null(tree: Tree, path: Path, *, of_null: bool) -> Tree:
    """For a test of `path` that its engine makes true or false of a null."""
    return ("or", [("null", path), tree]) if of_null else ("and", [("not", ("null", path)), tree])


def _family(kind: pa.DataType) -> str | None:
    types = pa.types
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind):
        return "number"
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return "text"
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or types.is_fixed_size_binary(kind):
        return "bytes"
    if types.is_timestamp(kind) or types.is_date(kind):
        return "moment"
    others = {"boolean": types.is_boolean, "time": types.is_time, "duration": types.is_duration}
    return next((family for family, is_one in others.items() if is_one(kind)), None)


def _is_same_to_engines(values: pa.Array, kind: pa.DataType) -> bool:
    """Whether engines compare these with such a column exactly, however each casts the two."""
    types, given = pa.types, values.type
    if _family(given) != _family(kind) or (types.is_floating(given) and not types.is_floating(kind)):
        return False
    if types.is_decimal(given) and not types.is_decimal(kind):
        return False
    if _family(kind) == "moment" and given != kind:
        if not (types.is_timestamp(given) and types.is_timestamp(kind)) or (not given.tz) != (not kind.tz):
            return False
    if given == kind or _family(kind) in ("text", "bytes") or types.is_decimal(kind):
        return True
    try:
        return bool(values.cast(kind).cast(given).equals(values))
    except pa.ArrowException:
        return False


class Leaves:
    """Makes the tests of single columns. Each method gives None for one that must be left to the engine."""

    def __init__(self, schema: pa.Schema, meaning: Meaning) -> None:
        self._schema = schema
        self._meaning = meaning

    def kind(self, path: Path) -> pa.DataType | None:
        """The type of its values."""
        kind = self._stored(path)
        while kind is not None and pa.types.is_dictionary(kind):
            kind = kind.value_type
        return kind

    def is_float(self, path: Path) -> bool:
        kind = self.kind(path)
        return kind is not None and pa.types.is_floating(kind)

    def is_true(self, path: Path) -> Tree | None:
        return self.compare(path, "=", pa.array([True]))

    def is_null(self, path: Path) -> Tree | None:
        kind = self.kind(path)
        return None if kind is None or pa.types.is_union(kind) else ("null", path)

    def is_nan(self, path: Path) -> Tree | None:
        return ("compare", path, "=", _batch(pa.array([math.nan]))) if self.is_float(path) else None

    def compare(self, path: Path, comparison: str, value: pa.Array) -> Tree | None:
        if self._meaning is Meaning.ENGINE and comparison not in ("=", "!=") and self._is_ordered(path):
            return None
        return ("compare", path, comparison, _batch(value)) if self._fits(path, value) else None

    def compare_columns(self, left: Path, comparison: str, right: Path) -> Tree | None:
        kind = self.kind(left)
        if kind is None or kind != self.kind(right) or not _family(kind) or pa.types.is_floating(kind):
            return None
        if self._meaning is Meaning.ENGINE and (self._is_ordered(left) or self._is_ordered(right)):
            return None
        return ("columns", left, comparison, right)

    def is_in(self, path: Path, values: pa.Array) -> Tree | None:
        """Null of a null. Nulls among the values are ignored."""
        values = values.drop_null() if values.null_count else values
        return ("in", path, _batch(values)) if self._fits(path, values) else None

    def like(self, path: Path, template: str, text: object) -> Tree | None:
        """`template` is a pattern with {} in the place of `text`."""
        kind = self.kind(path)
        if kind is None or _family(kind) != "text" or not isinstance(text, str):
            return None
        return ("like", path, template.format(re.sub(r"[%_\\]", r"\\\g<0>", text)))

    def _fits(self, path: Path, values: pa.Array) -> bool:
        kind = self.kind(path)
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        if kind is None or not _family(kind):
            return False
        if pa.types.is_null(values.type):
            return True
        if self._meaning is Meaning.ENGINE:
            return _is_same_to_engines(values, kind)
        is_spelled = _family(values.type) == "text" and _family(kind) not in ("number", "boolean")
        return is_spelled or _family(values.type) == _family(kind)

    def _is_ordered(self, path: Path) -> bool:
        kind = self._stored(path)
        return kind is not None and pa.types.is_dictionary(kind) and kind.ordered

    def _stored(self, path: Path) -> pa.DataType | None:
        kind = self._schema
        for name in path:
            position = kind.get_field_index(name) if isinstance(kind, pa.Schema | pa.StructType) else -1
            if position < 0:
                return None
            kind = kind.field(position).type
            while pa.types.is_run_end_encoded(kind):
                kind = kind.value_type
            # Other extensions may order their values otherwise than their storage does.
            if getattr(kind, "extension_name", None) == "arrow.uuid" and self._meaning is Meaning.COLUMNS:
                kind = kind.storage_type
        return kind


def _batch(values: pa.Array) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([values], ["values"])
