"""Conversions between element types."""

from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, Specials
from diffbench.graphs.dtypes import BOOL, FLOATS, LIMITS, NATIVE, TO_ONNX, named_dtype, widen
from diffbench.graphs.errors import Unknown, require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Attrs, DType, Tensor
from diffbench.graphs.rules.kinds import pointwise
from diffbench.graphs.rules.minifloats import MINIFLOATS, open_in_minifloat, to_minifloat
from diffbench.graphs.rules.shapes import same_shape


def _draw_source(b: Builder) -> Tensor:
    """Often the latest result, whatever its dtype, because optimizers merge chains of casts."""
    if b.reusable and b.chance(0.3):
        latest = b.reusable[-1]
        if latest.dtype in b.schema.input(0).dtypes:
            return b.shaped(latest.dtype, latest.shape)
    return b.operand()


def _draw_target(b: Builder) -> DType:
    """With one dtype to keep to, every cast would do nothing."""
    return b.dtype() if len(b.dtypes()) > 1 else b.choice(NATIVE)


def _draw_minifloat_attrs(b: Builder) -> Attrs:
    """They must change nothing in a cast to any other type. Rare, as ONNX Runtime refuses them."""
    if b.chance(0.9):
        return {}
    return b.optional(saturate=b.integer(0, 1), round_mode=b.choice(("up", "down", "nearest")))


def _draw_cast(b: Builder) -> Draft:
    return Draft((_draw_source(b),), {"to": TO_ONNX[_draw_target(b)], **_draw_minifloat_attrs(b)})


def _draw_cast_like(b: Builder) -> Draft:
    return Draft((_draw_source(b), b.operand(dtype=_draw_target(b))), _draw_minifloat_attrs(b))


def _cast(call: Call, x: Array, like: Array | None = None) -> Any:
    if call.dtype == BOOL:
        return x != 0
    if call.dtype in MINIFLOATS:
        return to_minifloat(call, x.astype(np.float64))
    if call.dtype not in FLOATS:
        return np.trunc(x) if x.dtype.kind == "f" else widen(x.astype(call.dtype))
    # Not rounded, because a tool may keep the wider value. The error covers both.
    y = x.astype(np.float64, copy=False)
    if np.abs(y).max(initial=0) <= call.limits.largest:
        return y
    rounded = widen(y.astype(call.dtype))
    return np.where(np.isinf(rounded), rounded, y)


def _cast_error(call: Call, y: Array, x: Estimate, like: Estimate | None = None) -> Any:
    if call.dtype not in FLOATS or call.dtype in MINIFLOATS:
        return np.float64(0)
    source, target = LIMITS[x.dtype], call.limits
    if x.dtype in FLOATS and source.epsilon >= target.epsilon and source.largest <= target.largest:
        return np.float64(0)
    size = np.abs(y)
    kept = (widen(np.asarray(y).astype(call.dtype)) == y) & (x.error == 0)
    if x.dtype not in FLOATS:
        kept &= size < 2.0**53
    return np.where(kept & ((size >= target.tiny) | (size == 0)), 0, size + target.tiny)


def _cast_doubt(call: Call, y: Array, x: Estimate, like: Estimate | None = None) -> Any:
    if call.dtype in MINIFLOATS:
        return open_in_minifloat(call, x.value.astype(np.float64), x.error)
    if call.dtype == BOOL and not x.exact:
        return x.near(0) & (x.error > 0)
    return None


def _out_of_range(call: Call, y: Array, x: Estimate, like: Estimate | None = None) -> Any:
    return call.dtype in FLOATS and np.isinf(y) & np.isfinite(x.value)


def _target(call: Call, x: Tensor) -> DType:
    dtype = named_dtype(call["to"])
    if dtype not in LIMITS:
        raise Unknown(call.operator.name)
    require(dtype in call.schema.outputs[0].dtypes, f"opset {call.opset} cannot cast to {dtype}")
    return dtype


_CAST: dict[str, Any] = {
    "shape": same_shape,
    "meaning": _cast,
    "error": _cast_error,
    "doubt": _cast_doubt,
    "pole": _out_of_range,
    "stored_only": _out_of_range,
    "specials": Specials.ALL,
}
pointwise("Cast", draw=_draw_cast, dtype=_target, **_CAST)
# Only the dtype of the second input counts, so it neither broadcasts nor spreads doubt.
pointwise(
    "CastLike",
    draw=_draw_cast_like,
    reach=lambda call, masks, values: masks[0],
    pointwise=False,
    monotone=True,
    **_CAST,
)

_SAME_WIDTH = {
    dtype: [other for other in NATIVE if other.itemsize == dtype.itemsize and other != BOOL]
    for dtype in NATIVE
}


def _draw_bit_cast(b: Builder) -> Draft:
    x = b.operand()
    if x.dtype == BOOL:
        return Draft((x,), {"to": TO_ONNX[BOOL]})
    return Draft((x,), {"to": TO_ONNX[b.choice(_SAME_WIDTH[x.dtype])]})


def _bit_cast_target(call: Call, x: Tensor) -> DType:
    dtype = _target(call, x)
    if dtype.itemsize == 1 and not (dtype in NATIVE and x.dtype in NATIVE):
        raise Unknown(call.operator.name)
    require(dtype.itemsize == x.dtype.itemsize, f"{x.dtype} and {dtype} differ in width")
    return dtype


def _bit_cast(call: Call, x: Array) -> Any:
    return x != 0 if call.dtype == BOOL else widen(x.astype(call.input_dtypes[0]).view(call.dtype))


def _bits_are_open(call: Call, y: Array, x: Estimate) -> Any:
    if x.dtype not in FLOATS:
        return call.dtype == BOOL and (x.value != 0) & (x.value != 1)
    return (x.error > 0) | np.isnan(x.value) | ((x.value == 0) & (not x.given))


pointwise(
    "BitCast",
    draw=_draw_bit_cast,
    dtype=_bit_cast_target,
    meaning=_bit_cast,
    doubt=_bits_are_open,
    # Small integers become denormals, which a later node may read as zero.
    stored_only=lambda call, y, x: call.limits.tiny and (y != 0) & (np.abs(y) < call.limits.tiny),
    specials=Specials.ALL,
    sampled=False,
)
