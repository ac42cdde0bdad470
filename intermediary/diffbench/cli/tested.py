"""The seeds that a campaign has tested, out of the ranges that its jobs report."""

import heapq
from collections.abc import Iterable


def joined(ranges: Iterable[range]) -> list[range]:
    """The same seeds in as few ranges of step 1 as hold them. One that came twice stays so."""
    pieces = (
        [(each.start, each.stop)] if each.step == 1 else ((seed, seed + 1) for seed in each)
        for each in ranges
        if each
    )
    whole: list[range] = []
    for start, stop in heapq.merge(*pieces):
        if whole and whole[-1].stop == start:
            start = whole.pop().start
        whole.append(range(start, stop))
    return whole
