"""What the statistics need to know of one run of one series. Values are nanoseconds or bytes."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

# The quartiles of a normal distribution lie this many standard deviations apart.
_QUARTILE_SPAN = 1.349


class Summary(NamedTuple):
    count: int  # type: ignore[assignment]  # (hides the method of tuple)
    median: float
    q1: float
    q3: float
    # The rest is filled in by `merge`. A trial is one result, from a process of its own.
    trials: int = 1
    # The logarithm of the middle trial over the fastest: about one standard deviation of trials.
    spread: float = 0.0
    # Series that name the same run met the same host at the same time.
    run: str = ""

    @property
    def level(self) -> float:
        """The logarithm of the median, since noise and changes both multiply."""
        return math.log(max(self.median, 1))

    @property
    def scatter(self) -> float:
        """The standard deviation of the samples' logarithms, going by their quartiles."""
        return math.log(max(self.q3, 1) / max(self.q1, 1)) / _QUARTILE_SPAN


def summarize(samples: Iterable[float]) -> Summary:
    """Of one result. There must be at least one sample."""
    ordered = sorted(samples)
    q1, median, q3 = (_quantile(ordered, share) for share in (0.25, 0.5, 0.75))
    return Summary(len(ordered), median, q1, q3)


def merge(trials: Sequence[Summary], run: str = "") -> Summary:
    """One summary for all the results that one run has in one series.

    It is that of the fastest trial. A busy host only ever adds time, and often to most trials.
    """
    ordered = sorted(trials, key=lambda trial: trial.median)
    best, middle = ordered[0], ordered[len(ordered) // 2]
    count = sum(trial.count for trial in trials)
    return Summary(count, *best[1:4], len(trials), middle.level - best.level, run)


def _quantile(ordered: Sequence[float], share: float) -> float:
    index, fraction = divmod(share * (len(ordered) - 1), 1)
    low = ordered[int(index)]
    return low + fraction * (ordered[int(index) + 1] - low) if fraction else float(low)
