"""Finds the steps in a series: ruptures proposes, and each proposal must then survive tests."""

import math
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from ruptures import KernelCPD
from scipy import ndimage, special

from diffbench.history.statistics.limits import (
    ALPHA,
    DRIFT,
    HOST,
    LEAST_NOISE,
    RESOLUTION,
    significance_level,
)
from diffbench.history.statistics.summary import Summary

Floats = NDArray[np.float64]

# A new level must hold for this many runs. Fewer are outliers.
_HOLD = 3
# A step is measured on this many runs to each side. More would mistake drift for a step.
_WINDOW = 15
# Somewhere in a long series, drift alone moves one window 5% from the next.
_LEAST_STEP = math.log(1.065)
# In standard deviations. A run further from its neighbours pulls no harder than one this far.
_CLIP = 1.5
# In variances. Low, since a step that is not proposed is lost, and a false one is only tested.
_PENALTY = 12
# The search is quadratic where nothing changes, so a long series is searched in parts.
_PART = 400


class Trend(StrEnum):
    CHANGED = "changed"
    STEADY = "steady"
    NOISY = "too-noisy"
    SHORT = "too-short"


class ChangePoint(NamedTuple):
    # The index of the first run at the new level.
    position: int
    # The new level over the old.
    ratio: float


class Changes(NamedTuple):
    trend: Trend
    points: Sequence[ChangePoint] = ()
    # Between runs, as a share: 0.03 is 3%.
    noise: float = 0.0
    # What to try next, if the series is too noisy or too short.
    advice: str = ""


class _Step(NamedTuple):
    position: int
    size: float
    # The chance of so clear a step anywhere in a series that has none.
    chance: float


def change_points(series: Sequence[Sequence[Summary]]) -> list[Changes]:
    """Each series has one summary a run, oldest first."""
    searches = [_Search(runs) if len(runs) >= 2 * _HOLD else None for runs in series]
    steps = [search.steps() if search else [] for search in searches]
    limit = significance_level(
        [
            min((step.chance for step in found), default=1.0)
            for found, search in zip(steps, searches, strict=True)
            if search
        ]
    )
    short = Changes(Trend.SHORT, advice=f"It takes {2 * _HOLD} runs to see a step.")
    return [
        search.verdict([step for step in found if step.chance <= limit]) if search else short
        for found, search in zip(steps, searches, strict=True)
    ]


class _Search:
    def __init__(self, runs: Sequence[Summary]) -> None:
        self._levels = levels = np.array([run.level for run in runs])
        self._noise = _noise(levels)
        self._places = len(levels) - 2 * _HOLD + 1
        # A robust estimate from differences is worth about half of its sample.
        self._freedom = max(4, 0.6 * len(levels))
        self._strays = np.sort(levels - ndimage.median_filter(levels, _WINDOW, mode="mirror"))

    def steps(self) -> list[_Step]:
        """Drops the weakest proposal, which lengthens its neighbours' evidence, until all hold."""
        cuts = [0, *self._proposals(), len(self._levels)]
        chances = [self._step(*cuts[i : i + 3]).chance for i in range(len(cuts) - 2)]
        while chances and (worst := max(chances)) > ALPHA:
            index = chances.index(worst)
            del chances[index], cuts[index + 1]
            for i in range(max(index - 1, 0), min(index + 1, len(chances))):
                chances[i] = self._step(*cuts[i : i + 3]).chance
        return [self._step(*cuts[i : i + 3]) for i in range(len(chances))]

    def verdict(self, steps: Sequence[_Step]) -> Changes:
        points = [ChangePoint(step.position, math.exp(step.size)) for step in steps]
        noise = math.expm1(self._noise)
        side = min(_WINDOW, len(self._levels) // 2)
        least = -special.stdtrit(self._freedom, ALPHA / 2 / self._places) * self._error(side, side)
        if points or least <= RESOLUTION:
            return Changes(Trend.CHANGED if points else Trend.STEADY, points, noise)
        is_short = side < _WINDOW and self._noise < RESOLUTION / 2
        advice = (
            f"Runs differ by {noise:.0%}, which hides a step under {math.expm1(least):.0%}. "
            + ("Add runs." if is_short else "Use a quieter machine, or more trials.")
        )
        return Changes(Trend.SHORT if is_short else Trend.NOISY, points, noise, advice)

    def _proposals(self) -> list[int]:
        local = ndimage.median_filter(self._levels, 2 * _HOLD - 1, mode="mirror")
        signal = local / self._noise + np.clip((self._levels - local) / self._noise, -_CLIP, _CLIP)
        cuts = [0]
        for start in range(0, len(signal), _PART):
            offset = max(start - 2 * _WINDOW, 0)
            part = signal[offset : start + _PART + 2 * _WINDOW]
            search = KernelCPD("linear", min_size=_HOLD).fit(part - part.mean())
            for cut in search.predict(pen=_PENALTY)[:-1]:
                if max(start, cuts[-1] + _HOLD) <= offset + cut < start + _PART:
                    cuts.append(offset + int(cut))
        return cuts[1:]

    def _step(self, start: int, cut: int, end: int) -> _Step:
        before = self._levels[max(start, cut - _WINDOW) : cut]
        after = self._levels[cut : min(end, cut + _WINDOW)]
        old, new = self._centre(before), self._centre(after)
        size = new - old
        score = abs(size) / self._error(len(before), len(after))
        chance = 2 * special.stdtr(self._freedom, -score) * self._places
        if abs(size) < _LEAST_STEP:
            chance = max(chance, 1)
        elif abs(size) < HOST:
            by_strays = max(
                self._by_strays(after - old, size), self._by_strays(before - new, -size)
            )
            if by_strays > ALPHA:
                chance = max(chance, by_strays)
        return _Step(cut, size, float(chance))

    def _by_strays(self, offsets: Floats, size: float) -> float:
        """The chance that this side only holds outliers like those elsewhere, side by side."""
        below = int(np.searchsorted(self._strays, size / 2))
        strays = len(self._strays) - below if size > 0 else below
        rate = (strays + 0.5) / (len(self._strays) + 1)
        crossed = np.count_nonzero(offsets / size > 0.5)
        return float(special.bdtrc(crossed - 1, len(offsets), rate)) * self._places

    def _centre(self, levels: Floats) -> float:
        ordered = np.sort(levels)
        median = (ordered[len(levels) // 2] + ordered[~(len(levels) // 2)]) / 2
        reach = _CLIP * self._noise
        return float(ordered.clip(median - reach, median + reach).mean())

    def _error(self, before: int, after: int) -> float:
        return math.sqrt(self._noise**2 * (1 / before + 1 / after) + DRIFT**2)


def _noise(levels: Floats) -> float:
    """From the differences of neighbours, which a step spoils only once."""
    gaps = np.abs(np.diff(levels))
    # Three medians are two standard deviations of a normal distribution. Clipping there takes 4%.
    clipped = np.minimum(gaps, 3 * np.median(gaps))
    return max(math.sqrt(np.mean(clipped**2) / 2) / 0.96, LEAST_NOISE)
