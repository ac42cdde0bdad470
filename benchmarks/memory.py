"""Memory as every benchmark counts it: PSS, in which a page that forks share counts once."""

import psutil


def own_mib(process: psutil.Process) -> float:
    try:
        return float(process.memory_full_info().pss / 2**20)
    except psutil.Error:
        # A worker may end while it is read.
        return 0


def resident_mib(root: psutil.Process) -> float:
    """With every process below it."""
    try:
        return sum(map(own_mib, (root, *root.children(recursive=True))))
    except psutil.NoSuchProcess:
        return 0
