"""Running sums and products along one axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, Specials, declare
from diffbench.graphs.errors import require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.draws import axis_attribute
from diffbench.graphs.rules.folds import product_error
from diffbench.graphs.rules.shapes import along, checked_axis


class _Running:
    """The prefixes, or suffixes, that one node folds."""

    def __init__(self, call: Call, shape: Shape, axis: Array | None = None) -> None:
        self.axis = checked_axis(call["axis"] if axis is None else axis.item(), len(shape))
        self.exclusive, self.reverse = call.get("exclusive"), call.get("reverse")
        counts = np.arange(shape[self.axis]) + (not self.exclusive)
        self.terms = along(counts[::-1] if self.reverse else counts, self.axis, len(shape))

    def __call__(self, ufunc: np.ufunc, x: Array) -> Any:
        step = -1 if self.reverse else 1
        y = ufunc.accumulate(np.moveaxis(x, self.axis, 0)[::step], 0, x.dtype)
        if self.exclusive:
            y = np.roll(y, 1, 0)
            y[:1] = ufunc.identity
        return np.moveaxis(y[::step], 0, self.axis)


def _draw(b: Builder) -> Draft:
    x = b.operand(min_rank=1)
    attrs = b.optional(exclusive=b.integer(0, 1), reverse=b.integer(0, 1))
    if b.has("axis"):
        return Draft((x,), axis_attribute(b, b.integer(0, x.rank - 1), x.rank))
    return Draft((x, b.constant(b.axis(x.rank), b.dtype(1))), attrs)


def _shape(call: Call, x: Tensor, axis: Tensor | None = None) -> Shape:
    require(axis is None or axis.shape in ((), (1,)), "the axis must be a scalar")
    return x.shape


def _reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    running = _Running(call, masks[0].shape, *values[1:])
    return running(np.logical_or, masks[0]) | any(mask.any() for mask in masks[1:])


def _cumulative(name: str, ufunc: np.ufunc, **fields: Any) -> None:
    declare(
        name,
        draw=_draw,
        shape=_shape,
        meaning=lambda call, x, *axis: _Running(call, x.shape, *axis)(ufunc, x),
        reach=_reach,
        **fields,
    )


def _sum_error(call: Call, y: Array, x: Estimate, axis: Estimate) -> Array:
    running, size = _Running(call, y.shape, axis.value), np.abs(x.value)
    magnitude = running(np.add, size)
    if running.exclusive and call.limits.epsilon:
        # It is commonly computed as the inclusive sum, less the element itself.
        magnitude = magnitude + np.where(np.isfinite(size), size, 0)
    return rounding.summation(call, magnitude, running.terms)


_cumulative("CumSum", np.add, error=_sum_error, specials=Specials.INFINITIES, wraps=True)
_cumulative(
    "CumProd",
    np.multiply,
    error=lambda call, y, x, axis: product_error(
        call, _Running(call, y.shape, axis.value), y, x.value
    ),
    wraps=True,
)


def _log_sum_exp_error(call: Call, y: Array, x: Estimate) -> Any:
    # Each step may round a running result as large as this one.
    return (2 + rounding.growth(_Running(call, y.shape).terms)) * (2 + np.abs(y))


_cumulative(
    "LogCumSumExp", np.logaddexp, error=_log_sum_exp_error, specials=Specials.ALL, monotone=True
)
