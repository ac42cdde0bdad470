"""Data movement that optimizers merge or push through other operators, and computed shapes."""

from itertools import pairwise
from math import prod

import numpy as np

from diffbench.graphs.declaration import Draft
from diffbench.graphs.ir import Tensor
from diffbench.graphs.patterns.planter import Planter, pattern

_RESHAPES = ("Reshape", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
# Operators whose attributes or parameters must be permuted when a transpose passes through.
_AXIS_BOUND = (
    *("Softmax", "LogSoftmax", "Hardmax", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2"),
    *("ArgMax", "ArgMin", "Concat", "Split", "Pad", "Slice", "Tile", "Squeeze", "Unsqueeze"),
    *("Gather", "Resize", "Reshape", "Shape", "QuantizeLinear", "DequantizeLinear", "MaxPool"),
    *("Add", "Mul", "Where", "PRelu", "Transpose"),
)


def _transposed(p: Planter, x: Tensor) -> tuple[Tensor, list[int]]:
    perm = p.b.sample(range(x.rank), x.rank)
    if x.rank == 4 and p.b.chance():
        perm = p.b.choice(([0, 3, 1, 2], [0, 2, 3, 1]))
    return p("Transpose", x, perm=tuple(perm)), perm


@pattern("Transpose Transpose", weight=5)
def _between_transposes(p: Planter) -> None:
    y, perm = _transposed(p, p.start("Transpose", 2))
    for _ in range(p.b.choice((0, 1, 1, 1, 1, 2))):
        y = p.drawn(y, *(_AXIS_BOUND if p.b.chance(0.75) else list(p.operators)))
    if y.rank == len(perm) and p.b.chance(0.8):
        p("Transpose", y, perm=tuple([perm.index(axis) for axis in range(y.rank)]))
    else:
        _transposed(p, y)


@pattern("Reshape Reshape", weight=2)
def _reshape_chain(p: Planter) -> None:
    y = p.start("Reshape")
    for _ in range(p.b.integer(2, 3)):
        y = p.drawn(y, *_RESHAPES)


@pattern("Gather Gather")
def _gathers_to_split(p: Planter) -> None:
    b = p.b
    x = p.start("Gather", 1, 4, lambda shape: min(shape) <= 3, lambda: (*b.shape(1, 2, 1), 3))
    axis = b.choice([axis for axis, n in enumerate(x.shape) if n <= 3])
    length, scalar = x.shape[axis], b.chance()
    for index in b.sample(range(length), length):
        indices = b.spell_axis(index, length)
        p(
            "Gather",
            x,
            p.constant(indices if scalar else [indices]),
            axis=b.spell_axis(axis, x.rank),
        )


def _slices(p: Planter, x: Tensor, axis: int, cuts: list[int]) -> list[Tensor]:
    count = p.b.integer(3, 4)
    return [
        p("Slice", x, *[p.constant([n]) for n in (start, end, axis, 1)[:count]])
        for start, end in pairwise(cuts)
    ]


@pattern("Slice Slice")
def _slices_to_split(p: Planter) -> None:
    x = p.rows("Slice")
    cuts = sorted(p.b.sample(range(x.shape[-1]), 2))
    _slices(p, x, p.b.spell_axis(x.rank - 1, x.rank), sorted({0, *cuts, x.shape[-1]}))


@pattern("Concat Slice Slice", weight=0.5)
def _concat_slices(p: Planter) -> None:
    x = p.start("Concat", 1, 3)
    others = [p.leaf(x.shape, x.dtype) for _ in range(p.b.integer(1, 2))]
    joined = p("Concat", x, *others, axis=0)
    _slices(p, joined, 0, [part * x.shape[0] for part in range(len(others) + 2)])


@pattern("Slice Slice Slice Slice Concat", weight=0.5)
def _strided_slices(p: Planter) -> None:
    """SpaceToDepth, as detection models spell it."""
    x = p.start("Slice", 4, 4, lambda shape: shape[2:] == (4, 4), lambda: (1, p.b.length(1), 4, 4))
    corners = p.b.sample(((0, 0), (0, 1), (1, 0), (1, 1)), 4)
    rest = [p.constant(pair) for pair in ((4, 4), (2, 3), (2, 2))]
    p("Concat", *[p("Slice", x, p.constant(corner), *rest) for corner in corners], axis=1)


@pattern("Shape Gather Concat Reshape")
def _computed_shape(p: Planter) -> None:
    b, x = p.b, p.start("Shape", 1)
    kept = b.integer(1, x.rank)
    lengths = p.exactly("Shape", Draft((x,)))[0]
    if p.perhaps("Slice", 0.3):
        parts = [p("Slice", lengths, p.constant([0]), p.constant([kept]))]
    elif kept <= 2 and p.perhaps("Unsqueeze"):
        scalars = [p("Gather", lengths, p.constant(axis), axis=0) for axis in range(kept)]
        parts = [p("Unsqueeze", scalar, axes=(0,)) for scalar in scalars]
    else:
        parts = [p("Gather", lengths, p.constant(range(kept)), axis=0)]
    rest = prod(x.shape[kept:])
    if p.perhaps("Expand", 0.25):
        shape = p("Concat", p.constant([b.integer(1, 3)]), *parts, axis=0)
        p("Expand", p.leaf(x.shape[kept - 1 : kept], x.dtype), shape)
    elif p.perhaps("ConstantOfShape", 0.3):
        shape = p("Concat", *parts, p.constant([1] * (x.rank - kept)), axis=0)
        filled = p("ConstantOfShape", shape, value=np.array([b.integer(1, 3)]).astype(x.dtype))
        p(p.one_of(("Add", "Mul", "Xor"), x), x, filled)
    else:
        p("Reshape", x, p("Concat", *parts, p.constant([b.choice((-1, rest))]), axis=0))
