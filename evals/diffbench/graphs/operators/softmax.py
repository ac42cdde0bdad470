"""Softmax, its logarithm and its limit."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, Specials, declare
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.logits import (
    log_softmax,
    log_softmax_error,
    loose_rows,
    row_max,
    softmax,
)
from diffbench.graphs.rules.shapes import checked_axis

# Before this opset, the input is flattened to a matrix at `axis`, which defaults to 1.
_SINGLE_AXIS = 13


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


def _terms(call: Call, x: Array) -> int:
    return prod(x.shape[axis] for axis in _axes(call, x.ndim))


def _row_max(call: Call, x: Array) -> Any:
    return row_max(x, _axes(call, x.ndim))


def _reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    return masks[0].any(_axes(call, masks[0].ndim), keepdims=True)


def _softmax(call: Call, x: Array) -> Any:
    return softmax(x, _axes(call, x.ndim))


def _error(call: Call, y: Array, x: Estimate) -> Any:
    # The rounding of x - max is an absolute error in the exponent.
    behind = np.where(y > 0, _row_max(call, x.value) - x.value, 0)
    return y * (4 + rounding.growth(_terms(call, y)) + behind) + rounding.underflow(call)


def _doubt(call: Call, y: Array, x: Estimate) -> Any:
    return loose_rows(x.value, x.error, _axes(call, y.ndim))


_rowwise = partial(
    declare, draw=_draw, shape=_shape, reach=_reach, specials=Specials.INFINITIES, since=1
)
_rowwise("Softmax", meaning=_softmax, error=_error, doubt=_doubt)


def _log_softmax(call: Call, x: Array) -> Any:
    return log_softmax(x, _axes(call, x.ndim))


_rowwise(
    "LogSoftmax",
    meaning=_log_softmax,
    error=lambda call, y, x: log_softmax_error(call, y, x.value, _axes(call, y.ndim)),
    doubt=_doubt,
)


def _hardmax(call: Call, x: Array) -> Array:
    axes = _axes(call, x.ndim)
    rows = (x == _row_max(call, x)).reshape(
        prod(x.shape[: axes[0]]), _terms(call, x), prod(x.shape[axes[-1] + 1 :])
    )
    return np.asarray(rows & (rows.cumsum(1) == 1), np.float64).reshape(x.shape)


def _hardmax_doubt(call: Call, y: Array, x: Estimate) -> Any:
    """The contenders for a row's maximum, unless they tie exactly: then the first wins."""
    if x.exact:
        return np.False_
    axes = _axes(call, y.ndim)
    contends = x.value + x.error >= _row_max(call, x.value - x.error)
    inexact = (contends & (x.error > 0)).any(axes, keepdims=True)
    return contends & inexact & (contends.sum(axes, keepdims=True) > 1)


_rowwise("Hardmax", meaning=_hardmax, doubt=_hardmax_doubt)
