"""Plots, as the contents of PNG files."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import TYPE_CHECKING

from diffbench.graphs.experiments.published import published
from diffbench.graphs.experiments.results import Result
from diffbench.graphs.metrics.corpus import OPERATION_LEVEL, SHARES
from diffbench.graphs.metrics.tables import TIMEOUT, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which stay apart for readers who are colour-blind.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
# Curves that have reached 100% lie on top of each other, and hollow markers show them all.
_MARKERS = "os^Dv+"
_MOST_BARS = 250
_LONGEST_LABEL = 32


def timeline(result: Result, metric: str) -> bytes:
    """One operation-level metric over time, with the paper's final figure for its first arm."""
    experiment, outcomes = result
    axes = _axes(7, 4.2, experiment.title)
    for position, (label, outcome) in enumerate(outcomes.items()):
        axes.plot(
            [0, *outcome.times],
            [0, *(sample[metric] for sample in outcome.samples)],
            label=label if outcome.final["models"] else f"{label} ({TIMEOUT})",
            color=_COLOURS[position],
            marker=_MARKERS[position],
            markevery=(position * 0.02, 0.12),
            fillstyle="none",
        )
    for label, arm in experiment.arms.items():
        if arm.strategy == "dice" and arm.pick_rate == 0.95 and (quoted := published(arm)):
            name = f"{label} (paper, after 900 s)"
            axes.axhline(quoted[metric], color="0.4", linestyle=":", label=name)
    axes.set(xlabel="CPU seconds", ylabel=f"{metric} ({OPERATION_LEVEL[metric]})")
    axes.set_xlim(left=0)
    axes.yaxis.set_major_formatter("{x:.0%}" if metric in SHARES else "{x:,g}")
    return _png(axes)


def distribution(title: str, nodes: Mapping[str, Mapping[str, float]]) -> bytes:
    """Each operator type's share of the nodes, for each generator. All have the same types."""
    first = next(iter(nodes.values()))
    common = set(sorted(first, key=first.__getitem__, reverse=True)[:_MOST_BARS])
    operators = [op for op in first if op in common]
    axes = _axes(max(7, 1.5 + len(operators) * max(0.22, 0.06 * len(nodes))), 5, title)
    width = 0.8 / len(nodes)
    for position, (label, counts) in enumerate(nodes.items()):
        total = sum(counts.values())
        axes.bar(
            [place - 0.4 + (position + 0.5) * width for place in range(len(operators))],
            [counts[op] / (total or 1) for op in operators],
            width,
            label=f"{label} ({f'{total:,.0f} nodes' if total else TIMEOUT})",
            color=_COLOURS[position],
        )
    # The font lacks most of Unicode, and a name between dollar signs is not mathematics.
    names = [printable(op).encode("ascii", "replace").decode()[:_LONGEST_LABEL] for op in operators]
    axes.set_xticks(range(len(operators)), names, rotation=90, parse_math=False)
    axes.set(ylabel="share of nodes", xlim=(-1, len(operators)))
    axes.yaxis.set_major_formatter("{x:.1%}")
    return _png(axes)


def _axes(width: float, height: float, title: str) -> Axes:
    # Not pyplot, which would look for a display.
    from matplotlib.figure import Figure

    axes = Figure(figsize=(width, height), layout="constrained").subplots()
    axes.set_title(title)
    axes.grid(axis="y", color="0.9")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _png(axes: Axes) -> bytes:
    axes.set_ylim(bottom=0)
    figure = axes.get_figure(root=True)
    assert figure
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=110)
    return content.getvalue()
