"""Broadcasting arithmetic on two or more operands."""

from functools import reduce
from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, Specials
from diffbench.graphs.domains import NONZERO, Domain
from diffbench.graphs.dtypes import FLOATS, LIMITS
from diffbench.graphs.errors import Invalid, require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.draws import binary, broadcasting_with, variadic
from diffbench.graphs.rules.kinds import pointwise
from diffbench.graphs.rules.poles import at_signed_zero, near_zero
from diffbench.graphs.rules.shapes import broadcast

# Relative to the operands and not the result, because a compiler may reassociate or fuse.
_addition = rounding.exact_on_whole_numbers(lambda call, y, a, b: np.abs(a.value) + np.abs(b.value))

for _name, _meaning, _error in (
    ("Add", lambda call, a, b: a + b, _addition),
    ("Sub", lambda call, a, b: a - b, _addition),
    ("Mul", lambda call, a, b: a * b, rounding.exact_on_whole_numbers(rounding.arithmetic)),
):
    pointwise(_name, draw=binary, meaning=_meaning, error=_error, specials=Specials.ALL, wraps=True)

# On x86 an integer division traps if it is by zero, or of the lowest integer by -1.
_POSITIVE_DIVISOR = Domain(low=1, required=True)
_NEGATIVE_DIVISOR = Domain(high=-2, required=True)


def _draw_div(b: Builder) -> Draft:
    x = b.operand()
    if x.dtype in FLOATS:
        domain = NONZERO
    else:
        domain = _NEGATIVE_DIVISOR if x.dtype.kind == "i" and b.chance(0.4) else _POSITIVE_DIVISOR
    return Draft((x, broadcasting_with(b, x.dtype, x.shape, domain)))


def _check_divisor(b: Array) -> None:
    if b.dtype.kind != "f" and not b.all():
        raise Invalid("an integer is divided by zero")


