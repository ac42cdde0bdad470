"""Keeps a long-lived service's memory from growing with the runs that it has served."""

import ctypes
import gc

_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "malloc_trim")
_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Comes before any thread starts. Each would get a heap, and keep it at its largest.

    Not for a tool, whose threads may allocate at once and are timed.
    """
    if _IS_GLIBC:
        _LIBC.mallopt(_M_ARENA_MAX, 1)


def tidy() -> None:
    """For the end of a run. What it leaves in cycles is too few objects to wake the collector."""
    # Only a service's own process has frozen its imports, and is quick to search.
    if gc.get_freeze_count():
        gc.collect()
        if _IS_GLIBC:
            _LIBC.malloc_trim(0)
