"""PyArrow's expressions as trees.

PyArrow offers no way into an expression but the Arrow file that it pickles to. That has the steps of a walk
through the expression as its schema's metadata, and each literal or function's options as a column.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from boundlib import _native
from boundlib._errors import NoColumnError, SchemaError
from boundlib._where.tree import DEPTH_MAX, MIRRORED, Computed, Leaves, Meaning, Path, Tree, never_null

_COMPARISONS = {
    "equal": "=",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_JOINTS = {"and_kleene": "and", "or_kleene": "or"}
_PATTERNS = {"starts_with": "{}%", "ends_with": "%{}", "match_substring": "%{}%"}

# The values of `null_matching_behavior` that Python can set.
_MATCHES_NULL, _SKIPS_NULL = 0, 1


class _Field(NamedTuple):
    path: Path


class _Call(NamedTuple):
    name: str
    arguments: list[Any]
    """Each is a call, a field, or a literal as an array of one value."""
    options: pa.StructArray | None
    depth: int


def translate(expression: pc.Expression, snapshot: _native.TableSnapshot, meaning: Meaning) -> Tree:
    root = _parse(expression)
    if root is None or (isinstance(root, _Call) and root.depth > DEPTH_MAX):
        return _left_to_engine(expression, root, snapshot)
    return _walk(root, expression, Leaves(snapshot.schema, meaning), snapshot)


# Not a closure: one that calls itself is a cycle, which would hold the snapshot until the next collection.
def _walk(node: Any, source: pc.Expression | None, leaves: Leaves, snapshot: _native.TableSnapshot) -> Tree:
    """`source` is the expression that `node` was parsed from, if it is the whole of one."""
    if isinstance(node, _Call) and node.name in _JOINTS:
        return (_JOINTS[node.name], [_walk(argument, None, leaves, snapshot) for argument in node.arguments])
    if isinstance(node, _Call) and node.name == "invert":
        return ("not", _walk(node.arguments[0], None, leaves, snapshot))
    return _leaf(node, leaves) or _left_to_engine(_build(node) if source is None else source, node, snapshot)


def computed(expression: pc.Expression, snapshot: _native.TableSnapshot) -> Computed:
    return _computed(expression, _parse(expression), snapshot)[0]


def _parse(expression: pc.Expression) -> Any:
    """None for one that can't be pickled, such as one that gives a column by its position."""
    try:
        (file,) = expression.__reduce__()[1]
    except pa.ArrowNotImplementedError:
        return None
    values = pa.ipc.open_file(file).get_batch(0).columns
    steps = iter(_native.schema_entries(file.to_pybytes()))
    stack: list[list[Any]] = [[]]
    options = None
    for step, value in steps:
        if step == "call":
            stack.append([])
        elif step == "literal":
            stack[-1].append(values[int(value)])
        elif step == "field_ref":
            stack[-1].append(_Field((value,)))
        elif step == "nested_field_ref":
            stack[-1].append(_Field(tuple(next(steps)[1] for _ in range(int(value)))))
        elif step == "options":
            options = values[int(value)]
        elif step == "end":
            arguments = stack.pop()
            stack[-1].append(_call(value, arguments, options))
            options = None
        else:
            return None
    return stack[0][0]


def _call(name: str, arguments: list[Any], options: pa.StructArray | None) -> _Call:
    depth, flat = 1, []
    for argument in arguments:
        if not isinstance(argument, _Call):
            flat.append(argument)
            continue
        # A chain of `&` or `|` is as deep as it is long.
        is_chained = name in _JOINTS and argument.name == name
        flat.extend(argument.arguments if is_chained else [argument])
        depth = max(depth, argument.depth + (not is_chained))
    return _Call(name, flat, options, depth)


def _build(node: Any) -> pc.Expression:
    if isinstance(node, _Field):
        return pc.field(*node.path)
    if not isinstance(node, _Call):
        return pc.scalar(node[0])
    first, *rest = [_build(argument) for argument in node.arguments] or [None]
    if node.name in _JOINTS:
        for argument in rest:
            first = pc.Expression._call(node.name, [first, argument])
        return first
    options = None
    if node.options is not None:
        batch, file = pa.RecordBatch.from_arrays([node.options], [""]), pa.BufferOutputStream()
        with pa.ipc.new_file(file, batch.schema) as writer:
            writer.write_batch(batch)
        options = pc.FunctionOptions.deserialize(file.getvalue())
    return pc.Expression._call(node.name, [first, *rest] if node.arguments else [], options)


