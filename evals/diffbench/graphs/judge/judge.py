"""The judge of one case. docs/judge.md explains the method."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from diffbench.graphs.dtypes import FLOATS
from diffbench.graphs.ir import Array, Case, Graph, Node, Port
from diffbench.graphs.judge.blind import Agreement, agreements
from diffbench.graphs.judge.comparison import (
    Expectation,
    Judgement,
    check_band,
    check_type,
    check_values,
    describe_difference,
    describe_kind,
    expect,
    is_tensor,
)
from diffbench.graphs.judge.evaluation import Evaluation, evaluate
from diffbench.graphs.judge.noise import Noise
from diffbench.graphs.judge.replay import Band, bands


class Judge:
    """Nothing is computed until it is asked for, and nothing twice.

    `compare`, `decided` and `expectation` share one evaluation with perturbed runs. Before any of
    them, the other properties make a cheaper one without, so read them last if you need both.
    """

    # What a tool is asked for, with `arguments`. It should answer with a value for each of `ports`.
    function = "run"

    def __init__(self, case: Case) -> None:
        self.case = case

    @property
    def arguments(self) -> Mapping[str, Any]:
        return self.case.feeds

    @property
    def ports(self) -> Sequence[Port]:
        return self.case.graph.outputs

    @property
    def forward(self) -> "Judge":
        """The judge of the model's own outputs."""
        return self

    @classmethod
    def like(cls, other: "Judge") -> "Judge":
        """The judge of this kind for the other's case. It shares what that one has computed."""
        return other.forward

    @property
    def is_vacuous(self) -> bool:
        """Whether there is nothing to ask a tool for."""
        return False

    @property
    def invalid(self) -> str | None:
        """Why the model, with these inputs, is not valid ONNX."""
        # Only the perturbed runs can tell whether a bad index or length hangs on rounding.
        return self._any_evaluation().invalid and self._evaluation.invalid

    @property
    def unknown_operators(self) -> list[str]:
        nodes = self._any_evaluation().unknown
        return sorted({f"{node.domain}.{node.op}" if node.domain else node.op for node in nodes})

    @property
    def elements(self) -> int:
        """In all outputs. One of unknown shape counts as declared, with 1 for a symbolic length."""
        estimates = self._any_evaluation().estimates
        return sum(
            estimates[port.name].value.size
            if port.name in estimates
            else prod(n if isinstance(n, int) else 1 for n in port.shape or ())
            for port in self.case.graph.outputs
        )

    @cached_property
    def decided(self) -> float:
        """The share of output elements that have a right answer."""
        known = [expected for expected in self._expectations if expected]
        if not self.elements:
            return float(len(known) == len(self._names))
        return sum(int(np.count_nonzero(e.decided)) for e in known) / self.elements

    @property
    def values(self) -> dict[str, Array]:
        """Every leaf and every result that the judge can compute, in its declared dtype."""
        return self.forward._values

    def expectation(self, index: int) -> Expectation | None:
        """What output number `index` should be, or None if not even its shape is known."""
        return self._expectations[index]

    def compare(self, outputs: Sequence[Any]) -> Judgement:
        if self.forward._evaluation.invalid:
            return Judgement("undecided", None, f"The model is not valid: {self.invalid}.")
        if len(outputs) != len(self._names):
            detail = f"There are {len(outputs)} outputs, expected {len(self._names)}."
            return Judgement("wrong-shape", None, detail)
        if fault := self._find_fault(outputs):
            return fault
        if self.decided:
            return Judgement("ok")
        return Judgement("undecided", None, "No output values were checked.")

    @property
    def why_undecided(self) -> str:
        """For a case in which nothing is decided. It may replay the graph."""
        if unknown := self.unknown_operators:
            return f"the judge lacks {', '.join(unknown)}"
        graph, outputs = self.case.graph, {port.name for port in self.case.graph.outputs}
        causes = (name for name in self._evaluation.doubtful if graph.downstream([name]) & outputs)
        first = next(causes, None)
        nodes = [node for node in graph.nodes if first in node.outputs]
        start = f", starting at the {nodes[0].op} that computes {first}" if nodes else ""
        if any(band.bounded.any() for band in self._bands.values()):
            return f"rounding alone can change them{start}"
        return f"they hang on a pole, an overflow or unspecified behaviour{start}"

    def beyond_rounding(self, outputs: Sequence[Any]) -> str | None:
        """How undecided floats stray further than rounding explains. `compare` must pass first."""
        for name, expected, actual in zip(self._names, self._expectations, outputs, strict=True):
            if not expected or expected.value.dtype not in FLOATS or expected.decided.all():
                continue
            # The replay is slow, and most outputs are close enough to need none.
            band = describe_difference(name, expected.value, actual) and self._bands.get(name)
            if not band or band.value.shape != actual.shape:
                continue
            if found := check_band(name, band, ~expected.decided, actual):
                return found
        return None

    @cached_property
    def agreements(self) -> dict[str, Agreement]:
        """How closely correct tools agree on each output behind an unknown operator."""
        return agreements(self.case.graph, self._evaluation)

    def unexplained_difference(self, a: Sequence[Any], b: Sequence[Any]) -> str | None:
        """How two tools' outputs differ downstream of an unknown operator, if they do."""
        if not len(a) == len(b) == len(self._names):
            return None
        for name, one, other in zip(self._names, a, b, strict=True):
            agreement = self.agreements.get(name)
            if agreement not in (Agreement.CLOSE, Agreement.ROUGH):
                continue
            if found := describe_difference(name, one, other, agreement is Agreement.ROUGH):
                return found
        return None

    @cached_property
    def _names(self) -> list[str]:
        return [port.name for port in self.ports]

    @cached_property
    def _values(self) -> dict[str, Array]:
        estimates = self._any_evaluation().intermediates
        if estimates is None:
            computed = {name for node in self.case.graph.nodes for name in node.outputs if name}
            estimates = evaluate(self.case, computed, None).estimates
        return self.case.leaves | {name: e.declared() for name, e in estimates.items()}

    @cached_property
    def _bands(self) -> dict[str, Band]:
        return bands(self.case, self._names)

    @cached_property
    def _evaluation(self) -> Evaluation:
        result = evaluate(self.case, set(self._names), Noise())
        for estimate in (*result.estimates.values(), *(result.intermediates or {}).values()):
            estimate.samples = None
        return result

    @cached_property
    def _plain_evaluation(self) -> Evaluation:
        return evaluate(self.case, set(self._names), None)

    def _any_evaluation(self) -> Evaluation:
        return self._evaluation if "_evaluation" in vars(self) else self._plain_evaluation

    @cached_property
    def _expectations(self) -> list[Expectation | None]:
        estimates = self._evaluation.estimates
        return [expect(estimates[name]) if name in estimates else None for name in self._names]

    def _find_fault(self, outputs: Sequence[Any]) -> Judgement | None:
        for port, expected, actual in zip(self.ports, self._expectations, outputs, strict=True):
            if (expected or port.dtype is not None) and not is_tensor(actual):
                detail = f"{port.name} is {describe_kind(actual)}, expected a tensor."
                return Judgement("wrong-shape", port.name, detail)
        known = [
            (name, expected, np.asarray(actual))
            for name, expected, actual in zip(self._names, self._expectations, outputs, strict=True)
            if expected
        ]
        for name, expected, actual in known:
            if fault := check_type(name, expected.value, actual):
                return fault
        for name, expected, actual in known:
            if fault := check_values(name, expected, actual):
                return fault
        return None


def judge_node(node: Node, opset: int, inputs: Sequence[Array | None]) -> Judge:
    """A judge of one node alone, given an array for each input (None where it is omitted)."""
    feeds = {name: x for name, x in zip(node.inputs, inputs, strict=True) if x is not None}
    ports = tuple(Port(name, x.dtype, x.shape) for name, x in feeds.items())
    outputs = tuple(Port(name, None, None) for name in node.outputs if name)
    return Judge(Case(Graph(opset, ports, {}, (node,), outputs), feeds))
