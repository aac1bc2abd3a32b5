"""A Spark 4 data source, for a file system that the executors share.

>>> boundlib.spark.register(spark)
>>> orders = spark.read.format("boundlib").load("sales.blib", table="orders")
>>> orders.write.format("boundlib").mode("append").save("history.blib", table="orders")
"""

from __future__ import annotations

import os
import pickle
from collections.abc import Iterator, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

import boundlib
from boundlib import _leases, _parts
from boundlib._optional import require

require("pyspark.sql.datasource", "spark")

from pyspark.sql import datasource  # noqa: E402
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema  # noqa: E402

if TYPE_CHECKING:
    from pyspark.sql import SparkSession
    from pyspark.sql.types import StructType

__all__ = ["register"]

_PIN_SECONDS = 86_400


def register(spark: SparkSession) -> None:
    """Make `format("boundlib")` known to this session."""

    # Spark pickles a local class whole, so this is how its helpers learn of this process.
    class Source(_Source):
        _keeper = _leases.keeper()

    spark.dataSource.register(Source)


class _Source(datasource.DataSource):
    """Reads and writes the member that the `table` option names.

    Reading takes `columns` (separated by commas), `where`, `partition_rows` and `pin_seconds`. Writing
    takes `layout`, `compression`, `label` and `timeout`.
    """

    _keeper: _leases.Keeper | None = None

    def __init__(self, options: MutableMapping[str, str]) -> None:
        super().__init__(options)
        if not (options.get("path") and options.get("table")):
            raise boundlib.InvalidError(
                'give the library and the table, as in load("sales.blib", table="orders")'
            )
        self._path = os.path.abspath(options["path"].removeprefix("file:"))
        self._pickled_table: bytes | None = None

    @classmethod
    def name(cls) -> str:
        return "boundlib"

    def schema(self) -> StructType:
        columns = self.options.get("columns")
        names = None if columns is None else [name.strip() for name in columns.split(",")]
        fields = self._table().scan(names, stop=0).schema
        plain = pa.schema([field.with_type(_for_spark(field.type)) for field in fields])
        schema = from_arrow_schema(plain, prefer_timestamp_ntz=True)
        for field, column in zip(fields, schema, strict=True):
            column.metadata = {key.decode(): value.decode() for key, value in (field.metadata or {}).items()}
        return schema

    def reader(self, schema: StructType) -> datasource.DataSourceReader:
        rows = self.options.get("partition_rows")
        table, where = self._table(), self.options.get("where")
        # A filter that can't be read fails here, and not in every task.
        table.scan([], where, stop=0)
        ranges = _parts.row_ranges(table, rows and int(rows))
        return _Reader(pickle.dumps(table), _arrow_schema(schema), ranges, where)

    def writer(self, schema: StructType, overwrite: bool) -> datasource.DataSourceWriter:
        options: dict[str, Any] = {key: self.options.get(key) for key in ("layout", "compression", "label")}
        options["key"] = key.split(",") if (key := self.options.get("key")) else None
        timeout = float(self.options["timeout"]) if "timeout" in self.options else None
        fields = [
            field.with_metadata(
                {key: value for key, value in column.metadata.items() if isinstance(value, str)}
            )
            for field, column in zip(_arrow_schema(schema), schema, strict=True)
        ]
        with boundlib.open(self._path, "a", timeout=timeout) as library:
            if_exists = "replace" if overwrite else "append"
            parts = _parts.PartsWriter(library, self.options["table"], pa.schema(fields), if_exists, options)
        return _Writer(parts, self._path, timeout)

    def _table(self) -> boundlib.Table:
        """The same snapshot at each call, in whichever process Spark makes it."""
        if self._pickled_table is not None:
            table: boundlib.Table = pickle.loads(self._pickled_table)
            return table
        table = boundlib.open(self._path)[self.options["table"]]
        self._pickled_table = pickle.dumps(table)
        _leases.lease(self._pickled_table, float(self.options.get("pin_seconds", _PIN_SECONDS)), self._keeper)
        return table


class _Reader(datasource.DataSourceReader):
    """It must not define `pushFilters`, even just to skip.

    Spark 4.3 keeps one reader for each `load`, the last that it pushed filters into, and uses it for every
    scan of that frame: for the other side of a union, and for later queries. Those would lose rows.
    """

    def __init__(
        self, pickled_table: bytes, schema: pa.Schema, ranges: list[tuple[int, int]], where: str | None
    ) -> None:
        # Kept pickled, so that only a running task has the library open.
        self._pickled_table = pickled_table
        self._schema = schema
        self._ranges = ranges
        self._where = where

    def partitions(self) -> Sequence[datasource.InputPartition]:
        return [datasource.InputPartition(rows) for rows in self._ranges]

    def read(self, partition: datasource.InputPartition) -> Iterator[pa.RecordBatch]:
        table = pickle.loads(self._pickled_table)
        with table.library:
            for batch in table.scan(self._schema.names, self._where, *partition.value):
                yield pa.RecordBatch.from_arrays(
                    list(map(_cast, batch.columns, self._schema)), schema=self._schema
                )


class _Part(datasource.WriterCommitMessage):
    def __init__(self, name: str) -> None:
        self.name = name


class _Writer(datasource.DataSourceArrowWriter):
    def __init__(self, parts: _parts.PartsWriter, path: str, timeout: float | None) -> None:
        self._parts = parts
        self._path = path
        self._timeout = timeout

    def write(self, iterator: Iterator[pa.RecordBatch]) -> _Part:
        return _Part(self._parts.write_part(iterator))

    def commit(self, messages: list[Any]) -> None:
        parts = [message.name for message in messages]
        try:
            with self._parts.keeping(parts), boundlib.open(self._path, "a", timeout=self._timeout) as library:
                self._parts.commit(library, parts)
        finally:
            self._parts.clean_up()

    def abort(self, messages: list[Any]) -> None:
        self._parts.clean_up()


def _arrow_schema(schema: StructType) -> pa.Schema:
    return to_arrow_schema(schema, timezone="UTC")


def _cast(column: pa.Array, field: pa.Field) -> pa.Array:
    try:
        return column.cast(field.type)
    except pa.ArrowException as error:
        raise boundlib.SchemaError(
            f"column \"{field.name}\" doesn't fit Spark's {field.type}: {error}"
        ) from None


def _for_spark(kind: pa.DataType) -> pa.DataType:
    """The nearest type that Spark has."""
    if isinstance(kind, pa.BaseExtensionType):
        return _for_spark(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _for_spark(kind.value_type)
    if pa.types.is_map(kind):
        return pa.map_(_for_spark(kind.key_type), _for_spark(kind.item_type))
    if pa.types.is_run_end_encoded(kind):
        return _for_spark(kind.value_type)
    if pa.types.is_time(kind):
        return pa.time64("ns")
    if isinstance(kind, (pa.ListType, pa.LargeListType, pa.FixedSizeListType)):
        return pa.list_(_for_spark(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_for_spark(field.type)) for field in kind])
    wider = {
        pa.uint8(): pa.int16(),
        pa.uint16(): pa.int32(),
        pa.uint32(): pa.int64(),
        pa.uint64(): pa.decimal128(20),
        pa.float16(): pa.float32(),
        pa.date64(): pa.date32(),
    }
    return wider.get(kind, kind)
