"""Says of many series at once whether each differs between two sets of runs."""

import math
from collections.abc import Sequence
from enum import StrEnum
from statistics import fmean, median
from typing import NamedTuple

from scipy import special

from diffbench.history.statistics.evidence import Evidence, Pair, weigh
from diffbench.history.statistics.limits import (
    DRIFT,
    HOST,
    RESOLUTION,
    significance_level,
)
from diffbench.history.statistics.summary import Summary

__all__ = ["Change", "Comparison", "Pair", "compare"]

# A smaller change raises no alarm, however certain. Code layout alone moves timings this much.
_LEAST_EFFECT = math.log(1.05)
# Timings have heavy tails, which only averaging lightens: degrees of freedom for each run a side.
_FREEDOM_PER_RUN = 10
# The host is cleared if the chance that it was slow throughout one side is no more than this.
_HOST_RISK = 0.05
# Some series suffer this many times as much from a slow host as the typical one.
_SENSITIVITY = 2
# On busy cores, a lone call waits through a time slice or two of others, in trial after trial.
_INTERRUPTION_NANOSECONDS = 8e6
# Allocators and the kernel's counters move resident memory in steps of up to this size.
_MEMORY_GRAIN_BYTES = 1 << 20


class Change(StrEnum):
    SLOWER = "slower"
    FASTER = "faster"
    SAME = "same"
    NOISY = "too-noisy"


class Comparison(NamedTuple):
    change: Change
    before: float
    after: float
    # After over before, and the interval around it.
    ratio: float
    low: float
    high: float
    # What to try next, if it is too noisy to tell or could have hidden a gross slowdown.
    advice: str = ""


def compare(pairs: Sequence[Pair]) -> list[Comparison]:
    tests = [_Test(evidence) for evidence in weigh(pairs)]
    level = significance_level([test.chance() for test in tests])
    return [test.conclude(level) for test in tests]


class _Test:
    """Student's, after an allowance for the host. Past a bound, any shift is a change."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        sides = evidence.calm[:2]
        self._runs = min(map(len, sides))
        self._sampling = math.sqrt(
            sum(fmean(_sampling_variance(run) for run in side) / len(side) for side in sides)
        )
        between = evidence.variance * sum(1 / len(side) for side in sides)
        self._error = math.hypot(max(math.sqrt(between), self._sampling), DRIFT)
        self._freedom = min(evidence.freedom, _FREEDOM_PER_RUN * self._runs)
        self._grain = self._smallest_step()
        self._bound = self._most_noise() + self._grain + 2 * self._sampling
        self._allowance = self._grain if evidence.pair.is_memory else self._host_allowance()

    def chance(self) -> float:
        """Of so large a shift, were nothing changed."""
        size = abs(self._evidence.shift)
        if size > self._bound:
            return 0
        if size <= self._allowance or not self._freedom:
            return 1
        return float(2 * special.stdtr(self._freedom, (self._allowance - size) / self._error))

    def conclude(self, level: float) -> Comparison:
        evidence, shift, size = self._evidence, self._evidence.shift, abs(self._evidence.shift)
        errors = -special.stdtrit(self._freedom, level / 2) if self._freedom else math.inf
        reach = min(self._allowance + errors * self._error, self._bound)
        is_small = size < _LEAST_EFFECT and self._error < RESOLUTION / 2
        is_grain = evidence.pair.is_memory and size <= self._grain + _LEAST_EFFECT
        if size > reach and size >= _LEAST_EFFECT:
            change = Change.SLOWER if shift > 0 else Change.FASTER
        elif is_small or is_grain or size + reach < RESOLUTION:
            change = Change.SAME
        else:
            change = Change.NOISY
        figures = (evidence.before, evidence.after, shift, shift - reach, shift + reach)
        before, after, ratio, low, high = map(math.exp, figures)
        return Comparison(change, before, after, ratio, low, high, self._advice(change))

    def _smallest_step(self) -> float:
        """What one side may gain by a fixed amount, however small the other is."""
        evidence, step = self._evidence, 0.0
        if evidence.pair.is_memory:
            step = _MEMORY_GRAIN_BYTES
        elif not evidence.is_repeated:
            step = _INTERRUPTION_NANOSECONDS
        return math.log1p(step / math.exp(min(evidence.before, evidence.after)))

    def _most_noise(self) -> float:
        """What a host can do, unless the series has shown more. Two strays may be real changes."""
        strays = sorted(map(abs, self._evidence.strays), reverse=True)
        shown = max(6 * median(strays), 1.5 * max(strays[2:], default=0))
        return max(_LEAST_EFFECT if self._evidence.pair.is_memory else HOST, shown)

    def _host_allowance(self) -> float:
        """How much of the shift may come of a host that was slow throughout the slower side."""
        evidence, pair, calm = self._evidence, self._evidence.pair, self._evidence.calm
        if evidence.shift > 0:
            slower, faster, calm_faster = pair.after, pair.before, calm.before
        else:
            slower, faster, calm_faster = pair.before, pair.after, calm.after
        others = len(faster) + len(pair.earlier)
        slow = others - len(calm_faster) - len(calm.earlier)
        # Laplace's rule of succession, for each run of the slower side in turn.
        risk = math.prod((slow + 1 + i) / (others + 2 + i) for i in range(len(slower)))
        if risk <= _HOST_RISK:
            return 0
        if evidence.common is None:
            return HOST + self._grain
        return min(_SENSITIVITY * abs(evidence.common), HOST) + self._grain

    def _advice(self, change: Change) -> str:
        if change in (Change.SLOWER, Change.FASTER):
            return ""
        if not self._evidence.pair.is_memory and self._allowance and self._grain > HOST:
            return (
                f"A time of one or two samples shows no slowdown under "
                f"{_INTERRUPTION_NANOSECONDS / 1e6:g} ms, which one interruption can take. Compare "
                "three or more runs a side, or give a kernel more samples with --min-runs."
            )
        if change is Change.SAME:
            return ""
        if self._sampling > RESOLUTION / 2:
            return "Samples of one run differ too much. Measure for longer, or on idle cores."
        if self._runs < 3 or self._allowance > _LEAST_EFFECT:
            return "A busy host can do this much. Compare three or more runs a side, made in turns."
        return "Runs of the same code differ too much. Add runs, or use a quieter machine."


def _sampling_variance(run: Summary) -> float:
    """Of a run's median: the least that another run would differ by."""
    return math.pi / 2 * max(run.scatter**2 / run.count, run.spread**2 / run.trials)
