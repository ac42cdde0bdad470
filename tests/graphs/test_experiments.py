import itertools

import pytest
from msgspec.structs import replace

from diffbench.graphs.experiments.plan import PAPER_RECIPE, PAPER_STRATEGIES, experiments
from diffbench.graphs.experiments.published import published
from diffbench.graphs.experiments.results import comparison_table, results_of
from diffbench.graphs.experiments.trial import Outcome, mean_outcome, run_trial, sampling_times

STUDY = experiments(PAPER_RECIPE, PAPER_STRATEGIES)


def ticking():
    """A clock on which every call of the generator takes one second."""
    return itertools.count().__next__


def test_the_study_has_fourteen_different_arms_and_all_were_published():
    arms = {arm for experiment in STUDY for arm in experiment.arms.values()}
    assert len(arms) == 14 and all(map(published, arms))
    assert published(replace(PAPER_RECIPE, seed=5))["SPC"] == 2830.848
    assert published(replace(PAPER_RECIPE, max_rank=4)) is None


@pytest.mark.parametrize(
    ("seconds", "interval", "times"),
    [(10, 4, [4, 8, 10]), (0.9, 0.3, [0.3, 0.6, 0.9]), (1, 5, [1])],
)
def test_sampling_times(seconds, interval, times):
    assert sampling_times(seconds, interval) == times


def test_a_sample_holds_the_models_finished_by_then():
    outcome = run_trial(PAPER_RECIPE, [0.5, 0.7, 3, 10.5], ticking(), lambda: False)
    assert [sample["models"] for sample in outcome.samples] == [0, 0, 3, 10]
    assert sum(outcome.distribution.values()) == round(10 * outcome.final["NOO"])
    assert 0 == outcome.samples[0]["OTC"] < outcome.samples[2]["OTC"] < outcome.final["OTC"]


def test_a_stopped_trial_has_no_outcome():
    assert run_trial(PAPER_RECIPE, [100], ticking(), lambda: True) is None


def test_a_baseline_without_models_is_a_timeout_and_a_missing_arm_is_left_out():
    arm = STUDY[3].arms["random"]
    (result,) = results_of(STUDY, {arm: [run_trial(arm, [2], ticking(), lambda: False)]})
    table = comparison_table(result)
    assert table.header == ["metric", "random", "random (paper)"]
    assert [str(row[1]) for row in table.rows] == ["1", "0", *["timeout"] * 12]


def test_an_empty_repetition_lowers_coverage_and_not_the_size_of_models():
    full = Outcome([1], [{"models": 3, "OTC": 0.5, "NOO": 10}], {"Add": 30})
    empty = Outcome([1], [{"models": 0, "OTC": 0, "NOO": 0}], {"Add": 0})
    mean = Outcome([1], [{"models": 1.5, "OTC": 0.25, "NOO": 10}], {"Add": 15}, 2)
    assert mean_outcome([full, empty]) == mean
