"""Activation functions of one element."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import DECLARED, Call, Draft, Specials, declare
from diffbench.graphs.domains import Domain
from diffbench.graphs.dtypes import BOOL, FLOAT32, FLOATS, LIMITS, widen
from diffbench.graphs.errors import require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.draws import broadcasting_to, unary
from diffbench.graphs.rules.functions import erf, sigmoid
from diffbench.graphs.rules.kinds import pointwise
from diffbench.graphs.rules.reach import everywhere
from diffbench.graphs.rules.shapes import require_broadcasts_to

pointwise("Relu", meaning=lambda call, x: np.maximum(x, 0))
pointwise("Sigmoid", meaning=lambda call, x: sigmoid(x), error=rounding.saturating)
pointwise(
    "Softsign",
    meaning=lambda call, x: x / (1 + np.abs(x)),
    # Times the reciprocal of a huge 1 + |x|, which may be a denormal.
    error=lambda call, y, x: 3 * np.abs(y) + np.abs(x.value) * rounding.underflow(call),
)
pointwise(
    "LeakyRelu",
    draw=unary(alpha=(-0.5, 2)),
    meaning=lambda call, x: np.where(x < 0, call["alpha"] * x, x),
    error=lambda call, y, x: 2 * np.abs(y) * rounding.coefficient_slack(call),
)


def _hard_sigmoid_error(call: Call, y: Array, x: Estimate) -> Any:
    # Where the line is between 0 and 1, its two terms are at most |beta| and 1 + |beta|.
    return (2 * y + 1 + 2 * abs(call["beta"])) * rounding.coefficient_slack(call)


pointwise(
    "HardSigmoid",
    draw=unary(alpha=(-0.5, 2), beta=(-0.5, 1)),
    meaning=lambda call, x: np.clip(call["alpha"] * x + call["beta"], 0, 1),
    error=_hard_sigmoid_error,
)


def _selu_error(call: Call, y: Array, x: Estimate) -> Any:
    # The specification writes alpha * exp(x) - alpha, which cancels near zero.
    cancellation = 2 * abs(call["gamma"] * call["alpha"]) * (x.value <= x.error)
    return (4 * np.abs(y) + cancellation) * rounding.coefficient_slack(call)


pointwise(
    "Selu",
    draw=unary(alpha=(0.25, 3), gamma=(0.25, 3)),
    meaning=lambda call, x: call["gamma"] * np.where(x > 0, x, call["alpha"] * np.expm1(x)),
    error=_selu_error,
)


def _draw_prelu(b: Builder) -> Draft:
    x = b.operand()
    return Draft((x, broadcasting_to(b, x.dtype, x.shape)))


def _prelu_shape(call: Call, x: Tensor, slope: Tensor) -> Shape:
    require_broadcasts_to(slope.shape, x.shape)
    return x.shape


pointwise(
    "PRelu",
    draw=_draw_prelu,
    shape=_prelu_shape,
    meaning=lambda call, x, slope: np.where(x < 0, slope * x, x),
    error=rounding.arithmetic,
    # max(x, 0) + slope * min(x, 0) is a fair lowering, and makes NaN of an infinite slope.
    doubt=lambda call, y, x, slope: np.isinf(slope.value),
    wraps=True,
)


@rounding.approximation
def _elu_error(call: Call, y: Array, x: Estimate) -> Any:
    return 4 * np.abs(y) + 2 * abs(call["alpha"]) * (x.value <= x.error)


pointwise(
    "Elu",
    draw=unary(alpha=(-0.5, 3)),
    meaning=lambda call, x: np.where(x < 0, call["alpha"] * np.expm1(x), x),
    error=_elu_error,
)


def _celu(call: Call, x: Array) -> Any:
    return np.maximum(x, 0) + np.minimum(0, call["alpha"] * np.expm1(x / call["alpha"]))


pointwise("Celu", draw=unary(alpha=(0.25, 3)), meaning=_celu, error=_elu_error)
pointwise(
    "Softplus",
    meaning=lambda call, x: np.logaddexp(x, 0),
    # The specification writes log(exp(x) + 1), which overflows long before the result does.
    # The error of an exponential and a logarithm in a row is twice a Sigmoid's.
    error=lambda call, y, x: rounding.unless_overflowing(
        call, 2 * rounding.saturating(call, y), np.exp(x.value)
    ),
)


@rounding.approximation
def _gated_error(call: Call, y: Array, x: Estimate) -> Any:
    """For x times a gate between 0 and 1, whose error is absolute."""
    return 4 * np.abs(y) + 2 * np.abs(x.value)


def _gelu_shape(call: Call, x: Tensor) -> Shape:
    require(call["approximate"] in ("none", "tanh"), "approximate must be none or tanh")
    return x.shape


def _gelu(call: Call, x: Array) -> Any:
    if call["approximate"] == "tanh":
        return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + erf(x * 0.5**0.5))


def _swish(call: Call, x: Array) -> Any:
    return x * sigmoid(call["alpha"] * x)


def _draw_gelu(b: Builder) -> Draft:
    return Draft((b.operand(),), b.optional(approximate=b.choice(("none", "tanh"))))


_draw_swish = unary(alpha=(0.25, 2))

pointwise("Gelu", draw=_draw_gelu, shape=_gelu_shape, meaning=_gelu, error=_gated_error)
pointwise("Swish", draw=_draw_swish, meaning=_swish, error=_gated_error)
pointwise("Mish", meaning=lambda call, x: x * np.tanh(np.logaddexp(x, 0)), error=_gated_error)
pointwise("HardSwish", meaning=lambda call, x: x * np.clip(x / 6 + 0.5, 0, 1), error=_gated_error)


def _gated_linear_unit(name: str, gate: str) -> None:
    """The activation `gate` of one input, times another of the same shape."""
    activation = DECLARED[gate]

    def draw(b: Builder) -> Draft:
        (x,), attrs, _ = activation.draw(b)
        assert x is not None
        return Draft((x, b.shaped(x.dtype, x.shape)), attrs)

    def shape(call: Call, x: Tensor, linear: Tensor) -> Any:
        require(x.shape == linear.shape, "the inputs must have the same shape")
        return activation.shape(call, x)

    def error(call: Call, y: Array, x: Estimate, linear: Estimate) -> Any:
        opened = activation.meaning(call, x.value)
        gate_error = _gated_error(call, opened, x) + rounding.underflow(call)
        return gate_error * np.abs(linear.value) + np.abs(y)

    pointwise(
        name,
        draw=draw,
        shape=shape,
        meaning=lambda call, x, linear: activation.meaning(call, x) * linear,
        error=error,
        specials=Specials.NONE,
    )


_gated_linear_unit("GeGLU", "Gelu")
_gated_linear_unit("SwiGLU", "Swish")


def _at_threshold(x: Estimate, threshold: float) -> Any:
    """The threshold is a float32, which a tool may first convert to the input's dtype."""
    converted = float(widen(np.array(threshold).astype(x.dtype)))
    slack = x.error + abs(converted - threshold)
    return (np.abs(x.value - threshold) <= slack) & (slack > 0)


