"""Follows the values of a graph while it is built, more cheaply than the judge would.

The judge keeps an error for every element and makes eight perturbed runs. Here a tensor has one
error for all of its elements, and the judge is asked only about nodes that may be undecided. Every
test has a wide margin, so the last bits of a machine's BLAS or libm do not change a model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf, isfinite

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
    reals = [x for x in inputs if x and x.dtype in FLOATS]
    scale = max([x.scale for x in reals], default=0.0)
    inherited = max([x.error for x in reals], default=0.0)
    discrete = any(dtype not in FLOATS for dtype, _ in types)
    steps = bool(inherited) and (operator.jumps or discrete)
    calm = scale <= _CALM and all(x.finite and x.dtype.itemsize > 2 for x in reals)
    rounds = operator.error is not None

    call.dtype = types[0][0]
    if operator.copies or (calm and not (discrete or operator.jumps or operator.doubt)):
        result = operator.meaning(call, *[x and x.value for x in inputs])
        values = result if isinstance(result, list) else [result]
        given = operator.copies and all(x.given for x in reals)
        outputs = [
            Tracked.of(dtype, np.asarray(y), given)
            for (dtype, _), y in zip(types, values, strict=False)
        ]
        if rounds:
            for y in outputs:
                y.error = _ROUNDING * LIMITS[y.dtype].epsilon * max(scale, y.scale)
        if not operator.doubt and (operator.copies or all(y.finite for y in outputs)):
            return _inheriting(outputs, reals, operator.copies)

    source = noise if steps else None
    estimates = {x: x.estimate(source) for x in dict.fromkeys(inputs) if x}
    outputs = []
    for found in evaluate_node(
        node, call.opset, [estimates[x] if x else None for x in inputs], source
    ):
        outputs.append(y := Tracked.of(found.dtype, found.value, found.given))
        y.undecided = 0 if found.undecided is None else int(np.count_nonzero(found.undecided))
        y.error = 0.0 if found.exact else _range(found.error)[1]
    return outputs if steps else _inheriting(outputs, reals, operator.copies)


def _inheriting(outputs: list[Tracked], inputs: Sequence[Tracked], copies: bool) -> list[Tracked]:
    """Add the inputs' errors, magnified as much as the values were."""
    for y in outputs:
        if y.dtype in FLOATS:
            gains = [
                x.error * (1 if copies or y.scale <= x.scale else y.scale / (x.scale + x.error))
                for x in inputs
                if x.error
            ]
            y.error += max(gains, default=0.0)
    return outputs
