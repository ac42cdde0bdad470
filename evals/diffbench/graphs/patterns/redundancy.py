"""Work that an optimizer removes: no-ops, inverses, and the same thing done twice."""

import numpy as np

from diffbench.graphs.declaration import Draft
from diffbench.graphs.domains import NONZERO, Domain
from diffbench.graphs.dtypes import BOOL, FLOATS, NATIVE, TO_ONNX
from diffbench.graphs.ir import DType, Shape, Tensor
from diffbench.graphs.patterns.planter import Planter, pattern

_END = 2**63 - 1


def _between_others(p: Planter) -> Tensor:
    """A start that is not a graph input, next to which many rewrites do not fire."""
    x = p.start("Identity" if "Identity" in p.operators else "Abs")
    return x if x.name in p.b.producers or p.b.chance(0.3) else p.follow(x)


def _perhaps_followed(p: Planter, y: Tensor) -> None:
    if p.b.chance(0.6):
        p.follow(y)


@pattern("Add Mul", weight=2)
def _neutral_arithmetic(p: Planter) -> None:
    x = _between_others(p)
    op = p.one_of(("Add", "Sub", "Mul", "Div", "Pow"), x)
    neutral = np.full((1,) * p.b.choice((0, 0, 1, x.rank, x.rank + 1)), op not in ("Add", "Sub"))
    constant = p.constant(neutral, x.dtype)
    y = p.either_way(op, x, constant) if op in ("Add", "Mul") else p(op, x, constant)
    _perhaps_followed(p, y)


@pattern("Identity", weight=2.5)
def _neutral_move(p: Planter) -> None:
    b, x = p.b, _between_others(p)
    options = ("Identity", "Dropout", "Expand", "Slice", "Reshape", "Tile", "Pad", "Cast", "Concat")
    op = p.one_of(options, x)
    if op == "Slice":
        axis = b.axis(x.rank)
        end = b.choice((_END, _END, 2**31 - 1, *x.shape[axis:][:1]))
        y = p(op, x, *[p.constant([n]) for n in (0, end, axis, 1)][: b.integer(2, 4)])
    elif op in ("Identity", "Dropout"):
        y = p.drawn(x, op)
    elif op == "Cast":
        y = p(op, x, to=TO_ONNX[x.dtype])
    elif op == "Concat":
        y = p(op, x, axis=b.axis(x.rank))
    else:
        ones = tuple([1 if b.chance(0.3) else n for n in x.shape])
        parameters = {
            "Expand": ones[b.integer(0, 1) :],
            "Reshape": x.shape,
            "Tile": (1,) * x.rank,
            "Pad": (0, 0) * x.rank,
        }
        y = p(op, x, p.constant(parameters[op]))
    _perhaps_followed(p, y)


@pattern("Div Mul", weight=1.5)
def _reciprocal_times(p: Planter) -> None:
    x = p.start("Div")
    divisor = p.input(x.shape, x.dtype, NONZERO)
    p.either_way("Mul", p("Div", 1, divisor), x)


@pattern("Not Where")
def _not_where(p: Planter) -> None:
    x = p.start("Neg")
    negated = p("Not", p.input(x.shape, BOOL))
    for _ in range(p.b.choice((1, 1, 2))):
        x = p("Where", negated, x, p.leaf(x.shape[p.b.integer(0, 1) :], x.dtype))


@pattern("Cast Cast", weight=2.5)
def _cast_chain(p: Planter) -> None:
    b, x = p.b, p.start("Cast")
    source = x.dtype
    dtypes = [dtype for dtype in NATIVE if dtype.name in b.settings.dtypes]
    if b.chance():
        # A fraction or a large integer shows whether a narrowing cast was skipped.
        x = p.input(x.shape, source, Domain(0, 100 if source in FLOATS else 70_000))
    for _ in range(b.integer(1, 2)):
        x = p("Cast", x, to=TO_ONNX[b.choice(dtypes)])
    if b.chance(0.3):
        x = p.drawn(x, *p.operators)
    _perhaps_followed(p, p("Cast", x, to=TO_ONNX[source if b.chance() else b.any_dtype(dtypes)]))


@pattern("Neg", weight=1)
def _inverse_pair(p: Planter) -> None:
    pairs = (
        *(("Neg", "Neg"), ("Reciprocal", "Reciprocal"), ("Exp", "Log"), ("Sqrt", "Reciprocal")),
        *(("Abs", "Abs"), ("Relu", "Relu"), ("Clip", "Clip"), ("Softmax", "Log"), ("Pad", "Pad")),
        *(("Mul", "Mul"), ("Add", "Add"), ("Add", "Sub"), ("Mul", "Div"), ("Div", "Mul")),
        *(("Slice", "Slice"), ("Concat", "Concat"), ("ReduceSum", "ReduceSum"), ("Pow", "Sqrt")),
    )
    first, second = p.b.choice([pair for pair in pairs if all(op in p.operators for op in pair)])
    p.drawn(p.drawn(p.start(first), first), second)


@pattern("Neg Neg", weight=3)
def _common_subexpression(p: Planter) -> None:
    x = _between_others(p)
    op = p.one_of(list(p.operators), x)
    draft = p.draft(op, x)
    first, second = p.exactly(op, draft), p.node(op, draft, mutated=p.b.chance(0.85))
    for y in (first[0], second[-1]):
        p.follow(y)


@pattern("Identity", weight=2)
def _shared_initializers(p: Planter) -> None:
    """Equal constants, which are merged, in a node that may rewrite or prepack one of them."""
    b, x = p.b, p.start("Identity", 2, real=True)
    op = p.one_of(_WEIGHTED, x)
    draft, fill = p.draft(op, x), b.choice((1, 1, 0.5, 2))
    made: dict[tuple[DType, Shape], Tensor] = {}
    inputs: list[Tensor | None] = []
    for operand in draft.inputs:
        if operand and operand.name in b.constants and operand.dtype in FLOATS:
            key = operand.dtype, operand.shape
            if key not in made or b.chance(0.7):
                made[key] = p.constant(np.full(operand.shape, fill), operand.dtype)
            inputs.append(made[key])
        else:
            inputs.append(operand)
    y = p.exactly(op, Draft(inputs, draft.attrs, draft.outputs))[0]
    if made and b.chance():
        shared = b.choice(list(made.values()))
        p(p.one_of(("Add", "Mul"), y), p.input(shared.shape, shared.dtype), shared)


_WEIGHTED = (
    *("BatchNormalization", "BatchNormalization", "InstanceNormalization", "LayerNormalization"),
    *("GroupNormalization", "Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu"),
)