pointwise(
    "ThresholdedRelu",
    draw=unary(alpha=(-1, 2)),
    meaning=lambda call, x: np.where(x > call["alpha"], x, 0),
    doubt=lambda call, y, x: _at_threshold(x, call["alpha"]),
)


def _draw_shrink(b: Builder) -> Draft:
    x = b.operand()
    if x.dtype in FLOATS:
        return Draft((x,), b.optional(lambd=b.real(0, 2), bias=b.real(-1, 2)))
    return Draft((x,), b.optional(lambd=float(b.integer(0, 3)), bias=float(b.integer(0, 2))))


def _shrink(call: Call, x: Array) -> Any:
    x, lambd, bias = x.astype(np.float64, copy=False), call["lambd"], call["bias"]
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0))


def _shrink_doubt(call: Call, y: Array, x: Estimate) -> Any:
    if x.dtype in FLOATS:
        return _at_threshold(x, call["lambd"]) | _at_threshold(x, -call["lambd"])
    # The attributes are floats, so the arithmetic may be float32's.
    return np.abs(x.value.astype(np.float64)) * LIMITS[FLOAT32].epsilon > 1


pointwise(
    "Shrink",
    draw=_draw_shrink,
    meaning=_shrink,
    error=lambda call, y, x: (
        (y != 0) * np.abs(y) + (np.abs(x.value) > call["lambd"]) * abs(call["bias"])
    ),
    doubt=_shrink_doubt,
)

