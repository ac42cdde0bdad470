"""Makes a read of unwritten memory give the same wrong answer each time, so that it reduces."""

from __future__ import annotations

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

from diffbench.backends.job import Job

_M_PERTURB = -6
# As MALLOC_PERTURB_ in a reproducer, which must see what the worker saw.
_PATTERN = 165
# Filling makes an arena's unused part resident, which could push a large model over its limit.
_MAX_CASE_BYTES = 1 << 20
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@contextmanager
def junk_in_new_memory(job: Job) -> Iterator[None]:
    size = len(job.serialized) + sum(getattr(x, "nbytes", 0) for x in (job.feeds or {}).values())
    if _GLIBC is None or size > _MAX_CASE_BYTES or job.may_have_external_data:
        yield
        return
    _GLIBC.mallopt(_M_PERTURB, _PATTERN)
    try:
        yield
    finally:
        _GLIBC.mallopt(_M_PERTURB, 0)
