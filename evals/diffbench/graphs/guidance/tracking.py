"""Follows the values of a graph while it is built, more cheaply than the judge would.

The judge keeps an error for every element and makes eight perturbed runs. Here a tensor has one
error for all of its elements, and the judge is asked only about nodes that may be undecided. Every
test has a wide margin, so the last bits of a machine's BLAS or libm do not change a model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf, isfinite
from typing import Any

import numpy as np

from diffbench.graphs.declaration import Call
from diffbench.graphs.domains import Domain
from diffbench.graphs.dtypes import FLOATS, LIMITS, working_dtype
from diffbench.graphs.estimate import NO_ERROR, Estimate
from diffbench.graphs.ir import Array, DType, Node, Shape
from diffbench.graphs.judge.noise import LEAST_ALLOWANCE, Noise
from diffbench.graphs.judge.step import evaluate_node

# Up to here no float32 operator overflows on the way to its result; exp(88) is the first that does.
_CALM = 60.0
# In epsilons of the largest value: above what the judge allows any operator on small tensors.
_ROUNDING = 64
# Sigmoid and its kin have an absolute error, however small their input.
_LEAST_SCALE = 0.1
# A divisor stays this far from zero, so that quotients stay modest.
_LEAST_DIVISOR = 0.013


@dataclass(eq=False)
class Tracked:
    dtype: DType
    value: Array  # in the working dtype
    low: float  # of the finite elements
    high: float
    scale: float  # the largest finite magnitude
    finite: bool
    error: float = 0.0  # roughly how far a correct tool may be from any element; 0 if exact
    given: bool = False  # as in Estimate
    undecided: int = 0  # how many elements are
    # Nothing on the way here was rounded. Only then may a shape hang on the value.
    certain: bool = True
    depth: int = 0  # the longest path from a leaf

    @classmethod
    def of(cls, dtype: DType, value: Array, given: bool = False) -> "Tracked":
        value = value.astype(working_dtype(dtype), copy=False)
        low, high = _range(value)
        finite = isfinite(low) and isfinite(high)
        if not finite:
            low, high = _range(value[np.isfinite(value)])
        return cls(dtype, value, low, high, max(-low, high), finite, 0.0, given)

    @property
    def flat(self) -> bool:
        """Whether it has several elements, and they are all about the same."""
        resolution = 4 * self.error + 1e-5 * self.scale * (self.dtype in FLOATS)
        return self.finite and self.value.size > 1 and self.high - self.low <= resolution

    @cached_property
    def least_magnitude(self) -> float:
        return float(np.abs(self.value).min(initial=inf if self.dtype in FLOATS else 1))

    def within(self, domain: Domain) -> bool:
        if not self.value.size:
            return True
        if not self.finite or (self.error and domain.required):
            return False
        # A zero mostly comes from Relu or a mask, and is exact.
        low = self.low and self.low - self.error
        return (
            domain.low <= low
            and self.high + self.error <= domain.high
            and (not domain.nonzero or self.least_magnitude > _LEAST_DIVISOR + 8 * self.error)
        )

    def estimate(self, noise: Noise | None) -> Estimate:
        if not self.error:
            return Estimate(self.dtype, self.value, NO_ERROR, given=self.given)
        error = np.asarray((self.value != 0) * self.error)
        samples = self.value + noise.around(error / LEAST_ALLOWANCE) if noise else None
        return Estimate(self.dtype, self.value, error, None, samples)


def _range(value: Array) -> tuple[float, float]:
    if not value.size:
        return 0.0, 0.0
    # Several times faster than min and max on small arrays. Both stop at a NaN.
    return float(value.item(value.argmin())), float(value.item(value.argmax()))


def track(
    node: Node,
    call: Call,
    types: Sequence[tuple[DType, Shape]],
    inputs: Sequence[Tracked | None],
    noise: Noise,
) -> list[Tracked]:
    """The node's outputs. Raises as the judge does. NumPy's warnings must be off."""
    operator = call.operator
    call.dtype = types[0][0]
    call.input_dtypes = [x.dtype if x else None for x in inputs]
    reals = [x for x in inputs if x and x.dtype in FLOATS]
    inexact = [x for x in reals if x.error]
    discrete = operator.jumps or any(dtype not in FLOATS for dtype, _ in types)
    if inexact and discrete and operator.sampled:
        return _judged(node, call, inputs, noise)
    outputs = _computed(call, types, inputs, reals) or _judged(node, call, inputs, None)
    for y in outputs:
        if inexact and y.dtype in FLOATS:
            # An input's error is magnified about as much as its values are.
            gain = 0 if operator.copies else y.scale
            y.error += max([x.error * max(1, gain / (x.scale + x.error)) for x in inexact])
    return outputs


def _computed(
    call: Call,
    types: Sequence[tuple[DType, Shape]],
    inputs: Sequence[Tracked | None],
    reals: Sequence[Tracked],
) -> list[Tracked] | None:
    """The outputs from the operator's meaning alone, or None if that may not be enough."""
    operator, scale = call.operator, 0.0
    if not operator.copies:
        scale = max([x.scale for x in reals], default=0.0)
        if (
            scale > _CALM
            or operator.stored_only
            or (operator.wraps and call.dtype not in FLOATS)
            or (operator.error and call.dtype.itemsize == 2)
            or not all(x.finite for x in reals)
        ):
            return None
    result = operator.meaning(call, *[x and x.value for x in inputs])
    if operator.doubt:
        masks = operator.doubt(call, result, *_estimates(inputs, None))
        if any(map(np.count_nonzero, _listed(masks))):
            return None
    given = operator.copies and all(x.given for x in reals)
    outputs = []
    for (dtype, _), value in zip(types, map(np.asarray, _listed(result)), strict=False):
        outputs.append(y := Tracked.of(dtype, value, given))
        if dtype not in FLOATS:
            if value.dtype.kind == "f" and np.count_nonzero(y.value != value):
                return None
        elif not y.finite and not operator.copies:
            return None
        elif operator.error:
            y.error = _ROUNDING * LIMITS[dtype].epsilon * max(scale, y.scale, _LEAST_SCALE)
    return outputs if len(outputs) == len(types) else None


def _judged(
    node: Node, call: Call, inputs: Sequence[Tracked | None], noise: Noise | None
) -> list[Tracked]:
    outputs = []
    for estimate in evaluate_node(node, call.opset, _estimates(inputs, noise), noise):
        found = estimate.as_operand()
        outputs.append(y := Tracked.of(found.dtype, found.value, found.given))
        y.undecided = 0 if found.undecided is None else int(np.count_nonzero(found.undecided))
        y.error = 0.0 if found.exact else _range(found.error)[1]
    return outputs


def _estimates(inputs: Sequence[Tracked | None], noise: Noise | None) -> list[Estimate | None]:
    """A tensor that is used twice is one estimate, so that its errors are the same twice."""
    estimates = {x: x.estimate(noise) for x in dict.fromkeys(inputs) if x}
    return [estimates[x] if x else None for x in inputs]


def _listed(outcome: Any) -> list[Any]:
    return outcome if isinstance(outcome, list) else [outcome]