def _leaf(node: Any, leaves: Leaves) -> Tree | None:
    if isinstance(node, _Field):
        return leaves.is_true(node.path)
    if not isinstance(node, _Call):
        return ("constant", node[0].as_py()) if node.type == pa.bool_() else None
    if node.name in _COMPARISONS:
        return _comparison(node.arguments[0], node.arguments[1], _COMPARISONS[node.name], leaves)
    if len(node.arguments) != 1 or not isinstance(node.arguments[0], _Field):
        return None
    path, options = node.arguments[0].path, {} if node.options is None else node.options[0]
    if node.name == "is_valid":
        return (test := leaves.is_null(path)) and ("not", test)
    if node.name == "is_null":
        is_nan = leaves.is_nan(path) if options and options["nan_is_null"].as_py() else None
        return ("or", [("null", path), is_nan]) if is_nan else leaves.is_null(path)
    if node.name == "is_nan":
        return leaves.is_nan(path)
    if node.name == "is_in" and options:
        return _membership(
            path, options["value_set"].values, options["null_matching_behavior"].as_py(), leaves
        )
    if node.name in _PATTERNS and options and not options["ignore_case"].as_py():
        return leaves.like(path, _PATTERNS[node.name], options["pattern"].as_py())
    return None


def _comparison(left: Any, right: Any, comparison: str, leaves: Leaves) -> Tree | None:
    if isinstance(right, _Field):
        if isinstance(left, _Field):
            return leaves.compare_columns(left.path, comparison, right.path)
        left, right, comparison = right, left, MIRRORED[comparison]
    if not isinstance(left, _Field) or not isinstance(right, pa.Array):
        return None
    # To PyArrow a NaN is neither above nor equal to anything. To the core it is the greatest value.
    if pa.types.is_floating(right.type) and right[0].is_valid and math.isnan(right[0].as_py()):
        return None
    test = leaves.compare(left.path, comparison, right)
    if test and comparison in (">", ">=") and right[0].is_valid and (is_nan := leaves.is_nan(left.path)):
        return ("and", [test, ("not", is_nan)])
    return test


def _membership(path: Path, values: pa.Array, nulls: int, leaves: Leaves) -> Tree | None:
    test = leaves.is_in(path, values)
    if test is None or nulls not in (_MATCHES_NULL, _SKIPS_NULL):
        return None
    # PyArrow looks floats up by their bits, which tell -0.0 from 0.0, and one NaN from another.
    if leaves.is_float(path) and any(value == 0 or value != value for value in values.to_pylist()):
        return None
    return never_null(test, path, of_null=nulls == _MATCHES_NULL and values.null_count > 0)


def _left_to_engine(expression: pc.Expression, node: Any, snapshot: _native.TableSnapshot) -> Tree:
    part, kind = _computed(expression, node, snapshot)
    if kind != pa.bool_():
        raise SchemaError(f"where must be true or false for each row, but {expression} is {kind}")
    return ("engine", part)


def _computed(
    expression: pc.Expression, node: Any, snapshot: _native.TableSnapshot
) -> tuple[Computed, pa.DataType]:
    from pyarrow import acero

    schema = snapshot.schema
    columns = schema.names if node is None else _columns(node)
    for name in columns:
        if name not in schema.names:
            raise NoColumnError(
                f'table "{snapshot.name}" has no column "{name}". It has {schema.names!r:.200}'
            )

    def evaluate(batch: pa.RecordBatch, _numbers: Any) -> pa.Array:
        # PyArrow's functions don't take runs.
        arrays = [
            pc.run_end_decode(array) if pa.types.is_run_end_encoded(array.type) else array
            for array in batch.columns
        ]
        # Even a constant needs a column, to give the rows their number.
        table = pa.Table.from_arrays(arrays or [pa.nulls(len(batch))], batch.schema.names or [""])
        source = acero.Declaration("table_source", acero.TableSourceNodeOptions(table))
        plan = acero.Declaration("project", acero.ProjectNodeOptions([expression]), [source])
        try:
            return plan.to_table(use_threads=False).column(0).combine_chunks()
        except pa.ArrowException as error:
            reason = str(error).splitlines()[0]
            raise SchemaError(f'can\'t evaluate {expression} on table "{snapshot.name}": {reason}') from None

    return Computed(columns, evaluate), evaluate(snapshot.take(b"", columns)[0], None).type


def _columns(node: Any) -> list[str]:
    names: dict[str, None] = {}
    pending = [node]
    while pending:
        node = pending.pop()
        if isinstance(node, _Field):
            names[node.path[0]] = None
        elif isinstance(node, _Call):
            pending.extend(node.arguments)
    return list(names)
