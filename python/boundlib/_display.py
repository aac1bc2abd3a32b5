"""Text and HTML reprs. They read a few rows at most, never raise, and keep users' text as text."""

from __future__ import annotations

import html
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import pyarrow as pa

from boundlib._errors import Error
from boundlib._native import format_size

if TYPE_CHECKING:
    from boundlib import Library, Table

_MEMBERS_SHOWN = 30
_COLUMNS_SHOWN = 30
_ROWS_SHOWN = 5
_CELL_CHARACTERS = 40
_VALUE_BYTES_SHOWN = 1 << 20

_T = TypeVar("_T", "Library", "Table")


class _Summary(NamedTuple):
    title: str
    header: tuple[str, ...] = ()
    rows: tuple[tuple[str, ...], ...] = ()
    left_out: int = 0


def label(owner: pa.Schema | pa.Field) -> str | None:
    text: bytes | None = (owner.metadata or {}).get(b"label")
    return None if text is None else text.decode()


def library_text(library: Library) -> str:
    return _text(_safely(_library, library))


def library_html(library: Library) -> str:
    return _html(_safely(_library, library))


def table_text(table: Table) -> str:
    return _text(_safely(_table, table))


def table_html(table: Table) -> str:
    return _html(_safely(_table, table))


def _safely(summarise: Callable[[_T], _Summary], subject: _T) -> _Summary:
    try:
        return summarise(subject)
    except Error as error:
        return _Summary(f'{type(subject).__name__} "{subject.name}": {error}')


def _library(library: Library) -> _Summary:
    names = library.keys()
    rows = []
    for member in map(library.info, names[:_MEMBERS_SHOWN]):
        is_table = member["kind"] == "table"
        counts = [f"{member[key]:,}" if is_table else "" for key in ("rows", "columns")]
        rows.append(
            (
                member["name"],
                member["kind"],
                *counts,
                format_size(member["size_bytes"]),
                member["label"] or "",
            )
        )
    access = "writable" if library.writable else "read-only"
    title = f'Library "{library.name}": {_count(len(names), "member")}, {access}'
    header = ("member", "kind", "rows", "columns", "size", "label")
    return _Summary(title, header, tuple(rows), len(names) - len(rows))


def _table(table: Table) -> _Summary:
    snapshot = table._snapshot()
    schema = snapshot.schema
    # Images and the like are not read just to be cut off.
    small = table.library._summary(table.name)["size_bytes"] <= _VALUE_BYTES_SHOWN * max(1, len(snapshot))
    first = pa.Table.from_batches(snapshot.scan(None, 0, _ROWS_SHOWN if small else 0), schema)
    rows = tuple(
        (field.name, str(field.type), label(field) or "", ", ".join(map(_value, column)))
        for field, column in zip(schema, first.columns[:_COLUMNS_SHOWN], strict=False)
    )
    title = f'Table "{table.name}": {_count(len(snapshot), "row")}, {_count(len(schema), "column")}'
    title += f" ({text})" if (text := label(schema)) else ""
    return _Summary(title, ("column", "type", "label", "first values"), rows, len(schema) - len(rows))


def _value(value: pa.Scalar) -> str:
    try:
        return str(value.as_py())[: _CELL_CHARACTERS + 1] if value.is_valid else "null"
    except (OverflowError, ValueError, KeyError, pa.ArrowException):
        # Arrow has values that Python lacks, such as the year 10000.
        return "?"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _grid(summary: _Summary) -> list[list[str]]:
    """The header and the rows, clipped, without the columns that are empty throughout."""
    used = [index for index in range(len(summary.header)) if any(row[index] for row in summary.rows)]
    rows = [[row[index] for index in used] for row in (summary.header, *summary.rows)] if used else []
    limit = _CELL_CHARACTERS
    return [
        [_printable(cell if len(cell) <= limit else cell[: limit - 1] + "…") for cell in row] for row in rows
    ]


def _text(summary: _Summary) -> str:
    grid = _grid(summary)
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = [("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in grid]
    more = [f"  and {summary.left_out:,} more"] if summary.left_out else []
    return "\n".join([_printable(summary.title), *lines, *more])


def _html(summary: _Summary) -> str:
    rows = "".join(
        "<tr>"
        + "".join(f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in row)
        + "</tr>"
        for number, row in enumerate(_grid(summary))
        for tag in ["td" if number else "th"]
    )
    more = f"<p>and {summary.left_out:,} more</p>" if summary.left_out else ""
    return f"<div><p><b>{html.escape(_printable(summary.title))}</b></p><table>{rows}</table>{more}</div>"
