"""Normalizations, spelled out as exporters spell them."""

from diffbench.graphs.domains import Domain
from diffbench.graphs.dtypes import FLOAT32, INT64, TO_ONNX
from diffbench.graphs.ir import Tensor
from diffbench.graphs.patterns.planter import Planter, pattern

# The large one shows if a fusion falls back on the default.
_EPSILONS = (1e-5, 1e-5, 1e-6, 0.25)


def _axes(p: Planter, x: Tensor) -> tuple[int, ...]:
    """Mostly the last axis."""
    count = 2 if x.rank > 1 and p.b.chance(0.15) else 1
    return tuple(range(-count, 0)) if p.b.chance(0.7) else tuple(range(x.rank - count, x.rank))


def _over_root_mean_square(p: Planter, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    square = p("Pow", x, 2) if p.perhaps("Pow", 0.85) else p("Mul", x, x)
    mean = p("ReduceMean", square, axes=axes, keepdims=1)
    root = p("Sqrt", p("Add", mean, p.b.choice(_EPSILONS)))
    if p.perhaps("Reciprocal", 0.1):
        return p("Mul", x, p("Reciprocal", root))
    return p("Div", x, root)


def _normalize(p: Planter, x: Tensor, centred: bool) -> Tensor:
    axes, dtype = _axes(p, x), x.dtype
    shape = x.shape[-len(axes) :]
    # Mixed-precision models take their statistics in float32.
    widened = dtype != FLOAT32 and p.perhaps("Cast")
    if widened:
        x = p("Cast", x, to=TO_ONNX[FLOAT32])
    if centred:
        x = p("Sub", x, p("ReduceMean", x, axes=axes, keepdims=1))
    y = _over_root_mean_square(p, x, axes)
    if widened:
        y = p("Cast", y, to=TO_ONNX[dtype])
    y = p.either_way("Mul", y, p.weights(shape, dtype))
    return p.either_way("Add", y, p.weights(shape, dtype)) if centred else y


@pattern("ReduceMean Sub Mul ReduceMean Add Sqrt Div Mul Add", weight=3)
def _layer_norm(p: Planter) -> None:
    _normalize(p, p.rows("Sqrt"), centred=True)


@pattern("Mul ReduceMean Add Sqrt Div Mul", weight=2)
def _rms_norm(p: Planter) -> None:
    _normalize(p, p.rows("Sqrt"), centred=False)


@pattern("Add LayerNormalization", weight=2)
def _skip_layer_norm(p: Planter) -> None:
    x = p.rows("LayerNormalization", 3 if p.b.chance(0.8) else 2, 3)
    hidden = x.shape[-1:]
    if p.b.chance(0.4):
        x = p("Add", x, p.weights(hidden, x.dtype))
    x = p.either_way("Add", x, p.leaf(x.shape, x.dtype))
    parameters = [p.weights(hidden, x.dtype) for _ in range(2)]
    p("LayerNormalization", x, *parameters, axis=-1, epsilon=p.b.choice(_EPSILONS))


@pattern("Gather Gather Add LayerNormalization", weight=0.5)
def _embedding_layer_norm(p: Planter) -> None:
    words = p.rows("LayerNormalization", 2, 2)
    (count, hidden), dtype = words.shape, words.dtype
    batch, length = p.b.integer(1, 2), p.b.length(1)
    tokens = p.input((batch, length), INT64, Domain(0, count - 1, required=True))
    positions = p.constant([range(length)])
    x = p(
        "Add",
        p("Gather", p.weights(words.shape, dtype), tokens),
        p("Gather", p.weights((length, hidden), dtype), positions),
    )
    p("LayerNormalization", x, p.weights((hidden,), dtype), p.weights((hidden,), dtype), axis=-1)
