"""Division by a norm: of a whole axis (LpNormalization), or of nearby channels (LRN)."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, declare
from diffbench.graphs.errors import require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.batches import draw_batch
from diffbench.graphs.rules.reach import along_axis
from diffbench.graphs.rules.shapes import checked_axis


def _draw_lp(b: Builder) -> Draft:
    x = b.operand(min_rank=1)
    return Draft((x,), b.optional(axis=b.axis(x.rank), p=b.integer(1, 2)))


def _lp_shape(call: Call, x: Tensor) -> Shape:
    checked_axis(call["axis"], x.rank)
    require(call["p"] in (1, 2), "p must be 1 or 2")
    return x.shape


def _norm(call: Call, x: Array) -> Any:
    return (np.abs(x) ** call["p"]).sum(call["axis"], keepdims=True) ** (1 / call["p"])


def _lp(call: Call, x: Array) -> Array:
    norm = _norm(call, x)
    return np.where(norm == 0, 0, x / norm)


def _lp_error(call: Call, y: Array, x: Estimate) -> Array:
    norm = _norm(call, x.value)
    relative = rounding.norm(call, norm, call["p"], y.shape[call["axis"]]) / norm
    moved = _norm(call, np.broadcast_to(x.error, y.shape))
    steady = (relative * call.limits.epsilon < 1 / 4) & (norm > 2 * moved)
    zeros = ~x.value.any(call["axis"], keepdims=True) & (moved == 0)
    return np.where(zeros, 0, np.where(steady, np.abs(y) * (relative + 2), np.nan))


declare(
    "LpNormalization",
    draw=_draw_lp,
    shape=_lp_shape,
    meaning=_lp,
    error=_lp_error,
    reach=along_axis,
    since=1,
)


def _draw_lrn(b: Builder) -> Draft:
    # Many runtimes take only images and odd sizes.
    x = draw_batch(b, 4, 4) if b.chance(0.85) else draw_batch(b, 3, 5)
    size = b.integer(1, 6) if b.chance(0.15) else b.choice((1, 3, 5, 7))
    attrs = b.optional(alpha=b.real(0.25, 2), beta=b.real(0.25, 1.5), bias=b.real(0.5, 2))
    return Draft((x,), {"size": size, **attrs})


def _lrn_shape(call: Call, x: Tensor) -> Shape:
    require(x.rank > 1 and call["size"] > 0, "it needs a channel axis and a positive size")
    return x.shape


def _neighbours(call: Call, x: Array) -> Any:
    """The sum over each element's region."""
    size, channels = call["size"], x.shape[1]
    padded = np.zeros((len(x), channels + size, *x.shape[2:]))
    padded[:, (size - 1) // 2 :][:, :channels] = x
    return sliding_window_view(padded, size, 1)[:, :channels].sum(-1)


def _base(call: Call, x: Array) -> Any:
    return call["bias"] + call["alpha"] / call["size"] * _neighbours(call, x * x)


def _lrn_error(call: Call, y: Array, x: Estimate) -> Array:
    base, squares = _base(call, x.value), x.value**2
    # A sliding sum keeps the rounding of the channels that have left the region.
    total = squares.sum(1, keepdims=True)
    summed = rounding.summation(call, total, y.shape[1] + call["size"])
    slack = rounding.coefficient_slack(call)
    scaled = abs(call["alpha"]) / call["size"] * (summed + slack * total) + abs(call["bias"])
    relative = 4 + abs(call["beta"]) * (scaled / np.abs(base) + np.abs(np.log(np.abs(base))))
    error = np.where(relative * call.limits.epsilon < 1 / 4, np.abs(y) * relative, np.nan)
    peak = np.maximum(base, np.maximum(base ** call["beta"], base ** -call["beta"]))
    return rounding.unless_overflowing(call, error, peak)


declare(
    "LRN",
    draw=_draw_lrn,
    shape=_lrn_shape,
    meaning=lambda call, x: x / _base(call, x) ** call["beta"],
    error=_lrn_error,
    reach=lambda call, masks, values: masks[0].any(1, keepdims=True),
    since=1,
)
