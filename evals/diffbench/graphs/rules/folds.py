"""The rounding of sums and products, however their terms are grouped into results."""

from typing import Any, Protocol

import numpy as np

from diffbench.graphs.declaration import Call
from diffbench.graphs.ir import Array
from diffbench.graphs.rules import rounding


class Fold(Protocol):
    """`fold(np.add, x)` adds up the elements of `x` that belong to each result."""

    @property
    def terms(self) -> Any:
        """How many elements belong to each result."""

    def __call__(self, ufunc: np.ufunc, x: Array, /) -> Any: ...


def sum_error(call: Call, fold: Fold, y: Array, x: Array) -> Array:
    return rounding.summation(call, fold(np.add, np.abs(x)), fold.terms)


def product_error(call: Call, fold: Fold, y: Array, x: Array) -> Array:
    # In the worst order, all the large factors come first, or all the small ones.
    size = np.abs(x)
    highest = fold(np.multiply, np.maximum(size, 1))
    lowest = fold(np.multiply, np.minimum(size, 1))
    underflows = (lowest < call.limits.tiny) & fold(np.logical_and, size > 0)
    flushed = np.where(underflows, highest * rounding.underflow(call), 0)
    error = (1 + rounding.growth(fold.terms)) * np.abs(y) + flushed
    return rounding.unless_overflowing(call, error, highest)
