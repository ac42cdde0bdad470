"""Mathematical functions of one element."""

from typing import Any

import numpy as np

from diffbench.graphs.declaration import Call, Specials
from diffbench.graphs.domains import NON_NEGATIVE, NONZERO, Domain
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.draws import unary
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


def _erf(call: Call, x: Array) -> Any:
    # Imported late: SciPy takes longer to load than the rest of this package.
    from scipy.special import erf

    return erf(x.astype(np.float64, copy=False))


pointwise("Erf", meaning=_erf, error=rounding.saturating)


def _periodic_error(call: Call, y: Array, x: Estimate) -> Any:
    # Reducing the argument by a multiple of pi costs an absolute error that grows with x.
    return 4 * np.abs(y) + 1 + np.abs(x.value) / 4


def _phase_is_lost(call: Call, y: Array, x: Estimate) -> Any:
    return x.error > 1


pointwise("Sin", meaning=lambda call, x: np.sin(x), error=_periodic_error, doubt=_phase_is_lost)
pointwise("Cos", meaning=lambda call, x: np.cos(x), error=_periodic_error, doubt=_phase_is_lost)
