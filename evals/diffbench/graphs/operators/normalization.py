"""Normalization by a mean and a variance: of a batch, layer, instance or group."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, declare
from diffbench.graphs.domains import Domain
from diffbench.graphs.dtypes import FLOAT32, TO_ONNX
from diffbench.graphs.errors import require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, DType, Shape, Tensor
from diffbench.graphs.rules.batches import draw_batch, draw_divisor
from diffbench.graphs.rules.draws import broadcasting_to, spelled
from diffbench.graphs.rules.moments import Axes, Moments, moment_errors, moments
from diffbench.graphs.rules.precision import SINGLE, Precision, coarsest, float_type, in_epsilons
from diffbench.graphs.rules.shapes import checked_axes, checked_axis, require_broadcasts_to

# A negative variance is valid, but makes the whole channel NaN and so hides every other fault.
_VARIANCES = Domain(low=1 / 64, required=True)
# A large epsilon shows whether a tool ignores it, or adds it after the root.
_EPSILONS = (2.0**-20, 2.0**-10, 2.0**-4, 0.5, 2.0)


def _epsilon(b: Builder) -> dict[str, Any]:
    return b.optional(epsilon=b.choice(_EPSILONS))


def _stash(b: Builder, x: Tensor) -> dict[str, Any]:
    return b.optional(stash_type=TO_ONNX[b.choice((FLOAT32, FLOAT32, x.dtype))])


def _precision(call: Call, *dtypes: DType) -> Precision:
    """A stash type fixes the range of the statistics. They may still round as the data does."""
    if (code := call.get("stash_type")) is None:
        return coarsest(*dtypes)
    stash = float_type(code)
    return coarsest(stash, *dtypes)._replace(ceiling=coarsest(stash).ceiling)


def _errors(call: Call, x: Estimate, axes: Axes, exact: Moments, *others: DType) -> Moments:
    precision = _precision(call, x.dtype, *others)
    return moment_errors(x.value, x.error, axes, call["epsilon"], exact, precision)


def _affine_error(call: Call, standard: Array, error: Array, scale: Array, bias: Any) -> Array:
    """Of `standard * scale + bias`, given the absolute error of `standard`."""
    unit, _, ceiling = coarsest(call.dtype)
    size = np.abs(standard * scale) + np.abs(bias)
    return in_epsilons(call.dtype, error * np.abs(scale) + unit * size, size > ceiling)


def _per_channel(x: Array, *vectors: Array) -> list[Array]:
    return [vector.reshape(len(vector), *[1] * (x.ndim - 2)) for vector in vectors]


def _channels(x: Tensor, *vectors: Tensor) -> int:
    count = x.shape[1] if x.rank > 1 else 1
    require(all(v.shape == (count,) for v in vectors), "each channel needs exactly one parameter")
    return count


# BatchNormalization.

# Before this opset there is no `training_mode`: five outputs ask for training.
_TRAINING_MODE = 14


def _draw_batch_norm(b: Builder) -> Draft:
    training = b.chance(0.2)
    least = 1 if b.chance(0.1) else 2
    x = b.operand(min_rank=least, nonempty=True) if training else draw_batch(b, least)
    channels = (_channels(x),)
    weights, statistics = (
        x.dtype if b.schema.input(slot).variable == "T" or b.chance(0.8) else b.dtype(slot)
        for slot in (1, 3)
    )
    scale, bias = b.shaped(weights, channels), b.shaped(weights, channels)
    mean, variance = b.shaped(statistics, channels), b.shaped(statistics, channels, _VARIANCES)
    attrs = _epsilon(b) | b.optional(momentum=b.real(0, 1))
    if b.has("training_mode") and (training or b.chance(0.2)):
        attrs["training_mode"] = int(training)
    return Draft((x, scale, bias, mean, variance), attrs, len(b.schema.outputs) if training else 1)


def _batch_norm_shape(call: Call, x: Tensor, *vectors: Tensor) -> list[Shape]:
    require(x.rank > 0, "the input has no batch axis")
    training = call.get("training_mode", call.outputs > 1)
    expected = len(call.schema.outputs) if training else 1
    require(call.outputs == expected, f"in this mode it has {expected} outputs")
    return [x.shape, *[(_channels(x, *vectors),)] * 4]


def _batch_axes(x: Array) -> Axes:
    return (0, *range(2, x.ndim))


def _batch_norm(call: Call, x: Array, *vectors: Array) -> list[Array]:
    scale, bias, mean, variance = _per_channel(x, *vectors)
    if call.outputs == 1:
        return [(x - mean) * (scale / np.sqrt(variance + call["epsilon"])) + bias]
    batch, kept = moments(x, _batch_axes(x), call["epsilon"]), call["momentum"]
    running_mean = (mean * kept + batch.mean * (1 - kept)).ravel()
    running_variance = (variance * kept + batch.variance * (1 - kept)).ravel()
    # The old text says neither which variance runs nor what is saved. NaN is undecided.
    unsaid = np.full(len(mean), np.nan)
    if call.opset < _TRAINING_MODE:
        running_variance = unsaid
    return [batch.standard * scale + bias, running_mean, running_variance, unsaid, unsaid]


def _batch_norm_error(call: Call, y: list[Array], x: Estimate, *vectors: Estimate) -> list[Any]:
    scale, bias, mean, variance = _per_channel(x.value, *[v.value for v in vectors])
    dtypes = [v.dtype for v in vectors]
    unit, floor, ceiling = coarsest(x.dtype, *dtypes)
    if call.outputs == 1:
        epsilon = call["epsilon"]
        radicand = variance + epsilon
        slack = unit * np.abs(variance) + max(unit, SINGLE) * abs(epsilon) + floor
        factor = np.abs(scale) / np.sqrt(radicand)
        loose = radicand <= 4 * slack + 2 * np.reshape(vectors[3].error, (-1, *scale.shape[1:]))
        # Tools fold it into x * factor + offset, or into the weights before it.
        size = np.abs(x.value) + np.abs(mean)
        error = size * (factor * (2 * unit + slack / radicand / 2) + floor) + unit * np.abs(bias)
        peak = (size + 1) * np.maximum(factor, 1) * np.maximum(1, radicand**-0.5) + np.abs(bias)
        return [in_epsilons(call.dtype, error, loose | (peak > ceiling))]
    axes, kept = _batch_axes(x.value), call["momentum"]
    batch = moments(x.value, axes, call["epsilon"])
    errors = _errors(call, x, axes, batch, *dtypes)

    def running(old: Array, new: Array, new_error: Array) -> Array:
        error = abs(1 - kept) * new_error + max(unit, SINGLE) * (np.abs(old) + np.abs(new))
        return in_epsilons(dtypes[2], error).ravel()

    return [
        _affine_error(call, batch.standard, errors.standard, scale, bias),
        running(mean, batch.mean, errors.mean),
        running(variance, batch.variance, errors.variance),
        *[np.nan] * 2,
    ]


def _batch_norm_reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    x, *vectors = masks
    channels = np.any(vectors, 0)
    if call.outputs > 1:
        channels = channels | x.any(_batch_axes(x))
    return [x | _per_channel(x, channels)[0], *[channels] * 4]


declare(
    "BatchNormalization",
    draw=_draw_batch_norm,
    shape=_batch_norm_shape,
    dtype=lambda call, x, scale, bias, mean, variance: [x.dtype, *[mean.dtype] * 4],
    meaning=_batch_norm,
    error=_batch_norm_error,
    reach=_batch_norm_reach,
    since=9,
)


# LayerNormalization and RMSNormalization.


def _draw_layer(b: Builder) -> tuple[Tensor, Shape, dict[str, Any]]:
    """The input, the shape that the parameters broadcast to, and the attributes."""
    x = draw_batch(b, 2) if b.chance() else b.operand(min_rank=1, nonempty=True)
    attrs = b.optional(axis=b.spell_axis(b.integer(int(0 in x.shape), x.rank - 1), x.rank))
    return x, x.shape[attrs.get("axis", -1) :], attrs | _epsilon(b)


def _draw_layer_norm(b: Builder) -> Draft:
    x, layer, attrs = _draw_layer(b)

    def parameter() -> Tensor:
        return b.shaped(x.dtype, layer) if b.chance(0.7) else broadcasting_to(b, x.dtype, x.shape)

    inputs = (x, parameter(), parameter() if b.chance(0.7) else None)
    # The only other stash type is bfloat16, which no tool's Python interface can return.
    attrs |= b.optional(stash_type=TO_ONNX[FLOAT32])
    return Draft(inputs, attrs, b.choice((1, 1, 1, 1, 2, 3)))


def _draw_rms_norm(b: Builder) -> Draft:
    x, layer, attrs = _draw_layer(b)
    dtype = x.dtype if b.chance(0.95) else b.dtype(1)
    scale = b.shaped(dtype, layer) if b.chance(0.7) else broadcasting_to(b, dtype, layer)
    return Draft((x, scale), attrs | _stash(b, x))


def _layer_axes(call: Call, rank: int) -> Axes:
    return tuple(range(checked_axis(call["axis"], rank), rank))


def _layer_shape(call: Call, x: Tensor, *parameters: Tensor | None) -> list[Shape]:
    float_type(call["stash_type"])
    for parameter in filter(None, parameters):
        require_broadcasts_to(parameter.shape, x.shape)
    count = len(_layer_axes(call, x.rank))
    statistics = x.shape[:-count] + (1,) * count
    return [x.shape, statistics, statistics]


def _layer_moments(call: Call, x: Array) -> Moments:
    centred = call.operator.name == "LayerNormalization"
    return moments(x, _layer_axes(call, x.ndim), call["epsilon"], centred)


def _layer_norm(call: Call, x: Array, scale: Array, bias: Array | None = None) -> list[Array]:
    layer = _layer_moments(call, x)
    return [layer.standard * scale + (0 if bias is None else bias), layer.mean, layer.inverse]


def _layer_error(
    call: Call, y: list[Array], x: Estimate, scale: Estimate, bias: Estimate | None = None
) -> list[Array]:
    layer, stash = _layer_moments(call, x.value), float_type(call["stash_type"])
    errors = _errors(call, x, _layer_axes(call, x.value.ndim), layer)
    offset = bias.value if bias else 0
    return [
        _affine_error(call, layer.standard, errors.standard, scale.value, offset),
        in_epsilons(stash, errors.mean),
        in_epsilons(stash, errors.inverse),
    ]


def _layer_reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    x, *parameters = masks
    y = rows = x.any(_layer_axes(call, x.ndim), keepdims=True)
    for mask in parameters:
        y = y if mask is None else y | mask
    return [y, rows, rows]


declare(
    "LayerNormalization",
    draw=_draw_layer_norm,
    shape=_layer_shape,
    dtype=lambda call, x, *others: [x.dtype, *[float_type(call["stash_type"])] * 2],
    meaning=_layer_norm,
    error=_layer_error,
    reach=_layer_reach,
)
declare(
    "RMSNormalization",
    draw=_draw_rms_norm,
    shape=_layer_shape,
    meaning=_layer_norm,
    error=_layer_error,
    reach=_layer_reach,
)


# GroupNormalization, and InstanceNormalization, which has a group for each channel.


def _draw_group_norm(b: Builder) -> Draft:
    grouped = b.has("num_groups")
    # ONNX's function body for GroupNormalization cannot reshape an empty batch.
    x = b.operand(min_rank=3, nonempty=True) if grouped else draw_batch(b, 3)
    channels = x.shape[1]
    attrs = _epsilon(b) | _stash(b, x)
    if grouped:
        attrs["num_groups"] = draw_divisor(b, channels)
    return Draft((x, b.shaped(x.dtype, (channels,)), b.shaped(x.dtype, (channels,))), attrs)


def _group_shape(call: Call, x: Tensor, scale: Tensor, bias: Tensor) -> Shape:
    require(x.rank > 1, "the input has no channel axis")
    channels, groups = _channels(x, scale, bias), call.get("num_groups", 1)
    require(groups > 0 and channels % groups == 0, "num_groups does not divide the channels")
    _precision(call, x.dtype)
    return x.shape


def _grouped(call: Call, x: Array) -> Array:
    """As (batch, group, element). An error of no shape stays as it is."""
    if not x.ndim:
        return x
    groups = call.get("num_groups", x.shape[1])
    return x.reshape(len(x), groups, prod(x.shape[1:]) // max(groups, 1))


def _group_norm(call: Call, x: Array, *vectors: Array) -> Any:
    scale, bias = _per_channel(x, *vectors)
    standard = moments(_grouped(call, x), (2,), call["epsilon"]).standard
    return standard.reshape(x.shape) * scale + bias


def _group_error(call: Call, y: Array, x: Estimate, scale: Estimate, bias: Estimate) -> Array:
    groups = Estimate(x.dtype, _grouped(call, x.value), _grouped(call, x.error))
    exact = moments(groups.value, (2,), call["epsilon"])
    error = _errors(call, groups, (2,), exact).standard.reshape(y.shape)
    parameters = _per_channel(y, scale.value, bias.value)
    return _affine_error(call, exact.standard.reshape(y.shape), error, *parameters)


def _group_reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    x, scale, bias = masks
    groups = _grouped(call, x)
    spread = np.broadcast_to(groups.any(2, keepdims=True), groups.shape).reshape(x.shape)
    return spread | _per_channel(x, scale | bias)[0]


for _name, _since in (("InstanceNormalization", 6), ("GroupNormalization", 21)):
    declare(
        _name,
        draw=_draw_group_norm,
        shape=_group_shape,
        meaning=_group_norm,
        error=_group_error,
        reach=_group_reach,
        since=_since,
    )


# MeanVarianceNormalization.

# What is added to the deviation before opset 29, although the oldest text does not mention it.
_MVN_EPSILON = 1e-9


def _draw_mvn(b: Builder) -> Draft:
    # Until it has `epsilon`, ONNX's function body, and so its checker, needs float32 and axes.
    x = b.operand(dtype=None if b.has("epsilon") else FLOAT32, min_rank=1, nonempty=True)
    attrs = _epsilon(b)
    if x.rank < 4 or not b.has("epsilon") or b.chance(0.5):
        axes = b.sample(range(x.rank), b.integer(1, x.rank))
        # A single element has no variance to divide by.
        if all(x.shape[axis] == 1 for axis in axes):
            axes = list(range(x.rank))
        attrs["axes"] = spelled(b, axes, x.rank)
    return Draft((x,), attrs)


def _mvn_axes(call: Call, rank: int) -> Axes:
    return checked_axes(call["axes"] or range(rank), rank)


def _mvn_shape(call: Call, x: Tensor) -> Shape:
    _mvn_axes(call, x.rank)
    return x.shape


def _mvn(call: Call, x: Array) -> Any:
    exact = moments(x, _mvn_axes(call, x.ndim), 0)
    return (x - exact.mean) / (np.sqrt(exact.variance) + call.get("epsilon", _MVN_EPSILON))


def _mvn_error(call: Call, y: Array, x: Estimate) -> Array:
    axes = _mvn_axes(call, y.ndim)
    exact = moments(x.value, axes, 0)
    error = moment_errors(x.value, x.error, axes, 0, exact, coarsest(x.dtype)).standard
    slack = _MVN_EPSILON if call.get("epsilon") is None else SINGLE * abs(call["epsilon"])
    return in_epsilons(call.dtype, error + np.abs(y) * slack * exact.inverse)


declare(
    "MeanVarianceNormalization",
    draw=_draw_mvn,
    shape=_mvn_shape,
    meaning=_mvn,
    error=_mvn_error,
    # A lone element always gives zero, by way of the root of a zero variance.
    singular=lambda call, slot, x: moments(x.value, _mvn_axes(call, x.value.ndim), 0).variance == 0,
    reach=lambda call, masks, values: masks[0].any(_mvn_axes(call, masks[0].ndim), keepdims=True),
    since=9,
)
