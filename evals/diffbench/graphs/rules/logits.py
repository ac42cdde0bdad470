"""Softmax over rows of logits, for the operators that are one or contain one."""

from math import prod
from typing import Any

import numpy as np

from diffbench.graphs.declaration import Call
from diffbench.graphs.ir import Array
from diffbench.graphs.rules import rounding

# exp(-40) is below float64's epsilon, so a logit this far behind the largest has no say.
_NEGLIGIBLE = 40


def row_max(x: Array, axes: tuple[int, ...]) -> Any:
    return x.max(axes, keepdims=True, initial=-np.inf)


def softmax(x: Array, axes: tuple[int, ...]) -> Any:
    # SciPy's is slow to load, and fails on an empty row.
    weights = np.exp(x - row_max(x, axes))
    return weights / weights.sum(axes, keepdims=True)


def log_softmax(x: Array, axes: tuple[int, ...]) -> Any:
    shifted = x - row_max(x, axes)
    return shifted - np.log(np.exp(shifted).sum(axes, keepdims=True))


def log_softmax_error(call: Call, y: Array, x: Array, axes: tuple[int, ...]) -> Array:
    terms = prod(x.shape[axis] for axis in axes)
    # Computed as x - (max + log(sum)), it has the rounding of the largest logit.
    error = 4 + rounding.growth(terms) + 2 * np.abs(y) + np.abs(row_max(x, axes))
    # The text defines it as Log(Softmax(x)), which gives -inf once the softmax underflows.
    return np.where(y < np.log(call.limits.tiny), np.nan, error)


def loose_rows(x: Array, error: Array, axes: tuple[int, ...]) -> Any:
    """Rows in which a logit that matters is so uncertain that exp is far from linear."""
    loose = error > 1
    if not loose.any():
        return np.False_
    matters = x + error > row_max(x - error, axes) - _NEGLIGIBLE
    contested = matters.sum(axes, keepdims=True) > 1
    return contested & (loose & matters).any(axes, keepdims=True)
