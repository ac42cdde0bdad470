"""Mathematical functions of one element."""

from collections.abc import Callable
from typing import Any

import numpy as np

from diffbench.graphs.declaration import Call, Specials
from diffbench.graphs.domains import NON_NEGATIVE, NONZERO, Domain
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.draws import unary
from diffbench.graphs.rules.functions import erf
from diffbench.graphs.rules.kinds import pointwise
from diffbench.graphs.rules.poles import at_signed_zero, near_zero

pointwise("Abs", meaning=lambda call, x: np.abs(x), specials=Specials.ALL, wraps=True)
pointwise("Neg", meaning=lambda call, x: -x, specials=Specials.ALL, wraps=True)

pointwise("Floor", meaning=lambda call, x: np.floor(x), specials=Specials.ALL, jumps=True)
pointwise("Ceil", meaning=lambda call, x: np.ceil(x), specials=Specials.ALL, jumps=True)
pointwise("Round", meaning=lambda call, x: np.rint(x), specials=Specials.ALL, jumps=True)
pointwise("Sign", meaning=lambda call, x: np.sign(x), jumps=True)

pointwise(
    "Reciprocal",
    draw=unary(NONZERO),
    meaning=lambda call, x: 1 / x,
    error=rounding.arithmetic,
    doubt=lambda call, y, x: near_zero(x),
    pole=lambda call, y, x: at_signed_zero(x),
    specials=Specials.ALL,
)
pointwise(
    "Sqrt",
    draw=unary(NON_NEGATIVE),
    meaning=lambda call, x: np.sqrt(x),
    error=rounding.arithmetic,
    specials=Specials.ALL,
)


@rounding.approximation
def _exp_error(call: Call, y: Array, x: Estimate) -> Any:
    # Computed as exp2(x * log2(e)), the product's rounding grows with x. Implementations that clamp
    # x never reach zero, and overflow a little early.
    error = np.where(y > 0, y * (4 + np.abs(x.value) / 4), 0) + rounding.underflow(call)
    return rounding.unless_overflowing(call, error, y)


pointwise(
    "Exp",
    # Up to here the result fits in float16.
    draw=unary(Domain(high=3)),
    meaning=lambda call, x: np.exp(x),
    error=_exp_error,
)
pointwise(
    "Expm1",
    draw=unary(Domain(high=3)),
    meaning=lambda call, x: np.expm1(x),
    error=rounding.approximation(lambda call, y, x: np.abs(y) * (4 + np.maximum(x.value, 0) / 4)),
    specials=Specials.ALL,
)


pointwise("Erf", meaning=lambda call, x: erf(x), error=rounding.saturating)


@rounding.approximation
def _periodic_error(call: Call, y: Array, x: Estimate) -> Any:
    # Reducing the argument by a multiple of pi costs an absolute error that grows with x.
    return 4 * np.abs(y) + 1 + np.abs(x.value) / 4


def _phase_is_lost(call: Call, y: Array, x: Estimate) -> Any:
    return x.error > 1


pointwise("Sin", meaning=lambda call, x: np.sin(x), error=_periodic_error, doubt=_phase_is_lost)
pointwise("Cos", meaning=lambda call, x: np.cos(x), error=_periodic_error, doubt=_phase_is_lost)


@rounding.approximation
def _tan_error(call: Call, y: Array, x: Estimate) -> Any:
    # The error of the reduced argument, times the slope.
    return 4 * np.abs(y) + (1 + y * y) * np.abs(x.value) / 2


def _near_tan_pole(call: Call, y: Array, x: Estimate) -> Any:
    reduction = call.limits.epsilon * rounding.coefficient_slack(call) * np.abs(x.value)
    return np.abs(np.cos(x.value)) <= 2 * (x.error + reduction)


pointwise("Tan", meaning=lambda call, x: np.tan(x), error=_tan_error, doubt=_near_tan_pole)
pointwise("Tanh", meaning=lambda call, x: np.tanh(x), error=rounding.saturating)
pointwise("Atan", meaning=lambda call, x: np.arctan(x), error=rounding.transcendental)

# Polynomials for logarithms, and formulas such as log(x + sqrt(x * x + 1)) and pi / 2 - asin(x),
# keep an absolute error where the result passes through zero.
_through_zero = rounding.approximation(rounding.relative(4, floor=1))
_UNIT = Domain(-1, 1)

pointwise("Asin", draw=unary(_UNIT), meaning=lambda call, x: np.arcsin(x), error=_through_zero)
pointwise("Acos", draw=unary(_UNIT), meaning=lambda call, x: np.arccos(x), error=_through_zero)
pointwise("Asinh", meaning=lambda call, x: np.arcsinh(x), error=_through_zero)
pointwise(
    "Acosh", draw=unary(Domain(low=1)), meaning=lambda call, x: np.arccosh(x), error=_through_zero
)


def _logarithmic(
    name: str, function: np.ufunc, distance: Callable[[Array], Any], **fields: Any
) -> None:
    """A function that is infinite where `distance`, from the edge of its domain, is zero."""
    pointwise(
        name,
        meaning=lambda call, x: function(x),
        doubt=lambda call, y, x: (np.abs(distance(x.value)) <= 2 * x.error) & (x.error > 0),
        pole=lambda call, y, x: distance(x.value) == 0,
        **fields,
    )


_logarithmic(
    "Log",
    np.log,
    lambda x: x,
    draw=unary(Domain(low=0, nonzero=True)),
    error=_through_zero,
    specials=Specials.ALL,
)
_logarithmic(
    "Log1p",
    np.log1p,
    lambda x: 1 + x,
    draw=unary(Domain(low=-0.95)),
    error=rounding.transcendental,
    specials=Specials.ALL,
)
_logarithmic(
    "Atanh",
    np.arctanh,
    lambda x: 1 - np.abs(x),
    draw=unary(Domain(-0.95, 0.95)),
    error=_through_zero,
)


@rounding.approximation
def _hyperbolic_error(call: Call, y: Array, x: Estimate) -> Any:
    # Half of exp(x) plus or minus exp(-x), which cancels near zero and overflows early.
    size = np.abs(y)
    return rounding.unless_overflowing(call, size * (4 + np.abs(x.value) / 4) + 1, 2 * size)


pointwise(
    "Sinh", draw=unary(Domain(-3, 3)), meaning=lambda call, x: np.sinh(x), error=_hyperbolic_error
)
pointwise(
    "Cosh", draw=unary(Domain(-3, 3)), meaning=lambda call, x: np.cosh(x), error=_hyperbolic_error
)
