"""Spark's filters as trees. Spark orders NaN, zeros and text as the core does."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from boundlib._where.tree import Leaves, Tree

_COMPARISONS = {
    "EqualTo": "=",
    "LessThan": "<",
    "LessThanOrEqual": "<=",
    "GreaterThan": ">",
    "GreaterThanOrEqual": ">=",
}
_PATTERNS = {"StringStartsWith": "{}%", "StringEndsWith": "%{}", "StringContains": "%{}%"}


def translate(condition: Any, leaves: Leaves) -> Tree | None:
    name = type(condition).__name__
    if name == "Not":
        return (inner := translate(condition.child, leaves)) and ("not", inner)
    path = tuple(getattr(condition, "attribute", ()))
    if name in ("IsNull", "IsNotNull"):
        return (test := leaves.is_null(path)) and (test if name == "IsNull" else ("not", test))
    if name in _PATTERNS:
        return leaves.like(path, _PATTERNS[name], condition.value)
    if name != "In" and name not in _COMPARISONS:
        return None
    try:
        values = pa.array(condition.value if name == "In" else [condition.value])
    except (pa.ArrowException, OverflowError):
        return None
    if values.null_count:
        return None
    return leaves.is_in(path, values) if name == "In" else leaves.compare(path, _COMPARISONS[name], values)
