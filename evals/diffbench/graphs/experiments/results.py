"""An experiment's results as tables."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from diffbench.graphs.experiments.plan import Experiment
from diffbench.graphs.experiments.published import CREDIT, published
from diffbench.graphs.experiments.trial import Outcome, mean_outcome
from diffbench.graphs.metrics.corpus import OPERATION_LEVEL
from diffbench.graphs.metrics.tables import METRICS, TIMEOUT, Cell, Figure, Table, figure
from diffbench.graphs.recipe import Recipe


class Result(NamedTuple):
    experiment: Experiment
    outcomes: Mapping[str, Outcome]  # by the arm's label


def results_of(
    experiments: Sequence[Experiment], trials: Mapping[Recipe, Sequence[Outcome]]
) -> list[Result]:
    """An arm with no finished trial is left out, and so is an experiment with no arm."""
    results = []
    for experiment in experiments:
        arms = experiment.arms.items()
        if outcomes := {label: mean_outcome(trials[arm]) for label, arm in arms if trials.get(arm)}:
            results.append(Result(experiment, outcomes))
    return results


def comparison_table(result: Result) -> Table:
    """The final figures, each column beside the published one if there is one."""
    experiment, outcomes = result
    columns = {}
    for label, outcome in outcomes.items():
        columns[label] = [Figure(outcome.repetitions, 0), *_column(outcome.final)]
        if quoted := published(experiment.arms[label]):
            columns[f"{label} (paper)"] = ["", *_column(quoted)]
    seconds = next(iter(outcomes.values())).times[-1]
    note = f"Means over the repetitions, each of {seconds:g} CPU seconds."
    if len(columns) > len(outcomes):
        note += f" {CREDIT}"
    rows = list(zip(("repetitions", "models", *METRICS), *columns.values(), strict=True))
    return Table(experiment.name, experiment.title, ["metric", *columns], rows, note)


def _column(figures: Mapping[str, float]) -> list[Cell]:
    models = figures["models"]
    metrics: list[Cell] = [figure(name, figures[name]) if models else TIMEOUT for name in METRICS]
    return [_count(models), *metrics]


def _count(mean: float) -> Figure:
    """One model in five repetitions must not read as none."""
    return Figure(mean, int(mean < 100 and mean != int(mean)))


def timeline_table(result: Result) -> Table:
    experiment, outcomes = result
    rows: list[list[Cell]] = [
        [
            label,
            Figure(time),
            _count(sample["models"]),
            *(figure(name, sample[name]) for name in OPERATION_LEVEL),
        ]
        for label, outcome in outcomes.items()
        for time, sample in zip(outcome.times, outcome.samples, strict=True)
    ]
    header = ["generator", "CPU seconds", "models", *OPERATION_LEVEL]
    return Table(f"{experiment.name} over time", f"{experiment.title}, over time", header, rows)


def distribution_table(result: Result) -> Table:
    experiment, outcomes = result
    rows: list[list[Cell]] = [
        [op, *(_count(outcome.distribution[op]) for outcome in outcomes.values())]
        for op in next(iter(outcomes.values())).distribution
    ]
    title = f"{experiment.title}, nodes of each type"
    return Table(f"{experiment.name} operators", title, ["operator", *outcomes], rows)
