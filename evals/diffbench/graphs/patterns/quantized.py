"""Quantize and dequantize pairs, which optimizers move, merge and turn into integer kernels."""

from typing import NamedTuple

import numpy as np

from diffbench.graphs.declaration import Draft
from diffbench.graphs.domains import Domain
from diffbench.graphs.dtypes import BOOL, FLOAT32, INT32, TO_ONNX
from diffbench.graphs.ir import DType, Shape, Tensor
from diffbench.graphs.patterns.planter import Planter, pattern

_BYTES: tuple[DType, ...] = (np.dtype(np.int8), np.dtype(np.uint8))
_SIXTEEN_BITS: tuple[DType, ...] = (np.dtype(np.int16), np.dtype(np.uint16))
# No two have a ratio of small whole numbers, which would put many results on a rounding tie.
_SCALES = (0.0173, 0.0419, 0.0971, 0.2311)
_MOVES = (
    *("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice") * 2,
    *("Gather", "Flatten", "Expand"),
    *("Tile", "Split", "MaxPool", "Resize", "DepthToSpace", "ReduceMax", "ReduceMin", "Pad"),
)
_KERNELS = (
    *("AveragePool", "GlobalAveragePool", "MaxPool", "LeakyRelu", "Sigmoid", "Softmax", "Relu"),
    *("Clip", "Abs", "ArgMax", "TopK"),
)


class Grid(NamedTuple):
    dtype: DType
    scale: Tensor
    zero: Tensor | None


def _grid(p: Planter, dtype: DType | None = None) -> Grid:
    b = p.b
    if dtype is None:
        wide = _SIXTEEN_BITS[0] in b.schema_for("QuantizeLinear").outputs[0].dtypes
        dtype = b.choice(_SIXTEEN_BITS if wide and b.chance(0.1) else _BYTES)
    limits = np.iinfo(dtype)
    middle = (limits.min + limits.max + 1) // 2
    zero = p.constant(b.choice((0, middle, middle, middle + 5, limits.min)), dtype)
    return Grid(dtype, p.constant(b.choice(_SCALES), FLOAT32), None if b.chance(0.3) else zero)


def _quantize(p: Planter, x: Tensor, grid: Grid) -> Tensor:
    typed = not grid.zero and "output_dtype" in p.b.schema_for("QuantizeLinear").attributes
    attrs = {"output_dtype": TO_ONNX[grid.dtype]} if typed else {}
    return p.node("QuantizeLinear", Draft((x, grid.scale, grid.zero), attrs))[0]


def _dequantize(p: Planter, q: Tensor, grid: Grid) -> Tensor:
    zero = grid.zero if q.dtype == grid.dtype else None
    return p("DequantizeLinear", q, grid.scale, zero)


def _stored(p: Planter, shape: Shape, grid: Grid, constant: bool = False) -> Tensor:
    """Dequantized values from a leaf of integers."""
    offset = int(grid.zero.value) if grid.zero and grid.zero.value is not None else 0
    domain = Domain(offset - 60, offset + 60)
    leaf = p.weights if constant else p.input
    return _dequantize(p, leaf(shape, grid.dtype, domain), grid)


def _reals(p: Planter, min_rank: int = 1, max_rank: int = 4) -> Tensor:
    x = p.start("QuantizeLinear", min_rank, max_rank, real=True)
    return x if x.dtype == FLOAT32 else p.input(x.shape, FLOAT32)


def _dequantized(p: Planter, grid: Grid, min_rank: int = 1, max_rank: int = 4) -> Tensor:
    if p.b.chance(0.6):
        return _stored(p, p.b.shape(min_rank, max_rank, 1), grid)
    return _dequantize(p, _quantize(p, _reals(p, min_rank, max_rank), grid), grid)


def _requantize(p: Planter, y: Tensor, grid: Grid) -> None:
    q = _quantize(p, y, grid)
    if p.perhaps("DequantizeLinear", 0.4):
        _dequantize(p, q, grid)


