"""A condition on one snapshot: the core's share of it, and the rest."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from boundlib import _native
from boundlib._where.tree import Computed, Tree, has_engine_part, relaxed


class Condition:
    """`matches` has every matching row, and no others if the condition `is_whole` in the core."""

    def __init__(self, snapshot: _native.TableSnapshot, tree: Tree | str) -> None:
        self._snapshot = snapshot
        self._rest = None
        if not isinstance(tree, str) and has_engine_part(tree):
            self._rest = self._compile(("and", list(filter(has_engine_part, _conjuncts(tree)))))
            tree = relaxed(tree)
        self.for_core = tree
        self.matches = snapshot.matching(tree)
        self.is_whole = self._rest is None

    def explain(self, columns: list[str] | None) -> dict[str, Any]:
        explanation = self.matches.explain(self._needed(columns))
        return {**explanation, "columns_left_to_engine": self._rest.columns if self._rest else []}

    def scan(self, columns: list[str] | None, rows: range, *, with_numbers: bool = False) -> Found:
        needed = self._needed(columns)
        scan = self.matches.scan(needed, rows.start, max(rows.start, rows.stop))
        return Found(scan, len(scan.schema) if columns is None else len(columns), self._rest, with_numbers)

    def _needed(self, columns: list[str] | None) -> list[str] | None:
        if columns is None or self._rest is None:
            return columns
        return columns + [name for name in self._rest.columns if name not in columns]

    def _compile(self, tree: Tree) -> Computed:
        import pyarrow.compute as pc

        if tree[0] == "engine":
            part: Computed = tree[1]
            return part
        if not has_engine_part(tree):
            true, false = self._snapshot.matching(tree), self._snapshot.matching(("not", tree))
            return Computed(true.columns, lambda batch, _: _truth(true.test(batch)[0], false.test(batch)[0]))
        if tree[0] == "not":
            inner = self._compile(tree[1])
            return Computed(inner.columns, lambda batch, numbers: pc.invert(inner.evaluate(batch, numbers)))
        parts = [self._compile(part) for part in tree[1]]
        join: Callable[..., pa.Array] = pc.and_kleene if tree[0] == "and" else pc.or_kleene
        return Computed(
            list(dict.fromkeys(name for part in parts for name in part.columns)),
            lambda batch, numbers: functools.reduce(join, (part.evaluate(batch, numbers) for part in parts)),
        )


class Found:
    """Batches of matching rows, each with their numbers if those were asked for."""

    def __init__(
        self, scan: _native.MatchScan, width: int, rest: Computed | None, with_numbers: bool
    ) -> None:
        self._scan = scan
        self._kept = list(range(width))
        self._rest = rest
        self._with_numbers = with_numbers or rest is not None
        self.schema = scan.schema
        if width < len(scan.schema):
            self.schema = pa.schema([scan.schema.field(index) for index in self._kept], scan.schema.metadata)

    @property
    def position(self) -> int:
        """Every row before this has been dealt with."""
        return self._scan.position

    def __iter__(self) -> Iterator[tuple[pa.RecordBatch, Any]]:
        for batch in self._scan:
            numbers = np.frombuffer(self._scan.numbers(), np.int64) if self._with_numbers else None
            if self._rest is None or numbers is None:
                yield batch, numbers
                continue
            # A name may be asked for twice, and engines want each once.
            tested = batch.select(
                [batch.schema.get_all_field_indices(name)[0] for name in self._rest.columns]
            )
            mask = self._rest.evaluate(tested, numbers).fill_null(False)
            if mask.true_count:
                numbers = numbers[mask.to_numpy(zero_copy_only=False)]
                kept = batch.select(self._kept)
                yield (kept.filter(mask) if self._kept else kept.slice(0, len(numbers))), numbers


def _conjuncts(tree: Tree) -> Iterator[Tree]:
    if tree[0] != "and":
        yield tree
        return
    for part in tree[1]:
        yield from _conjuncts(part)


def _truth(is_true: pa.Array, is_false: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    return pc.if_else(pc.or_(is_true, is_false), is_true, None)
