"""Running totals over a corpus. Adding a model takes time in proportion to its own size only."""

import sys
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import AttributeProto

from diffbench.graphs.ir import Attrs
from diffbench.graphs.metrics.outline import Outline
from diffbench.graphs.metrics.scope import input_coverage

OPERATION_LEVEL = {
    "OTC": "operator type coverage",
    "IDC": "input degree coverage",
    "ODC": "output degree coverage",
    "SEC": "single edge coverage",
    "SPC": "shapes and parameters coverage",
}
GRAPH_LEVEL = {
    "NOO": "operators",
    "NOT": "operator types",
    "NOP": "operator pairs",
    "NSP": "shapes",
    "NTP": "paths",
    "MLP": "longest path",
    "ALP": "mean path",
}
SHARES = frozenset(("OTC", "IDC", "SEC"))

# Totals are integers in these units, so they do not depend on the order in which they were summed.
_UNIT = 1 << 64
_LARGEST_MEAN = int(sys.float_info.max)


@dataclass(slots=True)
class _Usage:
    """What has been seen of one operator type."""

    nodes: int = 0
    input_counts: set[int] = field(default_factory=set)
    fan_outs: set[int] = field(default_factory=set)
    successors: set[str] = field(default_factory=set)
    attribute_sets: set[Hashable] = field(default_factory=set)
    shapes: set[Hashable] = field(default_factory=set)

    def merge(self, other: "_Usage") -> None:
        self.nodes += other.nodes
        self.input_counts |= other.input_counts
        self.fan_outs |= other.fan_outs
        self.successors |= other.successors
        self.attribute_sets |= other.attribute_sets
        self.shapes |= other.shapes


class Corpus:
    def __init__(self) -> None:
        self.models = 0
        self._usages: defaultdict[str, _Usage] = defaultdict(_Usage)
        self._totals = [0] * len(GRAPH_LEVEL)

    def add(self, outline: Outline) -> None:
        leaves, nodes, shapes = outline
        usages = self._usages
        # For each tensor: its producer's type, and the number, total length and greatest length
        # of the paths that reach it. Paths are never listed, as there can be 2**nodes of them.
        origins = dict.fromkeys(leaves, ("", 1, 0, 0))
        uses: dict[str, int] = {}
        pairs = set()
        for op, inputs, outputs, attrs, _ in nodes:
            usage = usages[op]
            usage.nodes += 1
            if attrs:
                usage.attribute_sets.add(_attribute_set(attrs))
            given = paths = length = longest = 0
            for name in inputs:
                if name:
                    given += 1
                    uses[name] = uses.get(name, 0) + 1
                    producer, its_paths, its_length, its_longest = origins[name]
                    paths += its_paths
                    length += its_length
                    if its_longest > longest:
                        longest = its_longest
                    if producer:
                        pairs.add((producer, op))
                    if name in shapes:
                        usage.shapes.add(shapes[name])
            usage.input_counts.add(given)
            paths = paths or 1  # An operator without inputs starts a path.
            for name in outputs:
                if name:
                    origins[name] = op, paths, length + paths, longest + 1
        for producer, consumer in pairs:
            usages[producer].successors.add(consumer)
        paths = length = longest = 0
        for name, (producer, its_paths, its_length, its_longest) in origins.items():
            if producer:
                usages[producer].fan_outs.add(uses.get(name, 1))
            if name not in uses:
                paths += its_paths
                length += its_length
                longest = max(longest, its_longest)
        types = {node.op for node in nodes}
        read = {shapes[name] for name in uses if name in shapes}
        counts = (len(nodes), len(types), len(pairs), len(read), paths, longest)
        self._count(1, [*[n * _UNIT for n in counts], length * _UNIT // (paths or 1)])

    def merge(self, other: "Corpus") -> None:
        """The result is exactly that of having added the other's models here."""
        for op, usage in other._usages.items():
            self._usages[op].merge(usage)
        self._count(other.models, other._totals)

    def _count(self, models: int, totals: Sequence[int]) -> None:
        self.models += models
        self._totals = [a + b for a, b in zip(self._totals, totals, strict=True)]

    @property
    def distribution(self) -> Counter[str]:
        """The number of nodes of each type."""
        return Counter({op: self._usages[op].nodes for op in sorted(self._usages)})

    def metrics(self, operators: Sequence[str], max_inputs: int) -> dict[str, float]:
        """All twelve, with shares as fractions. They are 0 for an empty corpus.

        `operators` is the set over which the operation-level ones are means. Other types count
        at the graph level only.
        """
        rows = self.by_operator(operators, max_inputs).values()
        means = {m: sum(row[m] for row in rows) / (len(rows) or 1) for m in OPERATION_LEVEL}
        scale = (self.models or 1) * _UNIT
        for name, total in zip(GRAPH_LEVEL, self._totals, strict=True):
            means[name] = min(total, _LARGEST_MEAN * scale) / scale
        return means

    def by_operator(self, operators: Sequence[str], max_inputs: int) -> dict[str, dict[str, float]]:
        """The operation-level metrics of each type, before they are averaged."""
        wanted, unused = set(operators), _Usage()
        rows = {}
        for op in operators:
            usage = self._usages.get(op, unused)
            rows[op] = {
                "OTC": float(usage.nodes > 0),
                "IDC": input_coverage(op, usage.input_counts, max_inputs),
                "ODC": len(usage.fan_outs),
                "SEC": len(usage.successors & wanted) / len(wanted),
                "SPC": len(usage.attribute_sets) + len(usage.shapes),
            }
        return rows


def _attribute_set(attrs: Attrs) -> Hashable:
    """A flat tuple, which the garbage collector stops tracking, unlike a frozenset."""
    flat: list[Any] = []
    for name in sorted(attrs):
        value = attrs[name]
        if isinstance(value, np.ndarray):
            content = repr(value.tolist()) if value.dtype == object else value.tobytes()
            value = f"{value.dtype}{value.shape}{content!r}"
        elif isinstance(value, AttributeProto):
            value = value.SerializeToString(deterministic=True)
        elif value != value:
            value = "NaN"
        flat += name, value
    return tuple(flat)
