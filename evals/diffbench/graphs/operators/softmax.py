"""Softmax."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, Specials, declare
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.shapes import checked_axis

# Before this opset, the input is flattened to a matrix at `axis`, which defaults to 1.
_SINGLE_AXIS = 13
# exp(-40) is below float64's epsilon, so a logit this far behind the largest has no say.
_NEGLIGIBLE = 40


def _axes(call: Call, rank: int) -> tuple[int, ...]:
    axis = checked_axis(call["axis"], rank)
    return (axis,) if call.opset >= _SINGLE_AXIS else tuple(range(axis, rank))


def _draw(b: Builder) -> Draft:
    x = b.operand(min_rank=1)
    attrs = {"axis": b.axis(x.rank)}
    has_default = b.opset >= _SINGLE_AXIS or x.rank > 1
    return Draft((x,), b.optional(**attrs) if has_default else attrs)


def _shape(call: Call, x: Tensor) -> Shape:
    checked_axis(call["axis"], x.rank)
    return x.shape


def _row_max(call: Call, x: Array) -> Any:
    return x.max(_axes(call, x.ndim), keepdims=True, initial=-np.inf)


def _reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    return masks[0].any(_axes(call, masks[0].ndim), keepdims=True)


def _softmax(call: Call, x: Array) -> Any:
    weights = np.exp(x - _row_max(call, x))
    return weights / weights.sum(_axes(call, x.ndim), keepdims=True)


def _error(call: Call, y: Array, x: Estimate) -> Any:
    terms = prod(y.shape[axis] for axis in _axes(call, y.ndim))
    # The rounding of x - max is an absolute error in the exponent.
    behind = np.where(y > 0, _row_max(call, x.value) - x.value, 0)
    return y * (4 + rounding.growth(terms) + behind) + rounding.underflow(call)


def _doubt(call: Call, y: Array, x: Estimate) -> Any:
    """Rows in which a logit that matters is so uncertain that exp is far from linear."""
    loose = x.error > 1
    if not loose.any():
        return np.False_
    matters = x.value + x.error > _row_max(call, x.value - x.error) - _NEGLIGIBLE
    axes = _axes(call, y.ndim)
    contested = matters.sum(axes, keepdims=True) > 1
    return contested & (loose & matters).any(axes, keepdims=True)


declare(
    "Softmax",
    draw=_draw,
    shape=_shape,
    meaning=_softmax,
    error=_error,
    doubt=_doubt,
    reach=_reach,
    specials=Specials.INFINITIES,
    since=1,
)
