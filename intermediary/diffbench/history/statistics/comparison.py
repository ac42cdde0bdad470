"""Says of many series at once whether each differs between two sets of runs."""

import math
from collections.abc import Sequence
from enum import StrEnum
from statistics import median
from typing import NamedTuple

from diffbench.history.statistics.limits import HOST, LEAST_EFFECT
from diffbench.history.statistics.summary import Summary


class Change(StrEnum):
    SLOWER = "slower"
    FASTER = "faster"
    SAME = "same"
    NOISY = "too-noisy"


class Pair(NamedTuple):
    """One series, with one summary a run, oldest first. Each side has at least one."""

    before: Sequence[Summary]
    after: Sequence[Summary]
    # Other runs of the series. Only their noise is used, so their level may have changed.
    earlier: Sequence[Summary] = ()
    # Bytes, which do not depend on how busy the host is.
    is_memory: bool = False


class Comparison(NamedTuple):
    change: Change
    before: float
    after: float
    # After over before, and the interval around it.
    ratio: float
    low: float
    high: float
    # What to try next, if it is too noisy to tell.
    advice: str = ""


def compare(pairs: Sequence[Pair]) -> list[Comparison]:
    return [_compare(pair) for pair in pairs]


def _compare(pair: Pair) -> Comparison:
    old, new = (median(run.level for run in side) for side in (pair.before, pair.after))
    shift, reach = new - old, LEAST_EFFECT if pair.is_memory else HOST
    if abs(shift) > reach:
        change = Change.SLOWER if shift > 0 else Change.FASTER
    else:
        change = Change.SAME if abs(shift) < LEAST_EFFECT else Change.NOISY
    advice = "Add runs to each side." if change is Change.NOISY else ""
    return Comparison(
        change, *map(math.exp, (old, new, shift, shift - reach, shift + reach)), advice
    )
