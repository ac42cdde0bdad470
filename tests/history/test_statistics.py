import subprocess
import sys

import numpy as np
import pytest

from diffbench.history.statistics.changes import change_points
from diffbench.history.statistics.comparison import Pair, compare
from diffbench.history.statistics.summary import Summary, merge, summarize

MILLISECOND = 1e6
MEBIBYTE = 2**20


def runs(factors, name="run", unit=MILLISECOND):
    """Each has many samples that agree closely, whatever the runs do."""
    return [
        Summary(1000, unit * x, unit * x * 0.999, unit * x * 1.001, run=f"{name} {index}")
        for index, x in enumerate(factors)
    ]


def noisy(rng, count, noise=0.03):
    return np.exp(noise * rng.standard_t(4, count) / 2**0.5)


def changes(pairs):
    return [result.change for result in compare(pairs)]


def suite(before, after, earlier=(), *, noise, size=12):
    """Series that share their runs. The factors are the host's."""
    rng = np.random.default_rng(7)
    sides = {"before": before, "after": after, "earlier": earlier}
    return [
        Pair(*(runs(x * noisy(rng, len(x), noise), name) for name, x in sides.items()))
        for _ in range(size)
    ]


def slowed(pair, factor):
    scaled = [
        run._replace(median=run.median * factor, q1=run.q1 * factor, q3=run.q3 * factor)
        for run in pair.after
    ]
    return pair._replace(after=scaled)


@pytest.mark.parametrize("count", [1, 2, 5, 8])
def test_a_summary_has_numpys_quartiles(count):
    samples = np.random.default_rng(count).integers(1, 1000, count).tolist()
    assert summarize(samples)[:4] == (count, *np.percentile(samples, [50, 25, 75]))


def test_summaries_need_no_numerical_library():
    code = "import sys, diffbench.history.statistics.summary; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_disturbed_trials_do_not_move_their_run():
    trials = [summarize([x] * count) for x, count in [(300, 9), (100, 9), (900, 99), (200, 9)]]
    run = merge(trials, "r")
    assert (run.median, run.count, run.trials, run.run) == (100, 126, 4, "r")


@pytest.mark.parametrize(
    ("factor", "expected"),
    [(1.02, "same"), (1.4, "too-noisy"), (1 / 1.4, "too-noisy"), (2, "slower"), (0.5, "faster")],
)
@pytest.mark.parametrize("size", [1, 200])
def test_one_run_against_one_tells_only_gross_changes(factor, expected, size):
    results = compare([Pair(runs([1], "a"), runs([factor], "b"))] * size)
    assert {result.change for result in results} == {expected}
    first = results[0]
    assert first.low < first.ratio == pytest.approx(factor) and first.ratio < first.high
    assert (first.low < 1 < first.high) == (expected in ("same", "too-noisy"))
    assert ("three or more runs" in first.advice) == (expected == "too-noisy")


def test_a_lone_doubling_is_found_among_many_on_a_slow_host():
    first, *others = suite([1], [1.3], noise=0.03, size=200)
    found, *rest = changes([slowed(first, 2), *others])
    assert found == "slower" and "slower" not in rest


@pytest.mark.parametrize("host", [[1] * 6, [1, 1.3, 1, 1.4, 1, 1]])
def test_several_runs_a_side_find_a_tenth(host):
    first, *others = suite([1] * 6, host, noise=0.02)
    assert changes([slowed(first, 1.1), *others]) == ["slower"] + ["same"] * len(others)


def test_several_runs_a_side_find_a_tenth_in_every_series():
    assert set(changes(suite([1] * 3, [1.1] * 3, noise=0.01))) == {"slower"}


def test_history_lets_one_run_show_a_tenth_though_its_level_has_changed():
    first, *others = suite([1], [1], [3] * 6 + [1] * 6, noise=0.005)
    assert changes([slowed(first, 1.1), *others]) == ["slower"] + ["same"] * len(others)


def test_a_host_that_was_slow_before_explains_a_slow_run():
    calm, shared = [1] * 24, [1, 1, 1.3, 1] * 6
    assert set(changes(suite([1], [1.3], calm, noise=0.005))) == {"slower"}
    assert set(changes(suite([1], [1.3], shared, noise=0.005))) == {"too-noisy"}


