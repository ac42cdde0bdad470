"""The judge of one case. docs/judge.md explains the method."""

from collections.abc import Sequence
from functools import cached_property
from math import prod

import numpy as np

from diffbench.graphs.ir import Array, Case, Graph, Node, Port
from diffbench.graphs.judge.comparison import (
    Expectation,
    Judgement,
    check_type,
    check_values,
    describe_difference,
    expect,
)
from diffbench.graphs.judge.evaluation import Evaluation, evaluate
from diffbench.graphs.judge.noise import Noise

# Two correct tools differ on these, whether or not the table has them.
_RANDOM = (
    *("Bernoulli", "Multinomial", "RandomNormal"),
    *("RandomNormalLike", "RandomUniform", "RandomUniformLike"),
)


class Judge:
    """Nothing is computed until it is asked for, and nothing twice.

    `compare`, `decided` and `expectation` share one evaluation with perturbed runs. Before any of
    them, the other properties make a cheaper one without, so read them last if you need both.
    """

    def __init__(self, case: Case) -> None:
        self.case = case
        self._names = [port.name for port in case.graph.outputs]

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

    @cached_property
    def values(self) -> dict[str, Array]:
        """Every leaf and every result that the judge can compute, in its declared dtype."""
        estimates = self._any_evaluation().intermediates
        if estimates is None:
            computed = {name for node in self.case.graph.nodes for name in node.outputs if name}
            estimates = evaluate(self.case, computed, None).estimates
        return self.case.leaves | {name: e.declared() for name, e in estimates.items()}

    def expectation(self, index: int) -> Expectation | None:
        """What output number `index` should be, or None if not even its shape is known."""
        return self._expectations[index]

    def compare(self, outputs: Sequence[Array]) -> Judgement:
        if self._evaluation.invalid:
            return Judgement("undecided", None, f"The model is not valid: {self.invalid}.")
        if len(outputs) != len(self._names):
            detail = f"There are {len(outputs)} outputs, expected {len(self._names)}."
            return Judgement("wrong-shape", None, detail)
        if fault := self._find_fault(outputs):
            return fault
        if self.decided:
            return Judgement("ok")
        unknown = ", ".join(self.unknown_operators)
        reason = f"the judge lacks {unknown}" if unknown else "the specification leaves them open"
        return Judgement("undecided", None, f"No output values were checked: {reason}.")

    def unexplained_difference(self, a: Sequence[Array], b: Sequence[Array]) -> str | None:
        """How two tools' outputs differ downstream of an unknown operator, if they do."""
        graph = self.case.graph
        unknown = self._any_evaluation().unknown
        if not unknown or not len(a) == len(b) == len(self._names):
            return None
        suspect = graph.downstream(name for node in unknown for name in node.outputs)
        random = filter(_may_be_random, graph.nodes)
        suspect -= graph.downstream(name for node in random for name in node.outputs)
        for name, one, other in zip(self._names, a, b, strict=True):
            tensors = isinstance(one, np.ndarray) and isinstance(other, np.ndarray)
            if name in suspect and tensors and (found := describe_difference(name, one, other)):
                return found
        return None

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

    def _find_fault(self, outputs: Sequence[Array]) -> Judgement | None:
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


def _may_be_random(node: Node) -> bool:
    """A Dropout's third input can switch training on."""
    return node.op in _RANDOM or (node.op == "Dropout" and any(node.inputs[2:]))


def judge_node(node: Node, opset: int, inputs: Sequence[Array | None]) -> Judge:
    """A judge of one node alone, given an array for each input (None where it is omitted)."""
    feeds = {name: x for name, x in zip(node.inputs, inputs, strict=True) if x is not None}
    ports = tuple(Port(name, x.dtype, x.shape) for name, x in feeds.items())
    outputs = tuple(Port(name, None, None) for name in node.outputs if name)
    return Judge(Case(Graph(opset, ports, {}, (node,), outputs), feeds))
