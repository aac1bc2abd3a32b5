import subprocess
import sys

import pytest

from support import ROOT


def run(example, directory):
    command = [sys.executable, ROOT / "examples" / example]
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ("with_pandas.py", "38 ships in the north"),
        ("with_polars.py", "best region: {'region': 3, 'total': 99000.0}"),
        ("with_duckdb.py", "busiest: ('Lima', 50000)"),
        pytest.param(
            "with_torch.py", "epoch 0: 0 positives\nepoch 1: 500 positives", marks=pytest.mark.engines
        ),
        pytest.param("with_dask.py", "10000 large sales", marks=pytest.mark.engines),
    ],
)
def test_example(tmp_path, example, expected):
    assert expected in run(example, tmp_path)


def test_the_nightly_job_exports_its_labels(tmp_path):
    import pyreadstat

    assert "total: 245.75" in run("nightly_job.py", tmp_path)
    frame, about = pyreadstat.read_xport(tmp_path / "history.xpt")
    assert frame["claim"].tolist() == [101, 102, 103] and frame["amount"].tolist() == [120, 45.25, 80.5]
    assert about.column_names_to_labels["amount"] == "Amount claimed, EUR"
    assert about.column_names_to_labels["plan"] == "Insurance plan"


@pytest.mark.engines
def test_the_flights_demo(tmp_path):
    shown = run("flights_demo.py", tmp_path)
    assert all(part in shown for part in ("scan all 336,776 flights", "by key", "filter", "MB on disk"))
