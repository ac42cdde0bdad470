"""One timed run of one generator, and the mean of several."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from statistics import mean
from typing import NamedTuple

from diffbench.graphs.metrics.corpus import GRAPH_LEVEL, Corpus
from diffbench.graphs.metrics.sampling import outlined
from diffbench.graphs.metrics.scope import measured_operators
from diffbench.graphs.recipe import Recipe
from diffbench.graphs.serde import to_model
from diffbench.graphs.strategies.persistence import NotYet

_MOST_SAMPLES = 10_000


class Outcome(NamedTuple):
    times: Sequence[float]
    # "models" and the twelve metrics, at each of those times.
    samples: Sequence[Mapping[str, float]]
    # Nodes of each operator type in the set.
    distribution: Mapping[str, float]
    repetitions: int = 1

    @property
    def final(self) -> Mapping[str, float]:
        return self.samples[-1]


def sampling_times(seconds: float, interval: float) -> list[float]:
    """Every `interval`, and the end. Raises ValueError if they are too many."""
    if seconds / interval > _MOST_SAMPLES:
        raise ValueError(
            f"an interval of {interval:g} s gives over {_MOST_SAMPLES:,} samples in {seconds:g} s"
        )
    # Rounded, so that 0.9 / 0.03 is 30 and not a little more.
    count = math.ceil(round(seconds / interval, 6))
    return [*(round(interval * n, 9) for n in range(1, count)), seconds]


def run_trial(
    recipe: Recipe, times: Sequence[float], clock: Callable[[], float], stop: Callable[[], bool]
) -> Outcome | None:
    """Generate, serialize and measure models until the last of `times`. None if it was stopped.

    A sample holds only the models that were finished by its time.
    """
    strategy, operators, corpus = recipe.start(), measured_operators(recipe.ops), Corpus()
    samples: list[dict[str, float]] = []
    start = clock()
    while len(samples) < len(times):
        if stop():
            return None
        outline = None
        with suppress(NotYet):
            case, outline = outlined(strategy, corpus.models)
            to_model(case.graph).SerializeToString()
        elapsed = clock() - start
        while len(samples) < len(times) and times[len(samples)] < elapsed:
            metrics = corpus.metrics(operators, strategy.settings.max_inputs)
            samples.append({"models": corpus.models, **metrics})
        if outline and len(samples) < len(times):
            corpus.add(outline)
    nodes = corpus.distribution
    return Outcome(times, samples, {op: nodes[op] for op in operators})


def mean_outcome(trials: Sequence[Outcome]) -> Outcome:
    """A trial without models covers nothing, and has no say in the means over models."""
    samples = []
    for moment in zip(*(trial.samples for trial in trials), strict=True):
        fruitful = [sample for sample in moment if sample["models"]] or moment
        samples.append(
            {
                name: mean(sample[name] for sample in (fruitful if name in GRAPH_LEVEL else moment))
                for name in moment[0]
            }
        )
    nodes = {op: mean(t.distribution[op] for t in trials) for op in trials[0].distribution}
    return Outcome(trials[0].times, samples, nodes, len(trials))
