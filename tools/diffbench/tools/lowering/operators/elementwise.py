"""Arithmetic, comparisons and casts, with NumPy's broadcasting."""

from __future__ import annotations

from functools import reduce

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from diffbench.tools.lowering.node import Node, Value, call, lowers, require

# Both libraries have these under the name in lower case.
for _op in (
    *("Abs", "Sign", "Floor", "Ceil", "Round", "IsNaN", "Reciprocal", "Sqrt"),
    *("Exp", "Expm1", "Log", "Log1p", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan"),
    *("Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
):
    call(_op, f"{{xp}}.{_op.lower()}({{0}})")

for _op, _symbol in {
    "Add": "+",
    "Sub": "-",
    "Mul": "*",
    "Equal": "==",
    "Less": "<",
    "Greater": ">",
    "And": "&",
    "Or": "|",
    "Xor": "^",
    "BitwiseAnd": "&",
    "BitwiseOr": "|",
    "BitwiseXor": "^",
}.items():
    call(_op, f"{{0}} {_symbol} {{1}}")

call("Identity", "{0}")
call("Neg", "-{0}")
call("Not", "~{0}")
call("BitwiseNot", "~{0}")
call("Erf", "lax.erf({0})", "torch.erf({0})", floats=True)
call("Where", "{xp}.where({0}, {1}, {2})")


@lowers("LessOrEqual", "GreaterOrEqual")
def _or_equal(n: Node, a: Value, b: Value) -> str:
    n.shapes = [np.broadcast_shapes(a.shape, b.shape)]
    return f"{a} {'<=' if n.op == 'LessOrEqual' else '>='} {b}"


@lowers("Div")
def _div(n: Node, a: Value, b: Value) -> str:
    if a.is_float:
        return f"{a} / {b}"
    return n.pick(
        f"lax.div(*jnp.broadcast_arrays({a}, {b}))", f'torch.div({a}, {b}, rounding_mode="trunc")'
    )


@lowers("Mod")
def _mod(n: Node, a: Value, b: Value) -> str:
    return f"{n.xp}.{'fmod' if n['fmod'] else 'remainder'}({a}, {b})"


@lowers("Pow")
def _pow(n: Node, x: Value, y: Value) -> str:
    # The libraries differ from ONNX, and from each other, on negative and on large exponents.
    require(x.is_float, "of integers")
    common = np.result_type(x.dtype, y.dtype)
    power = f"{n.xp}.pow({n.cast(x, x.dtype, common)}, {n.cast(y, y.dtype, common)})"
    return n.cast(power, common, x.dtype)


@lowers("Max", "Min")
def _extreme(n: Node, *operands: Value) -> str:
    function = f"{n.xp}.{n.op.lower()}imum"
    return reduce(lambda a, b: f"{function}({n.let(a)}, {b})", map(str, operands))


@lowers("Sum", "Mean")
def _sum(n: Node, *operands: Value) -> str:
    total = " + ".join(map(str, operands))
    return total if n.op == "Sum" else f"({total}) / {len(operands)}"


@lowers("Clip")
def _clip(n: Node, x: Value, low: Value | None = None, high: Value | None = None) -> str:
    require(not any(bound.rank for bound in (low, high) if bound), "with a bound that is no scalar")
    bounds = low or n.get("min"), high or n.get("max")
    if bounds == (None, None):
        return str(x)
    require(n.version >= 11 or x.dtype != np.float16, "of float16 before opset 11")
    return f"{n.pick('jnp.clip', 'torch.clamp')}({x}, {bounds[0]}, {bounds[1]})"


@lowers("IsInf")
def _is_inf(n: Node, x: Value) -> str:
    names = {(1, 1): "isinf", (1, 0): "isneginf", (0, 1): "isposinf"}
    if name := names.get((n["detect_negative"] != 0, n["detect_positive"] != 0)):
        return f"{n.xp}.{name}({x})"
    return f"{n.xp}.zeros_like({x}, dtype={n.dtype(bool)})"


@lowers("Cast", "CastLike")
def _cast(n: Node, x: Value, like: Value | None = None) -> str:
    # They concern only floats of 8 bits or fewer.
    n.ignore("saturate", "round_mode")
    return n.cast(x, x.dtype, like.dtype if like else tensor_dtype_to_np_dtype(n["to"]))


@lowers("Dropout")
def _dropout(
    n: Node, x: Value, ratio: Value | None = None, training: Value | None = None
) -> list[str]:
    n.ignore("seed", "ratio")
    require(n.version >= 10 or (n.version >= 7 and n.outputs == 1), "in this opset")
    require(training is None or not n.known(training), "in training mode")
    return [str(x), f"{n.xp}.ones_like({x}, dtype={n.dtype(bool)})"]
