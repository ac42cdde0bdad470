"""Convolution."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, declare
from diffbench.graphs.errors import require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.batches import affordable, draw_divisor
from diffbench.graphs.rules.windows import draw_image, draw_windows, geometry, windows

# Windows are copied into a matrix for BLAS, at most this many elements (32 MB) at a time.
_PATCH_ELEMENTS = 1 << 22


def draw_filters(b: Builder, x: Tensor) -> tuple[Shape, dict[str, Any]]:
    """The shape of the weights, and the attributes."""
    channels = x.shape[1]
    kernel, attrs = draw_windows(b, x.shape)
    group = 1
    if b.chance(0.4):
        attrs["group"] = group = draw_divisor(b, channels)
    filters = affordable(b.length(1), x.shape[0], *x.shape[2:])
    filters = group * max(affordable(filters, channels // group, *kernel) // group, 1)
    return (filters, channels // group, *kernel), attrs


def _draw(b: Builder) -> Draft:
    x = draw_image(b)
    shape, attrs = draw_filters(b, x)
    weights = b.shaped(x.dtype, shape)
    bias = b.shaped(x.dtype, shape[:1]) if b.chance() else None
    return Draft((x, weights, bias), attrs | b.optional(kernel_shape=shape[2:]))


def conv_shape(call: Call, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Shape:
    kernel, group = w.shape[2:], call["group"]
    axes = geometry(call, x.shape, kernel)
    require(call.get("kernel_shape", kernel) == kernel, "kernel_shape contradicts the weights")
    require(
        group > 0 and x.shape[1] == w.shape[1] * group and w.shape[0] % group == 0,
        "the channels of the input and the weights do not match the groups",
    )
    require(bias is None or bias.shape == w.shape[:1], "the bias needs one value for each filter")
    return (x.shape[0], w.shape[0], *[axis.output for axis in axes])


def convolve(call: Call, x: Array, w: Array, bias: Array | None = None) -> Array:
    axes = geometry(call, x.shape, w.shape[2:])
    count, group, batch = len(axes), call["group"], len(x)
    output = [axis.output for axis in axes]
    # (batch, channels, *kernel, *output), so that each column is one window.
    patches = windows(x, axes, 0).transpose(
        0, 1, *range(2 + count, 2 + 2 * count), *range(2, 2 + count)
    )
    terms = prod(w.shape[1:])
    filters = w.reshape(group, len(w) // group, terms)
    y = np.empty((batch, len(w), *output), np.result_type(x, w))
    step = max(1, _PATCH_ELEMENTS * output[0] // max(patches.size, 1))
    for start in range(0, output[0], step):
        target = y[:, :, start : start + step]
        chunk = patches[(slice(None),) * (2 + count) + (slice(start, start + step),)]
        columns = chunk.reshape(batch, group, terms, prod(target.shape[2:]))
        target[...] = (filters @ columns).reshape(target.shape)
    return y if bias is None else y + bias.reshape(-1, *[1] * count)


def _error(call: Call, y: Array, x: Estimate, w: Estimate, bias: Estimate | None = None) -> Array:
    magnitude = convolve(
        call, np.abs(x.value), np.abs(w.value), np.abs(bias.value) if bias else None
    )
    return rounding.summation(call, magnitude, prod(w.value.shape[1:]) + 1)


def _reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    x, w, *bias = masks
    # A weight taints its whole filter: padding is multiplied by it too.
    filters = w.any(tuple(range(1, w.ndim))) | (False if not bias or bias[0] is None else bias[0])
    return convolve(call, x.astype(np.float32), np.ones(w.shape, np.float32), filters) > 0


declare("Conv", draw=_draw, shape=conv_shape, meaning=convolve, error=_error, reach=_reach, since=1)
