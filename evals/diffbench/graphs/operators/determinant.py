"""Det."""

from math import prod
from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, declare
from diffbench.graphs.errors import require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules.precision import coarsest, in_epsilons

# The determinant of a larger random matrix soon overflows.
_LARGEST_DRAWN = 12
# Up to this order, a tool may expand by cofactors instead of eliminating.
_EXPANDED = 5


def _draw(b: Builder) -> Draft:
    def new() -> Shape:
        shape = b.shape(min_rank=2)
        order = min(*shape[-2:], _LARGEST_DRAWN) or 1
        return (*shape[:-2], order, order) if prod(shape[-2:]) else (order, order)

    return Draft((b.operand(min_rank=2, where=lambda s: s[-1] == s[-2] > 0, new=new),))


def _shape(call: Call, x: Tensor) -> Shape:
    require(x.rank > 1 and x.shape[-1] == x.shape[-2], "the matrices are not square")
    return x.shape[:-2]


def _finite(x: Array) -> Array:
    """LAPACK may fail on the other values, whose results are undecided anyway."""
    return np.where(np.isfinite(x), x, 0)


def _error(call: Call, y: Array, x: Estimate) -> Any:
    matrices, order = _finite(x.value), x.value.shape[-1]
    unit, floor, ceiling = coarsest(x.dtype)
    singular = np.linalg.svdvals(matrices)
    # Elimination gives the determinant of a matrix this far away.
    moved = order * unit * singular[..., :1] + floor
    widened = singular + moved
    error = widened.prod(-1) * (moved / widened).sum(-1)
    rows = np.abs(matrices).sum(-1)
    if order <= _EXPANDED:
        error = error + unit * rows.prod(-1)
    peak = np.maximum(rows if order <= _EXPANDED else singular, 1).prod(-1)
    # NumPy, for one, sums the logarithms of the pivots.
    error = error + unit * np.abs(y) * np.abs(np.log(widened)).sum(-1) + floor * peak
    return in_epsilons(x.dtype, error, peak > ceiling)


declare(
    "Det",
    draw=_draw,
    shape=_shape,
    meaning=lambda call, x: np.linalg.det(_finite(x)),
    error=_error,
    reach=lambda call, masks, values: masks[0].any((-2, -1)),
)
