"""Conversion to the floats of 8 bits or fewer, whose rounding the specification fixes."""

from typing import Any

import numpy as np
from onnx import TensorProto

from diffbench.graphs.declaration import Call
from diffbench.graphs.dtypes import FLOATS, FROM_ONNX, widen
from diffbench.graphs.ir import Array

MINIFLOATS = frozenset(dtype for dtype in FLOATS if dtype.itemsize == 1)
POWERS_OF_TWO = FROM_ONNX[TensorProto.FLOAT8E8M0]
# These have no infinity and no NaN, so they always saturate.
_ALL_FINITE = frozenset(dtype for dtype in MINIFLOATS if not dtype.name.startswith("float8"))
# Before this opset, a saturating cast to a type without -0 made NaN of an infinity.
_INFINITIES_SATURATE = 24


def to_minifloat(call: Call, x: Array) -> Array:
    """`x` rounded to the output's dtype, as float64."""
    lowest, largest, _, _ = call.limits
    saturate = call.get("saturate", 1) or call.dtype in _ALL_FINITE
    if call.dtype == POWERS_OF_TWO:
        y = _to_power_of_two(np.clip(x, lowest, largest), call.get("round_mode", "up"))
        return y if saturate else np.where((x < lowest) | (x > largest), np.nan, y)
    return widen(np.asarray(np.clip(x, lowest, largest) if saturate else x).astype(call.dtype))


def open_in_minifloat(call: Call, x: Array, error: Any) -> Any:
    """Where the result of `to_minifloat` is unspecified, or hangs on the error of `x`."""
    # The conversion may go through float32, and so round twice.
    error = error + np.where(np.isfinite(x), np.abs(x - x.astype(np.float32)), 0)
    below, above = to_minifloat(call, x - error), to_minifloat(call, x + error)
    unsure = (below != above) & (error > 0)
    if call.dtype == POWERS_OF_TWO:
        return unsure | np.signbit(x)
    if call.dtype in _ALL_FINITE:
        return unsure | np.isnan(x)
    if call.dtype.name.endswith("uz") and call.opset < _INFINITIES_SATURATE:
        return unsure | np.isinf(x)
    return unsure


def _to_power_of_two(x: Array, mode: str) -> Array:
    fraction, exponent = np.frexp(x)
    rises = {"up": fraction > 0.5, "nearest": fraction >= 0.75}.get(mode, False)
    return np.where(np.isnan(x), np.nan, np.ldexp(0.5, exponent + rises))
