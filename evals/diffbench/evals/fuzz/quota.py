"""Which of a campaign's models one job tests, and until when."""

import math
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from diffbench.graphs.recipe import DEFAULT_SECONDS
from diffbench.sdk.session import Session

# After this long a driven job hands back the rest of its range, so that a failure which takes a
# minute to reduce does not keep those models from the other jobs.
_RANGE_SECONDS = 2.0
_LISTEN_SECONDS = 0.1


class Quota:
    """Every `jobs`-th model, or in a driven run, the ranges that the client hands out."""

    def __init__(self, session: Session, seconds: float | None, count: int | None) -> None:
        self.deadline = time.monotonic() + (seconds or (math.inf if count else DEFAULT_SECONDS))
        self._session = session
        self._count = count or sys.maxsize
        self._turn_ends = math.inf
        self._reported: Counter[str] = Counter()

    def ranges(self, hear: Callable[[Mapping[str, Any]], None]) -> Iterator[range]:
        """Each must be handed in. `hear` gets the other notices that come between two."""
        session = self._session
        if not session.driven:
            yield range(session.job, self._count, session.jobs)
            return
        while not session.stopping.is_set():
            for notice in session.notices(_LISTEN_SECONDS):
                if "range" not in notice:
                    hear(notice)
                    continue
                now, seconds = time.monotonic(), notice["seconds"]
                self.deadline = math.inf if seconds is None else now + seconds
                self._turn_ends = now + _RANGE_SECONDS
                yield range(*notice["range"])

    def is_over(self, grace_seconds: float = 0) -> bool:
        return is_past(self.deadline + grace_seconds, self._session)

    def is_turn_over(self) -> bool:
        return time.monotonic() > self._turn_ends

    def hand_in(self, tested: range, totals: Mapping[str, float], exhausted: bool) -> None:
        """`exhausted` says that the generator has given up."""
        report: dict[str, object] = {"tested": [[tested.start, tested.stop, tested.step]]}
        if self._session.driven:
            earlier, self._reported = self._reported, Counter(totals)
            report |= {"counters": self._reported - earlier, "exhausted": exhausted}
        self._session.report(report)


def is_past(deadline: float, session: Session) -> bool:
    return time.monotonic() > deadline or session.stopping.is_set()
