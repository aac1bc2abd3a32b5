"""Tags, generations, and who changed what."""

import datetime as dt
import json
import pickle
import subprocess
import sys

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import boundlib
from support import ids, run_python


def command(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "boundlib", *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def tagged(lib):
    """Tag "good" has orders 0 to 2. Since then they have been replaced, and a member added."""
    lib.write("orders", {"id": [0, 1], "total": [1.5, -2.0]}, key="id", label="Orders")
    lib["orders"].append([{"id": 2, "total": 3.0}])
    lib.tag("good")
    lib["orders"] = {"id": [7]}
    lib["extra"] = {"id": [8]}
    return lib


def test_a_tag_is_read_like_any_library(tagged, path, tmp_path):
    with boundlib.open(path, at="good", refresh="auto") as old:
        orders = old["orders"]
        assert list(old) == ["orders"] and orders.get(2) == {"id": 2, "total": 3.0}
        assert ids(orders.to_arrow(where="total < 0")) == [1]
        assert duckdb.sql("select sum(id) from orders").fetchall() == [(3,)]
        pickled = pickle.dumps(orders)
        tagged["orders"] = {"id": [9]}
        assert not old.refresh() and len(orders) == 3
        with pytest.raises(boundlib.ReadOnlyError):
            orders.append([{"id": 3, "total": 0.0}])
    for _ in range(3):
        tagged["orders"] = {"id": [9]}
    assert ids(pickle.loads(pickled)) == [0, 1, 2]

    boundlib.copy(path, tmp_path / "then.blib", at="good")
    with boundlib.open(tmp_path / "then.blib") as copy:
        assert list(copy) == ["orders"] and copy.tags() == [] and ids(copy["orders"]) == [0, 1, 2]
    boundlib.copy(path, tmp_path / "then.blib")
    with pytest.raises(boundlib.DivergedError, match="newer"):
        boundlib.copy(path, tmp_path / "then.blib", at="good")


def test_restoring_some_members_or_all(tagged):
    tagged.restore("good", members="orders")
    assert list(tagged) == ["extra", "orders"] and tagged["orders"].get(1)["total"] == -2.0
    with pytest.raises(boundlib.NoMemberError, match='tag "good" has no member "extra"'):
        tagged.restore("good", ["extra"])
    tagged.restore("good")
    assert list(tagged) == ["orders"] and tagged.verify()["ok"]


def test_mistakes_with_tags_are_named(tagged, path):
    with pytest.raises(boundlib.ExistsError, match='"good"'):
        tagged.tag("good")
    for use in (tagged.restore, tagged.drop_tag, lambda tag: boundlib.open(path, at=tag)):
        with pytest.raises(boundlib.NoTagError, match='no tag "bad".*"good"'):
            use("bad")
    with pytest.raises(boundlib.InvalidError, match="only be read"):
        boundlib.open(path, "a", at="good")


def test_generations_keep_their_keys_and_labels(lib):
    lib.write("daily", {"id": [1]}, keep=2, key="id", label="first")
    lib.write("daily", {"id": [2]}, key="id", label="second")
    lib["daily"].append([{"id": 22}])
    lib["staging"] = {"id": [3]}
    lib.rename("staging", "daily", replace=True)
    assert [(old["name"], old["label"], old["rows"]) for old in lib.generations("daily")] == [
        ("daily(-1)", "second", 2),
        ("daily(-2)", "first", 1),
    ]
    second = lib.generation("daily")
    assert ids(pickle.loads(pickle.dumps(second))) == [2, 22]
    lib["daily"] = {"id": [4]}
    assert second.get(22) == {"id": 22} and ids(lib["daily(-1)"]) == [3]
    with pytest.raises(boundlib.OutOfRangeError, match="oldest is -2"):
        lib.generation("daily", -3)

    lib.roll_back("daily")
    lib.roll_back("daily")
    assert lib["daily"].get(2) == {"id": 2} and lib.info("daily")["keep"] == 2
    with pytest.raises(boundlib.OutOfRangeError, match="has not been replaced"):
        lib.roll_back("daily")


def test_erase_names_the_versions_that_hold_deleted_data(lib, path):
    lib.write("people", {"name": ["SECRET-0451", "kept"]}, compression="none")
    lib.tag("before")
    lib["people"].delete([0])
    lib.write("daily", {"name": ["SECRET-0452"]}, keep=1)
    lib["daily"] = {"name": ["kept"] * 3000}
    with pytest.raises(boundlib.InvalidError, match='tags "before" and the generations of "daily" hold'):
        lib.compact(erase=True)
    lib.drop_tag("before")
    lib.keep_generations("daily", 0)
    lib.tag("after")
    lib.compact(erase=True)
    assert b"SECRET" not in path.read_bytes()
    assert len(lib.at("after")["daily"]) == 3000 and lib.info()["tag_blocks"] <= 2


def test_who_and_when_reach_other_processes_through_the_log_and_outlast_upkeep(lib, path, monkeypatch):
    monkeypatch.setenv("BOUNDLIB_JOB", "load")
    lib["t"] = {"id": [0]}
    lib["t"].append([{"id": 1}])
    monkeypatch.setenv("BOUNDLIB_JOB", "fix")
    began = dt.datetime.now(dt.timezone.utc)
    lib["t"].append([{"id": 2}])
    code = "import boundlib, json, sys; print(json.dumps(boundlib.open(sys.argv[1]).info('t')['changed']))"
    seen = json.loads(run_python(code, path))
    assert seen["job"] == "fix" and seen["user"]
    assert began <= dt.datetime.fromisoformat(seen["time"]) <= dt.datetime.now(dt.timezone.utc)
    changed = lib.info("t")["changed"]
    monkeypatch.setenv("BOUNDLIB_JOB", "upkeep")
    lib.compact(erase=True)
    assert lib.info("t")["changed"] == changed


def test_the_commands_show_versions(tagged, path, monkeypatch):
    tagged.close()
    monkeypatch.setenv("BOUNDLIB_JOB", "nightly")
    assert json.loads(command("ls", path, "--at", "good", "--json"))[0]["rows"] == 3
    command("restore", path, "good", "orders")
    assert "nightly" in command("ls", path) and "nightly" in command("info", path, "orders")
    assert "holds alone" in command("info", path)
    command("tag", path, "good", "--drop")
    assert json.loads(command("tag", path, "--json")) == []


def test_work_has_versions_too():
    with boundlib.work() as work:
        work.write("t", {"id": [1]}, keep=1)
        work.tag("one")
        work["t"] = {"id": [2]}
        assert ids(work.at("one")["t"]) == ids(work.generation("t")) == [1]
        work.restore("one")
        work.drop_tag("one")
        work["other"] = {"id": [3]}
        assert ids(work["t"]) == [1]


def test_a_tag_made_during_a_long_write_keeps_what_that_replaces(lib, path):
    def long_write(other):
        yield from [pa.record_batch({"id": pa.repeat(3, 1 << 19)})] * 3
        other.tag("during")
        other.drop_tag("old")

    lib["t"] = {"id": [1]}
    lib.tag("old")
    lib.write("t", {"id": [2]}, keep=1)
    with boundlib.open(path, "a") as other:
        lib.write("t", long_write(other), compression="none")
    lib.write("t", {"id": [4]}, keep=0)
    assert lib.verify()["problems"] == []
    lib.restore("during")
    assert [pc.unique(lib[name]["id"]).to_pylist() for name in ("t", "t(-1)")] == [[2], [1]]
