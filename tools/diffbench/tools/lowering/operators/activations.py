"""Activation functions, and the softmaxes."""

from __future__ import annotations

from math import isclose, prod

from diffbench.tools.lowering.node import Node, Value, call, lowers, require

# An attribute has 32 bits, and the libraries' constants have 64.
_SAME_CONSTANT = 1e-7

call("Relu", "jax.nn.relu({0})", "F.relu({0})")
call("LeakyRelu", "jax.nn.leaky_relu({0}, {alpha})", "F.leaky_relu({0}, {alpha})")
call("Elu", "jax.nn.elu({0}, {alpha})", "F.elu({0}, {alpha})")
call("Celu", "jax.nn.celu({0}, {alpha})", "F.celu({0}, {alpha})")
call("Sigmoid", "jax.nn.sigmoid({0})", "torch.sigmoid({0})")
call("Softplus", "jax.nn.softplus({0})", "F.softplus({0})")
call("Softsign", "jax.nn.soft_sign({0})", "F.softsign({0})")
call("HardSwish", "jax.nn.hard_swish({0})", "F.hardswish({0})")
call("Mish", "jax.nn.mish({0})", "F.mish({0})")
call("ThresholdedRelu", "jnp.where({0} > {alpha}, {0}, 0)", "F.threshold({0}, {alpha}, 0)")


def _nn(n: Node) -> str:
    return n.pick("jax.nn", "F")


def _has(n: Node, **constants: float) -> bool:
    return all(isclose(n[name], c, rel_tol=_SAME_CONSTANT) for name, c in constants.items())


@lowers("Selu")
def _selu(n: Node, x: Value) -> str:
    if _has(n, alpha=1.6732632423543772, gamma=1.0507009873554805):
        return f"{_nn(n)}.selu({x})"
    return f"{n['gamma']} * {_nn(n)}.elu({x}, {n['alpha']})"


@lowers("HardSigmoid")
def _hard_sigmoid(n: Node, x: Value) -> str:
    if _has(n, alpha=1 / 6, beta=0.5):
        return n.pick(f"jax.nn.hard_sigmoid({x})", f"F.hardsigmoid({x})")
    return f"{n.pick('jnp.clip', 'torch.clamp')}({n['alpha']} * {x} + {n['beta']}, 0, 1)"


@lowers("Gelu", "GeGLU")
def _gelu(n: Node, x: Value, factor: Value | None = None) -> str:
    kind = n.choice("approximate", ("none", "tanh"))
    gelu = n.pick(
        f"jax.nn.gelu({x}, approximate={kind == 'tanh'})", f'F.gelu({x}, approximate="{kind}")'
    )
    return f"{gelu} * {factor}" if factor else gelu


@lowers("Swish", "SwiGLU")
def _swish(n: Node, x: Value, factor: Value | None = None) -> str:
    swish = f"{_nn(n)}.silu({x})"
    if n["alpha"] != 1:
        swish = f"{x} * {n.pick('jax.nn', 'torch')}.sigmoid({n['alpha']} * {x})"
    return f"{swish} * {factor}" if factor else swish


@lowers("PRelu")
def _prelu(n: Node, x: Value, slope: Value) -> str:
    require(slope.rank <= x.rank, "with a slope of higher rank")
    if n.is_jax and x.is_float:
        return f"jax.nn.leaky_relu({x}, {slope})"
    aligned = (1,) * (x.rank - slope.rank) + slope.shape
    if x.is_float and prod(aligned) == prod(aligned[1:2]) > 0:
        return f"F.prelu({x}, {n.reshape(slope, [-1])})"
    return f"{n.xp}.where({x} < 0, {x} * {slope}, {x})"


@lowers("Shrink")
def _shrink(n: Node, x: Value) -> str:
    require(x.is_float, "of integers")
    bias, limit = n["bias"], n["lambd"]
    if not n.is_jax and limit >= 0 and bias in (0, limit):
        return f"F.{'softshrink' if bias else 'hardshrink'}({x}, {limit})"
    above = f"{n.xp}.where({x} > {limit}, {x} - {bias}, 0)"
    return f"{n.xp}.where({x} < {-limit}, {x} + {bias}, {above})"


@lowers("Softmax", "LogSoftmax")
def _softmax(n: Node, x: Value) -> str:
    function = f"{_nn(n)}.{'softmax' if n.op == 'Softmax' else 'log_softmax'}"
    axis = x.axis(n["axis"])
    if n.version >= 13 or axis == x.rank - 1:
        return f"{function}({x}, {n.axis(axis)})"
    # Older opsets take all the axes from this one on together.
    rows = n.reshape(x, [*x.shape[:axis], prod(x.shape[axis:])])
    return n.reshape(f"{function}({rows}, {n.axis(-1)})", x.shape)
