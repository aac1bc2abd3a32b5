"""The benchmark harness must not flatter anyone."""

import time

import pytest

from benchmarks.harness import Bench, Case, Metrics, Results, Target, environment, expect
from benchmarks.harness.measure import interleave
from benchmarks.harness.results import Figure
from benchmarks.page import page
from benchmarks.page.contents import SECTIONS
from benchmarks.page.rows import Row, render

FOUR_TIMES = Target("take", "4x the fastest peer", against=["lmdb*", "sqlite"], speedup=4)


def judge(directory, target, *runs):
    for run in runs:
        contenders = {name: {"seconds": [seconds]} for name, seconds in run.items()}
        Results(directory).add(Figure("tables", "take", "tall", "", "", contenders))
    (verdict,) = target.judge("tables", Results(directory))
    return verdict.measured, verdict.outcome


def test_a_run_without_the_fastest_peer_cannot_meet_the_target(tmp_path):
    runs = {"boundlib": 1, "lmdb": 3, "sqlite": 9}, {"boundlib": 0.5, "sqlite": 9}
    assert judge(tmp_path, FOUR_TIMES, *runs) == ("3.00x (lmdb)", "missed")
    assert judge(tmp_path, FOUR_TIMES, {"boundlib": 0.5, "lmdb": 3}) == ("6.00x (lmdb)", "met")


def test_no_ratio_joins_two_runs(tmp_path):
    assert judge(tmp_path, FOUR_TIMES, {"boundlib": 1}, {"lmdb": 9}) == ("", "not measured")


def test_an_absolute_bound(tmp_path):
    target = Target("take", "under 10 ms", at_most=0.01)
    assert judge(tmp_path, target, {"boundlib": 0.02}) == ("20 ms", "missed")


def test_contenders_take_turns_and_a_slow_one_sits_out():
    order = []

    def case(name, seconds):
        return Case(lambda: Metrics(seconds=seconds), before=lambda: order.append(name))

    cases = {"a": case("a", 1), "b": case("b", 1), "slow": case("slow", 60)}
    samples, _ = interleave(cases, repeats=3, warmups=0, budget_seconds=6)
    assert order == ["a", "b", "slow", "b", "a", "a", "b"]
    assert samples["slow"]["seconds"] == [60]


def test_a_contender_that_is_wrong_hangs_or_cannot_start_loses_only_its_own_figure():
    closed, answers = [], iter([2, 1])
    cases = {
        "wrong": Case(
            answers.__next__, check=lambda n: expect(n == 2, "two"), close=lambda: closed.append(1)
        ),
        "hung": Case(lambda: time.sleep(60)),
        "unbuilt": lambda: Case(1 / 0),
        "sound": Case(lambda: Metrics(seconds=1), count=4),
    }
    samples, failures = interleave(cases, repeats=3, warmups=0, budget_seconds=6, limit_seconds=0.5)
    assert {name: each["seconds"] for name, each in samples.items()} == {"sound": [0.25] * 3}
    assert failures["wrong"] == "WrongResultError: expected two" and closed == [1]
    assert failures["hung"].startswith("TimeoutError") and failures["unbuilt"].startswith("ZeroDivision")


def figure(failures=(), **seconds):
    contenders = {name: {"seconds": [value]} for name, value in seconds.items()}
    return Figure("tables", "take", "tall", "", "", contenders, dict.fromkeys(failures, "it hung"))


def results_of(directory, *figures):
    results = Results(directory)
    for each in figures:
        results.add(each)
    return results


def test_a_target_is_not_met_because_a_peer_failed(tmp_path):
    (verdict,) = FOUR_TIMES.judge("tables", results_of(tmp_path, figure(["lmdb"], boundlib=1, sqlite=9)))
    assert verdict.outcome == "unknown: lmdb failed"


def test_only_libraries_are_built_again_for_a_new_extension(tmp_path, monkeypatch):
    built = []
    for build in ("old", "old", "new"):
        monkeypatch.setattr(environment, "build", lambda build=build: build)
        bench = Bench("tables", tmp_path, 1, True, 1, 1, ["*"], ["*"], ["*"], Results(tmp_path))
        for name in ("t.blib", "t.parquet"):
            bench.kept(name, lambda path: (path.touch(), built.append(path.name)))
    assert built == ["t.blib", "t.parquet", "t.blib"]


@pytest.mark.parametrize(("build", "afresh", "kept"), [("a", False, 1), ("a", True, 0), ("b", False, 0)])
def test_figures_of_two_builds_or_two_whole_runs_never_mix(tmp_path, build, afresh, kept):
    directory = tmp_path / "results"
    Results(directory).begin({"build": "a"}, afresh=True)
    results_of(directory, figure(boundlib=1)).begin({"build": build}, afresh=afresh)
    assert len(Results(directory).figures) == kept
    assert sum(len(Results(each).figures) for each in tmp_path.iterdir()) == 1


TAKE = Row("take", "tables", "take", {"LMDB": "lmdb*", "SQLite": "sqlite"}, tables=["tall"], why_lost="Why.")


@pytest.mark.parametrize(
    ("figures", "ending", "gaps"),
    [
        ([figure(boundlib=1, lmdb=5, lmdb_tuned=3, sqlite=9)], "| 1 | LMDB 3; SQLite 9 | 3.00x |", []),
        ([figure(boundlib=4, lmdb=3, sqlite=9)], "| 4 | LMDB 3; SQLite 9 | **0.75x loss** |\n\n- Why.", []),
        (
            [figure(boundlib=2, lmdb=3, sqlite=9), figure(boundlib=1, sqlite=9)],
            "| 2 | LMDB 3; SQLite 9 | 1.50x |",
            [],
        ),
        (
            [figure(["lmdb_tuned"], boundlib=1, lmdb=5, sqlite=9)],
            "| 1 | LMDB not measured; SQLite 9 | not measured |",
            ["tables take tall: LMDB"],
        ),
    ],
)
def test_a_row_of_the_page_is_set_against_the_best_peer_of_one_run(tmp_path, figures, ending, gaps):
    text, lacking = render([TAKE], results_of(tmp_path, *figures))
    assert text.endswith(f"| take, s {ending}") and lacking == gaps


def test_the_page_has_every_row_and_says_what_was_not_measured(tmp_path):
    results = Results(tmp_path)
    results.begin({"build": "a", "commit": "abc1234", "machine": "2 cores", "versions": "X 1"}, afresh=True)
    text, gaps = page(results)
    rows = [row for section in SECTIONS.values() for row in section]
    assert "`abc1234`" in text and all(f"| {row.title}" in text for row in rows)
    assert len(gaps) == sum(len(row.tables) for row in rows)
