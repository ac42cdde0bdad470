"""The chart of one series. Its runs are evenly spaced, and its size is bounded."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from diffbench.history.points import Point
from diffbench.history.series import Timeline
from diffbench.sdk.metric_names import PEAK_MEMORY
from diffbench.sdk.units import amount
from diffbench.web import wording
from diffbench.web.charts import Dot, LogAxis, Tick, path, spaced

_MOST_COLUMNS = 300
_MOST_DOTS = 120
_SPARK_POINTS = 40
# In percent of the width.
_MARK_GAP = 0.8


class Chart(NamedTuple):
    x: list[Tick]
    y: list[Tick]
    line: str
    band: str
    dots: list[Dot]
    # Each at its place: the runs with a fault, the first run of each version, the change points.
    faults: list[tuple[float, Point]]
    versions: list[tuple[float, str]]
    steps: list[tuple[float, float]]


def chart(line: Timeline) -> Chart | None:
    points, metric = line.points, line.metric
    measured = [(i, p.metrics[metric]) for i, p in enumerate(points) if metric in p.metrics]
    if not measured:
        return None
    ends = [max(value, 1) for _, summary in measured for value in (summary.q1, summary.q3)]
    unit, word = (2**20, "{:,g} MiB".format) if metric == PEAK_MEMORY else (1, amount)
    axis = LogAxis(ends, word, upward=True, unit=unit)

    def x(index: float) -> float:
        return round(100 * (index + 0.5) / len(points), 2)

    def y(value: float) -> float:
        return axis.place(max(value, 1))

    # Where runs share a column, its highest and lowest stand for it, so no outlier is lost.
    width = math.ceil(len(measured) / _MOST_COLUMNS)
    drawn, upper, lower = [], [], []
    for start in range(0, len(measured), width):
        column = measured[start : start + width]
        medians = [(summary.median, index) for index, summary in column]
        drawn += sorted({(index, median) for median, index in (min(medians), max(medians))})
        middle = x(column[len(column) // 2][0])
        upper.append((middle, y(max(summary.q3 for _, summary in column))))
        lower.append((middle, y(min(summary.q1 for _, summary in column))))
    if len(measured) == 1:
        upper, lower = ([(a - 1, b), (a + 1, b)] for ((a, b),) in (upper, lower))
    few = drawn if len(measured) <= _MOST_DOTS else []
    firsts = [i for i, (a, b) in enumerate(pairwise(points), 1) if a.version != b.version]
    return Chart(
        x=[Tick(x(index), text) for index, text in _dates(points)],
        y=axis.ticks,
        line=path((x(index), y(median)) for index, median in drawn),
        band=path([*upper, *reversed(lower)]),
        dots=[Dot(x(i), y(median), _tip(points[i], median, metric)) for i, median in few],
        faults=spaced(((x(i), p) for i, p in enumerate(points) if p.verdict.accuses), _MARK_GAP),
        versions=spaced(((x(i - 0.5), points[i].version) for i in [0, *firsts]), _MARK_GAP),
        steps=spaced(((x(i - 0.5), ratio) for i, ratio in line.changes.items()), _MARK_GAP),
    )


def spark(line: Timeline) -> str:
    """The latest medians, as the points of a `polyline`."""
    recent = line.points[-_SPARK_POINTS:]
    values = [max(p.metrics[line.metric].median, 1) for p in recent if line.metric in p.metrics]
    if len(values) < 2:
        return ""
    axis = LogAxis(values, str, upward=True)
    return path((100 * i // (len(values) - 1), axis.place(v)) for i, v in enumerate(values))


def _dates(points: Sequence[Point]) -> list[tuple[int, str]]:
    is_one_day = points[0].started_at.date() == points[-1].started_at.date()
    indices = sorted({len(points) * sixths // 6 for sixths in (1, 3, 5)})
    return [(i, f"{points[i].started_at:{'%H:%M' if is_one_day else '%Y-%m-%d'}}") for i in indices]


def _tip(point: Point, median: float, metric: str) -> str:
    facts = amount(median, metric), wording.when(point.started_at), point.version
    return " · ".join(filter(None, (*facts, point.label)))
