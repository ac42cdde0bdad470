"""Normalization layers. JAX has none, so there they are built on `jax.nn.standardize`."""

from __future__ import annotations

from math import prod

import numpy as np
from onnx import TensorProto

from diffbench.tools.lowering.node import Ints, Node, Value, lowers, require


def _check(x: Value, *parameters: Value | None) -> None:
    require(prod(x.shape), "of an empty tensor")
    require(all(p.dtype == x.dtype for p in parameters if p), "of mixed types")


def _check_channels(x: Value, *parameters: Value) -> None:
    _check(x, *parameters)
    fits = x.rank > 1 and all(p.shape == x.shape[1:2] for p in parameters)
    require(fits, "without one parameter for each channel")


def _wide(n: Node, x: Value) -> np.dtype[np.floating]:
    """The type of the statistics. Computing them in more bits than ONNX asks for does no harm."""
    stash = np.float64 if n.get("stash_type") == TensorProto.DOUBLE else np.float32
    return np.result_type(x.dtype, stash)


def _standardized(n: Node, x: Value, code: object, axes: Ints) -> str:
    wide = _wide(n, x)
    options = f'axis={axes}, epsilon={n["epsilon"]}, algorithm="stable"'
    return n.cast(f"jax.nn.standardize({n.cast(code, x.dtype, wide)}, {options})", wide, x.dtype)


def _by_channel(n: Node, x: Value, parameter: Value) -> str:
    return n.reshape(parameter, [-1] + [1] * (x.rank - 2))


def _affine(n: Node, x: Value, code: str, scale: Value, bias: Value) -> str:
    return f"{n.let(code)} * {_by_channel(n, x, scale)} + {_by_channel(n, x, bias)}"


@lowers("BatchNormalization")
def _batch(n: Node, x: Value, scale: Value, bias: Value, mean: Value, var: Value) -> list[str]:
    _check_channels(x, scale, bias, mean, var)
    require(n.version >= 9 or (n.version >= 7 and n["spatial"]), "in this opset")
    epsilon, momentum = n["epsilon"], n["momentum"]
    if not n.get("training_mode"):
        if not n.is_jax:
            statistics = f"{n.inert(mean)}, {n.inert(var)}"
            return [f"F.batch_norm({x}, {statistics}, {scale}, {bias}, eps={epsilon})"]
        wide = _wide(n, x)
        variance = n.cast(_by_channel(n, x, var), x.dtype, wide)
        options = f"mean={_by_channel(n, x, mean)}, variance={variance}, epsilon={epsilon}"
        code = f"jax.nn.standardize({n.cast(x, x.dtype, wide)}, {options})"
        return [_affine(n, x, n.cast(code, wide, x.dtype), scale, bias)]
    axes = (0, *range(2, x.rank))
    require(n.is_jax or prod(x.shape) > x.shape[1], "in training, of one value for each channel")
    code = f"F.batch_norm({x}, None, None, {scale}, {bias}, training=True, eps={epsilon})"
    if n.is_jax:
        code = _affine(n, x, _standardized(n, x, x, axes), scale, bias)
    # PyTorch's own running variance is the unbiased one.
    middle = f"{n.xp}.mean({x}, {n.axis(axes)})"
    spread = f"{n.xp}.var({x}, {n.axis(axes)}, correction=0)"
    pairs = (mean, middle), (var, spread)
    return [code, *(f"{old} * {momentum} + {new} * {1 - momentum}" for old, new in pairs)]


@lowers("InstanceNormalization")
def _instance(n: Node, x: Value, scale: Value, bias: Value) -> str:
    _check_channels(x, scale, bias)
    if n.is_jax:
        return _affine(n, x, _standardized(n, x, x, tuple(range(2, x.rank))), scale, bias)
    require(prod(x.shape[2:]) > 1, "of one value for each instance")
    return f"F.instance_norm({x}, weight={scale}, bias={bias}, eps={n['epsilon']})"


@lowers("GroupNormalization")
def _group(n: Node, x: Value, scale: Value, bias: Value) -> str:
    require(n.version >= 21, "before opset 21")
    _check_channels(x, scale, bias)
    groups, n.shapes = n["num_groups"], [x.shape]
    require(groups > 0 and not x.shape[1] % groups, "whose groups do not divide the channels")
    if n.is_jax:
        code = _standardized(n, x, n.reshape(x, [x.shape[0], groups, -1]), (2,))
        return _affine(n, x, n.reshape(code, x.shape), scale, bias)
    n.ignore("stash_type")
    require(prod(x.shape) > groups, "of one value for each group")
    return f"F.group_norm({x}, {groups}, {scale}, {bias}, eps={n['epsilon']})"


