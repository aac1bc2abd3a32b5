"""The pages about the command, followed as a reader would.

A page's `sh` and `python` blocks run in order, in one directory. `console` blocks need other hosts, root or
minutes, so only their commands' flags are checked.
"""

import re
import shlex
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet
import pytest

import boundlib
from support import ROOT, run_python

PAGES = [
    "cli",
    "keys",
    "text-files",
    "sas-files",
    "mainframe-files",
    "excel-files",
    "dataset-json",
    "whole-job",
    "mover",
    "usage",
    "io",
    "volumes",
    "versions",
]
COMMAND = [sys.executable, "-m", "boundlib"]
ACCOUNT = "01 ACCOUNT. 05 HOLDER PIC X(3). 05 BALANCE PIC S9V99 COMP-3."
CLIENT = """01 CLIENT. 05 CLIENT-TYPE PIC 9.
    05 CLIENT-MAIN. 10 NAME PIC X(3).
    05 CLIENT-ADDRESS REDEFINES CLIENT-MAIN. 10 ZIP PIC 9(3)."""
XFERLOG = "Mon Mar  2 10:00:00 2026 1 192.0.2.1 1000000 /a b _ o r ann ftp 0 * c\n"


def blocks(page):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.fixture
def home(tmp_path):
    """The files and directories that the examples name."""
    for directory in "mnt/a", "mnt/b", "mnt/c", "var/log/boundlib":
        (tmp_path / directory).mkdir(parents=True)
    orders = pa.table({"id": [1, 2], "total": [9.5, 4.25]})
    with boundlib.open(tmp_path / "archive.blib", "x") as lib:
        lib["orders"] = orders
        for name in "orders.csv", "events.jsonl.gz", "visits.xpt":
            lib.export_file("orders", tmp_path / name)
        # Only SAS writes data sets, and a file's signature counts before its name.
        lib.export_file("orders", tmp_path / "claims.sas7bdat", format="xpt")
    pyarrow.parquet.write_table(orders, tmp_path / "customers.parquet")
    (tmp_path / "ACCOUNT.cpy").write_text(ACCOUNT)
    (tmp_path / "ACCOUNTS.DAT").write_bytes((b"\0\x09\0\0" + "Ann".encode("cp037") + b"\x12\x3c") * 3)
    (tmp_path / "CLIENT.cpy").write_text(CLIENT)
    (tmp_path / "CLIENT.DAT").write_bytes("0   1Ann2123".encode("cp037"))
    (tmp_path / "var/log/xferlog").write_text(XFERLOG)
    return tmp_path


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, home):
    runnable = [(language, code) for language, code in blocks(page) if language in ("sh", "python")]
    assert runnable
    for language, code in runnable:
        code = re.sub(r"/(mnt|var/log)/", rf"{home}\g<0>", code)
        if language == "python":
            run_python(code, cwd=home)
            continue
        script = f'boundlib() {{ {shlex.join(COMMAND)} "$@"; }}\n{code}'
        done = subprocess.run(["sh", "-ec", script], cwd=home, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, f"{code}\n{done.stderr}"


def test_the_commands_that_cannot_run_here_have_the_right_flags():
    shown = "".join(code for page in PAGES for language, code in blocks(page) if language == "console")
    commands = re.findall(r"^(?:\w*\$|# sudo -u \w+) boundlib ([^#&\n]*)", shown, re.MULTILINE)
    assert len(commands) > 5
    for command in commands:
        # Arguments are read in order, so a wrong one fails before the request for help is seen.
        words = [*COMMAND, *shlex.split(command), "--help"]
        assert subprocess.run(words, stdout=subprocess.DEVNULL).returncode == 0, command


def test_every_link_between_pages_leads_somewhere():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in [ROOT / "README.md", ROOT / "benchmarks/README.md", *(ROOT / "docs").glob("*.md")]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {name}#{anchor}"
