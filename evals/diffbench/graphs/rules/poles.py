"""Division by something that is, or may be, zero."""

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
