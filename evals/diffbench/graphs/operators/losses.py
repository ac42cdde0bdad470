"""NegativeLogLikelihoodLoss, and SoftmaxCrossEntropyLoss, which is the same after a LogSoftmax."""

from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, declare
from diffbench.graphs.domains import Domain
from diffbench.graphs.errors import require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.logits import log_softmax, log_softmax_error, loose_rows

_REDUCTIONS = ("none", "sum", "mean")
_CLASSES = (1,)


def _draw(b: Builder) -> Draft:
    x = b.operand(min_rank=2, nonempty=True)
    classes = x.shape[1]
    attrs = b.optional(reduction=b.choice(_REDUCTIONS))
    if b.chance():
        attrs["ignore_index"] = b.choice((-1, classes, b.integer(0, classes - 1)))
    ignored = attrs.get("ignore_index", 0)
    labels = Domain(min(ignored, 0), max(ignored, classes - 1), required=True)
    target = b.shaped(b.dtype(1), x.shape[:1] + x.shape[2:], labels)
    weights = b.shaped(x.dtype, (classes,), Domain(1 / 8, 3)) if b.chance() else None
    return Draft((x, target, weights), attrs, b.integer(1, len(b.schema.outputs)))


def _shape(call: Call, x: Tensor, target: Tensor, weights: Tensor | None = None) -> list[Shape]:
    require(x.rank > 1 and x.shape[1] > 0, "the input has no classes")
    require(target.shape == x.shape[:1] + x.shape[2:], "each sample needs one label")
    require(not weights or weights.shape == x.shape[1:2], "each class needs one weight")
    require(call["reduction"] in _REDUCTIONS, "the reduction is not one of those listed")
    return [target.shape if call["reduction"] == "none" else (), x.shape]


def _chosen(call: Call, x: Array, target: Array, weights: Array | None) -> tuple[Any, Any]:
    """Each sample's element of `x`, times its weight, and that weight."""
    counted = target != call.get("ignore_index")
    labels = np.where(counted, target, 0)
    require(((labels >= 0) & (labels < x.shape[1])).all(), "a label is out of range")
    weight = counted * (1.0 if weights is None else weights[labels])
    return np.take_along_axis(x, labels[:, None], 1)[:, 0] * weight, weight


def _likelihood(call: Call, x: Array, target: Array, weights: Array | None = None) -> Any:
    chosen, weight = _chosen(call, x, target, weights)
    if call["reduction"] == "none":
        return -chosen
    return -chosen.sum() / (weight.sum() if call["reduction"] == "mean" else 1)


def _loss_error(
    call: Call, y: Array, x: Array, x_error: Array, target: Estimate, weights: Estimate | None
) -> Any:
    sizes = np.abs(weights.value) if weights else None
    size, weight = _chosen(call, np.abs(x), target.value, sizes)
    error = _chosen(call, x_error, target.value, sizes)[0] + size
    if call["reduction"] == "none":
        return error
    error = error.sum() + rounding.summation(call, size.sum(), size.size)
    if call["reduction"] == "sum":
        return error
    total = np.abs(_chosen(call, x, target.value, weights.value if weights else None)[1].sum())
    total_error = rounding.summation(call, weight.sum(), size.size)
    inherited = np.max(weights.error, initial=0) * size.size if weights else 0
    steady = total > 4 * call.limits.epsilon * total_error + 2 * inherited
    return np.where(steady, (error + np.abs(y) * total_error) / total, np.nan)


def _likelihood_error(
    call: Call, y: Array, x: Estimate, target: Estimate, weights: Estimate | None = None
) -> Any:
    return _loss_error(call, y, x.value, np.zeros(x.value.shape), target, weights)


declare(
    "NegativeLogLikelihoodLoss",
    draw=_draw,
    shape=_shape,
    meaning=_likelihood,
    error=_likelihood_error,
)


def _cross_entropy(call: Call, x: Array, *labels: Any) -> list[Array]:
    logarithms = log_softmax(x, _CLASSES)
    return [_likelihood(call, logarithms, *labels), logarithms]


def _cross_entropy_error(
    call: Call, y: list[Array], x: Estimate, target: Estimate, weights: Estimate | None = None
) -> list[Any]:
    error = log_softmax_error(call, y[1], x.value, _CLASSES)
    error = np.where(loose_rows(x.value, x.error, _CLASSES), np.nan, error)
    return [_loss_error(call, y[0], y[1], error, target, weights), error]


declare(
    "SoftmaxCrossEntropyLoss",
    draw=_draw,
    shape=_shape,
    meaning=_cross_entropy,
    error=_cross_entropy_error,
)
