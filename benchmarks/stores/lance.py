"""Lance."""

import os
import shutil
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa

from ..data import Rows
from ..harness import flush
from .base import Store


def _among(ids: Rows) -> str:
    return f"id IN ({','.join(map(str, ids.tolist()))})"


class Lance(Store):
    """Tuned: its io_uring reader."""

    def write(self, source: pa.RecordBatchReader) -> None:
        lance.write_dataset(source, self.path)
        flush(self.path)

    def open(self, writable: bool = False) -> None:
        self._dataset = lance.dataset(f"file+uring://{self.path}" if self.tuned else self.path)
        self._durable = set(self.path.rglob("*")) if writable else set()

    def close(self) -> None:
        del self._dataset

    def take(self, rows: Rows) -> Any:
        return self._dataset.take(np.sort(rows))

    def update(self, rows: Rows, new: pa.RecordBatch) -> None:
        # Faster than `update`, which first reads the rows that it rewrites.
        self._dataset.merge_insert("id").when_matched_update_all().execute(pa.table(new))
        self._flush_new_files()

    def _flush_new_files(self) -> None:
        for path in set(self.path.rglob("*")) - self._durable:
            flush(path)
            self._durable.add(path)

    def find(self, ids: Rows) -> pa.Table:
        # An update moves its rows to the end, so positions no longer find them.
        return self._dataset.to_table(filter=_among(ids))

    def copy_for_updates(self, path: Path) -> None:
        def link_or_copy(source: str, target: str) -> None:
            (os.link if source.endswith(".lance") else shutil.copy)(source, target)

        self.path = shutil.copytree(self.path, path, copy_function=link_or_copy)
