"""The operators that spread each element over a window: ConvTranspose and MaxUnpool."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from diffbench.graphs.builder import MAX_ELEMENTS, Builder
from diffbench.graphs.declaration import Call, Draft, Specials, declare, once_per_call
from diffbench.graphs.errors import Unspecified, require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.batches import affordable, draw_divisor
from diffbench.graphs.rules.shapes import known_ints
from diffbench.graphs.rules.windows import (
    MAX_TAPS,
    PADDINGS,
    SAME,
    Axis,
    draw_image,
    placement,
    split_padding,
)


@once_per_call
def _geometry(call: Call, shape: Shape, kernel: Shape) -> list[Axis]:
    """Here `before` and `after` are cut from the output. A negative `after` extends it."""
    strides, dilations, pads, padding = placement(call, shape, kernel)
    count, wanted = len(kernel), call.get("output_shape")
    extras = call.get("output_padding") or (0,) * count
    require(len(extras) == count, "output_padding must match the spatial axes")
    if wanted and len(wanted) != count:
        raise Unspecified("some tools take an output_shape that includes batch and channels")
    axes = []
    for i, length in enumerate(shape[2:]):
        require(0 <= extras[i] < max(strides[i], dilations[i]), "output_padding is out of range")
        full = strides[i] * (length - 1) + (kernel[i] - 1) * dilations[i] + 1 + extras[i]
        before, after = pads[i], pads[count + i]
        if wanted or padding in SAME:
            total = full - (wanted[i] if wanted else length * strides[i])
            if extras[i] and not wanted:
                raise Unspecified("the text and ONNX's inference differ on SAME's output_padding")
            # A conformance case has a total of -1, and extends the end.
            if total < (-1 if padding == "NOTSET" else 0) or (total and padding == "VALID"):
                raise Unspecified("no padding gives the output's shape")
            before, after = split_padding(total, padding)
        if not length or full <= before + after:
            raise Unspecified("nothing is left of a spatial axis")
        output = full - before - after
        axes.append(Axis(length, kernel[i], strides[i], dilations[i], before, after, output))
    return axes


def _draw_spread(b: Builder, shape: Shape, dilate: bool) -> list[Axis]:
    """Windows without padding, whose output is not too large."""
    strided, size, taps, axes = b.chance(0.7), prod(shape), 1, []
    for length in shape[2:]:
        kernel = min(b.length(1), MAX_TAPS // taps)
        stride, dilation = b.integer(1, 3) if strided else 1, b.integer(1, 3) if dilate else 1
        output = stride * (length - 1) + (kernel - 1) * dilation + 1
        if size // length * output > MAX_ELEMENTS:
            kernel, stride, output = 1, 1, length
        size, taps = size // length * output, taps * kernel
        axes.append(Axis(length, kernel, stride, dilation, 0, 0, output))
    return axes


def _draw_pads(b: Builder, axes: list[Axis]) -> Shape:
    # ONNX Runtime refuses to unpool with as much padding as kernel.
    spare = 0 if b.has("group") else 1
    befores = [b.integer(0, min(axis.extent - spare, axis.output - 1)) for axis in axes]
    afters = [
        b.integer(0, min(axis.extent - spare, axis.output - 1 - before))
        for axis, before in zip(axes, befores, strict=True)
    ]
    return (*befores, *afters)


def _steps(b: Builder, name: str, steps: list[int]) -> dict[str, Any]:
    return {name: tuple(steps)} if max(steps) > 1 or b.chance(0.2) else {}


def _draw_conv(b: Builder) -> Draft:
    x = draw_image(b)
    batch, channels = x.shape[:2]
    axes = _draw_spread(b, x.shape, dilate=b.chance(0.3))
    kernel, padding = tuple([axis.kernel for axis in axes]), b.choice(PADDINGS)
    sized = padding != "VALID" and b.chance(0.3)
    same = padding in SAME and not sized
    strides = [min(axis.stride, axis.extent) if same else axis.stride for axis in axes]
    attrs = _steps(b, "strides", strides) | _steps(b, "dilations", [a.dilation for a in axes])
    extras = [0] * len(axes)
    if not same and b.chance(0.35):
        extras = [b.integer(0, stride - 1) for stride in strides]
        attrs["output_padding"] = tuple(extras)
    if sized:
        # ONNX's inference gives up on an output that is shorter than the input.
        attrs["output_shape"] = tuple(
            b.integer(max(axis.length, axis.output - axis.extent), axis.output + extra)
            for axis, extra in zip(axes, extras, strict=True)
        )
    elif padding == "NOTSET" and b.chance(0.7):
        attrs["pads"] = _draw_pads(b, axes)
    if padding != "NOTSET" or b.chance(0.2):
        attrs["auto_pad"] = padding
    group = 1
    if b.chance(0.4):
        attrs["group"] = group = draw_divisor(b, channels)
    filters = affordable(b.length(1), batch, *[axis.output for axis in axes])
    per_group = affordable(max(filters // group, 1), channels, *kernel)
    weights = b.shaped(x.dtype, (channels, per_group, *kernel))
    bias = b.shaped(x.dtype, (per_group * group,)) if b.chance() else None
    return Draft((x, weights, bias), attrs | b.optional(kernel_shape=kernel))


def _conv_shape(call: Call, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Shape:
    kernel, group = w.shape[2:], call["group"]
    axes = _geometry(call, x.shape, kernel)
    require(call.get("kernel_shape", kernel) == kernel, "kernel_shape contradicts the weights")
    require(
        group > 0 and x.shape[1] == w.shape[0] and w.shape[0] % group == 0,
        "the channels of the input and the weights do not match the groups",
    )
    filters = w.shape[1] * group
    require(bias is None or bias.shape == (filters,), "the bias needs one value for each filter")
    return (x.shape[0], filters, *[axis.output for axis in axes])


def _conv(call: Call, x: Array, w: Array, bias: Array | None = None) -> Any:
    axes, group, batch = _geometry(call, x.shape, w.shape[2:]), call["group"], len(x)
    depth, filters = len(w) // group, w.shape[1] * group
    columns = x.reshape(batch, group, depth, prod(x.shape[2:]))
    uncut = [max(a.before + a.output, a.stride * (a.length - 1) + a.extent) for a in axes]
    y: Any = np.zeros((batch, filters, *uncut))
    for tap in np.ndindex(w.shape[2:]):
        matrix = w[(..., *tap)].reshape(group, depth, w.shape[1]).mT
        targets = [
            slice(k * a.dilation, k * a.dilation + a.stride * (a.length - 1) + 1, a.stride)
            for k, a in zip(tap, axes, strict=True)
        ]
        y[(..., *targets)] += (matrix @ columns).reshape(batch, filters, *x.shape[2:])
    y = y[(..., *[slice(axis.before, axis.before + axis.output) for axis in axes])]
    return y if bias is None else y + bias.reshape(filters, *[1] * len(axes))


def _conv_error(
    call: Call, y: Array, x: Estimate, w: Estimate, bias: Estimate | None = None
) -> Array:
    magnitude = _conv(call, np.abs(x.value), np.abs(w.value), np.abs(bias.value) if bias else None)
    terms = len(w.value) // call["group"] * prod(w.value.shape[2:])
    return rounding.summation(call, magnitude, terms + 1)


def _conv_reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    x, w, *bias = masks
    # A weight taints its whole filter: tools insert zeros into the input, and multiply those too.
    group = call["group"]
    filters = w.reshape(group, len(w) // group, w.shape[1], prod(w.shape[2:])).any((1, 3)).ravel()
    if bias and bias[0] is not None:
        filters = filters | bias[0]
    return _conv(call, x, np.ones(w.shape), filters) > 0


declare(
    "ConvTranspose",
    draw=_draw_conv,
    shape=_conv_shape,
    meaning=_conv,
    error=_conv_error,
    reach=_conv_reach,
)


def _draw_unpool(b: Builder) -> Draft:
    x = draw_image(b)
    axes = _draw_spread(b, x.shape, dilate=False)
    attrs = {"kernel_shape": tuple([axis.kernel for axis in axes])}
    attrs |= _steps(b, "strides", [axis.stride for axis in axes])
    lengths = [axis.output for axis in axes]
    if b.chance(0.4):
        pads = _draw_pads(b, axes)
        cut = [n - pads[i] - pads[len(axes) + i] for i, n in enumerate(lengths)]
        if prod(cut) >= prod(x.shape[2:]):
            attrs["pads"], lengths = pads, cut
    # Distinct positions: one from each of as many stretches as there are elements.
    shape, count = (*x.shape[:2], *lengths), prod(x.shape)
    edges = np.arange(count + 1) * prod(shape) // count
    indices = edges[:-1] + (np.arange(count) + b.integer(0, 8)) % np.diff(edges)
    indices = np.roll(indices.reshape(prod(x.shape[:2]), -1), b.integer(0, 2), 1)
    wanted = b.constant(shape) if "pads" not in attrs and b.chance(0.3) else None
    return Draft((x, b.constant(indices.reshape(x.shape)), wanted), attrs)


def _pooled_from(call: Call, shape: Shape) -> Shape:
    return (*shape[:2], *[axis.output for axis in _geometry(call, shape, call["kernel_shape"])])


def _unpool_shape(call: Call, x: Tensor, indices: Tensor, wanted: Tensor | None = None) -> Shape:
    require(indices.shape == x.shape, "each element needs one index")
    if wanted is None:
        return _pooled_from(call, x.shape)
    shape = tuple(known_ints(wanted))
    require(len(shape) == x.rank and min(shape) >= 0, "output_shape does not suit the input")
    return shape


def _unpool(call: Call, x: Array, indices: Array, wanted: Array | None = None) -> Array:
    y = np.zeros(_pooled_from(call, x.shape) if wanted is None else wanted, x.dtype)
    if ((indices < 0) | (indices >= y.size)).any():
        raise Unspecified("an index is outside the output")
    y.flat[indices] = x
    return y


def _unpool_doubt(
    call: Call, y: Array, x: Estimate, indices: Estimate, wanted: Estimate | None = None
) -> Any:
    # By the text, indices count in output_shape; by a conformance case, in the inferred shape.
    if wanted and y.shape != _pooled_from(call, x.value.shape):
        return np.True_
    # Overlapping windows repeat an index with the same value. Otherwise the winner is open.
    beaten = np.zeros(y.shape, bool)
    beaten.flat[indices.value[y.flat[indices.value] != x.value]] = True
    return beaten


def _unpool_reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    if masks[1].any():
        return np.True_
    tainted = _unpool(call, np.zeros_like(masks[0]), *values[1:])
    tainted.flat[values[1][masks[0]]] = True
    return tainted


declare(
    "MaxUnpool",
    draw=_draw_unpool,
    shape=_unpool_shape,
    meaning=_unpool,
    doubt=_unpool_doubt,
    reach=_unpool_reach,
    specials=Specials.INFINITIES,
    since=9,
)
