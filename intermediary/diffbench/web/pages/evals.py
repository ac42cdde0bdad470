"""One timed eval on one machine: each function's time against the size of its workloads."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from diffbench.history import metrics, overview
from diffbench.history.overview import Workload
from diffbench.history.series import Series
from diffbench.sdk.metric_names import VALUE_FUNCTIONS
from diffbench.sdk.units import amount
from diffbench.web import scores, wording
from diffbench.web.charts import Dot, Scatter, scatter
from diffbench.web.pages import machines
from diffbench.web.paths import named
from diffbench.web.visit import View, Visit

_WORKLOADS = 200
# In "10_5_1000" or "ba1_n49_m7776", and not in "w=0.5" or a digest.
_NUMBER = re.compile(r"(?<![^_=,])[a-z]?([0-9]{1,12})(?![^_,])")

# Each with its description.
Members = Sequence[tuple[str, Workload]]


class Sizes(NamedTuple):
    meaning: str
    # 0 where there is none.
    values: list[int]


class Line(NamedTuple):
    """A row of a table, and a column of its chart."""

    name: str
    size: int
    # Both by tool key. A series whose latest result is a fault or a refusal has no value.
    series: Mapping[str, Series]
    values: Mapping[str, float]


class Panel(NamedTuple):
    title: str
    # Nothing for each series' own timing, and None for a ratio.
    metric: str | None
    word: Callable[[float], str]
    lines: list[Line]
    size_meaning: str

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
    cells = [cell for cell in reader.ask(scores.timed_cells, machine) if cell.latest.eval == name]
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
    for function in sorted(functions, key=lambda name: name not in VALUE_FUNCTIONS):
        members = [(text, w) for text, alike in functions[function].items() for w in alike]
        sizes = _sizes(members, bool(function))
        own[function] = _panel(function or "time", members, sizes, "")
        points = [one.latest for _, workload in members for one in workload.series.values()]
        extra = (m for p in points for m in metrics.compared(p.metrics) if m != p.metric)
        for metric in dict.fromkeys(extra):
            title = ": ".join(filter(None, (function, metric.replace("_", " "))))
            others.append(_panel(title, members, sizes, metric))
    value, *derivatives = own or [""]
    ratios = [_ratio(own[name], own[value]) for name in derivatives if value in VALUE_FUNCTIONS]
    return [panel for panel in (*own.values(), *ratios, *others) if panel.columns]


def _panel(title: str, members: Members, sizes: Sizes, metric: str) -> Panel:
    lines = [
        Line(name, size, workload.series, _values(workload, metric))
        for (name, workload), size in zip(members, sizes.values, strict=True)
    ]
    lines.sort(key=lambda line: line.size)
    return Panel(title, metric, partial(amount, metric=metric), lines, sizes.meaning)


def _ratio(derivative: Panel, value: Panel) -> Panel:
    divisors = defaultdict[str, dict[str, float]](dict)
    for line in value.lines:
        divisors[line.name].update(line.values)
    lines = [
        line._replace(values={k: v / below[k] for k, v in line.values.items() if k in below})
        for line in derivative.lines
        if (below := divisors.get(line.name))
    ]
    title = f"{derivative.title} / {value.title}"
    return Panel(title, None, wording.times, lines, derivative.size_meaning)


def _sizes(members: Members, is_function: bool) -> Sizes:
    counts = [workload.parameters for _, workload in members]
    # A parameter that is ever zero, such as a prior's weight, is no size.
    names = dict.fromkeys(name for own in counts for name in own)
    if factors := [name for name in names if all(own.get(name, 1) > 0 for own in counts)]:
        parts = ([own[name] for name in factors if name in own] for own in counts)
        return Sizes(
            " \N{MULTIPLICATION SIGN} ".join(factors), [math.prod(p or [0]) for p in parts]
        )
    # GradBench's own evals and logs tell an input's size only in its description.
    numbers = [_NUMBER.findall(name) if is_function else [] for name, _ in members]
    products = [math.prod(map(int, found or [0])) for found in numbers]
    return Sizes(
        "the product of the name's numbers", products if all(products) else [0] * len(products)
    )


def _values(workload: Workload, metric: str) -> dict[str, float]:
    return {
        key: max(summary.median, 1)
        for key, one in workload.series.items()
        if (summary := one.latest.metrics.get(metric or one.latest.metric))
    }
