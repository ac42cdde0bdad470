"""Tables of metrics, apart from where they are written."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from diffbench.graphs.metrics.corpus import GRAPH_LEVEL, OPERATION_LEVEL, SHARES, Corpus

METRICS = (*OPERATION_LEVEL, *GRAPH_LEVEL)
TIMEOUT = "timeout"

# Whatever Markdown, its HTML or a host's extensions could take for markup, a link or a mention.
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&#$!@:]|(?<=www)\.", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_PLAIN_DIGITS = 1e12


class Figure(NamedTuple):
    value: float
    decimals: int = 2
    share: bool = False  # shown as a percentage

    @property
    def huge(self) -> bool:
        return self.value >= _PLAIN_DIGITS

    def __str__(self) -> str:
        return format(self.value, f",.{self.decimals}{'%' if self.share else 'fe'[self.huge]}")


Cell = str | Figure


class Table(NamedTuple):
    name: str  # fit to name a worksheet
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""


def figure(metric: str, value: float) -> Figure:
    return Figure(value, share=metric in SHARES)


def summary_table(title: str, models: int, metrics: Mapping[str, float]) -> Table:
    meanings = OPERATION_LEVEL | GRAPH_LEVEL
    rows: list[list[Cell]] = [["models", Figure(models, 0)]]
    for name in METRICS:
        value = figure(name, metrics[name]) if models else TIMEOUT
        rows.append([f"{name} ({meanings[name]})", value])
    return Table("metrics", title, ["metric", "value"], rows)


def operator_table(corpus: Corpus, operators: Sequence[str], max_inputs: int) -> Table:
    """A row for each type of the set, and then for each other type that occurred."""
    nodes, inside = corpus.distribution, corpus.by_operator(operators, max_inputs)
    rows: list[list[Cell]] = []
    for op in dict.fromkeys([*operators, *nodes]):
        cells: list[Cell] = [op, Figure(nodes[op], 0)]
        for name in OPERATION_LEVEL:
            cells.append(Figure(inside[op][name], 0, name in SHARES) if op in inside else "")
        rows.append(cells)
    return Table("operators", "By operator type", ["operator", "nodes", *OPERATION_LEVEL], rows)


def printable(text: str) -> str:
    """One line that any encoder accepts."""
    return _CONTROL.sub("\ufffd", text)


def markdown(table: Table) -> str:
    def line(cells: Sequence[Cell]) -> str:
        return f"| {' | '.join(_escaped(str(cell)) for cell in cells)} |"

    rule = f"| --- |{' ---: |' * (len(table.header) - 1)}"
    grid = "\n".join([line(table.header), rule, *map(line, table.rows)])
    parts = (f"## {_escaped(table.title)}", _escaped(table.note), grid)
    return "\n\n".join(filter(None, parts)) + "\n"


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
