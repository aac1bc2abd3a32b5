"""The `python` blocks of a page run in order. A fragment that can't run alone is marked `py`."""

import re
import subprocess
import sys

import pytest

from support import ROOT, run_python

PAGES = [
    "../README.md",
    "python.md",
    "filters.md",
    "pandas.md",
    "polars-duckdb.md",
    pytest.param("pytorch.md", marks=pytest.mark.engines),
]


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_on_a_page(page, tmp_path):
    blocks = re.findall(
        r"^```python\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL
    )
    assert blocks
    run_python("\n".join(blocks), cwd=tmp_path)


def test_the_reference_is_up_to_date():
    check = [sys.executable, ROOT / "scripts" / "api-reference.py", "--check"]
    done = subprocess.run(check, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_the_code_that_a_page_names_exists(page):
    def source(path):
        found = [base / path for base in (ROOT, ROOT / "crates/boundlib/src") if (base / path).exists()]
        assert found, path
        return found[0]

    text = (ROOT / page).read_text()
    paths = re.findall(r"`((?:crates/|tests/|python/)[\w/.-]+|[\w/]+\.rs)`", text)
    assert len(list(map(source, paths))) > 5
    for item, path in re.findall(r"`([\w:]+)` in\s`([\w/.-]+\.rs)`", text):
        name = item.split("::")[-1]
        assert re.search(rf"\b(struct|enum|fn) {name}\b", source(path).read_text()), f"{item} in {path}"
