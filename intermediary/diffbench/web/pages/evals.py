"""One timed eval on one machine: each function's time against the size of its workloads."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from diffbench.history import metrics, overview
from diffbench.history.overview import Workload
from diffbench.history.series import Series
from diffbench.web import scores, wording
from diffbench.web.charts import Dot, Scatter, scatter
from diffbench.web.pages import machines
from diffbench.web.paths import named
from diffbench.web.visit import View, Visit

# GradBench's names for a function whose derivatives are the eval's other functions.
_VALUE_FUNCTIONS = ("objective", "primal", "cost")
_WORKLOADS = 200


class Line(NamedTuple):
    """A row of a table, and a column of its chart."""

    name: str
    size: int | None
    # Both by tool key. A series whose latest result is not valid has no value.
    series: Mapping[str, Series]
    values: Mapping[str, float]


class Panel(NamedTuple):
    title: str
    # Nothing for each series' own timing, and None for a ratio.
    metric: str | None
    word: Callable[[float], str]
    lines: list[Line]
    # The parameters whose product is the size.
    factors: list[str]

    def chart(self, tools: Mapping[str, str]) -> Scatter | None:
        dots = defaultdict(list)
        for name, size, _, values in self.lines:
            for key, value in values.items():
                if size:
                    dots[key].append(
                        Dot(size, value, f"{tools[key]} · {name} · {self.word(value)}")
                    )
        has_sizes = len({dot.x for found in dots.values() for dot in found}) > 1
        return scatter(dots, wording.short_figure, self.word) if has_sizes else None


def one_eval(visit: Visit, machine: str, eval_name: str) -> View:
    reader = visit.reader
    timed = machines.timed(reader)
    machine = named(machine, timed, "machine")
    name = named(eval_name, timed[machine], "timed eval")
    cells = [cell for cell in reader.ask(overview.grid, machine) if cell.latest.eval == name]
    workloads = reader.ask(overview.workloads, name, machine)
    labels = [(key, one.latest.tool) for w in workloads for key, one in w.series.items()]
    labels += [(cell.latest.tool_key, cell.latest.tool) for cell in cells]
    # A page holds every function of its inputs, so that it can divide one by another.
    inputs = list(dict.fromkeys(_parts(name, workload)[1] for workload in workloads))
    shown = set(visit.share_of(inputs, _WORKLOADS))
    functions = defaultdict[str, dict[str, list[Workload]]](lambda: defaultdict(list))
    for workload in workloads:
        function, description = _parts(name, workload)
        if description in shown:
            functions[function][description].append(workload)
    return {
        "name": name,
        "machine": machine,
        "choices": [key for key, names in timed.items() if name in names],
        "row": scores.row(cells),
        "tools": machines.tool_names(labels),
        "panels": list(_panels(functions)),
    }


def _parts(eval_name: str, workload: Workload) -> tuple[str, str]:
    """The function and the input, from a name such as "lse gradient n=2500"."""
    function, _, description = workload.name.removeprefix(f"{eval_name} ").partition(" ")
    is_call = workload.name.startswith(f"{eval_name} ")
    return (function, description) if is_call else ("", workload.name)


def _panels(functions: Mapping[str, Mapping[str, Sequence[Workload]]]) -> Iterator[Panel]:
    value: dict[str, Line] = {}
    ratios = []
    for function in sorted(functions, key=lambda name: name not in _VALUE_FUNCTIONS):
        members = [(text, w) for text, alike in functions[function].items() for w in alike]
        factors = _factors([workload for _, workload in members])
        points = [one.latest for _, workload in members for one in workload.series.values()]
        others = (m for p in points for m in metrics.compared(p.metrics) if m != p.metric)
        for metric in dict.fromkeys(["", *others]):
            lines = [_line(text, workload, factors, metric) for text, workload in members]
            lines.sort(key=lambda line: line.size or 0)
            title = f"{function} {metric.replace('_', ' ')}".strip() or "time"
            panel = Panel(title, metric, partial(wording.measure, metric=metric), lines, factors)
            yield panel
            if not metric and function in _VALUE_FUNCTIONS and not value:
                value, divisor = {line.name: line for line in lines}, function
            elif not metric and (
                over := [_over(x, value[x.name]) for x in lines if x.name in value]
            ):
                ratios.append(Panel(f"{function} / {divisor}", None, wording.times, over, factors))
    yield from ratios


def _factors(workloads: Sequence[Workload]) -> list[str]:
    """A parameter that is ever zero, such as a prior's weight, is no size."""
    names = dict.fromkeys(name for workload in workloads for name in workload.parameters)
    return [name for name in names if all(w.parameters.get(name, 1) > 0 for w in workloads)]


def _line(name: str, workload: Workload, factors: Sequence[str], metric: str) -> Line:
    sizes = [workload.parameters[factor] for factor in factors if factor in workload.parameters]
    values = {
        key: max(summary.median, 1)
        for key, one in workload.series.items()
        if (summary := one.latest.metrics.get(metric or one.latest.metric))
    }
    return Line(name, math.prod(sizes) if sizes else None, workload.series, values)


def _over(derivative: Line, value: Line) -> Line:
    both = derivative.values.keys() & value.values.keys()
    return derivative._replace(values={k: derivative.values[k] / value.values[k] for k in both})