@pattern("DequantizeLinear QuantizeLinear", weight=3)
def _quantized_move(p: Planter) -> None:
    """The missing half of a pair is filled in by the optimizer."""
    grid, halves = _grid(p), p.b.choice(("both", "before", "after"))
    if halves == "after":
        x = _reals(p, 2)
    elif p.b.chance(0.25):
        x = p.drawn(p.input(p.b.shape(2, 4, 1), grid.dtype), "DequantizeLinear")
    else:
        x = _dequantized(p, grid, 2)
    y = p.drawn(x, *_MOVES)
    if halves != "before":
        _requantize(p, y, grid if p.b.chance(0.8) else _grid(p))


@pattern("DequantizeLinear QuantizeLinear", weight=2)
def _quantized_kernel(p: Planter) -> None:
    grid = _grid(p)
    y = p.drawn(_dequantized(p, grid, 3), *_KERNELS)
    if y.dtype == FLOAT32:
        _requantize(p, y, _grid(p, grid.dtype))


@pattern("DequantizeLinear DequantizeLinear QuantizeLinear", weight=1.5)
def _quantized_binary(p: Planter) -> None:
    grid = _grid(p)
    x = _dequantized(p, grid)
    op = "Where" if p.perhaps("Where", 0.2) else p.one_of(("Add", "Mul", "Concat"), x)
    other = _stored(p, x.shape, _grid(p, grid.dtype), constant=p.b.chance(0.3))
    if op == "Where":
        y = p("Where", p.input(x.shape, BOOL), x, other)
    else:
        y = p(op, x, other, **({"axis": -1} if op == "Concat" else {}))
    _requantize(p, y, _grid(p, grid.dtype))


@pattern("DequantizeLinear DequantizeLinear Conv QuantizeLinear")
def _quantized_conv(p: Planter) -> None:
    _quantized_product(p, "Conv", 4)


@pattern("DequantizeLinear DequantizeLinear MatMul QuantizeLinear", weight=1.5)
def _quantized_matmul(p: Planter) -> None:
    _quantized_product(p, "Gemm" if p.perhaps("Gemm") else "MatMul", 2)


def _quantized_product(p: Planter, op: str, rank: int) -> None:
    grid, kernel_grid = _grid(p), _grid(p)
    draft = p.draft(op, _dequantized(p, grid, rank, rank))
    x, kernel, bias = (*draft.inputs, None)[:3]
    kernel = kernel and _stored(p, kernel.shape, kernel_grid, constant=True)
    if bias:
        # An integer kernel takes the product of the scales for granted.
        scale = p.b.tracked(grid.scale).value * p.b.tracked(kernel_grid.scale).value
        bias_grid = Grid(INT32, p.constant(scale, FLOAT32), None)
        bias = _dequantize(p, p.weights(bias.shape, INT32, Domain(-900, 900)), bias_grid)
    y = p.node(op, draft._replace(inputs=(x, kernel, bias)))[0]
    if p.b.chance(0.8):
        _requantize(p, y, _grid(p, grid.dtype))


@pattern("Relu QuantizeLinear", weight=1.5)
def _clamp_quantize(p: Planter) -> None:
    x = _reals(p)
    y = p("Clip", x, p.b.choice((0, -1)), p.b.choice((1, 6))) if p.perhaps("Clip") else p("Relu", x)
    _requantize(p, y, _grid(p))


@pattern("QuantizeLinear DequantizeLinear QuantizeLinear DequantizeLinear", weight=1.5)
def _doubled_pair(p: Planter) -> None:
    x, first = _reals(p), _grid(p)
    for grid in (first, first if p.b.chance(0.3) else _grid(p, first.dtype)):
        x = _dequantize(p, _quantize(p, x, grid), grid)


@pattern("DynamicQuantizeLinear MatMulInteger Cast Mul Mul")
def _dynamic_matmul(p: Planter) -> None:
    x, grid = _reals(p, 2, 3), _grid(p, p.b.choice(_BYTES))
    q, scale, zero = p.exactly("DynamicQuantizeLinear", Draft((x,), outputs=3))
    kernel = p.weights((x.shape[-1], p.b.length(1)), grid.dtype)
    product = p("Cast", p("MatMulInteger", q, kernel, zero, grid.zero), to=TO_ONNX[FLOAT32])
    y = p("Mul", product, p("Mul", scale, grid.scale))
    if p.perhaps("Add"):
        p("Add", y, p.weights(y.shape[-1:], y.dtype))
