"""The benchmark harness must not flatter anyone."""

import pytest

from benchmarks.harness import Case, Metrics, Results, Target, WrongResultError, expect
from benchmarks.harness.measure import interleave
from benchmarks.harness.results import Figure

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
    samples = interleave(cases, repeats=3, warmups=0, budget_seconds=6)
    assert order == ["a", "b", "slow", "b", "a", "a", "b"]
    assert samples["slow"]["seconds"] == [60]


def test_a_wrong_result_names_its_contender_and_still_closes():
    closed = []
    case = Case(lambda: 1, check=lambda n: expect(n == 2, "two"), close=lambda: closed.append(True))
    with pytest.raises(WrongResultError, match="lmdb: expected two"):
        interleave({"lmdb": case}, repeats=1, warmups=0, budget_seconds=6)
    assert closed
