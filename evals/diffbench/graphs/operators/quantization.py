"""Linear quantization: per tensor, per axis and in blocks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, Specials, declare
from diffbench.graphs.domains import Domain
from diffbench.graphs.dtypes import (
    FLOAT32,
    FLOATS,
    INT32,
    LIMITS,
    NATIVE,
    TO_ONNX,
    UINT8,
    named_dtype,
    widen,
)
from diffbench.graphs.errors import Unspecified, require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, DType, Shape, Tensor
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.minifloats import open_in_minifloat, to_minifloat
from diffbench.graphs.rules.shapes import checked_axis, with_length

# With leaves of about 3, the small scales saturate 8 bits and the large ones do not.
_SCALES = Domain(1 / 128, 1 / 2)
# Division by a power of two is exact, so ties are decided. Two nodes that draw the same scale and
# zero point are what optimizers fuse.
_USUAL_SCALES = (1 / 64, 1 / 16, 0.5, 1, 2, 0.02, 0.1)


def _draw_layout(b: Builder, x: Tensor) -> tuple[Shape, dict[str, Any]]:
    """The shape of the scale and the zero point, and the attributes that go with it."""
    if not b.has("axis") or not x.rank or 0 in x.shape or b.chance():
        return (), {}
    axis = b.integer(0, x.rank - 1)
    length = x.shape[axis]
    attrs = {} if axis == 1 and b.chance() else {"axis": b.spell_axis(axis, x.rank)}
    if x.rank == 1:
        # Some versions of the text call a vector's quantization per-tensor, whatever the axis.
        return (), attrs
    if not b.has("block_size") or b.chance():
        return (length,), attrs
    size = b.integer(1, length)
    return _blocked(x.shape, axis, size), {**attrs, "block_size": size}


def _draw_scale(b: Builder, dtype: DType, shape: Shape) -> Tensor:
    if not shape and b.chance(0.7):
        return b.constant(b.choice(_USUAL_SCALES), dtype)
    return b.shaped(dtype, shape, _SCALES)


def _draw_zero_point(b: Builder, dtype: DType, shape: Shape) -> Tensor | None:
    if b.chance(0.25):
        return None
    if dtype == INT32:
        return b.constant(np.zeros(shape), dtype)
    if b.chance(0.6):
        lowest, largest, _, _ = LIMITS[dtype]
        usual = (0, 0, (lowest + largest + 1) // 2, lowest, 3)
        return b.constant(np.full(shape, b.choice(usual)), dtype)
    return b.shaped(dtype, shape)


def _draw_float(b: Builder) -> DType:
    """A dtype for the scale, or for the arithmetic."""
    return b.choice([dtype for dtype in b.dtypes(1) if dtype in FLOATS] or [FLOAT32])


def _draw_quantize(b: Builder) -> Draft:
    x = b.operand()
    shape, attrs = _draw_layout(b, x)
    if b.schema.input(1).variable != b.schema.input(0).variable:
        scale = _draw_scale(b, _draw_float(b), shape)
    elif x.dtype in FLOATS:
        scale = _draw_scale(b, x.dtype, shape)
    else:
        scale = b.shaped(x.dtype, shape, Domain(1, 2, required=True))
    dtype = b.choice([dtype for dtype in b.schema.input(2).dtypes if dtype in NATIVE])
    attrs |= b.optional(output_dtype=TO_ONNX[dtype], saturate=b.integer(0, 1))
    if b.chance(0.3):
        attrs |= b.optional(precision=TO_ONNX[_draw_float(b)])
    return Draft((x, scale, _draw_zero_point(b, dtype, shape)), attrs)


def _draw_dequantize(b: Builder) -> Draft:
    x = b.operand()
    shape, attrs = _draw_layout(b, x)
    scale = _draw_scale(b, _draw_float(b), shape)
    attrs |= b.optional(output_dtype=TO_ONNX[_draw_float(b)])
    return Draft((x, scale, _draw_zero_point(b, x.dtype, shape)), attrs)


def _blocked(shape: Shape, axis: int, size: int) -> Shape:
    return with_length(shape, axis, -(-shape[axis] // size))


def _per_tensor(shape: Shape) -> bool:
    """Quantizers write a scalar as a vector of one as often as not."""
    return shape in ((), (1,))


def _shape(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Shape:
    if _per_tensor(scale.shape):
        require(not zero or _per_tensor(zero.shape), "the zero point must be a scalar")
        return x.shape
    require(not zero or zero.shape == scale.shape, "the zero point must have the scale's shape")
    require(call.get("axis") is not None, "the scale must be a scalar")
    axis, size = checked_axis(call["axis"], x.rank), call.get("block_size", 0)
    require(size >= 0, "block_size must not be negative")
    expected = _blocked(x.shape, axis, size) if size else (x.shape[axis],)
    require(scale.shape == expected, f"the scale must have shape {list(expected)}")
    return x.shape


def _spread(call: Call, parameter: Array | None, shape: Shape) -> Any:
    """A scale or a zero point, or a mask or error of one, made to broadcast to the data."""
    if parameter is None:
        return 0
    if _per_tensor(parameter.shape):
        return parameter.reshape(())
    axis = call["axis"] % len(shape)
    if size := call.get("block_size", 0):
        return parameter.take(np.arange(shape[axis]) // size, axis)
    return parameter.reshape(-1, *[1] * (len(shape) - axis - 1))


def _reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    reached = masks[0]
    for mask in masks[1:]:
        if mask is not None:
            reached = reached | _spread(call, mask, masks[0].shape)
    return reached


def _output_dtype(call: Call, default: DType) -> DType:
    code = call.get("output_dtype", 0)
    dtype = named_dtype(code) if code else default
    if dtype not in call.schema.outputs[0].dtypes:
        require(not code, f"output_dtype cannot be {dtype}")
        raise Unspecified(f"the output cannot be {dtype}, like the scale")
    return dtype


def _quantized_dtype(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> DType:
    dtype = _output_dtype(call, zero.dtype if zero else UINT8)
    require(not zero or zero.dtype == dtype, "output_dtype must be the zero point's dtype")
    return dtype


def _to_integer(call: Call, quotient: Any, zero: Any) -> Any:
    return np.clip(np.rint(quotient) + zero, call.limits.lowest, call.limits.largest)


def _tips(call: Call, quotient: Any, slack: Any, zero: Any) -> Any:
    """Where an error of `slack` changes the quantized value."""
    return _to_integer(call, quotient - slack, zero) != _to_integer(call, quotient + slack, zero)


def _quantize(call: Call, x: Array, scale: Array, zero: Array | None = None) -> Any:
    quotient, offset = x / _spread(call, scale, x.shape), _spread(call, zero, x.shape)
    if call.dtype in FLOATS:
        return to_minifloat(call, quotient + offset)
    return _to_integer(call, quotient, offset)


def _quantize_doubt(
    call: Call, y: Array, x: Estimate, scale: Estimate, zero: Estimate | None = None
) -> Any:
    shape = x.value.shape
    step, step_error = _spread(call, scale.value, shape), _spread(call, scale.error, shape)
    offset = _spread(call, zero.value if zero else None, shape)
    precision = named_dtype(call["precision"]) if call.get("precision") else scale.dtype
    quotient = x.value / step
    size = np.where(np.isinf(quotient), 0, np.abs(quotient))
    unsure = ~(np.abs(step) > 2 * step_error) | np.isinf(step)
    if precision not in FLOATS:
        # An integer division may truncate, or go through floats.
        unsure = unsure | (quotient != np.rint(quotient))
    if precision not in FLOATS or precision.itemsize == 1:
        precision = FLOAT32
    dividend, divisor = widen(x.value.astype(precision)), widen(step.astype(precision))
    exact = (dividend == x.value) & (divisor == step) & (np.abs(np.frexp(divisor)[0]) == 0.5)
    # Both operands are rounded to the precision, then a reciprocal, then the product.
    own = np.where(exact, 0, 2 * LIMITS[precision].epsilon * size)
    slack = own + (x.error + 2 * size * step_error) / np.abs(step)
    # The operands or the quotient may not fit in the precision.
    narrowed = widen(np.asarray(dividend / divisor).astype(precision))
    slack = np.where(narrowed == quotient, slack, np.maximum(slack, np.abs(narrowed - quotient)))
    if call.dtype in FLOATS:
        return unsure | open_in_minifloat(call, np.asarray(quotient + offset), slack)
    slack = np.where(np.isinf(narrowed) & (size > 2 * call.limits.largest), size / 4, slack)
    return unsure | _tips(call, quotient, slack, offset)


def _quantized_shape(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Shape:
    shape = _shape(call, x, scale, zero)
    if x.shape == scale.shape == (1,):
        raise Unspecified("a vector is quantized per tensor, for which the scale is a scalar")
    return shape


declare(
    "QuantizeLinear",
    draw=_draw_quantize,
    shape=_quantized_shape,
    dtype=_quantized_dtype,
    meaning=_quantize,
    doubt=_quantize_doubt,
    reach=_reach,
    specials=Specials.INFINITIES,
    sampled=False,
    since=10,
)


def _dequantize(call: Call, x: Array, scale: Array, zero: Array | None = None) -> Any:
    return (x.astype(np.float64) - _spread(call, zero, x.shape)) * _spread(call, scale, x.shape)


def _dequantize_error(
    call: Call, y: Array, x: Estimate, scale: Estimate, zero: Estimate | None = None
) -> Any:
    shape = x.value.shape
    offset = _spread(call, zero.value.astype(np.float64) if zero else None, shape)
    step = np.abs(_spread(call, scale.value, shape))
    terms = np.abs(x.value.astype(np.float64)) + np.abs(offset)
    # The integers are converted before they are subtracted, which only large ones notice.
    converted = np.where(terms * call.limits.epsilon > 1, terms * step, 0)
    # The product may be taken in the scale's dtype, or the scale rounded to the output's.
    coarser = (
        max(1, LIMITS[scale.dtype].epsilon / call.limits.epsilon) if scale.dtype.itemsize > 1 else 1
    )
    flushed = np.where(step < call.limits.tiny, terms * call.limits.tiny, 0)
    error = 2 * coarser * np.abs(y) + converted + flushed
    return rounding.unless_overflowing(call, error, np.maximum(terms, step) / 2)


declare(
    "DequantizeLinear",
    draw=_draw_dequantize,
    shape=_shape,
    dtype=lambda call, x, scale, zero=None: _output_dtype(call, scale.dtype),
    meaning=_dequantize,
    error=_dequantize_error,
    # An int32 is "supposed" to have a zero point of 0.
    doubt=lambda call, y, x, scale, zero=None: zero and zero.dtype == INT32 and zero.value.any(),
    reach=_reach,
    specials=Specials.INFINITIES,
    since=10,
)

# From the range's subtraction and division, and from the quotient that follows.
_DYNAMIC_EPSILONS = 4


def _dynamic_range(call: Call, x: Array) -> tuple[Any, Any]:
    """The scale, and the zero point before it is rounded."""
    low, high = x.min(initial=0), x.max(initial=0)
    scale = (high - low) / call.limits.largest if high > low else np.float64(1)
    return scale, -low / scale


def _dynamic_quantize(call: Call, x: Array) -> Any:
    scale, offset = _dynamic_range(call, x)
    zero = _to_integer(call, offset, 0)
    return [_to_integer(call, x / scale, zero), scale, zero]


def _dynamic_doubt(call: Call, y: list[Array], x: Estimate) -> Any:
    scale, offset = _dynamic_range(call, x.value)
    _, largest, epsilon, tiny = LIMITS[FLOAT32]
    span, noise = scale * call.limits.largest, x.error.max(initial=0)
    all_zero = not x.value.any()
    # The extremes of no elements are open, and a range of zero is a special case.
    if (
        not x.value.size
        or span > largest
        or scale < tiny
        or (all_zero and noise)
        or span < 4 * noise
    ):
        return np.True_
    drift = _DYNAMIC_EPSILONS * epsilon + 4 * noise / span
    zero_tips = _tips(call, offset, offset * drift + noise / scale, 0)
    quotient = x.value / scale
    tips = _tips(call, quotient, np.abs(quotient) * drift + x.error / scale, y[2])
    return [tips | zero_tips, np.False_, zero_tips]


declare(
    "DynamicQuantizeLinear",
    draw=lambda b: Draft((b.operand(nonempty=True),), outputs=3),
    shape=lambda call, x: [x.shape, (), ()],
    meaning=_dynamic_quantize,
    error=lambda call, y, x: [None, 2 * y[1], None],
    doubt=_dynamic_doubt,
)
