"""Measurements as people read them, in terminals and on pages."""

from diffbench.sdk.metric_names import PEAK_MEMORY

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


def amount(value: float, metric: str = "") -> str:
    return memory(value) if metric == PEAK_MEMORY else duration(value)


def shift(ratio: float) -> str:
    """Of a new value over an old one."""
    return f"{ratio - 1:+.1%}" if ratio < 2 else f"{ratio:,.1f}x"


def direction(ratio: float, metric: str) -> str:
    return (("faster", "slower"), ("smaller", "larger"))[metric == PEAK_MEMORY][ratio > 1]