def test_a_series_is_not_slower_because_the_others_got_faster():
    first, *others = suite([1] * 4, [0.7] * 4, noise=0.01)
    assert changes([slowed(first, 1 / 0.7), *others]) == ["same"] + ["faster"] * len(others)


def test_a_certain_but_small_change_raises_no_alarm():
    (result,) = compare([Pair(runs([1] * 20, "a"), runs([1.03] * 20, "b"))])
    assert result.change == "same" and result.low > 1


def test_a_series_that_often_doubles_cannot_be_accused_of_it():
    wild = np.exp(np.random.default_rng(1).normal(0, 0.5, 30))
    assert changes([Pair(runs([1], "a"), runs([2], "b"), runs(wild))]) == ["too-noisy"]


def test_one_short_sample_proves_nothing_and_one_long_sample_may():
    short, long = (Pair([summarize([x])], [summarize([3 * x])]) for x in (2e3, 2e9))
    assert changes([short, long]) == ["too-noisy", "slower"]


def test_a_run_whose_trials_disagree_proves_nothing():
    calm, busy = (
        merge([summarize([x * MILLISECOND] * 9) for x in trials])
        for trials in ([1, 1, 1, 1, 1], [2, 2.6, 3, 3.5, 4])
    )
    (result,) = compare([Pair([calm], [busy])])
    assert result.change == "too-noisy" and "idle cores" in result.advice


@pytest.mark.parametrize(
    ("before", "after", "expected"), [(200, 220, "slower"), (200, 204, "same"), (1, 2, "same")]
)
def test_memory_needs_one_run_a_side_and_more_than_a_grain(before, after, expected):
    sides = ([summarize([size * MEBIBYTE])] for size in (before, after))
    assert changes([Pair(*sides, is_memory=True)]) == [expected]


def test_nothing_to_look_at_is_no_error():
    assert compare([]) == [] and change_points([]) == []
    assert [found.trend for found in change_points([[], runs([1, 1, 2, 2])])] == ["too-short"] * 2


def test_steps_are_placed_and_sized_throughout_a_long_series():
    factors = noisy(np.random.default_rng(3), 2000, 0.01)
    # Two lie at the seam between the parts of the search, and one at the very end.
    steps = {399: 1.1, 800: 0.8, 1500: 1.3, 1997: 2}
    for position, ratio in steps.items():
        factors[position:] *= ratio
    (found,) = change_points([runs(factors)])
    assert dict(found.points) == pytest.approx(steps, rel=0.02)
    assert found.trend == "changed" and found.noise == pytest.approx(0.01, rel=0.2)


def test_false_alarms_are_rare_and_steps_are_found():
    rng = np.random.default_rng(4)
    flat = [noisy(rng, 60) * np.exp(rng.normal(0, 0.002, 60).cumsum()) for _ in range(300)]
    stepped = [factors * np.where(np.arange(60) < 35, 1, 1.1) for factors in flat]
    assert sum(bool(found.points) for found in change_points(list(map(runs, flat)))) <= 3
    found = change_points(list(map(runs, stepped)))
    assert sum(any(abs(at - 35) <= 2 for at, _ in each.points) for each in found) >= 285


def test_slow_runs_that_fall_side_by_side_are_no_step():
    factors = noisy(np.random.default_rng(5), 60, 0.01)
    factors[[3, 9, 16, 22, 30, 31, 32, 41, 47, 55]] *= 1.3
    assert not change_points([runs(factors)])[0].points


def test_a_constant_series_shows_a_step_and_ignores_a_page():
    pages, grown = (runs([100] * 5 + [size] * 5, unit=MEBIBYTE) for size in (100.004, 110))
    assert [found.trend for found in change_points([pages, grown])] == ["steady", "changed"]


def test_a_series_that_could_hide_a_step_says_so():
    (found,) = change_points([runs(noisy(np.random.default_rng(6), 50, 0.2))])
    assert found.trend == "too-noisy" and "quieter machine" in found.advice
