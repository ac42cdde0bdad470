"""Comparisons, Boolean and bitwise logic, and selection."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, Specials
from diffbench.graphs.domains import Domain
from diffbench.graphs.dtypes import BOOL
from diffbench.graphs.errors import require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules.draws import binary, broadcasting_with
from diffbench.graphs.rules.kinds import pointwise
from diffbench.graphs.rules.poles import may_tie
from diffbench.graphs.rules.shapes import broadcast, broadcast_shape


def _applying(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda call, *inputs: function(*inputs)


def _draw_comparison(b: Builder) -> Draft:
    """Random floats never tie, so a whole number often stands on one side."""
    if b.chance(0.75):
        return binary(b)
    x = b.operand()
    return Draft((x, b.constant(b.integer(0, 1), x.dtype)))


for _name, _function in (
    ("Equal", np.equal),
    ("Greater", np.greater),
    ("GreaterOrEqual", np.greater_equal),
    ("Less", np.less),
    ("LessOrEqual", np.less_equal),
):
    pointwise(
        _name,
        draw=_draw_comparison,
        meaning=_applying(_function),
        doubt=lambda call, y, a, b: may_tie(a, b),
        specials=Specials.ALL,
        sampled=False,
    )

# On Booleans, NumPy's bitwise functions are the logical ones.
for _name, _gate in (("And", np.bitwise_and), ("Or", np.bitwise_or), ("Xor", np.bitwise_xor)):
    pointwise(_name, draw=binary, meaning=_applying(_gate))
    pointwise(f"Bitwise{_name}", draw=binary, meaning=_applying(_gate))
pointwise("Not", meaning=_applying(np.invert))
pointwise("BitwiseNot", meaning=_applying(np.invert))

pointwise("IsNaN", meaning=_applying(np.isnan), specials=Specials.ALL, sampled=False)
pointwise(
    "IsInf",
    draw=lambda b: Draft(
        (b.operand(),), b.optional(detect_negative=b.integer(0, 1), detect_positive=b.integer(0, 1))
    ),
    meaning=lambda call, x: (
        np.isinf(x) & np.where(x < 0, call["detect_negative"] != 0, call["detect_positive"] != 0)
    ),
    specials=Specials.ALL,
    sampled=False,
)

# From this opset on, a shift by a negative amount, or by the width or more, has a result.
_ANY_SHIFT = 28


def _draw_shift(b: Builder) -> Draft:
    x = b.operand()
    bits = 8 * x.dtype.itemsize
    beyond = b.opset >= _ANY_SHIFT and b.chance(0.3)
    amounts = Domain(-2, bits + 2) if beyond else Domain(0, bits - 1)
    amount = broadcasting_with(b, x.dtype, x.shape, amounts)
    return Draft((x, amount), {"direction": b.choice(("LEFT", "RIGHT"))})


def _shift_shape(call: Call, x: Tensor, amount: Tensor) -> Shape:
    require(call["direction"] in ("LEFT", "RIGHT"), "direction must be LEFT or RIGHT")
    return broadcast_shape(call, x, amount)


def _shift(call: Call, x: Array, amount: Array) -> Any:
    # NumPy treats an amount that is out of range as opset 28 does.
    return x << amount if call["direction"] == "LEFT" else x >> amount


def _shift_doubt(call: Call, y: Array, x: Estimate, amount: Estimate) -> Any:
    return call.opset < _ANY_SHIFT and amount.value >= 8 * x.dtype.itemsize


pointwise("BitShift", draw=_draw_shift, shape=_shift_shape, meaning=_shift, doubt=_shift_doubt)


def _draw_where(b: Builder) -> Draft:
    x = b.operand(1)
    y = broadcasting_with(b, x.dtype, x.shape)
    condition = broadcasting_with(b, BOOL, broadcast(x.shape, y.shape))
    return Draft((condition, x, y) if b.chance() else (condition, y, x))


def _where_reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    return masks[0] | np.where(values[0], masks[1], masks[2])


pointwise(
    "Where",
    draw=_draw_where,
    meaning=_applying(np.where),
    reach=_where_reach,
    specials=Specials.ALL,
    copies=True,
)
