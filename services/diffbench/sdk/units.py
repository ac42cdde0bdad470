"""Measurements as people read them, in terminals and on pages."""

_UNITS = (("ns", 1), ("us", 1e3), ("ms", 1e6))


def duration(nanoseconds: float) -> str:
    """To three figures."""
    for unit, size in _UNITS:
        if (amount := nanoseconds / size) < 999.5:
            return f"{amount:.3g} {unit}"
    seconds = nanoseconds / 1e9
    return f"{seconds:.3g} s" if seconds < 999.5 else f"{seconds:,.0f} s"


def memory(size: float) -> str:
    return f"{size / 2**20:,.1f} MiB"
