"""How long the intermediary waits for others."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from diffbench.sdk.environment import number_in

# A shorter wait is not worth a line on the user's terminal.
_REMARK_SECONDS = 1


def outage_seconds() -> float:
    """How long a run waits for a tool, the store or its client to come back."""
    return number_in("DIFFBENCH_OUTAGE_SECONDS", 60)


@contextmanager
def remarking(remark: Callable[[], object] | None) -> Iterator[None]:
    """Calls `remark` if the block is slow."""
    timer = asyncio.get_running_loop().call_later(_REMARK_SECONDS, remark) if remark else None
    try:
        yield
    finally:
        if timer:
            timer.cancel()


class Patience:
    """Notices an eval that has fallen silent."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._pauses = 0
        self.renew()

    def renew(self) -> None:
        self._deadline = time.monotonic() + self.seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        """While it is the eval that waits."""
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            self.renew()

    @property
    def left(self) -> float:
        return self.seconds if self._pauses else self._deadline - time.monotonic()
