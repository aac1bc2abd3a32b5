"""A Dask source that takes the filters applied to it, and knows its length."""

from __future__ import annotations

from typing import Any

import pandas as pd
import pyarrow as pa
from dask.dataframe.dask_expr import _expr, _reductions
from dask.dataframe.dask_expr.io.io import FromMapProjectable

from boundlib._where.tree import DEPTH_MAX, Leaves, Meaning, Tree

# `!=` and `~` are left out: pandas makes them true of a null.
_COMPARISONS = {_expr.EQ: "=", _expr.LT: "<", _expr.LE: "<=", _expr.GT: ">", _expr.GE: ">="}
_JOINTS = {_expr.And: "and", _expr.Or: "or"}


class ReadBoundlib(FromMapProjectable):  # type: ignore[misc]
    """Its function has a `table` and a `where`, and takes a tree that every row that is wanted matches."""

    def _simplify_up(self, parent: Any, dependents: Any) -> Any:
        partitions, keywords = self.operand("func"), self.operand("kwargs")
        is_unfiltered = partitions.where is None and not keywords
        if isinstance(parent, _reductions.Len) and is_unfiltered and not self._filtered:
            return _expr.Literal(len(partitions.table))
        if type(parent) is _expr.Filter and is_unfiltered and parent.frame._name == self._name:
            tree = self._tree(parent.predicate, Leaves(partitions.table.schema, Meaning.ENGINE), 0)
            if tree is not None:
                # The filter stays, so that pandas has the last word.
                return parent.substitute(
                    self, self.substitute_parameters({"kwargs": {"pushed": _Pushed(tree)}})
                )
        return super()._simplify_up(parent, dependents)

    def _tree(self, node: Any, leaves: Leaves, depth: int) -> Tree | None:
        """None unless all of it is understood: a part such as a mean would change with the rows read."""
        if type(node) in _JOINTS and depth < DEPTH_MAX:
            parts = [self._tree(part, leaves, depth + 1) for part in (node.left, node.right)]
            return None if None in parts else (_JOINTS[type(node)], parts)
        if type(node) not in _COMPARISONS or not pd.api.types.is_scalar(node.right) or pd.isna(node.right):
            return None
        column = node.left
        if type(column) is not _expr.Projection or column.frame._name != self._name or column.ndim != 1:
            return None
        try:
            value = pa.array(pd.Series([node.right]))
        except (pa.ArrowException, OverflowError):
            return None
        name = column.columns[0]
        return leaves.compare((name,), _COMPARISONS[type(node)], value) if isinstance(name, str) else None


class _Pushed:
    """Keeps Dask from reading a tree's tuples as its own keys."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
