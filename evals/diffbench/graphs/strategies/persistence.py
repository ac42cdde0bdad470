"""A baseline may never find a valid model, so it searches in short stretches."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class NotYet(Exception):
    """`generate(index)` has no model yet. The next call with that index resumes the search."""


def persist(
    generate: Callable[[int], T], index: int, stop: Callable[[], bool], patience: float = math.inf
) -> T | None:
    """`generate(index)`, or None once `stop()` holds or `patience` seconds have brought nothing."""
    deadline = time.monotonic() + patience
    while not stop() and time.monotonic() < deadline:
        try:
            return generate(index)
        except NotYet:
            continue
    return None
