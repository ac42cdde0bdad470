"""Ranges of a campaign's seeds. The n-th is the seed of its n-th model."""

import heapq
import math
import sys

# A job hands back what it has not reached in a few seconds, so this need not suit the tools' speed.
# It bounds what waits behind one long reduction.
_LONGEST = 128


class Untested:
    def __init__(self, count: int | None) -> None:
        self.count = count or sys.maxsize
        self._heap = [(0, self.count)]

    def take(self, jobs: int) -> range:
        """The lowest seeds. Ranges shrink toward the end, so that the jobs finish together."""
        start, stop = heapq.heappop(self._heap)
        size = min(stop - start, _LONGEST, math.ceil(self.count / (2 * jobs)))
        self.count -= stop - start
        self.put_back(range(start + size, stop))
        return range(start, start + size)

    def put_back(self, seeds: range) -> None:
        if seeds:
            self.count += len(seeds)
            heapq.heappush(self._heap, (seeds.start, seeds.stop))
