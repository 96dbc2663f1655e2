import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from uvmctl.daemon.tuner import Sample, Tuner

DEFAULTS, RANGES = {"a": 100, "b": 0}, {"a": (10, 10_000), "b": (0, 8)}


def simulate(start, speed, rounds, stalled=lambda values, second: 0.5, observe_only=False):
    """Returns the launches made, the values in force in each second, and the log."""
    log, seen, launches, stalled_s = [], [], 0, 0
    tuner = Tuner(start, DEFAULTS, RANGES, observe_only, log.append)
    for second in range(rounds):
        tuner.observe(Sample(second, int(launches), stalled_s, is_remote=False))
        seen.append(tuner.values)
        launches += speed(tuner.values)
        stalled_s += stalled(tuner.values, second)
    return launches, seen, log


def best_at(a):
    return lambda values: 100 / (1 + abs(math.log2(values["a"] / a)))


def test_a_bad_start_is_soon_left_and_each_decision_has_its_reason():
    _, seen, log = simulate({"a": 10_000}, best_at(100), 30)
    assert seen[-1] == DEFAULTS
    assert log[0] == "trying a=100: stalled 50% of the time"
    assert log[1].startswith("keeping a=100: 100 launches a second against 13")


def test_it_finds_what_beats_the_defaults_within_the_ranges():
    _, seen, _ = simulate({}, best_at(400), 6000)
    assert seen[-1]["a"] == 400
    assert all(low <= values[k] <= high for values in seen for k, (low, high) in RANGES.items())


@given(st.floats(0, 1), st.integers(1, 1500))
def test_from_the_best_values_it_never_loses_three_percent(elsewhere, rounds):
    launches, _, _ = simulate({}, lambda v: 50 * (1 if v == DEFAULTS else elsewhere), rounds)
    assert launches >= 0.97 * 50 * rounds


def test_a_change_that_ends_the_stalls_but_slows_the_job_is_undone():
    def speed(values):
        return 50 if values["a"] == 500 else 40

    _, seen, log = simulate({"a": 500}, speed, 40, lambda values, _: 0.9 * (values["a"] == 500))
    assert (seen[-1]["a"], log[1].split()[0]) == (500, "undoing")


@pytest.mark.parametrize("stalled", [lambda *_: 0.01, lambda _, second: second % 12 < 3])
def test_a_weak_or_passing_signal_changes_nothing(stalled):
    assert simulate({"a": 10_000}, lambda _: 50, 500, stalled)[2] == []


def test_observe_only_says_what_it_would_do():
    _, seen, log = simulate({"a": 10_000}, best_at(100), 100, observe_only=True)
    assert ({values["a"] for values in seen}, log[0].split(":")[0]) == ({10_000}, "would try a=100")
