"""How far rounding can move an undecided output, found by following it through every jump."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from diffbench.graphs.dtypes import FLOATS, LIMITS
from diffbench.graphs.estimate import NO_ERROR, Estimate
from diffbench.graphs.ir import Array, Case, Node
from diffbench.graphs.judge.evaluation import evaluate
from diffbench.graphs.judge.noise import RUNS
from diffbench.graphs.judge.step import Inputs

# With finite inputs, all that these leave undecided is the side to which a near tie rounds.
QUANTIZERS = ("DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul", "QuantizeLinear")


class Band(NamedTuple):
    """Where `bounded`, no run is further than `width` from `value`."""

    value: Array
    width: float
    # False where the specification leaves the element open, or a run passes a pole.
    bounded: Array


def bands(case: Case, names: Collection[str]) -> dict[str, Band]:
    """For each named tensor that every run computes, with one shape."""
    rounding = _Rounding()
    runs = []
    for run in range(RUNS + 1):
        rounding.run = run
        runs.append(evaluate(case, names, None, rounding.apply).estimates)
    found = {name: [run[name] for run in runs if name in run] for name in names}
    return {
        name: _band(results)
        for name, results in found.items()
        if len(results) == len(runs) and len({y.value.shape for y in results}) == 1
    }


def _band(results: Sequence[Estimate]) -> Band:
    values = np.array([y.value for y in results], np.float64)
    bounded = np.asarray(np.isfinite(values).all(0))
    for y in results:
        if y.undecided is not None:
            bounded &= ~y.undecided
    # A few runs flip only some of the near ties, so the widest move stands for every element.
    width = np.abs(values[:, bounded] - values[0, bounded]).max(initial=0)
    return Band(results[0].declared(), float(width), bounded)


class _Rounding:
    """Moves each result within its node's own allowance, and hands it on as if it were exact."""

    def __init__(self) -> None:
        self.run = 0
        self._rng = np.random.default_rng(0)
        self._sides: dict[tuple[str, ...], Array] = {}

    def apply(self, node: Node, inputs: Inputs, outputs: list[Estimate]) -> list[Estimate]:
        operands = [x for x in inputs if x]
        if node.op in QUANTIZERS and all(x.finite and x.undecided is None for x in operands):
            outputs = [self._with_ties_broken(y) for y in outputs]
        if (distance := _from_singularity(node, [x.value for x in operands])) is not None:
            (y,), side = outputs, np.sign(distance)
            first = self._sides.setdefault(node.outputs, side)
            crossed = np.broadcast_to(first.shape != side.shape or first != side, y.value.shape)
            if crossed.any():
                mask = crossed if y.undecided is None else crossed | y.undecided
                outputs = [replace(y, undecided=np.array(mask))]
        return [y if y.exact else self._moved(y) for y in outputs]

    def _moved(self, y: Estimate) -> Estimate:
        value = y.value + y.error * self._factors(y.value.shape)
        return replace(y, value=np.asarray(value), error=NO_ERROR)

    def _with_ties_broken(self, y: Estimate) -> Estimate:
        if y.undecided is None or y.dtype in FLOATS:
            return y
        lowest, largest, _, _ = LIMITS[y.dtype]
        steps = np.sign(self._factors(y.value.shape)) * y.undecided
        value = np.clip(y.value + steps, lowest, largest).astype(y.value.dtype)
        return replace(y, value=np.asarray(value), undecided=None)

    def _factors(self, shape: tuple[int, ...]) -> Any:
        """The first run is exact, and the next two are biased, as real rounding can be."""
        return (0, 1, -1)[self.run] if self.run < 3 else self._rng.uniform(-1, 1, shape)


def _from_singularity(node: Node, operands: Sequence[Array]) -> Any:
    """Zero at a point that runs step over, and where a tool that hits it gets another result."""
    with np.errstate(all="ignore"):
        match node.op, operands:
            case ("Div" | "Mod", [_, x]) | ("Reciprocal", [x]):
                return x
            case "Pow", [x, exponent]:
                return np.where(exponent < 0, x, 1)
            case "Tan", [x]:
                return np.cos(x)
            case "Equal", [a, b] if a.dtype.kind == "f":
                return a - b
            case "Cast", [x] if x.dtype.kind == "f" and node.attrs["to"] == TensorProto.BOOL:
                return x
    return None
