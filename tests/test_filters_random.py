"""Skipping never changes an answer: random conditions on edited tables, against the same table in memory."""

import datetime as dt
import functools
import math
import operator
import random
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import boundlib

ZONE = 8192
SIGNS = {"=": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
TEXTS = ["a", "", "customer #0000000", "é%_", "\U0010ffff"]


def rows(random, count, first):
    """Every column follows one wandering level, so that zones differ, and nulls and NaNs come in patches."""
    generator = np.random.default_rng(random.getrandbits(32))
    level = random.randrange(-50, 50) + np.arange(count) // 3000 + generator.integers(0, 3, count)

    def patch():
        start = random.randrange(count)
        inside = (np.arange(count) >= start) & (np.arange(count) < start + random.choice([1, 500, 3 * ZONE]))
        return inside & (generator.random(count) < random.choice([0, 0.5, 1]))

    def column(values, kind=None):
        return pa.array(values, kind, mask=patch())

    floats = np.where(patch(), np.nan, np.where(patch(), random.choice([-0.0, 0.0, math.inf]), level / 4))
    digits = column(level + 100).cast(pa.string())
    return pa.table(
        {
            "id": np.arange(first, first + count),
            "small": column(level.astype(np.int8)),
            "huge": column(level.astype(np.uint64)),
            "double": column(floats),
            "single": column(floats.astype(np.float32)),
            "money": column(level / 4).cast(pa.decimal128(11, 2)),
            "day": column(level.astype(np.int32), pa.date32()),
            "moment": column(level * 1_000_001, pa.timestamp("us", "UTC")),
            "text": pc.binary_join_element_wise(random.choice(TEXTS), digits, random.choice(TEXTS), ""),
            "coded": digits.dictionary_encode(),
            "flag": column(level % 8 < 6),
        }
    )


@pytest.fixture(scope="module", params=range(3))
def edited(request, tmp_path_factory):
    """A table read by a second handle, which has replayed the last changes from the log, and its rows."""
    chance, path = random.Random(request.param), tmp_path_factory.mktemp("random") / "random.blib"
    with boundlib.open(path, "x") as lib:
        layout, compression = [("rows", "packed"), ("columns", "packed"), ("rows", "none")][request.param]
        table = lib.write("t", rows(chance, 2 * ZONE + 100, 0), layout=layout, compression=compression)
        for step in range(1, 13):
            start, count = chance.randrange(len(table) - ZONE), chance.choice([1, 40, ZONE])
            if step % 3 == 0:
                table.append(rows(chance, chance.choice([5, 3000, ZONE + 7]), step * 100_000))
            elif step % 3 == 1:
                count = min(count, 40)
                table.update(
                    chance.sample(range(len(table)), count), rows(chance, count, 0).drop_columns("id")
                )
            else:
                table.delete(range(start, start + count, chance.choice([1, 3])))
            if step == 6 and request.param == 1:
                lib.compact(erase=True)
        with boundlib.open(path) as reader:
            yield reader["t"], table.to_arrow(), chance


def condition(chance, data, depth=2):
    """A tree, whose literals are values of its columns, or near them."""
    if depth and chance.random() < 0.6:
        joint = chance.choice(["and", "or", "not"])
        return (joint, *(condition(chance, data, depth - 1) for _ in range(1 if joint == "not" else 2)))
    name = chance.choice(data.column_names)
    known = data[name].drop_null()

    def value():
        if name in ("double", "single") and chance.random() < 0.3:
            return chance.choice([math.nan, 0.0, -0.0, math.inf])
        return known[chance.randrange(len(known))].as_py()

    kind = chance.choice(
        ["compare"] * 5 + ["in", "null", "computed"] + ["starts", "has"] * 3 * (name == "text")
    )
    if kind == "in":
        return (kind, name, [value() for _ in range(chance.choice([1, 3, 12]))])
    if kind in ("starts", "has"):
        text = value()
        return (kind, name, text[(kind == "has") : chance.randrange(len(text) + 1)])
    return (kind, name, chance.choice(list(SIGNS)), value())


def literal(value):
    if isinstance(value, Decimal | bool | int):
        return str(value)
    if isinstance(value, dt.date):
        return f"{'timestamptz' if isinstance(value, dt.datetime) else 'date'} '{value}'"
    return f"'{value}'"


def as_sql(tree):
    match tree:
        case "not", inner:
            return f"not ({as_sql(inner)})"
        case "and" | "or", left, right:
            return f"({as_sql(left)}) {tree[0]} ({as_sql(right)})"
        case "in", name, values:
            return f'"{name}" in ({", ".join(map(literal, values))})'
        case "starts" | "has", name, text:
            escaped = text.replace("%", "!%").replace("_", "!_")
            return f"\"{name}\" like '{'%' * (tree[0] == 'has')}{escaped}%' escape '!'"
        case "null", name, _, _:
            return f'"{name}" is null'
        case "computed", _, sign, _:
            return f"small {sign} money"
        case _, name, sign, value:
            return f'"{name}" {sign} {literal(value)}'


def as_expression(tree, engine, schema):
    field = pc.field if engine is pc else pl.col

    def typed(name, values):
        kind = schema.field(name).type
        array = pa.array(values, getattr(kind, "value_type", kind))
        return array if engine is pc else pl.Series(array)

    match tree:
        case "not", inner:
            return ~as_expression(inner, engine, schema)
        case "and" | "or", left, right:
            parts = (as_expression(part, engine, schema) for part in (left, right))
            return functools.reduce(operator.and_ if tree[0] == "and" else operator.or_, parts)
        case "in", name, values:
            values = typed(name, values)
            return field(name).isin(values) if engine is pc else field(name).is_in(values.implode())
        case "starts", name, text:
            return pc.starts_with(field(name), text) if engine is pc else field(name).str.starts_with(text)
        case "has", name, text:
            if engine is pc:
                return pc.match_substring(field(name), text)
            return field(name).str.contains(text, literal=True)
        case "null", name, _, _:
            return field(name).is_null()
        case "computed", _, sign, _:
            return getattr(operator, SIGNS[sign])(field("double") * 4, field("small"))
        case _, name, sign, value:
            values = typed(name, [value])
            value = (
                values[0] if engine is pc else pl.lit(value, pl.String if name == "coded" else values.dtype)
            )
            return getattr(operator, SIGNS[sign])(field(name), value)


def ids(data):
    return data["id"].to_numpy().tolist()


def test_sql_text_and_duckdb(edited):
    table, data, chance = edited
    skipped = 0
    with duckdb.connect() as sql:
        sql.execute("CREATE TABLE memory_copy AS FROM data; SET threads = 1")
        sql.register("stored", table)
        for _ in range(40):
            text = as_sql(condition(chance, data))
            expected = ids(sql.sql(f"SELECT id FROM memory_copy WHERE {text} ORDER BY id").to_arrow_table())
            assert ids(table.to_arrow("id", text)) == expected, text
            assert table.count(text) == len(expected), text
            assert (
                ids(sql.sql(f"SELECT id FROM stored WHERE {text} ORDER BY id").to_arrow_table()) == expected
            ), text
            skipped += table.explain(text)["rows_to_read"] < len(table)
    assert skipped >= 5


def test_pyarrow_expressions_and_datasets(edited):
    table, data, chance = edited
    for _ in range(25):
        expression = as_expression(condition(chance, data), pc, data.schema)
        expected = data.filter(expression).select(["id", "text"])
        assert table.to_arrow(["id", "text"], expression) == expected, expression
        assert ids(table.to_dataset().to_table(["id"], expression)) == ids(expected), expression


def test_polars_expressions_and_lazy_frames(edited):
    table, data, chance = edited
    frame = pl.from_arrow(data).with_row_index("number")
    for _ in range(25):
        expression = as_expression(condition(chance, data), pl, data.schema)
        expected = frame.filter(expression)
        assert table.where(expression).tolist() == expected["number"].to_list(), expression
        assert ids(table.lazy().filter(expression).select("id").collect()) == ids(expected), expression
