"""The judges of a case's derivatives, which chain its nodes' Jacobians in either direction."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self
from zlib import crc32

import numpy as np

from diffbench.graphs.dtypes import FLOATS, LIMITS, Limits, widen
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Node, Port
from diffbench.graphs.judge.comparison import Expectation, expect
from diffbench.graphs.judge.evaluation import evaluate
from diffbench.graphs.judge.judge import Judge
from diffbench.graphs.judge.noise import LEAST_ALLOWANCE, Noise
from diffbench.graphs.judge.slopes import Jacobian, Linearization
from diffbench.graphs.judge.step import Inputs, evaluate_node
from diffbench.graphs.rules.rounding import growth
from diffbench.graphs.schema import is_setting

# An element is decided if its allowance is under this share of it, or of _SMALL. Seeds are about
# 1, so a tool that returned any small number would otherwise pass for being checked.
_SHARP, _SMALL = 0.1, 0.01


class Flow(NamedTuple):
    """A tensor's tangent or cotangent, flattened."""

    value: Array
    # A bound, to first order. NaN where a correct tool may have anything, a NaN included.
    error: Array


class Link(NamedTuple):
    """How one node's float results hang on its varying operands."""

    results: dict[str, int]  # with their sizes
    operands: list[tuple[str, Jacobian | None]]
    limits: Limits


class Chain:
    """A case's Jacobians, which the judges of both directions share."""

    def __init__(self, forward: Judge) -> None:
        self.forward = forward
        graph, feeds = forward.case
        fixed = {
            name
            for node in graph.nodes
            for slot, name in enumerate(node.inputs)
            if is_setting(node.op, graph.opset, slot)
        }
        fixed.update(graph.constants)
        self.inputs = [
            port.name
            for port in graph.inputs
            if port.name in feeds and port.dtype in FLOATS and port.name not in fixed
        ]

    @cached_property
    def outputs(self) -> list[str]:
        values = self.forward.values
        names = dict.fromkeys(port.name for port in self.forward.case.graph.outputs)
        return [name for name in names if name in values and values[name].dtype in FLOATS]

    @cached_property
    def links(self) -> list[Link] | None:
        """In the graph's order. None if the judge cannot compute every node."""
        case, noise = self.forward.case, Noise()
        varying, visited = set(self.inputs), []
        links: list[Link] = []

        def visit(node: Node, inputs: Inputs, outputs: list[Estimate]) -> list[Estimate]:
            visited.append(node)
            slots = [slot for slot, name in enumerate(node.inputs) if name in varying]
            named = zip(node.outputs, outputs, strict=True)
            # An omitted result has no name, and yet has its rows.
            results = {
                name or f"\0{index}": y.value.size
                for index, (name, y) in enumerate(named)
                if y.dtype in FLOATS
            }
            if slots and results:
                operands = [x and x.as_operand() for x in inputs]
                local = Linearization(node, case.graph.opset, operands, outputs, slots, noise)
                jacobians = [(node.inputs[slot], local.jacobian(slot)) for slot in slots]
                links.append(Link(results, jacobians, local.limits))
                varying.update(results)
            if slots and len(results) < len(outputs):
                return _with_ties_open(node, case.graph.opset, inputs, outputs, slots)
            return outputs

        with np.errstate(all="ignore"):
            evaluate(case, (), noise, visit)
        return links if len(visited) == len(case.graph.nodes) else None


def _with_ties_open(
    node: Node, opset: int, inputs: Inputs, outputs: list[Estimate], slots: Sequence[int]
) -> list[Estimate]:
    """An exact tie has a right comparison, but what is chosen by it has no derivative."""
    loosened = [
        replace(x, error=x.error + np.spacing(np.abs(np.nan_to_num(x.value)) + 1))
        if x and slot in slots
        else x
        for slot, x in enumerate(inputs)
    ]
    pairs = zip(outputs, evaluate_node(node, opset, loosened, Noise()), strict=True)
    return [y if y.dtype in FLOATS else loose for y, loose in pairs]


class DerivativeJudge(Judge):
    """Made by `like`. Its seeds follow from the tensors' names and shapes, and so survive a cut."""

    seed_name: str

    def __init__(self, chain: Chain) -> None:
        super().__init__(chain.forward.case)
        self._chain = chain

    @property
    def forward(self) -> Judge:
        return self._chain.forward

    @property
    def invalid(self) -> str | None:
        return self.forward.invalid

    @property
    def is_vacuous(self) -> bool:
        return not (self._chain.inputs and self._chain.outputs)

    @property
    def ports(self) -> Sequence[Port]:
        values = self.values
        return [
            Port(f"{self.function} of {name}", values[name].dtype, values[name].shape)
            for name in self.targets
        ]

    @property
    def elements(self) -> int:
        return 0 if self.is_vacuous else sum(self.values[name].size for name in self.targets)

    @property
    def nonzero(self) -> int:
        """How many elements are decided, and further from zero than their allowance."""
        known = [expected for expected in self._expectations if expected]
        return sum(
            int(np.count_nonzero(e.decided & (np.abs(widen(e.value)) > e.allowance))) for e in known
        )

    @classmethod
    def like(cls, other: Judge) -> Self:
        if isinstance(other, cls):
            return other
        return cls(other._chain if isinstance(other, DerivativeJudge) else Chain(other))

    @cached_property
    def seeds(self) -> dict[str, Array]:
        """The cotangents or tangents, by their tensors' names."""
        return {name: _seed(name, self.values[name]) for name in self._sources}

    @property
    def _sources(self) -> list[str]:
        raise NotImplementedError

    @property
    def targets(self) -> list[str]:
        """The tensors whose derivatives are asked for."""
        raise NotImplementedError

    def _propagate(self, links: Sequence[Link], flows: dict[str, Flow]) -> None:
        raise NotImplementedError

    @cached_property
    def _expectations(self) -> list[Expectation | None]:
        links = None if self.is_vacuous else self._chain.links
        flows = {name: Flow(widen(x).ravel(), np.zeros(x.size)) for name, x in self.seeds.items()}
        with np.errstate(all="ignore"):
            self._propagate(links or (), flows)
            likes = [self.values[name] for name in self.targets]
            return [
                _expectation(_unknown(x.size) if links is None else _flow(flows, name, x.size), x)
                for name, x in zip(self.targets, likes, strict=True)
            ]


