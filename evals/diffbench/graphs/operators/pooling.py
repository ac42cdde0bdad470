"""Pooling over sliding windows."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, Specials, declare
from diffbench.graphs.dtypes import LIMITS
from diffbench.graphs.errors import require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.windows import draw_image, draw_windows, geometry, windows


def _draft(b: Builder, outputs: int = 1, **optional: int) -> Draft:
    x = draw_image(b)
    kernel, attrs = draw_windows(b, x.shape)
    return Draft((x,), {"kernel_shape": kernel, **attrs, **b.optional(**optional)}, outputs)


def _shape(call: Call, x: Tensor) -> Shape:
    require(call.get("p", 1) > 0, "p must be positive")
    return (*x.shape[:2], *[axis.output for axis in geometry(call, x.shape, call["kernel_shape"])])


def _taps(call: Call, x: Array, fill: Any, overhang: Any = None) -> Array:
    """Each window's elements along the first axis, over which NumPy reduces fastest."""
    kernel = call["kernel_shape"]
    view = windows(x, geometry(call, x.shape, kernel), fill, overhang)
    kernel_first = view.transpose(*range(x.ndim, view.ndim), *range(x.ndim))
    return kernel_first.reshape(prod(kernel), *view.shape[: x.ndim])


def _counts(call: Call, shape: Shape, padding: bool = False) -> Any:
    """How many elements each window has."""
    return _taps(call, np.ones((1, 1, *shape[2:]), bool), padding, overhang=False).sum(0)


def _reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    return _taps(call, masks[0], False).any(0)


_pool = partial(declare, shape=_shape, reach=_reach, since=7)


def _lowest(x: Array) -> float:
    return -np.inf if x.dtype.kind == "f" else LIMITS[x.dtype].lowest


def _max_pool(call: Call, x: Array) -> list[Array]:
    taps = _taps(call, x, _lowest(x))
    if call.outputs == 1:
        return [taps.max(0)]
    plane = prod(x.shape[2:])
    within = np.arange(plane).reshape(x.shape[2:], order="F" if call["storage_order"] else "C")
    planes = np.arange(prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * within.ndim)
    positions = _taps(call, planes * plane + within, -1)
    return [taps.max(0), np.take_along_axis(positions, taps.argmax(0)[None], 0)[0]]


def _max_pool_doubt(call: Call, y: list[Array], x: Estimate) -> list[Any]:
    empty = _counts(call, x.value.shape) == 0
    # Runtimes start from the lowest finite number, which the text neither asks for nor forbids.
    doubts = [empty | (y[0] == -np.inf)]
    if call.outputs > 1:
        low, high = (x.value, x.value) if x.exact else (x.value - x.error, x.value + x.error)
        best = _taps(call, low, _lowest(low)).max(0)
        tied = (_taps(call, high, _lowest(high)) >= best).sum(0) > 1
        doubts.append(doubts[0] | tied | (y[0] == call.limits.lowest))
    return doubts


_pool(
    "MaxPool",
    draw=lambda b: _draft(b, 1 + b.chance(0.2), storage_order=b.integer(0, 1)),
    meaning=_max_pool,
    doubt=_max_pool_doubt,
    specials=Specials.INFINITIES,
    monotone=True,
)


def _divisors(call: Call, shape: Shape) -> Any:
    return _counts(call, shape, padding=bool(call["count_include_pad"]))


def _average_pool_error(call: Call, y: Array, x: Estimate) -> Any:
    error = rounding.summation(call, _taps(call, np.abs(x.value), 0).sum(0), _terms(call))
    return error / _divisors(call, x.value.shape) + np.abs(y)


def _divisor_is_open(call: Call, y: Array, x: Estimate) -> Any:
    """The text does not say whether what `ceil_mode` adds beyond the pads counts as padding.

    ONNX's conformance cases count it, and ONNX Runtime does not.
    """
    if not (call["count_include_pad"] and call.get("ceil_mode")):
        return np.False_
    return _divisors(call, x.value.shape) < _terms(call)


def _terms(call: Call) -> int:
    return int(prod(call["kernel_shape"]))


_pool(
    "AveragePool",
    draw=lambda b: _draft(b, count_include_pad=b.integer(0, 1)),
    meaning=lambda call, x: _taps(call, x, 0).sum(0) / _divisors(call, x.shape),
    error=_average_pool_error,
    doubt=_divisor_is_open,
    specials=Specials.INFINITIES,
)


def _lp_pool(call: Call, x: Array) -> Any:
    return _taps(call, np.abs(x) ** call["p"], 0).sum(0) ** (1 / call["p"])


def _lp_pool_error(call: Call, y: Array, x: Estimate) -> Array:
    return rounding.norm(call, y, call["p"], _taps(call, x.value != 0, False).sum(0))


_pool("LpPool", draw=lambda b: _draft(b, p=b.integer(1, 4)), meaning=_lp_pool, error=_lp_pool_error)
