"""Activation functions of one element."""

from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.draws import broadcasting_to, unary
from diffbench.graphs.rules.kinds import pointwise
from diffbench.graphs.rules.shapes import require_broadcasts_to

pointwise("Relu", meaning=lambda call, x: np.maximum(x, 0))
pointwise("Sigmoid", meaning=lambda call, x: 1 / (1 + np.exp(-x)), error=rounding.saturating)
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
