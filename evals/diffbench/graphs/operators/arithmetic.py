"""Broadcasting arithmetic on two or more operands."""

from functools import reduce
from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, Specials
from diffbench.graphs.domains import NONZERO, Domain
from diffbench.graphs.dtypes import FLOATS
from diffbench.graphs.errors import Invalid
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.draws import binary, broadcasting_with, variadic
from diffbench.graphs.rules.kinds import pointwise
from diffbench.graphs.rules.poles import at_signed_zero, near_zero

# Relative to the operands and not the result, because a compiler may reassociate or fuse.
_addition = rounding.exact_on_whole_numbers(lambda call, y, a, b: np.abs(a.value) + np.abs(b.value))

for _name, _meaning, _error in (
    ("Add", lambda call, a, b: a + b, _addition),
    ("Sub", lambda call, a, b: a - b, _addition),
    ("Mul", lambda call, a, b: a * b, rounding.exact_on_whole_numbers(rounding.arithmetic)),
):
    pointwise(_name, draw=binary, meaning=_meaning, error=_error, specials=Specials.ALL, wraps=True)

# An integer division by zero traps on x86.
_INTEGER_DIVISOR = Domain(nonzero=True, required=True)


def _draw_div(b: Builder) -> Draft:
    x = b.operand()
    domain = NONZERO if x.dtype in FLOATS else _INTEGER_DIVISOR
    return Draft((x, broadcasting_with(b, x.dtype, x.shape, domain)))


def _div(call: Call, a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    if not b.all():
        raise Invalid("an integer is divided by zero")
    return (a - np.fmod(a, b)) // b


def _div_error(call: Call, y: Array, a: Estimate, b: Estimate) -> Any:
    # As a * (1 / b), the reciprocal of a huge divisor may be flushed to zero.
    flushed = np.isfinite(b.value) & (np.abs(b.value) * call.limits.tiny > 1)
    return 2 * np.abs(y) + np.where(flushed, np.abs(a.value) * rounding.underflow(call), 0)


pointwise(
    "Div",
    draw=_draw_div,
    meaning=_div,
    error=_div_error,
    doubt=lambda call, y, a, b: near_zero(b),
    pole=lambda call, y, a, b: at_signed_zero(b),
    specials=Specials.ALL,
    wraps=True,
)


def _sum_error(call: Call, y: Array, *inputs: Estimate) -> Array:
    return rounding.summation(call, sum(np.abs(x.value) for x in inputs), len(inputs))


pointwise(
    "Sum",
    draw=variadic,
    meaning=lambda call, *inputs: reduce(np.add, inputs),
    error=_sum_error,
    specials=Specials.ALL,
)
pointwise(
    "Mean",
    draw=variadic,
    meaning=lambda call, *inputs: reduce(np.add, inputs) / len(inputs),
    error=lambda call, y, *inputs: _sum_error(call, y, *inputs) / len(inputs) + np.abs(y),
    specials=Specials.ALL,
)
pointwise("Max", draw=variadic, meaning=lambda call, *inputs: reduce(np.maximum, inputs))
pointwise("Min", draw=variadic, meaning=lambda call, *inputs: reduce(np.minimum, inputs))
