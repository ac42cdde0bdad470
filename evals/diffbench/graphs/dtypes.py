"""The element types that the judge computes with, and their limits."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from diffbench.graphs.errors import require
from diffbench.graphs.ir import Array, DType

BOOL: DType = np.dtype(np.bool_)
INT64: DType = np.dtype(np.int64)
INT32: DType = np.dtype(np.int32)
UINT8: DType = np.dtype(np.uint8)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

FROM_ONNX: dict[int, DType] = {
    code: np.dtype(helper.tensor_dtype_to_np_dtype(code))
    for code in sorted(helper.get_all_tensor_dtypes())
}
TO_ONNX: dict[DType, int] = {dtype: code for code, dtype in FROM_ONNX.items()}


def _named(*prefixes: str) -> frozenset[DType]:
    return frozenset(
        dtype
        for code, dtype in FROM_ONNX.items()
        if TensorProto.DataType.Name(code).startswith(prefixes)
    )


FLOATS = _named("FLOAT", "BFLOAT", "DOUBLE")
INTEGERS = _named("INT", "UINT")
NUMERIC = FLOATS | INTEGERS | {BOOL}
# What NumPy has without ml_dtypes, and so what every backend's Python API can be handed.
NATIVE: tuple[DType, ...] = tuple(
    np.dtype(name)
    for name in (
        *("float32", "float64", "float16", "int64", "int32", "int16", "int8"),
        *("uint64", "uint32", "uint16", "uint8", "bool"),
    )
)


class Limits(NamedTuple):
    lowest: float
    largest: float
    epsilon: float  # the gap above 1; 0 for integers
    tiny: float  # the smallest normal number; 0 for integers


def _limits(dtype: DType) -> Limits:
    if dtype in FLOATS:
        real = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
        return Limits(float(real.min), float(real.max), float(real.eps), float(real.tiny))
    if dtype in INTEGERS:
        whole = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
        return Limits(int(whole.min), int(whole.max), 0, 0)
    return Limits(0, 1, 0, 0)


LIMITS: dict[DType, Limits] = {dtype: _limits(dtype) for dtype in NUMERIC}


def named_dtype(code: int) -> DType:
    """The dtype that an attribute such as Cast's `to` names."""
    require(code in FROM_ONNX, f"{code} is not an element type")
    return FROM_ONNX[code]


def working_dtype(dtype: DType) -> DType:
    """Floats are computed in float64. Integers keep their type, so stay exact past 2**53."""
    if dtype in FLOATS:
        return FLOAT64
    return dtype if dtype in NATIVE else np.dtype(np.int8)


def widen(array: Array) -> Array:
    dtype = working_dtype(array.dtype)
    if dtype == array.dtype:
        return array
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return array.astype(dtype)
