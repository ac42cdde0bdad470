"""Activations that are spelled with several operators, and those that merge with a neighbour."""

from math import pi, sqrt

from diffbench.graphs.ir import Tensor
from diffbench.graphs.patterns.planter import Planter, pattern

# What an optimizer folds into the convolution or product before it.
FUSED_ACTIVATIONS = (
    *("Relu", "Relu", "Clip", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish"),
    *("Elu", "Selu", "Softplus", "Softsign", "ThresholdedRelu"),
)


def _biased(p: Planter, probability: float) -> Tensor:
    x = p.rows("Sqrt")
    if p.perhaps("Add", probability):
        return p.either_way("Add", x, p.weights(x.shape[-1:], x.dtype))
    return x


def _gate(p: Planter, x: Tensor, curve: Tensor) -> None:
    """x * (1 + curve) / 2, in each order."""
    gate = p.either_way("Add", curve, 1)
    if p.b.chance(0.3):
        p.either_way("Mul", p.either_way("Mul", x, gate), 0.5)
    elif p.b.chance(0.85):
        p.either_way("Mul", p.either_way("Mul", x, 0.5), gate)
    else:
        p.either_way("Mul", x, p.either_way("Mul", gate, 0.5))


@pattern("Div Erf Add Mul Mul", weight=1.5)
def _gelu_erf(p: Planter) -> None:
    x = _biased(p, 0.4)
    _gate(p, x, p("Erf", p("Div", x, sqrt(2))))


@pattern("Mul Mul Add Mul Tanh Add Mul Mul", weight=1.5)
def _gelu_tanh(p: Planter) -> None:
    x, cubic, slope = _biased(p, 0.3), 0.044715, sqrt(2 / pi)
    if p.perhaps("Pow"):
        inner = p("Mul", p("Add", x, p("Mul", p("Pow", x, 3), cubic)), slope)
    else:
        factor = p("Add", p("Mul", p("Mul", x, cubic), x), 1)
        inner = p("Mul", p("Mul", x, slope), factor)
    _gate(p, x, p("Tanh", inner))


@pattern("Mul Sigmoid Mul")
def _quick_gelu(p: Planter) -> None:
    x = p.start("Sigmoid")
    p.either_way("Mul", x, p("Sigmoid", p.either_way("Mul", x, 1.702)))


@pattern("Sigmoid Mul")
def _silu(p: Planter) -> None:
    x = p.start("Sigmoid")
    y = p.either_way("Mul", x, p("Sigmoid", x))
    if p.b.chance(0.4):  # SwiGLU
        p.either_way("Mul", y, p.input(x.shape, x.dtype))


@pattern("HardSigmoid Mul", weight=0.5)
def _hard_swish(p: Planter) -> None:
    x = p.start("HardSigmoid")
    p.either_way("Mul", x, p("HardSigmoid", x, alpha=1 / 6, beta=0.5))


@pattern("Add Gelu")
def _bias_gelu(p: Planter) -> None:
    p.drawn(_biased(p, 1), "Gelu")


@pattern("Add Softmax", weight=0.5)
def _bias_softmax(p: Planter) -> None:
    y = p("Softmax", _biased(p, 1), axis=-1)
    if p.perhaps("Dropout", 0.3):
        p.drawn(y, "Dropout")


@pattern("Relu Clip", weight=1.5)
def _relu_clip(p: Planter) -> None:
    x = p("Relu", p.start("Relu"))
    if p.b.chance(0.3):
        p.drawn(x, "Clip")
    else:
        p("Clip", x, p.b.choice((-1, 0, 1)), p.b.choice((1, 2, 6)))


@pattern("Max Min", weight=0.5)
def _clamp(p: Planter) -> None:
    x = p.start("Max")
    p.either_way("Min", p.either_way("Max", x, p.b.choice((-1, 0))), p.b.choice((1, 6)))
