"""Notices an eval that has fallen silent."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Patience:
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
