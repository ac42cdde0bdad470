"""Matrix products."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from diffbench.graphs.builder import MAX_ELEMENTS, Builder
from diffbench.graphs.declaration import Call, Draft, declare
from diffbench.graphs.domains import ANY, Domain
from diffbench.graphs.dtypes import FLOATS
from diffbench.graphs.errors import Invalid, Unspecified, require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, DType, Shape, Tensor
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.batches import affordable
from diffbench.graphs.rules.draws import broadcasting_to, partner_shape
from diffbench.graphs.rules.shapes import require_broadcasts_to, try_broadcast

# From this opset, Gemm's A may have any rank above 0.
_BATCHED_GEMM = 29


def _product_shape(a: Shape, b: Shape) -> Shape | None:
    if not a or not b or a[-1] != b[-2 if len(b) > 1 else 0]:
        return None
    batch = try_broadcast(a[:-2], b[:-2])
    return None if batch is None else batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def _product_reach(a: Array, b: Array) -> Any:
    """An element of a product depends on one row and one column."""
    rows = a.any(-1, keepdims=True)
    columns = b.any(-2 if b.ndim > 1 else 0, keepdims=True)
    return (rows @ np.ones_like(columns)) | (np.ones_like(rows) @ columns)


def draw_right(b: Builder, left: Tensor, dtype: DType, domain: Domain = ANY) -> Tensor:
    """An operand by which `left` can be multiplied."""
    inner = left.shape[-1]

    def fits(shape: Shape) -> bool:
        result = _product_shape(left.shape, shape)
        return result is not None and prod(result) <= MAX_ELEMENTS

    def new() -> Shape:
        if b.settings.max_rank == 1 or b.chance(0.15):
            return (inner,)
        batch, columns = partner_shape(b, left.shape[:-2]), b.length()
        if not fits((*batch, inner, 1)) or prod(batch) * inner > MAX_ELEMENTS:
            batch = ()
        rows = prod(_product_shape(left.shape, (*batch, inner, 1)) or ())
        return (*batch, inner, affordable(affordable(columns, rows), *batch, inner))

    return b.operand(dtype=dtype, where=fits, new=new, domain=domain)


def _draw_matmul(b: Builder) -> Draft:
    left = b.operand(min_rank=1)
    return Draft((left, draw_right(b, left, left.dtype)))


def matmul_shape(call: Call, a: Tensor, b: Tensor) -> Shape:
    shape = _product_shape(a.shape, b.shape)
    if shape is None:
        raise Invalid(f"shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    return shape


def _matmul_error(call: Call, y: Array, a: Estimate, b: Estimate) -> Array:
    return rounding.summation(call, np.abs(a.value) @ np.abs(b.value), a.value.shape[-1])


declare(
    "MatMul",
    draw=_draw_matmul,
    shape=matmul_shape,
    meaning=lambda call, a, b: a @ b,
    error=_matmul_error,
    reach=lambda call, masks, values: _product_reach(*masks),
    wraps=True,
    since=1,
)


def _transposed(shape: Shape) -> Shape:
    return shape[:-2] + shape[-2:][::-1]


def _draw_gemm(b: Builder) -> Draft:
    left = b.operand(min_rank=1) if b.opset >= _BATCHED_GEMM else b.operand(min_rank=2, max_rank=2)
    attrs = b.optional(transA=b.integer(0, 1), transB=b.integer(0, 1))
    if left.dtype in FLOATS:
        attrs |= b.optional(alpha=b.real(-2, 2), beta=b.real(-2, 2))
    else:
        attrs |= b.optional(alpha=float(b.integer(1, 3)), beta=float(b.integer(0, 3)))
    *rows, inner = _transposed(left.shape) if attrs.get("transA") else left.shape
    shared = attrs.get("transB", 0)
    right = b.operand(
        dtype=left.dtype,
        min_rank=2,
        max_rank=2,
        where=lambda shape: (
            shape[shared] == inner and prod(rows) * shape[1 - shared] <= MAX_ELEMENTS
        ),
        new=lambda: (inner, affordable(b.length(), *rows))[:: -1 if shared else 1],
    )
    result = (*rows, right.shape[1 - shared])
    addend = broadcasting_to(b, left.dtype, result) if b.chance(0.7) else None
    return Draft((left, right, addend), attrs)


def _gemm_shape(call: Call, a: Tensor, b: Tensor, c: Tensor | None = None) -> Shape:
    batched = call.opset >= _BATCHED_GEMM and a.rank > 0
    require((a.rank == 2 or batched) and b.rank == 2, "A or B has the wrong rank")
    *rows, inner = _transposed(a.shape) if call["transA"] else a.shape
    shared, columns = b.shape[::-1] if call["transB"] else b.shape
    require(inner == shared, "the inner lengths of A and B differ")
    if c:
        require_broadcasts_to(c.shape, (*rows, columns))
    return (*rows, columns)


def _oriented(call: Call, a: Array, b: Array) -> tuple[Array, Array]:
    return a.mT if call["transA"] and a.ndim > 1 else a, b.T if call["transB"] else b


def _scaled(x: Array, factor: float) -> Any:
    if x.dtype.kind == "f":
        return x * factor
    if not factor.is_integer() or abs(factor) >= 2**63:
        raise Unspecified("integers are scaled by a fraction")
    return x * np.array(int(factor)).astype(x.dtype)


def _gemm(call: Call, a: Array, b: Array, c: Array | None = None) -> Any:
    product = _scaled(np.matmul(*_oriented(call, a, b)), call["alpha"])
    return product if c is None or not call["beta"] else product + _scaled(c, call["beta"])


def _gemm_error(call: Call, y: Array, a: Estimate, b: Estimate, c: Estimate | None = None) -> Array:
    left, right = _oriented(call, np.abs(a.value), np.abs(b.value))
    unscaled = left @ right
    magnitude = abs(call["alpha"]) * unscaled + (np.abs(call["beta"] * c.value) if c else 0)
    error = rounding.summation(call, magnitude, len(right) + 1) + magnitude
    return rounding.unless_overflowing(call, error, unscaled)


def _gemm_reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    a, b, *c = masks
    return _product_reach(*_oriented(call, a, b)) | (False if not c or c[0] is None else c[0])


declare(
    "Gemm",
    draw=_draw_gemm,
    shape=_gemm_shape,
    meaning=_gemm,
    error=_gemm_error,
    reach=_gemm_reach,
    wraps=True,
    since=7,
)