def _scaled(code: str, scale: Value, bias: Value | None) -> str:
    return f"{code} * {scale} + {bias}" if bias else f"{code} * {scale}"


@lowers("LayerNormalization")
def _layer(n: Node, x: Value, scale: Value, bias: Value | None = None) -> list[str]:
    _check(x, scale, bias)
    axes, epsilon = tuple(range(x.axis(n["axis"]), x.rank)), n["epsilon"]
    shape, wide = x.shape[axes[0] :], _wide(n, x)
    require(n.outputs == 1 or n["stash_type"] == TensorProto.FLOAT, "with this stash_type")
    if n.is_jax:
        code = _scaled(n.let(_standardized(n, x, x, axes)), scale, bias)
    elif all(parameter.shape == shape for parameter in (scale, bias) if parameter):
        code = f"F.layer_norm({x}, {shape}, {scale}, {bias}, eps={epsilon})"
    else:
        code = _scaled(f"F.layer_norm({x}, {shape}, eps={epsilon})", scale, bias)
    operands = f"{n.cast(x, x.dtype, wide)}, {n.axis(axes, keep=True)}"
    mean = f"{n.xp}.mean({operands})"
    inverse = f"{n.pick('lax', 'torch')}.rsqrt({n.xp}.var({operands}, correction=0) + {epsilon})"
    return [code, n.cast(mean, wide, np.float32), n.cast(inverse, wide, np.float32)]


@lowers("RMSNormalization")
def _rms(n: Node, x: Value, scale: Value) -> str:
    _check(x, scale)
    axes, epsilon = tuple(range(x.axis(n["axis"]), x.rank)), n["epsilon"]
    shape, wide = x.shape[axes[0] :], _wide(n, x)
    if n.is_jax:
        y = n.let(n.cast(x, x.dtype, wide))
        code = f"{y} * lax.rsqrt(jnp.mean(jnp.square({y}), {n.axis(axes, keep=True)}) + {epsilon})"
        return f"{n.let(n.cast(code, wide, x.dtype))} * {scale}"
    if scale.shape == shape:
        return f"F.rms_norm({x}, {shape}, {scale}, eps={epsilon})"
    return f"F.rms_norm({x}, {shape}, eps={epsilon}) * {scale}"


@lowers("MeanVarianceNormalization")
def _mean_variance(n: Node, x: Value) -> str:
    _check(x)
    n.shapes = [x.shape]
    axes = tuple(sorted({x.axis(axis) for axis in n["axes"] or range(x.rank)}))
    wide = _wide(n, x)
    y = n.let(n.cast(x, x.dtype, wide))
    operands = f"{y}, {n.axis(axes, keep=True)}"
    deviation = f"{n.xp}.std({operands}, correction=0) + {n.get('epsilon', 1e-9)}"
    return n.cast(f"({y} - {n.xp}.mean({operands})) / ({deviation})", wide, x.dtype)


@lowers("LpNormalization")
def _lp(n: Node, x: Value) -> str:
    """ONNX gives zeros where the norm is zero, and has no epsilon."""
    axis, p = x.axis(n["axis"]), n["p"]
    require(p in (1, 2), "with this p")
    if not n.is_jax:
        return f"F.normalize({x}, {p}, {axis}, eps={float(np.finfo(x.dtype).smallest_subnormal)})"
    norm = n.let(f"jnp.linalg.vector_norm({x}, ord={p}, {n.axis(axis, keep=True)})")
    return f"{x} / jnp.where({norm} == 0, 1, {norm})"


@lowers("LRN")
def _lrn(n: Node, x: Value) -> str:
    _check(x)
    size, alpha, beta, bias = (n[name] for name in ("size", "alpha", "beta", "bias"))
    require(x.rank > 2 and size > 0, "with no spatial axis or no window")
    if n.is_jax:
        rest = x.rank - 2
        pads = ((0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * rest)
        window = f"{(1, size, *[1] * rest)}, {(1,) * x.rank}, {pads}"
        wide = _wide(n, x)
        y = n.let(n.cast(x, x.dtype, wide))
        total = n.let(f"lax.reduce_window(jnp.square({y}), 0.0, lax.add, {window})")
        return n.cast(f"{y} / ({bias} + {alpha / size} * {total}) ** {beta}", wide, x.dtype)
    options = f"{size}, alpha={alpha}, beta={beta}, k={bias}"
    if size % 2:
        return f"F.local_response_norm({x}, {options})"
    # PyTorch puts the larger half of an even window before the channel, and ONNX after it.
    return n.flip(f"F.local_response_norm({n.flip(x, 1)}, {options})", 1)
