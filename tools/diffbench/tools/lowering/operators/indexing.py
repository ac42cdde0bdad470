"""Gathers and scatters, whose indices are data."""

from __future__ import annotations

from math import prod

import numpy as np

from diffbench.tools.lowering.node import Node, Value, along, lowers, require

# ONNX's reduction, then the method of JAX's `at` and the `reduce` of PyTorch's `scatter_reduce`.
_COMBINERS = {
    "none": ("set", ""),
    "add": ("add", "sum"),
    "mul": ("multiply", "prod"),
    "max": ("max", "amax"),
    "min": ("min", "amin"),
}


def _from_zero(n: Node, indices: Value, length: int) -> str:
    """PyTorch's `gather` and `scatter` take no negative index."""
    return f"{n.cast(indices, indices.dtype, np.int64)} % {max(length, 1)}"


def _counter(n: Node, x: Value, length: int, later_axes: int) -> str:
    device = n.pick("", f", device={x}.device")
    return f"{n.xp}.arange({length}{device})" + (
        f"[:{', None' * later_axes}]" if later_axes else ""
    )


def _grid(n: Node, x: Value, indices: Value, axis: int) -> str:
    """JAX's subscript that runs along every other axis of `indices`."""
    parts = [
        str(indices) if i == axis else _counter(n, x, d, x.rank - 1 - i)
        for i, d in enumerate(indices.shape)
    ]
    return f"[{', '.join(parts)}]"


def _columns(indices: Value) -> list[str]:
    return [f"{indices}[..., {i}]" for i in range(indices.shape[-1])]


def _check_elements(x: Value, indices: Value, axis: int) -> None:
    lengths = enumerate(zip(indices.shape, x.shape, strict=True))
    require(all(i == axis or a <= b for i, (a, b) in lengths), "with more indices than data")
    require(x.shape[axis], "along an empty axis")


@lowers("Gather")
def _gather(n: Node, x: Value, indices: Value) -> str:
    axis = x.axis(n["axis"])
    require(x.shape[axis], "along an empty axis")
    if n.is_jax:
        return f"jnp.take({x}, {indices}, axis={axis})"
    if indices.rank:
        return f"{x}{along(axis, indices)}"
    # A scalar subscript is read on the host, which would split a compiled graph.
    return f"{x}{along(axis, f'{indices}[None]')}.squeeze({axis})"


@lowers("GatherElements")
def _gather_elements(n: Node, x: Value, indices: Value) -> str:
    axis = x.axis(n["axis"])
    _check_elements(x, indices, axis)
    if not n.is_jax:
        return f"torch.gather({x}, {axis}, {_from_zero(n, indices, x.shape[axis])})"
    lengths = enumerate(zip(indices.shape, x.shape, strict=True))
    cuts = [":" if i == axis or wanted == whole else f":{wanted}" for i, (wanted, whole) in lengths]
    part = str(x) if set(cuts) == {":"} else f"{x}[{', '.join(cuts)}]"
    return f"jnp.take_along_axis({part}, {indices}, axis={axis})"


@lowers("GatherND")
def _gather_nd(n: Node, x: Value, indices: Value) -> str:
    require(prod(x.shape) and indices.shape[-1], "of an empty tensor")
    batches = n.get("batch_dims", 0)
    require(x.shape[:batches] == indices.shape[:batches], "whose batches differ")
    n.shapes = [indices.shape[:-1] + x.shape[batches + indices.shape[-1] :]]
    counters = [_counter(n, x, d, indices.rank - 2 - i) for i, d in enumerate(x.shape[:batches])]
    return f"{x}[{', '.join([*counters, *_columns(indices)])}]"


def _combiner(n: Node, x: Value) -> tuple[str, str]:
    reduction = n.choice("reduction", _COMBINERS, "none")
    require(reduction == "none" or x.dtype != bool, "that combines Booleans")
    return _COMBINERS[reduction]


@lowers("ScatterElements")
def _scatter_elements(n: Node, x: Value, indices: Value, updates: Value) -> str:
    axis, (method, reduce) = x.axis(n["axis"]), _combiner(n, x)
    _check_elements(x, indices, axis)
    require(indices.shape == updates.shape, "without one update for each index")
    if n.is_jax:
        return f"{x}.at{_grid(n, x, indices, axis)}.{method}({updates})"
    operands = f"{x}, {axis}, {_from_zero(n, indices, x.shape[axis])}, {updates}"
    if reduce:
        return f'torch.scatter_reduce({operands}, "{reduce}")'
    return f"torch.scatter({operands})"


@lowers("ScatterND")
def _scatter_nd(n: Node, x: Value, indices: Value, updates: Value) -> str:
    method, reduce = _combiner(n, x)
    require(prod(x.shape) and indices.shape[-1], "of an empty tensor")
    fits = updates.shape == indices.shape[:-1] + x.shape[indices.shape[-1] :]
    require(fits, "without one update for each index")
    columns = ", ".join(_columns(indices))
    if n.is_jax:
        return f"{x}.at[{columns}].{method}({updates})"
    require(reduce in ("", "sum"), "with this reduction")
    return f"torch.index_put({x}, [{columns}], {updates}, accumulate={bool(reduce)})"