def _div(call: Call, a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    _check_divisor(b)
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


# From this opset on, either kind of remainder takes any dtype.
_ANY_REMAINDER = 28


def _draw_mod(b: Builder) -> Draft:
    inputs = _draw_div(b).inputs
    is_float = any(x and x.dtype in FLOATS for x in inputs)
    # The text of version 13 keeps fmod=1 for floats, although ONNX's own cases do not.
    tied = b.opset < _ANY_REMAINDER and (is_float or b.schema.version == 13)
    fmod = int(is_float) if tied else b.integer(0, 1)
    return Draft(inputs, {"fmod": 1} if fmod else b.optional(fmod=0))


def _mod_shape(call: Call, a: Tensor, b: Tensor) -> Shape:
    require(call["fmod"] in (0, 1), "fmod must be 0 or 1")
    if a.dtype in FLOATS and call.opset < _ANY_REMAINDER:
        require(call["fmod"], "fmod must be 1 for floats")
    return broadcast(a.shape, b.shape)


def _mod(call: Call, a: Array, b: Array) -> Any:
    _check_divisor(b)
    return np.fmod(a, b) if call["fmod"] else np.mod(a, b)


def _mod_doubt(call: Call, y: Array, a: Estimate, b: Estimate) -> Any:
    """Where the quotient overflows, or may fall on either side of a whole number."""
    if call.dtype not in FLOATS:
        return call.limits.lowest < 0 and (a.value == call.limits.lowest) & (b.value == -1)
    quotient = a.value / b.value
    size, nearest = np.abs(quotient), np.rint(quotient)
    own = 2 * call.limits.epsilon * size
    own = np.where((y == 0) & (own < 1), 0, own)
    slack = own + (a.error + 2 * size * b.error) / np.abs(b.value)
    wraps = (np.abs(quotient - nearest) <= slack) & (slack > 0) & np.isfinite(quotient)
    if call["fmod"]:
        wraps &= (nearest != 0) | (slack >= 0.5)
    else:
        wraps |= a.near(0) & (a.error > 0)
    overflows = np.isinf(quotient) & np.isfinite(a.value) & (b.value != 0)
    return wraps | overflows | (near_zero(b) & (b.error > 0))


pointwise(
    "Mod",
    draw=_draw_mod,
    shape=_mod_shape,
    meaning=_mod,
    # C's fmod is exact, but the specification also writes a - trunc(a / b) * b.
    error=rounding.exact_on_whole_numbers(lambda call, y, a, b: np.abs(a.value) + np.abs(y)),
    doubt=_mod_doubt,
    specials=Specials.ALL,
)

# Optimizers rewrite these powers as products, roots and reciprocals.
_WHOLE_EXPONENTS = (2, 2, 2, 3, 3, 1, 0, 4)
_REAL_EXPONENTS = (*_WHOLE_EXPONENTS, 0.5, 0.5, 0.5, -0.5, -1, -2, 1.5)
_POSITIVE = Domain(low=0, nonzero=True)
# A power that is computed in float64 may be off by one in the last of its 53 bits.
_EXACT_POWERS = 2.0**48


def _draw_pow(b: Builder) -> Draft:
    usual = b.chance(0.65)
    x = b.operand() if usual else b.operand(domain=_POSITIVE)
    mixed = b.schema.input(1).variable != b.schema.input(0).variable and b.chance(0.3)
    dtype = b.dtype(1) if mixed else x.dtype
    real = x.dtype in FLOATS and dtype in FLOATS
    if usual:
        exponent = b.choice(_REAL_EXPONENTS if real else _WHOLE_EXPONENTS)
        shape = (1,) * (b.integer(1, x.rank + 1) if b.chance(0.2) else 0)
        return Draft((x, b.constant(np.full(shape, exponent), dtype)))
    domain = Domain(-3, 3) if x.dtype in FLOATS else Domain(0, 4)
    return Draft((x, broadcasting_with(b, dtype, x.shape, domain)))


def _pow(call: Call, x: Array, exponent: Array) -> Any:
    y = np.power(x.astype(np.float64, copy=False), exponent.astype(np.float64, copy=False))
    if call.dtype in FLOATS:
        return y
    return np.where((exponent >= 0) & (exponent == np.rint(exponent)), np.rint(y), y)


def _pow_error(call: Call, y: Array, x: Estimate, exponent: Estimate) -> Any:
    # As exp(p * log(x)), the logarithm's rounding is magnified; as products, each one rounds.
    size = np.abs(y)
    factors = np.minimum(np.abs(exponent.value.astype(np.float64)), 64)
    error = size * (4 + factors / 2 + np.abs(np.log(np.where(size > 0, size, 1))))
    return error * rounding.coefficient_slack(call) + (x.value != 0) * rounding.underflow(call)


def _pow_doubt(call: Call, y: Array, x: Estimate, exponent: Estimate) -> Any:
    power = exponent.value.astype(np.float64)
    if call.dtype not in FLOATS:
        # With a float exponent, the power may be taken in that dtype, and then truncated.
        epsilon = LIMITS[exponent.dtype].epsilon
        inexact = (np.abs(y) * epsilon > 1) | ((power != np.rint(power)) & (np.abs(x.value) > 1))
        return inexact | (np.abs(y) > _EXACT_POWERS) | (np.abs(power) > _EXACT_POWERS)
    # pow(x, 0.5) and sqrt(x) differ at -0 and -inf, and a large exponent's parity may round away.
    fragile = (power != np.rint(power)) | ~(np.abs(power) * call.limits.epsilon <= 1)
    at_pole = near_zero(x) & (power - exponent.error < 0)
    return at_pole | (fragile & np.signbit(x.value) & (y != 0))


def _pow_singular(call: Call, slot: int, x: Estimate, exponent: Estimate) -> Any:
    """The slopes are written p * x ** (p - 1) and y * log(x)."""
    return x.near(0) & ((slot == 1) | (exponent.value - exponent.error < 1))


pointwise(
    "Pow",
    draw=_draw_pow,
    meaning=_pow,
    error=_pow_error,
    doubt=_pow_doubt,
    pole=lambda call, y, x, exponent: at_signed_zero(x),
    singular=_pow_singular,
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
