"""Reductions over a set of axes, which is an attribute in older opsets and an input in newer."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, Specials, declare
from diffbench.graphs.domains import ANY, NON_NEGATIVE, Domain
from diffbench.graphs.dtypes import FLOAT32, FLOATS, LIMITS
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.draws import bounded_operand, listed, some_axes, spelled
from diffbench.graphs.rules.folds import product_error, sum_error
from diffbench.graphs.rules.shapes import checked_axes, known_list


class Over:
    """The axes that one node reduces. `over(np.add, x)` folds `x` over them."""

    def __init__(self, call: Call, shape: Shape, axes: Array | None) -> None:
        chosen = call.get("axes", ()) if axes is None else axes.tolist()
        everything = not chosen and not call.get("noop_with_empty_axes")
        self.axes = tuple(range(len(shape))) if everything else checked_axes(chosen, len(shape))
        self.keep = bool(call["keepdims"])
        self.shape = shape

    @property
    def terms(self) -> int:
        return prod(self.shape[axis] for axis in self.axes)

    def __call__(self, fold: np.ufunc, x: Array, **options: Any) -> Any:
        return fold.reduce(x, self.axes, x.dtype, keepdims=self.keep, **options)


def _real_operand(b: Builder, domain: Domain = ANY) -> Tensor:
    """Logarithms of integers were allowed until opset 28, but never given a meaning."""
    reals = [dtype for dtype in b.dtypes() if dtype in FLOATS]
    dtype = None if len(reals) == len(b.dtypes()) else b.choice(reals or [FLOAT32])
    return bounded_operand(b, domain=domain, dtype=dtype)


def _draw(b: Builder, x: Tensor) -> Draft:
    rank = x.rank
    attrs = b.optional(keepdims=b.integer(0, 1))
    if not rank or b.chance(0.15):
        attrs |= b.optional(noop_with_empty_axes=b.integer(0, 1))
        empty_list = not b.has("axes") and b.chance(0.3)
        return Draft((x, b.constant([]) if empty_list else None), attrs)
    if b.chance(0.1):  # It must be ignored when there are axes.
        attrs |= b.optional(noop_with_empty_axes=1)
    return listed(b, x, "axes", spelled(b, some_axes(b, rank), rank), **attrs)


def _shape(call: Call, x: Tensor, axes: Tensor | None = None) -> Shape:
    over = Over(call, x.shape, known_list(axes) if axes else None)
    if over.keep:
        return tuple([1 if axis in over.axes else n for axis, n in enumerate(x.shape)])
    return tuple([n for axis, n in enumerate(x.shape) if axis not in over.axes])


def _reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    return Over(call, masks[0].shape, (*values, None)[1])(np.logical_or, masks[0])


def _reduction(
    name: str,
    meaning: Callable[[Over, Array], Any],
    *,
    operand: Callable[[Builder], Tensor] = bounded_operand,
    specials: Specials = Specials.INFINITIES,
    **fields: Any,
) -> None:
    """`error`, `doubt` and `pole` take (call, over, result, the input's value)."""

    def adapted(rule: Callable[[Call, Over, Array, Array], Any]) -> Callable[..., Any]:
        def apply(call: Call, y: Array, x: Estimate, axes: Estimate | None = None) -> Any:
            return rule(call, Over(call, x.value.shape, axes.value if axes else None), y, x.value)

        return apply

    for field in fields.keys() & {"error", "doubt", "pole"}:
        fields[field] = adapted(fields[field])
    declare(
        name,
        draw=lambda b: _draw(b, operand(b)),
        shape=_shape,
        meaning=lambda call, x, axes=None: meaning(Over(call, x.shape, axes), x),
        reach=_reach,
        specials=specials,
        since=1,
        **fields,
    )


def _max(over: Over, x: Array) -> Any:
    return over(np.maximum, x, initial=-np.inf if x.dtype in FLOATS else LIMITS[x.dtype].lowest)


def _min(over: Over, x: Array) -> Any:
    return over(np.minimum, x, initial=np.inf if x.dtype in FLOATS else LIMITS[x.dtype].largest)


_reduction("ReduceMax", _max, monotone=True)
_reduction("ReduceMin", _min, monotone=True)


_reduction("ReduceSum", lambda over, x: over(np.add, x), error=sum_error, wraps=True)
_reduction("ReduceL1", lambda over, x: over(np.add, np.abs(x)), error=sum_error, wraps=True)
_reduction(
    "ReduceSumSquare",
    lambda over, x: over(np.add, x * x),
    error=lambda call, over, y, x: sum_error(call, over, y, x * x),
    wraps=True,
)


def _beyond_float64(call: Call, total: Any) -> Any:
    """Where an integer total is too large for float64 to show that a result is fractional."""
    return call.dtype not in FLOATS and np.abs(total) >= 2.0**52


# The text does not say how a fractional mean or norm of integers is rounded. These meanings
# return floats, so only whole results are decided.
_reduction(
    "ReduceMean",
    lambda over, x: over(np.add, x) / np.float64(over.terms),
    error=lambda call, over, y, x: sum_error(call, over, y, x) / over.terms + np.abs(y),
    doubt=lambda call, over, y, x: _beyond_float64(call, y * over.terms),
    operand=lambda b: bounded_operand(b, nonempty=True),
    wraps=True,
)
_reduction(
    "ReduceL2",
    lambda over, x: np.sqrt(over(np.add, x * x).astype(np.float64)),
    error=lambda call, over, y, x: rounding.norm(call, y, 2, over(np.add, (x != 0) * 1)),
    doubt=lambda call, over, y, x: _beyond_float64(call, y * y),
    wraps=True,
)


_reduction(
    "ReduceProd",
    lambda over, x: over(np.multiply, x),
    error=product_error,
    specials=Specials.NONE,
    wraps=True,
)


def _log_sum_error(call: Call, over: Over, y: Array, x: Array) -> Array:
    # A sum that is zero within its rounding has a logarithm that can be anything.
    relative = sum_error(call, over, y, x) / np.exp(y)
    return np.where(relative * call.limits.epsilon > 0.05, np.nan, 1 + relative + 4 * np.abs(y))


def _log_sum_doubt(call: Call, over: Over, y: Array, x: Array) -> Any:
    cancelled = ~np.isfinite(y) & over(np.logical_or, x < 0)
    return cancelled | (call.dtype not in FLOATS)


_reduction(
    "ReduceLogSum",
    lambda over, x: np.log(over(np.add, x.astype(np.float64, copy=False))),
    error=_log_sum_error,
    doubt=_log_sum_doubt,
    pole=lambda call, over, y, x: over(np.logical_and, x == 0),
    operand=lambda b: _real_operand(b, NON_NEGATIVE),
    monotone=True,
)


def _log_sum_exp(over: Over, x: Array) -> Any:
    x = x.astype(np.float64, copy=False)
    peak = x.max(over.axes, keepdims=True, initial=-np.inf)
    total = over(np.add, np.exp(x - peak))
    return np.log(total) + peak.reshape(total.shape)


def _log_sum_exp_error(call: Call, over: Over, y: Array, x: Array) -> Array:
    # ONNX defines it as Log(ReduceSum(Exp(x))), so the exponentials may overflow or vanish.
    total = np.exp(y)
    flushed = over.terms * rounding.underflow(call) / total
    error = 4 + rounding.growth(over.terms) + 4 * np.abs(y) + flushed
    vanishes = flushed * call.limits.epsilon > 0.1
    return rounding.unless_overflowing(call, np.where(vanishes, np.nan, error), total)


_reduction(
    "ReduceLogSumExp",
    _log_sum_exp,
    operand=_real_operand,
    error=_log_sum_exp_error,
    # For integers, even log(exp(5)) may be truncated to 4.
    doubt=lambda call, over, y, x: np.bool_(call.dtype not in FLOATS),
    pole=lambda call, over, y, x: np.bool_(over.terms == 0),
    monotone=True,
)
