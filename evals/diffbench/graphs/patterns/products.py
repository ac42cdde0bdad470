"""Matrix products, with the transposes, scales and sums that are folded into them."""

import numpy as np

from diffbench.graphs.domains import Domain
from diffbench.graphs.dtypes import BOOL
from diffbench.graphs.ir import Shape, Tensor
from diffbench.graphs.patterns.activations import FUSED_ACTIVATIONS
from diffbench.graphs.patterns.convolutions import batch_norm
from diffbench.graphs.patterns.planter import Planter, pattern

_SMALL = Domain(-1, 1)


def _swapped(p: Planter, x: Tensor) -> Tensor:
    """The last two axes exchanged, or one of the batch moves that a fused product also does."""
    axes = list(range(x.rank))
    if x.rank > 2 and p.b.chance(0.3):
        axes = [*axes[1:-1], 0, axes[-1]]
        if p.b.chance():
            return p("Transpose", x, perm=tuple(axes))
    if x.rank <= 2 and p.b.chance(0.3):
        return p("Transpose", x)
    return p("Transpose", x, perm=(*axes[:-2], *axes[-2:][::-1]))


def _right_shape(p: Planter, left: Shape) -> Shape:
    matrix = (*left[-1:], p.b.length(1))
    return p.b.choice((left[-1:], matrix, matrix, (*left[:-2], *matrix)))


def _left_shape(p: Planter, right: Shape) -> Shape:
    inner = right[-2:][:1]
    matrix = (p.b.length(1), *inner)
    return p.b.choice((inner, matrix, matrix, (*right[:-2], *matrix)))


def _dense(p: Planter, x: Tensor) -> Tensor:
    return p("MatMul", x, p.weights((*x.shape[-1:], p.b.length(1)), x.dtype))


@pattern("Transpose MatMul", weight=2.5)
def _transpose_matmul(p: Planter) -> None:
    x = _swapped(p, p.start("MatMul", 2, 4))
    if p.perhaps("Cast", 0.15):
        x = p.drawn(x, "Cast")
    if p.b.chance(0.4):
        p("MatMul", p.leaf(_left_shape(p, x.shape), x.dtype), x)
    elif p.b.chance(0.3):
        shape = (*x.shape[:-2], p.b.length(1), *x.shape[-1:])
        p("MatMul", x, _swapped(p, p.input(shape, x.dtype)))
    else:
        p("MatMul", x, p.leaf(_right_shape(p, x.shape), x.dtype))


@pattern("MatMul Add", weight=1.5)
def _matmul_add(p: Planter) -> None:
    y = _dense(p, p.start("MatMul", 1, 4))
    y = p.either_way("Add", y, p.leaf(p.b.choice((y.shape[-1:], y.shape[-1:], y.shape)), y.dtype))
    if p.perhaps("Relu", 0.3):
        p.drawn(y, *FUSED_ACTIVATIONS)


@pattern("MatMul Mul", weight=1.5)
def _scaled_matmul(p: Planter) -> None:
    def scaled(x: Tensor) -> Tensor:
        factor = p.b.choice((2, 3, 8))
        return p("Div", x, factor) if p.perhaps("Div") else p.either_way("Mul", x, factor)

    x = p.start("MatMul", 1, 4)
    places = p.b.sample(("left", "right", "after"), p.b.choice((1, 1, 2)))
    left = scaled(x) if "left" in places else x
    right = p.input(_right_shape(p, left.shape), x.dtype)
    y = p("MatMul", left, scaled(right) if "right" in places else right)
    if "after" in places:
        scaled(y)


@pattern("MatMul BatchNormalization")
def _matmul_batch_norm(p: Planter) -> None:
    y = _dense(p, p.rows("MatMul", 2, p.b.choice((2, 2, 3))))
    if p.perhaps("Reshape", 0.3):
        y = p("Reshape", y, p.constant(p.b.choice((y.shape, (*y.shape, 1), y.shape[::-1]))))
    batch_norm(p, y)


@pattern("Transpose Gemm", weight=1.5)
def _transposed_gemm(p: Planter) -> None:
    x, before = p.start("Gemm", 2, 2), p.b.chance(0.6)
    y = p.drawn(_swapped(p, x) if before else x, "Gemm")
    if not before or p.b.chance(0.3):
        _swapped(p, y)


@pattern("Gemm Sum")
def _gemm_sum(p: Planter) -> None:
    x = p.start("Gemm", 2, 2)
    draft = p.draft("Gemm", x)
    y = p.node("Gemm", draft._replace(inputs=draft.inputs[:2]))[0]
    p.either_way("Sum", y, p.leaf(y.shape[p.b.integer(0, 1) :], y.dtype))


@pattern("Gemm Relu")
def _gemm_activation(p: Planter) -> None:
    p.drawn(p.drawn(p.start("Gemm", 2, 2), "Gemm"), *FUSED_ACTIVATIONS)


@pattern("Transpose MatMul Mul Softmax MatMul", weight=1.5)
def _attention(p: Planter) -> None:
    b, x = p.b, p.rows("Softmax", 3, 4)
    if x.rank == 3 and p.perhaps("Reshape", 0.3):
        heads, size = b.integer(1, 2), b.integer(2, 4)
        query, key, value = (_heads(p, x, heads, size) for _ in range(3))
    else:
        query, key, value = x, p.input(x.shape, x.dtype, _SMALL), p.input(x.shape, x.dtype)
    scores = p("MatMul", query, _swapped(p, key))
    # Not always the root of the head size, which a fusion may assume.
    scale = b.choice((sum(query.shape[-1:]) ** 0.5, 2, 8))
    scores = p("Div", scores, scale) if p.perhaps("Div") else p("Mul", scores, 1 / scale)
    causal = np.tri(*(1, 1, *scores.shape)[-2:], dtype=BOOL)
    if p.perhaps("Where", 0.25):
        scores = p("Where", p.constant(causal, BOOL), scores, p.constant(-1e4, x.dtype))
    elif p.perhaps("Add"):
        scores = p("Add", scores, p.constant(np.where(causal, 0, -100), x.dtype))
    p("MatMul", p("Softmax", scores, axis=-1), value)


def _heads(p: Planter, x: Tensor, heads: int, size: int) -> Tensor:
    y = p("MatMul", x, p.weights((x.shape[-1], heads * size), x.dtype, _SMALL))
    return p("Transpose", p("Reshape", y, p.constant((0, 0, heads, size))), perm=(0, 2, 1, 3))
