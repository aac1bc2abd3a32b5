"""Writes docs/api.md from the package's signatures, docstrings and stubs. --check fails if it is stale.

It reads the source and imports none of it, so it needs neither a build nor the engines.
"""

import ast
import functools
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = ROOT / "python" / "boundlib"
PAGE = ROOT / "docs" / "api.md"
SIGNATURE_COLUMNS = 100

INTRODUCTION = """\
<!-- Made by scripts/api-reference.py. Change the docstrings, and run it. -->
# Python reference

Every public name, with its signature. [python.md](python.md) shows them in use. For the command, run
`boundlib COMMAND --help`; for Rust, `cargo doc -p boundlib --open`."""


@functools.cache
def module(name: str) -> ast.Module:
    [path] = PACKAGE.glob(f"{name}.py*")
    return ast.parse(path.read_text(encoding="utf-8"))


def exported(name: str) -> list[str]:
    for node in module(name).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return ast.literal_eval(node.value)
    raise LookupError(f"{name} has no __all__")


def definition(module_name: str, name: str) -> ast.stmt:
    """Where a module's name is defined, following its imports within the package."""
    for node in module(module_name).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name:
            return node
        if isinstance(node, ast.AnnAssign) and ast.unparse(node.target) == name:
            return node
    for node in ast.walk(module(module_name)):
        if isinstance(node, ast.ImportFrom) and any(alias.name == name for alias in node.names):
            return definition(str(node.module).removeprefix("boundlib."), name)
    raise LookupError(f"{module_name} does not define {name}")


def cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def prose(node: ast.FunctionDef | ast.ClassDef) -> Iterator[str]:
    docstring = ast.get_docstring(node)
    if not docstring:
        raise LookupError(f"{node.name} is public, and has no docstring")
    for paragraph in docstring.split("\n\n"):
        if paragraph.startswith("Args:\n"):
            listed = textwrap.dedent(paragraph.removeprefix("Args:\n"))
            entries = (entry.split(": ", 1) for entry in re.split(r"\n(?=\S)", listed))
            rows = (f"| `{name}` | {cell(meaning)} |" for name, meaning in entries)
            yield "\n".join(["| Argument | Meaning |", "|---|---|", *rows])
        elif paragraph.startswith(">>>"):
            yield f"```pycon\n{paragraph}\n```"
        else:
            yield paragraph


def parameters(arguments: ast.arguments) -> list[str]:
    def shown(argument: ast.arg, default: ast.expr | None = None) -> str:
        return ast.unparse(argument) + ("" if default is None else f" = {ast.unparse(default)}")

    positional = arguments.posonlyargs + arguments.args
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    listed = list(map(shown, positional, defaults))
    if arguments.posonlyargs:
        listed.insert(len(arguments.posonlyargs), "/")
    if arguments.vararg or arguments.kwonlyargs:
        listed.append("*" + (shown(arguments.vararg) if arguments.vararg else ""))
    listed += map(shown, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        listed.append("**" + shown(arguments.kwarg))
    return [each for each in listed if each != "self"]


def signature(name: str, function: ast.FunctionDef) -> str:
    result = ast.unparse(function.returns) if function.returns else "None"
    if any(ast.unparse(decorator) == "property" for decorator in function.decorator_list):
        return f"```py\n{name}: {result}\n```"
    listed, tail = parameters(function.args), "" if result == "None" else f" -> {result}"
    line = f"{name}({', '.join(listed)}){tail}"
    if len(line) > SIGNATURE_COLUMNS:
        line = f"{name}(\n" + "".join(f"    {each},\n" for each in listed) + f"){tail}"
    return f"```py\n{line}\n```"


def function_entry(name: str, overloads: list[ast.FunctionDef]) -> Iterator[str]:
    yield f"### `{name}`"
    for function in overloads:
        yield signature(function.name, function)
        yield from prose(function)


def methods(cls: ast.ClassDef) -> dict[str, list[ast.FunctionDef]]:
    """A class's own methods, over those of its base in the extension module."""
    found: dict[str, list[ast.FunctionDef]] = {}
    for node in cls.body:
        if isinstance(node, ast.FunctionDef):
            found.setdefault(node.name, []).append(node)
    for base in map(ast.unparse, cls.bases):
        if base.startswith("_native."):
            inherited = definition("_native", base.removeprefix("_native."))
            assert isinstance(inherited, ast.ClassDef)
            found = methods(inherited) | found
    return found


def class_entry(name: str, cls: ast.ClassDef) -> Iterator[str]:
    yield f"## `{name}`"
    found = methods(cls)
    # Users construct only the engines' classes.
    if name.count(".") > 1:
        yield signature(cls.name, found["__init__"][0])
    yield from prose(cls)
    for method in sorted(found, key=lambda method: (method.startswith("_"), method)):
        is_explained_protocol = method.endswith("__") and ast.get_docstring(found[method][0])
        if is_explained_protocol or not method.startswith("_"):
            yield from function_entry(f"{cls.name}.{method}", found[method])


def is_exception(node: ast.stmt) -> bool:
    return node in module("_errors").body


def entries(module_name: str, prefix: str) -> Iterator[str]:
    nodes = [definition(module_name, name) for name in exported(module_name)]
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    if functions:
        yield f"## `{prefix}`"
    for function in functions:
        yield from function_entry(f"{prefix}.{function.name}", [function])
    for node in nodes:
        if isinstance(node, ast.ClassDef) and not is_exception(node):
            yield from class_entry(f"{prefix}.{node.name}", node)


def exceptions() -> Iterator[str]:
    rows = ["| Exception | Is also | Meaning |", "|---|---|---|"]
    for name in exported("__init__"):
        node = definition("__init__", name)
        if isinstance(node, ast.ClassDef) and is_exception(node):
            bases = ", ".join(f"`{ast.unparse(base)}`" for base in node.bases)
            rows.append(f"| `boundlib.{name}` | {bases} | {cell(' '.join(prose(node)))} |")
    yield "## Exceptions"
    yield "\n".join(rows)


def aliases(signatures: str) -> Iterator[str]:
    """The type aliases that the signatures use. One with a docstring is described by that."""
    rows = {}
    for path in sorted(PACKAGE.glob("*.py")):
        body = module(path.stem).body
        for node, after in zip(body, [*body[1:], None], strict=True):
            if isinstance(node, ast.AnnAssign) and node.value and ast.unparse(node.annotation) == "TypeAlias":
                name, meaning = ast.unparse(node.target), f"`{ast.unparse(node.value)}`"
                if isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant):
                    meaning = str(after.value.value)
                if re.search(rf"(?<![\w.]){name}\b", signatures):
                    rows[name] = f"| `{name}` | {cell(meaning)} |"
    yield "## Types in the signatures"
    yield "\n".join(["| Name | Stands for |", "|---|---|", *sorted(rows.values())])


def page() -> str:
    parts = list(entries("__init__", "boundlib"))
    for path in sorted(PACKAGE.glob("[a-z]*.py")):
        parts += entries(path.stem, f"boundlib.{path.stem}")
    signatures = "\n".join(part for part in parts if part.startswith("```py\n"))
    return "\n\n".join([INTRODUCTION, *parts, *exceptions(), *aliases(signatures)]) + "\n"


if __name__ == "__main__":
    if sys.argv[1:] != ["--check"]:
        PAGE.write_text(page(), encoding="utf-8")
    elif PAGE.read_text(encoding="utf-8") != page():
        sys.exit("docs/api.md is stale. Run: python3 scripts/api-reference.py")