class GradientJudge(DerivativeJudge):
    """Reverse mode: from a cotangent for each float output to a gradient for each float input."""

    function = "gradient"
    seed_name = "cotangent"

    @property
    def arguments(self) -> Mapping[str, Any]:
        return {"inputs": self.case.feeds, "cotangents": self.seeds, "wrt": self.targets}

    @property
    def _sources(self) -> list[str]:
        return self._chain.outputs

    @property
    def targets(self) -> list[str]:
        return self._chain.inputs

    def _propagate(self, links: Sequence[Link], flows: dict[str, Flow]) -> None:
        for results, operands, limits in reversed(links):
            parts = [_flow(flows, name, size) for name, size in results.items()]
            cotangent = Flow(*map(np.concatenate, zip(*parts, strict=True)))
            for name, jacobian in operands:
                turned = jacobian and jacobian._replace(
                    rows=jacobian.columns, columns=jacobian.rows
                )
                part = _product(turned, cotangent, self.values[name].size, limits)
                flows[name] = _sum(flows[name], part, limits) if name in flows else part


class TangentJudge(DerivativeJudge):
    """Forward mode: from a tangent for each float input to one for each float output."""

    function = "tangent"
    seed_name = "direction"

    @property
    def arguments(self) -> Mapping[str, Any]:
        return {"inputs": self.case.feeds, "tangents": self.seeds, "of": self.targets}

    @property
    def _sources(self) -> list[str]:
        return self._chain.inputs

    @property
    def targets(self) -> list[str]:
        return self._chain.outputs

    def _propagate(self, links: Sequence[Link], flows: dict[str, Flow]) -> None:
        for results, operands, limits in links:
            size = sum(results.values())
            total, *parts = (_product(j, flows[name], size, limits) for name, j in operands)
            for part in parts:
                total = _sum(total, part, limits)
            flows.update(zip(results, _pieces(total, list(results.values())), strict=True))


# By the function that a tool is asked for.
DERIVATIVES: dict[str, type[Judge]] = {j.function: j for j in (GradientJudge, TangentJudge)}


def _seed(name: str, like: Array) -> Array:
    """Eighths from 1/2 to 2, of either sign: easy to read, and exact in every dtype."""
    bits = np.random.PCG64(crc32(name.encode())).random_raw(like.size)
    eighths = (4 + (bits >> 1) % 13) * np.where(bits & 1, 1, -1)
    return np.reshape(eighths / 8, like.shape).astype(like.dtype)


def _flow(flows: Mapping[str, Flow], name: str, size: int) -> Flow:
    """Zeros still pass through a node, since a tool may multiply them by an infinite slope."""
    return flows.get(name) or Flow(np.zeros(size), np.zeros(size))


def _unknown(size: int) -> Flow:
    return Flow(np.zeros(size), np.full(size, np.nan))


def _pieces(flow: Flow, sizes: Sequence[int]) -> Iterator[Flow]:
    ends = np.cumsum(sizes[:-1], dtype=int)
    return map(Flow, np.split(flow.value, ends), np.split(flow.error, ends))


def _product(jacobian: Jacobian | None, flow: Flow, size: int, limits: Limits) -> Flow:
    if jacobian is None:
        return _unknown(size)
    rows, columns, slope, slope_error, mixes = jacobian
    if mixes and (np.isnan(flow.error).any() or np.isnan(slope_error).any()):
        return _unknown(size)

    def summed(terms: Array) -> Array:
        return np.bincount(rows, terms, size).astype(np.float64, copy=False)

    value, error = flow.value[columns], flow.error[columns]
    terms = slope * value
    carried = summed((np.abs(slope) + slope_error) * error + slope_error * np.abs(value))
    rounding = _rounding(summed(np.abs(terms)), summed(terms != 0), limits)
    return Flow(summed(terms), carried + rounding)


def _sum(a: Flow, b: Flow, limits: Limits) -> Flow:
    rounding = _rounding(np.abs(a.value) + np.abs(b.value), 2, limits)
    return Flow(a.value + b.value, a.error + b.error + rounding)


def _rounding(magnitude: Array, terms: Any, limits: Limits) -> Array:
    """Relative to the terms and not to their sum, which may cancel."""
    error = LEAST_ALLOWANCE * growth(terms) * limits.epsilon * magnitude + terms * limits.tiny
    return np.where(magnitude < limits.largest**0.5, error * (magnitude > 0), np.nan)


def _expectation(flow: Flow, like: Array) -> Expectation:
    value, error = flow.value.reshape(like.shape), flow.error.reshape(like.shape)
    decided = np.asarray(error <= _SHARP * np.maximum(np.abs(value), _SMALL))
    # A denormal on the way may have been flushed.
    error = np.where(decided, error + (value != 0) * LIMITS[like.dtype].tiny, 0)
    return expect(Estimate(like.dtype, np.where(decided, value, np.nan), error, ~decided))
