"""The `python` blocks of a page run in order. A fragment that can't run alone is marked `py`."""

import re
import subprocess
import sys

import pytest

from support import ROOT, run_python

PAGES = [
    "../README.md",
    "python.md",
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
