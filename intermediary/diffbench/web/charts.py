"""The geometry of charts. Places are percentages, so a chart fits any width and its text stays."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple, TypeVar

T = TypeVar("T")
Place = tuple[float, float]
Wording = Callable[[float], str]

_MOST_TICKS = 6
# An axis spans at least this factor, so that a steady series looks steady.
_LEAST_SPAN = math.log(1.25)
_MARGIN = 0.06


class Tick(NamedTuple):
    at: float
    text: str


class LogAxis:
    def __init__(
        self, values: Iterable[float], wording: Wording, *, upward: bool = False, unit: float = 1
    ) -> None:
        """There must be a value, and all must be above zero. Ticks are round numbers of `unit`."""
        logs = list(map(math.log, values))
        middle, span = (max(logs) + min(logs)) / 2, max(max(logs) - min(logs), _LEAST_SPAN)
        self._span = span * (1 + 2 * _MARGIN)
        self._low = middle - self._span / 2
        self._upward = upward
        marks = _round_numbers(math.exp(self._low) / unit, math.exp(self._low + self._span) / unit)
        self.ticks = [Tick(self.place(mark * unit), wording(mark)) for mark in marks]

    def place(self, value: float) -> float:
        share = (math.log(value) - self._low) / self._span
        return round(100 * (1 - share if self._upward else share), 2)


def _round_numbers(low: float, high: float) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    if high / low < 8:
        steps = (m * 10.0 ** (powers[0] + shift) for shift in (-2, -1, 0, 1) for m in (1, 2, 5))
        step = next(step for step in steps if (high - low) / step < _MOST_TICKS)
        return [step * i for i in range(math.ceil(low / step), math.floor(high / step) + 1)]
    for leading in ((1, 2, 5), (1, 3), (1,)):
        marks = [x for p in powers for m in leading if low <= (x := m * 10.0**p) <= high]
        if len(marks) <= _MOST_TICKS:
            break
    return marks[:: math.ceil(len(marks) / _MOST_TICKS)]


def path(places: Iterable[Place]) -> str:
    """For an SVG `polyline` or `polygon`."""
    return " ".join(f"{x:g},{y:g}" for x, y in places)


def spaced(items: Iterable[tuple[float, T]], gap: float) -> list[tuple[float, T]]:
    """Takes them in order of place, and drops each that is too close to the last one kept."""
    kept: list[tuple[float, T]] = []
    for item in items:
        if not kept or abs(item[0] - kept[-1][0]) >= gap:
            kept.append(item)
    return kept


class Dot(NamedTuple):
    x: float
    y: float
    tip: str


class Trace(NamedTuple):
    line: str
    dots: list[Dot]


class Scatter(NamedTuple):
    x: list[Tick]
    y: list[Tick]
    traces: dict[str, Trace]


def scatter(data: Mapping[str, Sequence[Dot]], x_wording: Wording, y_wording: Wording) -> Scatter:
    """On log axes. Where several dots share an x, the line takes their geometric mean."""
    everything = [dot for dots in data.values() for dot in dots]
    across = LogAxis((dot.x for dot in everything), x_wording)
    up = LogAxis((dot.y for dot in everything), y_wording, upward=True)
    traces = {}
    for name, dots in data.items():
        placed = [Dot(across.place(x), up.place(y), tip) for x, y, tip in sorted(dots)]
        columns = defaultdict(list)
        for x, y, _ in placed:
            columns[x].append(y)
        traces[name] = Trace(path((x, fmean(ys)) for x, ys in columns.items()), placed)
    return Scatter(across.ticks, up.ticks, traces)
