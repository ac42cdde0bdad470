"""What the runs of a comparison say about its noise. All figures are logarithms of ratios."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from diffbench.history.statistics.limits import LEAST_NOISE
from diffbench.history.statistics.summary import Summary

# With fewer series in a run, their median says little about the host.
_PEERS = 5
# A run is set aside if most of its series are this much slower than in another of its side.
_SLOW_RUN = math.log(1.08)
# Earlier runs are measured against the median of this many, which follows a real change.
_NEIGHBOURS = 5
# Degrees of freedom from runs that make those from trials needless.
_ENOUGH_FREEDOM = 4
# The most and the least that other series count for, in degrees of freedom.
_MOST_BORROWED, _LEAST_BORROWED = 30, 2


class Pair(NamedTuple):
    """One series, with one summary a run, oldest first. Each side has at least one."""

    before: Sequence[Summary]
    after: Sequence[Summary]
    # Other runs of the series. Only their noise is used, so their level may have changed.
    earlier: Sequence[Summary] = ()
    # Bytes, which do not depend on how busy the host is.
    is_memory: bool = False


@dataclass
class Evidence:
    pair: Pair
    # The same, without the runs in which the host was slow.
    calm: Pair
    before: float
    after: float
    # How far each calm run lies from its like.
    strays: list[float]
    # Between runs. It is unknown if there are no degrees of freedom.
    variance: float
    freedom: float
    # The shift that the series of the same runs have in common, if there are enough of them.
    common: float | None = None

    @property
    def shift(self) -> float:
        return self.after - self.before

    @property
    def is_repeated(self) -> bool:
        """Whether each trial has enough samples for their median to ignore an interruption."""
        return all(run.count >= 3 * run.trials for side in self.calm[:2] for run in side)


def weigh(pairs: Sequence[Pair]) -> list[Evidence]:
    strays = [_strays(pair) for pair in pairs]
    host = _medians(
        (run.run, stray)
        for pair, parts in zip(pairs, strays, strict=True)
        for runs, part in zip(pair[:3], parts, strict=True)
        for run, stray in zip(runs, part, strict=True)
        if run.run and not pair.is_memory
    )
    found = [_own_evidence(pair, {} if pair.is_memory else host) for pair in pairs]
    timed = [each for each in found if not each.pair.is_memory]
    _compare_with_peers(timed)
    _moderate([each for each in timed if each.is_repeated])
    _moderate([each for each in timed if not each.is_repeated])
    _moderate([each for each in found if each.pair.is_memory])
    return found


def _medians(keyed: Iterable[tuple[Hashable, float]]) -> dict[Hashable, float]:
    groups = defaultdict(list)
    for key, value in keyed:
        groups[key].append(value)
    return {key: median(values) for key, values in groups.items() if len(values) >= _PEERS}


def _strays(pair: Pair) -> list[list[float]]:
    before, after, earlier = (np.array([run.level for run in runs]) for runs in pair[:3])
    usual = ndimage.median_filter(earlier, _NEIGHBOURS, mode="nearest") if earlier.size else 0
    return [x.tolist() for x in (before - before.mean(), after - after.mean(), earlier - usual)]


def _own_evidence(pair: Pair, host: dict[Hashable, float]) -> Evidence:
    def calm_side(runs: Sequence[Summary]) -> list[Summary]:
        best = min((host[run.run] for run in runs if run.run in host), default=0)
        return [run for run in runs if host.get(run.run, best) < best + _SLOW_RUN]

    steady = [run for run in pair.earlier if abs(host.get(run.run, 0)) < _SLOW_RUN]
    calm = Pair(calm_side(pair.before), calm_side(pair.after), steady, pair.is_memory)
    before, after, earlier = _strays(calm)
    # The running median passes through the first and the last. Others share their neighbours.
    earlier = earlier[1:-1]
    strays = [*before, *after, *earlier]
    freedom = len(before) + len(after) - 2 + 0.8 * len(earlier)
    variance = sum(stray**2 for stray in strays) / freedom if freedom else 0
    levels = (fmean(run.level for run in side) for side in (calm.before, calm.after))
    return Evidence(pair, calm, next(levels), next(levels), strays, variance, freedom)


def _compare_with_peers(timed: Sequence[Evidence]) -> None:
    """Finds the common shift. Where runs are few, their trials then stand in for more."""
    keys = [tuple(run.run for run in (*e.pair.before, *e.pair.after)) for e in timed]
    named = [(key, each) for key, each in zip(keys, timed, strict=True) if all(key)]
    common = _medians((key, each.shift) for key, each in named)
    apart = _medians((key, abs(e.shift - common[key])) for key, e in named if key in common)
    for key, each in named:
        if key not in common:
            continue
        each.common = common[key]
        runs = (*each.calm.before, *each.calm.after)
        if each.freedom < _ENOUGH_FREEDOM and (freedom := sum(run.trials - 1 for run in runs)):
            # A run is taken to be as noisy as one trial, or as the series' shifts show. The
            # median size of a difference of two is 0.95 standard deviations.
            among_trials = sum((run.trials - 1) * run.spread**2 for run in runs) / freedom
            each.variance = max(each.variance, among_trials, (apart[key] / 0.95) ** 2)
            each.freedom += freedom


def _moderate(found: Sequence[Evidence]) -> None:
    """Draws the variances together, as far as they are alike: Smyth's empirical Bayes."""
    known = [each for each in found if each.freedom]
    for each in known:
        each.variance = max(each.variance, LEAST_NOISE**2)
    if len(known) < _PEERS:
        return
    variances, freedoms = np.array([(each.variance, each.freedom) for each in known]).T
    unexplained = np.log(variances).var(ddof=1) - special.polygamma(1, freedoms / 2).mean()
    borrowed = min(max(2 / max(unexplained, 2 / _MOST_BORROWED), _LEAST_BORROWED), len(known))
    # One wild series must not blind the others.
    usual = np.minimum(variances, 10 * np.median(variances)).mean()
    for each in known:
        pooled = (each.freedom * each.variance + borrowed * usual) / (each.freedom + borrowed)
        each.variance = float(pooled)
        each.freedom += float(borrowed)
