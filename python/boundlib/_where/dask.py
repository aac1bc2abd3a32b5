"""A Dask source that takes the filters and limits applied to it, and knows its length."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa
from dask.dataframe.dask_expr import _expr, _reductions
from dask.dataframe.dask_expr.io.io import FromMapProjectable

from boundlib._where.tree import DEPTH_MAX, Leaves, Meaning, Tree

# `!=` and `~` are left out: pandas makes them true of a null.
_COMPARISONS = {_expr.EQ: "=", _expr.LT: "<", _expr.LE: "<=", _expr.GT: ">", _expr.GE: ">="}
_JOINTS = {_expr.And: "and", _expr.Or: "or"}


class ReadBoundlib(FromMapProjectable):
    """Its function has a `table` and a `where`. It takes a tree that every wanted row matches, or a limit."""

    def _simplify_up(self, parent: Any, dependents: Any) -> Any:
        if isinstance(parent, _reductions.Len) and self._is_whole() and not self._filtered:
            return _expr.Literal(len(self.operand("func").table))
        if type(parent) is _expr.Head and parent.n >= 0 and not self.operand("kwargs"):
            limited = self.substitute_parameters({"kwargs": {"limit": parent.n}})
            return parent.substitute_parameters({"frame": limited})
        simpler = self.pushed_into(parent, self)
        simpler = super()._simplify_up(parent, dependents) if simpler is None else simpler
        if simpler is None and type(parent) is _expr.Projection and self._is_whole():
            return _Selection(*parent.operands)
        return simpler

    def pushed_into(self, parent: Any, child: Any) -> Any:
        """`parent` over a source that skips, if it is a filter of `child` that is understood."""
        if type(parent) is not _expr.Filter or not self._is_whole() or parent.frame._name != child._name:
            return None
        tree = self._tree(parent.predicate, Leaves(self.operand("func").table.schema, Meaning.ENGINE), 0)
        # The filter stays, so that pandas has the last word.
        return tree and parent.substitute(
            self, self.substitute_parameters({"kwargs": {"pushed": _Pushed(tree)}})
        )

    def _is_whole(self) -> bool:
        return self.operand("func").where is None and not self.operand("kwargs")

    def _tree(self, node: Any, leaves: Leaves, depth: int) -> Tree | None:
        """None unless all of it is understood: a part such as a mean would change with the rows read."""
        if type(node) in _JOINTS and depth < DEPTH_MAX:
            parts = [self._tree(part, leaves, depth + 1) for part in (node.left, node.right)]
            return None if None in parts else (_JOINTS[type(node)], parts)
        if type(node) not in _COMPARISONS or not pd.api.types.is_scalar(node.right) or pd.isna(node.right):
            return None
        column = node.left
        if not isinstance(column, _expr.Projection) or column.frame._name != self._name or column.ndim != 1:
            return None
        try:
            value = pa.array(pd.Series([node.right]))
        except (pa.ArrowException, OverflowError):
            return None
        name = column.columns[0]
        return leaves.compare((name,), _COMPARISONS[type(node)], value) if isinstance(name, str) else None


class _Selection(_expr.Projection):
    """Dask moves a choice of columns between a filter and its source. This lets the source see past it."""

    @cached_property
    def _name(self) -> str:
        """Some releases of Dask keep one expression for each name, whatever its class."""
        return f"selection-{super()._name}"

    def _simplify_up(self, parent: Any, dependents: Any) -> Any:
        simpler = self.frame.pushed_into(parent, self) if isinstance(self.frame, ReadBoundlib) else None
        return super()._simplify_up(parent, dependents) if simpler is None else simpler


class _Pushed:
    """Keeps Dask from reading a tree's tuples as its own keys."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
