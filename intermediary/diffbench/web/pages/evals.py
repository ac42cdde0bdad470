"""One timed eval on one machine: each function's time against the size of its workloads."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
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

    @property
    def columns(self) -> set[str]:
        """Tool keys. The table of a function's time also shows the tools that failed."""
        return {
            k for line in self.lines for k in (line.series if self.metric == "" else line.values)
        }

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
        "panels": _panels(functions),
    }


def _parts(eval_name: str, workload: Workload) -> tuple[str, str]:
    """The function and the input, from a name such as "lse gradient n=2500"."""
    function, _, description = workload.name.removeprefix(f"{eval_name} ").partition(" ")
    is_call = workload.name.startswith(f"{eval_name} ")
    return (function, description) if is_call else ("", workload.name)


def _panels(functions: Mapping[str, Mapping[str, Sequence[Workload]]]) -> list[Panel]:
    """Each function's time, then the derivatives over the value, then the other metrics."""
    own, others = {}, []
    for function in sorted(functions, key=lambda name: name not in _VALUE_FUNCTIONS):
        members = [(text, w) for text, alike in functions[function].items() for w in alike]
        own[function] = _panel(function or "time", members, "")
        points = [one.latest for _, workload in members for one in workload.series.values()]
        extra = (m for p in points for m in metrics.compared(p.metrics) if m != p.metric)
        for metric in dict.fromkeys(extra):
            title = ": ".join(filter(None, (function, metric.replace("_", " "))))
            others.append(_panel(title, members, metric))
    value, *derivatives = own or [""]
    ratios = [_ratio(own[name], own[value]) for name in derivatives if value in _VALUE_FUNCTIONS]
    return [panel for panel in (*own.values(), *ratios, *others) if panel.columns]


def _panel(title: str, members: Sequence[tuple[str, Workload]], metric: str) -> Panel:
    factors = _factors([workload for _, workload in members])
    lines = [_line(text, workload, factors, metric) for text, workload in members]
    lines.sort(key=lambda line: line.size or 0)
    return Panel(title, metric, partial(wording.measure, metric=metric), lines, factors)


def _ratio(derivative: Panel, value: Panel) -> Panel:
    divisors = {line.name: line.values for line in value.lines}
    lines = [
        line._replace(values={k: v / below[k] for k, v in line.values.items() if k in below})
        for line in derivative.lines
        if (below := divisors.get(line.name))
    ]
    title = f"{derivative.title} / {value.title}"
    return Panel(title, None, wording.times, lines, derivative.factors)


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
