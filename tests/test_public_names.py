"""The public names are those that the manual shows, and public_names.txt lists them.

A program that uses them keeps working, so a line that goes or changes needs an upgrade step in CHANGELOG.md.
"""

import importlib
import inspect
import re
from pathlib import Path

import pytest

import boundlib
from support import ROOT

PINNED = Path(__file__).with_name("public_names.txt").read_text().splitlines()
ENGINES = ("dask", "spark", "torch")
# The reference is made from the names, and the others are about the code.
NOT_THE_MANUAL = ("api", "architecture", "benchmarks")
PROTOCOLS = re.compile(r"__(arrow_c_\w+|(get|set|del)items?|contains|iter|len|enter|exit)__")


def signature(function):
    """Without annotations, which don't bind a caller, and without `self`."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))


def describe(name, value):
    if not inspect.isclass(value):
        yield name + (signature(value) if callable(value) else "")
    elif issubclass(value, BaseException):
        bases = [base.__name__ for base in value.__mro__[1:-3]]
        yield f"{name}: {', '.join(bases) or 'Exception'}"
    else:
        # Users construct only the engines' classes.
        yield name + (signature(value.__init__) if name.count(".") > 1 else "")
        for member in dir(value):
            if PROTOCOLS.fullmatch(member):
                yield f"{name}.{member}"
            elif not member.startswith("_"):
                yield from describe(f"{name}.{member}", getattr(value, member))


def public(module):
    names = sorted(module.__all__)
    return [line for name in names for line in describe(f"{module.__name__}.{name}", getattr(module, name))]


def test_the_package():
    own = [line for line in PINNED if line.startswith("boundlib.") and line.split(".")[1] not in ENGINES]
    assert public(boundlib) == own


@pytest.mark.engines
@pytest.mark.parametrize("engine", ENGINES)
def test_an_engines_module(engine):
    assert getattr(boundlib, engine) is importlib.import_module(f"boundlib.{engine}")
    assert public(getattr(boundlib, engine)) == [
        line for line in PINNED if line.startswith(f"boundlib.{engine}.")
    ]


def test_the_keys_of_reports(lib, orders):
    for line in PINNED:
        if not line.startswith("boundlib."):
            call, keys = line.rsplit(": ", 1)
            assert set(keys.split()) <= eval(call, {"lib": lib, "orders": orders}).keys(), call


def test_the_manual_shows_every_public_name():
    pages = [page for page in (ROOT / "docs").glob("*.md") if page.stem not in NOT_THE_MANUAL]
    code = " ".join(re.findall(r"```.*?```|`[^`\n]+`", "\n".join(map(Path.read_text, pages)), re.DOTALL))
    names = [re.match(r"[\w.]+", line)[0].split(".")[-1] for line in PINNED if line.startswith("boundlib.")]
    spelled = [name for name in names if not PROTOCOLS.fullmatch(name)]
    assert [name for name in spelled if not re.search(rf"[.`]{name}\b", code)] == []
