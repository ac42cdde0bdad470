"""Matrix products and convolutions of quantized integers."""

from collections.abc import Callable
from math import prod, sqrt
from typing import Any, NamedTuple

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, declare
from diffbench.graphs.domains import Domain
from diffbench.graphs.dtypes import INTEGERS, LIMITS
from diffbench.graphs.errors import Unknown, Unspecified, require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, DType, Shape, Tensor
from diffbench.graphs.operators.convolution import conv_shape, convolve, draw_filters
from diffbench.graphs.operators.matrices import draw_right, matmul_shape
from diffbench.graphs.rules.precision import SINGLE
from diffbench.graphs.rules.rounding import growth
from diffbench.graphs.rules.shapes import try_broadcast
from diffbench.graphs.rules.windows import draw_image

_BYTES = Domain(-128, 255)
# x86 adds pairs of unsigned-by-signed products in 16 bits, and saturates. A pair stays in range
# unless a product has both factors beyond these.
_SAFE_UNSIGNED, _SAFE_SIGNED = 128, 64
_SCALES = Domain(1 / 64, 1 / 8, required=True)


class Product(NamedTuple):
    """What differs between a matrix product and a convolution."""

    # -> both operands, the attributes, and the shapes that their per-channel parameters have.
    draw: Callable[[Builder], tuple[Tensor, Tensor, dict[str, Any], tuple[Shape, Shape]]]
    shape: Callable[..., Shape]
    multiply: Callable[[Call, Array, Array], Any]
    # (the operand's shape, 0 or 1 for which it is, its parameter's shape) -> that shape, aligned.
    align: Callable[[Shape, int, Shape], Shape]
    terms: Callable[[Shape, Shape], int]


def _weights(b: Builder, slot: int) -> tuple[DType, Domain]:
    dtype = b.dtype(slot)
    return dtype, Domain(-_SAFE_SIGNED, _SAFE_SIGNED) if dtype == np.int8 else _BYTES


def _right_slot(b: Builder) -> int:
    return 1 if len(b.schema.inputs) == 4 else 3


def _draw_matrices(b: Builder) -> tuple[Tensor, Tensor, dict[str, Any], tuple[Shape, Shape]]:
    left = b.operand(min_rank=1, domain=_BYTES)
    right = draw_right(b, left, *_weights(b, _right_slot(b)))
    rows: Shape = ()
    columns: Shape = ()
    if left.rank > 1 and right.rank > 1:
        # Few runtimes quantize by row.
        if b.chance(0.15):
            rows = left.shape[:1] if left.rank == 2 else (*left.shape[:-1], 1)
        columns = right.shape[1:] if right.rank == 2 else (*right.shape[:-2], 1, right.shape[-1])
    return left, right, {}, (rows, columns)


def _align_matrices(operand: Shape, side: int, shape: Shape) -> Shape:
    if len(shape) == 1 and not side:
        shape = (*shape, 1)
    if len(operand) < 2 or try_broadcast(shape, operand) != operand:
        raise Unspecified("a scale or zero point has a shape that the text does not list")
    require(len(shape) == 1 or shape[-1 - side] == 1, "a parameter varies along the inner axis")
    return shape


def _draw_images(b: Builder) -> tuple[Tensor, Tensor, dict[str, Any], tuple[Shape, Shape]]:
    x = draw_image(b, _BYTES)
    shape, attrs = draw_filters(b, x)
    dtype, domain = _weights(b, _right_slot(b))
    attrs |= b.optional(kernel_shape=shape[2:])
    return x, b.shaped(dtype, shape, domain), attrs, ((), shape[:1])


def _align_images(operand: Shape, side: int, shape: Shape) -> Shape:
    require(side and shape == operand[:1], "a parameter is neither a scalar nor one per filter")
    return shape + (1,) * (len(operand) - 1)


_MATRICES = Product(
    _draw_matrices, matmul_shape, lambda call, a, b: a @ b, _align_matrices, lambda a, b: a[-1]
)
_IMAGES = Product(_draw_images, conv_shape, convolve, _align_images, lambda x, w: prod(w[1:]))


def _aligned(kind: Product, operand: Shape, side: int, shape: Shape) -> Shape:
    return () if prod(shape) == 1 else kind.align(operand, side, shape)


def _real(kind: Product, side: int, x: Array, zero: Array | None, scale: Any = None) -> Any:
    def aligned(parameter: Array) -> Array:
        return parameter.reshape(_aligned(kind, x.shape, side, parameter.shape))

    centred = x.astype(np.float64) - (0 if zero is None else aligned(zero))
    return centred if scale is None else centred * aligned(scale)


def _checked_shape(
    kind: Product, call: Call, left: list[Tensor | None], right: list[Tensor | None]
) -> Shape:
    """Each side is an operand and then its parameters."""
    for side, tensors in enumerate((left, right)):
        operand, *parameters = filter(None, tensors)
        if operand.dtype not in INTEGERS:
            raise Unknown(call.operator.name)
        for parameter in parameters:
            _aligned(kind, operand.shape, side, parameter.shape)
    return kind.shape(call, left[0], right[0])


