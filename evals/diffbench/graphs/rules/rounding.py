"""How much a correct implementation may round, in epsilons of the output's dtype.

These are estimates of one node's error, which the judge widens to an allowance three to six times
as large. docs/judge.md has the table.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from diffbench.graphs.declaration import Call
from diffbench.graphs.dtypes import FLOAT32, LIMITS
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array

ErrorRule = Callable[..., Any]


def relative(epsilons: float, floor: float = 0) -> ErrorRule:
    """`floor` is for approximations whose error does not shrink with the result."""
    return lambda call, y, *inputs: epsilons * np.abs(y) + floor


def approximation(rule: ErrorRule) -> ErrorRule:
    """For a function that IEEE 754 does not fix, whose float64 kernel may be a float32 one."""
    return lambda call, y, *inputs: rule(call, y, *inputs) * coefficient_slack(call)


# IEEE 754 rounds one operation to half an epsilon; a rewrite such as a * (1 / b) has several.
arithmetic = relative(2)
# Vector math libraries promise between 1 and 4 units in the last place.
transcendental = approximation(relative(4))
# Sigmoid and its kin are computed as differences from 1. ONNX Runtime's Sigmoid and TVM's Tanh are
# off by over 10**7 units in the last place near zero output, yet by under 2e-7 absolutely.
saturating = approximation(relative(4, floor=2))


def underflow(call: Call) -> float:
    """The error of flushing one denormal to zero."""
    return call.limits.tiny / call.limits.epsilon if call.limits.epsilon else 0


def coefficient_slack(call: Call) -> float:
    """A factor for results that depend on a float attribute, which has only 32 bits.

    A default such as 0.01 may be read as a float32 or as a float64.
    """
    return max(1, LIMITS[FLOAT32].epsilon / (call.limits.epsilon or 1))


def growth(terms: Array | int) -> Any:
    """The error of a sum in any order, relative to the sum of its terms' magnitudes.

    Independent roundings grow as the square root. Equal terms all round the same way, hence the
    linear part: without it, a running sum of 4,096 copies of 0.1 is accused.
    """
    return 1 + np.sqrt(terms) / 2 + terms / 32


def unless_overflowing(call: Call, error: Any, peak: Any) -> Array:
    """`error`, but NaN where an intermediate result as large as `peak` may not fit."""
    # Its own rounding can carry an intermediate over the limit; half leaves room for that.
    limit = call.limits.largest / 2 if call.limits.epsilon else call.limits.largest
    return np.where(peak > limit, np.nan, error)


def summation(call: Call, magnitude: Any, terms: Array | int) -> Array:
    """A sum of `terms` values or products, whose absolute values add up to `magnitude`."""
    error = growth(terms) * magnitude + (magnitude > 0) * (terms * underflow(call))
    return unless_overflowing(call, error, magnitude)


def norm(call: Call, y: Array, power: float, terms: Array | int) -> Array:
    """`y`, the root of a sum of powers, of which `terms` are not zero."""
    total = y**power
    flushed = (total + terms * call.limits.tiny) ** (1 / power) - total ** (1 / power)
    # A power computed as exp(p * log(x)) magnifies the logarithm's rounding.
    logarithm = np.abs(np.log(np.where(y > 0, y, 1)))
    error = y * (4 + growth(terms) + logarithm) + flushed / (call.limits.epsilon or 1)
    return unless_overflowing(call, error, total)


def exact_on_whole_numbers(rule: ErrorRule) -> ErrorRule:
    """For Add, Sub and Mul, which round nothing when they count.

    Without this, `(1 - mask) * -FLT_MAX` would turn the allowance of 1 - 1 into 1e32.
    """

    def error(call: Call, y: Array, *inputs: Estimate) -> Any:
        rounding = rule(call, y, *inputs)
        exact = y == np.rint(y)
        if not call.limits.epsilon or not exact.any():
            return rounding
        for x in inputs:
            small = np.abs(x.value) * call.limits.epsilon <= 1
            exact = exact & small & (x.value == np.rint(x.value)) & (x.error == 0)
        return np.where(exact & (np.abs(y) * call.limits.epsilon <= 1), 0, rounding)

    return error
