"""For operators whose inputs, intermediates and outputs may all have different float types."""

from typing import Any, NamedTuple

import numpy as np

from diffbench.graphs.dtypes import FLOAT32, FLOATS, FROM_ONNX, LIMITS
from diffbench.graphs.errors import require
from diffbench.graphs.ir import Array, DType

# Float attributes and coordinates have only 32 bits, whatever the data has.
SINGLE = LIMITS[FLOAT32].epsilon


class Precision(NamedTuple):
    """The worst that a tool may compute in."""

    epsilon: float
    floor: float  # the absolute error of an intermediate near zero
    ceiling: float  # a larger intermediate may overflow


def coarsest(*dtypes: DType) -> Precision:
    limits = [LIMITS[dtype] for dtype in dtypes]
    # No processor flushes float16's denormals.
    floors = [
        limit.tiny * (limit.epsilon if dtype == np.float16 else 1)
        for dtype, limit in zip(dtypes, limits, strict=True)
    ]
    return Precision(
        max(limit.epsilon for limit in limits),
        max(floors),
        min(limit.largest for limit in limits) / 2,
    )


def in_epsilons(dtype: DType, error: Any, unbounded: Any = False) -> Array:
    """An absolute error as an error rule returns it, for an output of this dtype."""
    return np.where(unbounded, np.nan, error / LIMITS[dtype].epsilon)


def float_type(code: int) -> DType:
    """The dtype that an attribute such as `stash_type` names."""
    require(FROM_ONNX.get(code) in FLOATS, f"type {code} is not a float type")
    return FROM_ONNX[code]
