"""What this process may use of the machine."""

import os
from contextlib import suppress
from pathlib import Path

_CGROUP_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def cores() -> int:
    """In a container, these can be far fewer than the process sees."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):
        quota, period = map(int, _CGROUP_QUOTA.read_text().split())
        return max(min(count or 1, quota // period), 1)
    return count or 1
