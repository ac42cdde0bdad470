"""Points where a result jumps: a divisor that is, or may be, zero, and operands that may tie."""

from typing import Any

import numpy as np

from diffbench.graphs.estimate import Estimate


def at_signed_zero(divisor: Estimate) -> Any:
    """Where the divisor is a zero of certain sign, so that the quotient is a certain infinity."""
    return (divisor.value == 0) & (divisor.error == 0) & divisor.given


def near_zero(divisor: Estimate) -> Any:
    """Where the quotient is anyone's guess.

    Within twice the divisor's error, the quotient is too far from linear for samples to bound.
    """
    return (np.abs(divisor.value) <= 2 * divisor.error) & ~at_signed_zero(divisor)


def may_tie(a: Estimate, b: Estimate) -> Any:
    """Where rounding can decide which of the two is larger, or whether they are equal."""
    if a.exact and b.exact:
        return None
    slack = a.error + b.error
    return (np.abs(a.value - b.value) <= slack) & (slack > 0)