def _may_saturate(
    kind: Product, call: Call, left: Estimate, right: Estimate, zero: Estimate | None
) -> Any:
    if right.dtype != np.int8:
        return np.False_
    # A signed left operand is first made unsigned. Padding holds its zero point.
    limit = _SAFE_UNSIGNED + LIMITS[left.dtype].lowest
    high = (left.value > limit) | bool(kind is _IMAGES and zero and (zero.value > limit).any())
    wide = np.abs(right.value.astype(np.int16)) > _SAFE_SIGNED
    return wide.any() and kind.multiply(call, high * 1.0, wide * 1.0) > 0


def _declare_integer(name: str, kind: Product) -> None:
    def draw(b: Builder) -> Draft:
        left, right, attrs, channels = kind.draw(b)
        zeros = [
            b.shaped(x.dtype, shape if b.chance(0.2) else (), _BYTES) if b.chance(0.7) else None
            for x, shape in zip((left, right), channels, strict=True)
        ]
        return Draft((left, right, *zeros), attrs)

    def shape(call: Call, *inputs: Tensor | None) -> Shape:
        return _checked_shape(kind, call, list(inputs[::2]), list(inputs[1::2]))

    def meaning(call: Call, a: Array, b: Array, a_zero: Any = None, b_zero: Any = None) -> Any:
        return kind.multiply(call, _real(kind, 0, a, a_zero), _real(kind, 1, b, b_zero))

    def doubt(call: Call, y: Array, a: Estimate, b: Estimate, *zeros: Estimate | None) -> Any:
        return _may_saturate(kind, call, a, b, zeros[0] if zeros else None)

    declare(name, draw=draw, shape=shape, meaning=meaning, doubt=doubt, since=10)


def _draw_linear(kind: Product, b: Builder) -> Draft:
    left, right, attrs, channels = kind.draw(b)
    real, inputs = b.dtype(1), list[Tensor | None]()
    for x, per_channel in zip((left, right), channels, strict=True):
        shape = per_channel if b.chance(0.4) else ()
        # Runtimes ask for one zero point for all filters, even if each has its own scale.
        zero = np.full(shape, b.integer(-8, 8) + (128 if x.dtype == np.uint8 else 0))
        inputs += [x, b.shaped(real, shape, _SCALES), b.constant(zero, x.dtype)]
    # Typical sums then use the output's range, and some of them saturate.
    scale = b.real(0.125, 1) * sqrt(kind.terms(left.shape, right.shape) or 1) / 2
    result = left.dtype if b.chance(0.9) else b.dtype(7)
    inputs += [b.constant(scale, real), b.shaped(result, (), _BYTES)]
    if kind is _IMAGES and b.chance():
        inputs.append(b.shaped(b.dtype(8), right.shape[:1], Domain(-4096, 4096)))
    return Draft(inputs, attrs)


def _unrounded(kind: Product, call: Call, values: list[Any], size: Any = np.positive) -> Any:
    """The result in steps of the output's scale. With `np.abs`, the sum of its terms' sizes."""
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, _, *bias = values
    left, right = _real(kind, 0, a, a_zero, a_scale), _real(kind, 1, b, b_zero, b_scale)
    total = kind.multiply(call, size(left), size(right))
    if bias and bias[0] is not None:
        offsets = bias[0] * a_scale.item() * b_scale.ravel()
        total = total + size(offsets).reshape(len(offsets), *[1] * (a.ndim - 2))
    return total / size(y_scale.item())


def _declare_linear(name: str, kind: Product) -> None:
    def shape(call: Call, *inputs: Any) -> Shape:
        if any(prod(parameter.shape) != 1 for parameter in inputs[6:8]):
            raise Unspecified("the output is not quantized as a whole")
        if inputs[7].dtype not in INTEGERS:
            raise Unknown(name)
        for bias in filter(None, inputs[8:]):
            conv_shape(call, inputs[0], inputs[3], bias)
        return _checked_shape(kind, call, list(inputs[:3]), list(inputs[3:6]))

    def meaning(call: Call, *values: Any) -> Any:
        steps = np.rint(_unrounded(kind, call, list(values))) + values[7].item()
        return np.clip(steps, call.limits.lowest, call.limits.largest)

    def doubt(call: Call, y: Array, *inputs: Any) -> Any:
        values, scales = [x and x.value for x in inputs], (inputs[1], inputs[4], inputs[6])
        steps, size = _unrounded(kind, call, values), _unrounded(kind, call, values, np.abs)
        # A tool may dequantize and sum floats, or round the combined scale to the scales' type.
        summed = SINGLE * (growth(kind.terms(values[0].shape, values[3].shape)) * size + 256)
        unit = LIMITS[scales[0].dtype].epsilon
        relative = sum(unit + np.max(s.error / np.abs(s.value), initial=0) for s in scales)
        tied = ~(np.abs(steps - np.floor(steps) - 0.5) > 4 * summed + relative * np.abs(steps))
        return tied | _may_saturate(kind, call, inputs[0], inputs[3], inputs[2])

    declare(
        name,
        draw=lambda b: _draw_linear(kind, b),
        shape=shape,
        meaning=meaning,
        doubt=doubt,
        since=10,
    )


_declare_integer("MatMulInteger", _MATRICES)
_declare_integer("ConvInteger", _IMAGES)
_declare_linear("QLinearMatMul", _MATRICES)
_declare_linear("QLinearConv", _IMAGES)
