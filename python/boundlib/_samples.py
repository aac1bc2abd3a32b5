"""Rows of a batch, as PyTorch passes them from a dataset to a collate function.

A batch is a dict of columns, and splitting it into rows only to stack them again would cost more
than reading it. So rows are made when somebody looks at them, and the default collate function
gives back the batch itself unless somebody has changed one.
"""

from __future__ import annotations

import functools
from collections import UserDict, UserList
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils.collate import default_collate_fn_map

Batch = dict[str, Any]
Transform = Callable[[Batch], Batch]


def _row(value: Any, number: int, count: int) -> Any:
    """One row of a batch of `count`. What a transform adds for the whole batch goes to every row."""
    if isinstance(value, Mapping):
        return {name: _row(column, number, count) for name, column in value.items()}
    is_column = isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0
    return value[number] if is_column and len(value) == count else value


class Sample(Batch):
    """One row. It has a type of its own because torch chooses how to collate by type."""

    def __init__(self, values: Any = (), batch: Mapping[str, Any] | None = None) -> None:
        super().__init__(values)
        # The values as they were read, and the types of their columns.
        self.read = dict(self) if batch else {}
        self.kinds = {name: type(column) for name, column in (batch or {}).items()}

    @classmethod
    def of(cls, batch: Batch, number: int, count: int) -> Sample:
        return cls(_row(batch, number, count), batch)

    def is_as_read(self, name: str) -> bool:
        return name in self.read and self.get(name) is self.read[name]

    def is_unchanged(self) -> bool:
        # A dict within a batch is split too, so a change to it would not show here.
        is_flat = not any(issubclass(kind, Mapping) for kind in self.kinds.values())
        return is_flat and len(self) == len(self.read) and all(map(self.is_as_read, self))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Untransformed(UserDict[str, Any]):
    """One row, to which the transform is applied when it is looked at.

    Rows that reach the collate function unseen, as through a `ConcatDataset`, are transformed together.
    """

    def __init__(self, batch_of_one: Batch, transform: Transform) -> None:
        self.batch_of_one = batch_of_one
        self.transform = transform

    @functools.cached_property
    def data(self) -> Sample:  # type: ignore[override]
        return Sample.of(self.transform(self.batch_of_one), 0, 1)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return dict

    def is_unseen(self) -> bool:
        return "data" not in vars(self)

    def copy(self) -> Any:
        return dict(self)

    __copy__ = copy

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Samples(UserList[Any]):
    """A list of the rows of a batch."""

    def __init__(self, rows: Iterable[Any] | None = None) -> None:
        self.batch: Batch | None = None
        self._count = 0
        if rows is not None:
            self.data = list(rows)

    @classmethod
    def of(cls, batch: Batch, count: int) -> Samples:
        samples = cls()
        samples.batch, samples._count = batch, count
        return samples

    @functools.cached_property
    def first(self) -> Sample:
        """The default collate function looks at this one, for its type."""
        return Sample.of(self.batch or {}, 0, self._count)

    @functools.cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        rest = (Sample.of(self.batch or {}, number, self._count) for number in range(1, self._count))
        return [self.first, *rest] if self._count else []

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """PyTorch promises a list, and collate functions test for one. A real one can't be filled late."""
        return list

    def is_split(self) -> bool:
        return "data" in vars(self)

    def __len__(self) -> int:
        return len(self.data) if self.is_split() else self._count

    def __getitem__(self, index: Any) -> Any:
        is_first = type(index) is int and index == 0 and self._count and not self.is_split()
        return self.first if is_first else self.data[index]

    def __iter__(self) -> Any:
        return iter(self.data)

    def __copy__(self) -> Any:
        return list(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def _concatenated(batches: Sequence[Batch]) -> Batch:
    def joined(columns: list[Any]) -> Any:
        if isinstance(columns[0], list):
            return [value for column in columns for value in column]
        return (np.concatenate if isinstance(columns[0], np.ndarray) else torch.cat)(columns)

    return {name: joined([batch[name] for batch in batches]) for name in batches[0]}


def _collate(samples: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    """The default collate function comes here for our rows. However they came, the batch is the same."""
    if isinstance(samples, Samples) and not samples.is_split() and samples.first.is_unchanged():
        return samples.batch
    unseen: dict[Any, list[Untransformed]] = {}
    for sample in samples:
        if isinstance(sample, Untransformed) and sample.is_unseen():
            unseen.setdefault((id(sample.transform), *sample.batch_of_one), []).append(sample)
    for group in unseen.values():
        batch = group[0].transform(_concatenated([sample.batch_of_one for sample in group]))
        if len(group) == len(samples):
            return batch
        for number, sample in enumerate(group):
            sample.data = Sample.of(batch, number, len(group))
    rows = [sample.data if isinstance(sample, Untransformed) else sample for sample in samples]
    return {name: _stacked(name, rows) for name in rows[0]}


def _stacked(name: str, rows: list[Any]) -> Any:
    values = [row[name] for row in rows]
    if all(isinstance(row, Sample) and row.is_as_read(name) for row in rows):
        if (kind := rows[0].kinds[name]) is np.ndarray:
            return np.stack(values)
        if kind in (list, tuple):
            return kind(values)
    return torch.utils.data.default_collate(values)


default_collate_fn_map[Sample] = default_collate_fn_map[Untransformed] = _collate
