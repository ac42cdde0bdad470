"""The gradient descent that particle and saddle specify, with a complex step for the gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np

from diffbench.evals.autodiff.complex_step import jacobian
from diffbench.evals.autodiff.validation import Array, Field, largest, near

_SMALL = 1e-5


def descend(function: Callable[[Array], Any], x: Array) -> Array:
    rate, streak = _SMALL, 0
    value, gradient = function(x), jacobian(function, x)
    while min(1, rate) * np.linalg.norm(gradient) > _SMALL:
        proposal = x - rate * gradient
        if (lower := function(proposal)) < value:
            x, value, gradient = proposal, lower, jacobian(function, proposal)
            streak += 1
            if streak == 10:
                rate, streak = rate * 2, 0
        else:
            rate, streak = rate / 2, 0
    return x


def in_all_modes(answer: Array) -> list[Field]:
    """What rr, ff, fr and rf must return.

    A quick descent moves by only 1.5e-4 of its start, which at the full scale would pass for it.
    """
    return [near(answer, scale=0.6 * largest(answer))] * 4