# Relu6, Relu, HardSigmoid's range and HardTanh's, which importers and optimizers look for.
_USUAL_BOUNDS = ((0, 6), (0, 6), (0, None), (0, 1), (-1, 1), (None, 6), (-1, 6), (1, 2), (2, 1))
# Only from this opset on does the text say what happens if min is above max.
_CROSSED_BOUNDS = 13


def _draw_clip(b: Builder) -> Draft:
    x = b.operand()
    if b.chance(0.6):
        lowest = LIMITS[x.dtype].lowest
        ends = b.choice(_USUAL_BOUNDS)
        bounds = [None if end is None else b.constant(max(end, lowest), x.dtype) for end in ends]
    else:
        sides = (Domain(high=1), Domain(low=0))
        bounds = [b.shaped(x.dtype, (), side) if b.chance(0.75) else None for side in sides]
    return Draft((x, *bounds))


def _shape_with_scalars(call: Call, x: Tensor, *scalars: Tensor | None) -> Shape:
    require(not any(t and t.rank for t in scalars), "every input but the first must be a scalar")
    return x.shape


def _clip(call: Call, x: Array, low: Array | None = None, high: Array | None = None) -> Any:
    y = x if low is None else np.maximum(x, low)
    return y if high is None else np.minimum(y, high)


def _clip_doubt(
    call: Call, y: Array, x: Estimate, low: Estimate | None = None, high: Estimate | None = None
) -> Any:
    if low and high:
        return call.opset < _CROSSED_BOUNDS and low.value + low.error > high.value - high.error
    # A missing bound is the largest finite number in the text, and no bound in the function body.
    return ((y == -np.inf) & (low is None)) | ((y == np.inf) & (high is None))


pointwise(
    "Clip", draw=_draw_clip, shape=_shape_with_scalars, meaning=_clip, doubt=_clip_doubt, since=11
)

# From this opset on, the ratio and the mode are inputs, and the mask of an inference is all ones.
_DROPOUT_MODES = 12


def _draw_dropout(b: Builder) -> Draft:
    x, outputs = b.operand(), b.integer(1, 2)
    if b.opset < _DROPOUT_MODES:
        return Draft((x,), b.optional(ratio=b.real(0, 0.9)), outputs)
    training = b.chance(0.2)
    ratio = b.constant(0 if training else b.choice((0, 0.1, 0.5)), b.dtype(1))
    mode = b.constant(training, BOOL)
    inputs = [operand if training or b.chance() else None for operand in (ratio, mode)]
    return Draft((x, *inputs), b.optional(seed=b.integer(0, 9)), outputs)


def _dropout(call: Call, x: Array, ratio: Array | None = None, mode: Array | None = None) -> Any:
    require(
        0 <= (call.get("ratio", 0) if ratio is None else ratio) < 1, "the ratio is not in [0, 1)"
    )
    return [x, np.ones(x.shape, bool)]


def _dropout_doubt(
    call: Call,
    y: list[Array],
    x: Estimate,
    ratio: Estimate | None = None,
    mode: Estimate | None = None,
) -> Any:
    drops = not ratio or bool(ratio.value) or not ratio.exact
    random = bool(mode and mode.value) and drops
    return [random, random or call.opset < _DROPOUT_MODES]


def _dropout_reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    steered = everywhere(call, masks[1:], values)
    return [masks[0] | steered, steered]


declare(
    "Dropout",
    draw=_draw_dropout,
    shape=_shape_with_scalars,
    dtype=lambda call, x, *scalars: [x.dtype, BOOL],
    meaning=_dropout,
    doubt=_dropout_doubt,
    reach=_dropout_reach,
    specials=Specials.ALL,
    since=10,
)
