"""Convolutions and pools, with the neighbours that are folded into them."""

from diffbench.graphs.declaration import Draft
from diffbench.graphs.domains import Domain
from diffbench.graphs.ir import Shape, Tensor
from diffbench.graphs.patterns.activations import FUSED_ACTIVATIONS
from diffbench.graphs.patterns.planter import Planter, pattern

_VARIANCE = Domain(0.25, 3)


def image(p: Planter) -> Tensor:
    b = p.b

    def new() -> Shape:
        spatial = [b.integer(2, max(2, b.settings.max_length)) for _ in range(b.rank(1, 3))]
        return (b.integer(1, 2), b.length(1), *spatial[: b.choice((1, 2, 2, 3))])

    return p.start("Conv", 3, 5, new=new)


def batch_norm(p: Planter, x: Tensor) -> Tensor:
    channels = x.shape[1:2]
    parameters = [p.weights(channels, x.dtype) for _ in range(3)]
    return p("BatchNormalization", x, *parameters, p.weights(channels, x.dtype, _VARIANCE))


def _per_channel(p: Planter, y: Tensor) -> Tensor:
    shape = (*y.shape[1:2], *[1] * (y.rank - 2))
    return p.weights(p.b.choice((shape, shape, (1, *shape), ())), y.dtype)


def _perhaps_activated(p: Planter, y: Tensor) -> None:
    if p.perhaps("Relu", 0.3):
        p.drawn(y, *FUSED_ACTIVATIONS)


@pattern("Conv BatchNormalization", weight=1.5)
def _conv_batch_norm(p: Planter) -> None:
    y = p.drawn(image(p), "Conv", "Conv", "Conv", "ConvTranspose")
    _perhaps_activated(p, p.drawn(y, "BatchNormalization") if p.b.chance() else batch_norm(p, y))


@pattern("Conv Add Mul", weight=1.5)
def _conv_affine(p: Planter) -> None:
    y = p.drawn(image(p), "Conv")
    for op in p.b.sample(("Add", "Mul"), p.b.integer(1, 2)):
        y = p(op, y, _per_channel(p, y))
    _perhaps_activated(p, y)


@pattern("Conv Relu")
def _conv_activation(p: Planter) -> None:
    p.drawn(p.drawn(image(p), "Conv"), *FUSED_ACTIVATIONS)


@pattern("Conv Add")
def _conv_residual(p: Planter) -> None:
    y = p.drawn(image(p), "Conv")
    _perhaps_activated(p, p.either_way("Add", y, p.input(y.shape, y.dtype)))


@pattern("Conv Conv", weight=1.5)
def _blocked_channels(p: Planter) -> None:
    """With channels in multiples of the vector width, a runtime changes the tensors' layout."""
    b = p.b
    width = b.choice((8, 16, 16, 32)) if b.settings.long_rate else b.length(1)
    x = p.start(
        "Conv", 4, 4, lambda shape: shape[1] == width, lambda: (1, width, 3, b.integer(2, 4))
    )
    group = b.choice((1, 1, width))
    small = Domain(-0.5, 0.5)
    y = p("Conv", x, p.weights((width, width // group, 1, 1), x.dtype, small), group=group)
    for _ in range(b.integer(1, 2)):
        if p.perhaps("Add", 0.2):
            y = p.either_way(
                "Add", y, p("Conv", x, p.weights((width, width, 1, 1), x.dtype, small))
            )
        else:
            y = p.drawn(y, *_KEEP_BLOCKS)


_KEEP_BLOCKS = (
    *("Conv", "MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool", "Resize", "Concat"),
    *("BatchNormalization", "Relu", "HardSigmoid", "Mul", "Sum", "Transpose"),
)


def _padded(p: Planter) -> Tensor:
    b, x = p.b, image(p)
    sides = [(0, 0, *[b.integer(0, 2) for _ in x.shape[2:]]) for _ in range(2)]
    fill = p.constant(0, x.dtype) if b.chance() else None
    attrs = {"mode": "constant"} if b.chance() else {}
    return p.node("Pad", Draft((x, p.constant(sides[0] + sides[1]), fill), attrs))[0]


@pattern("Pad Conv")
def _pad_conv(p: Planter) -> None:
    p.drawn(_padded(p), "Conv")


@pattern("Pad MaxPool", weight=1.5)
def _pad_pool(p: Planter) -> None:
    p.drawn(_padded(p), "MaxPool", "AveragePool")


@pattern("BatchNormalization", weight=0.7)
def _affine_batch_norm(p: Planter) -> None:
    y = p.drawn(image(p), "BatchNormalization")
    op = p.one_of(("Add", "Mul"), y)
    p(op, y, _per_channel(p, y))
