"""Reductions, running totals and ordering."""

from __future__ import annotations

from math import prod

from diffbench.tools.lowering.node import Ints, Node, Value, along, lowers, require

# For JAX and for PyTorch. {0} is the operand, {1} names the axes, and {2} keeps an integer's type.
_REDUCTIONS = {
    "ReduceSum": ("jnp.sum({0}, {1}{2})", "torch.sum({0}, {1}{2})"),
    "ReduceSumSquare": ("jnp.sum(jnp.square({0}), {1}{2})", "torch.sum({0}.square(), {1}{2})"),
    "ReduceProd": ("jnp.prod({0}, {1}{2})", "torch.prod({0}, {1}{2})"),
    "ReduceMax": ("jnp.max({0}, {1})", "torch.amax({0}, {1})"),
    "ReduceMin": ("jnp.min({0}, {1})", "torch.amin({0}, {1})"),
}
_FLOAT_REDUCTIONS = {
    "ReduceMean": ("jnp.mean({0}, {1})", "torch.mean({0}, {1})"),
    "ReduceL1": (
        "jnp.linalg.vector_norm({0}, ord=1, {1})",
        "torch.linalg.vector_norm({0}, 1, {1})",
    ),
    "ReduceL2": ("jnp.linalg.vector_norm({0}, {1})", "torch.linalg.vector_norm({0}, 2, {1})"),
    "ReduceLogSum": ("jnp.log(jnp.sum({0}, {1}))", "torch.log(torch.sum({0}, {1}))"),
    "ReduceLogSumExp": ("jax.nn.logsumexp({0}, {1})", "torch.logsumexp({0}, {1})"),
}


def _same_type(n: Node, x: Value) -> str:
    """Both libraries widen the integers that they accumulate."""
    return "" if x.is_float else f", dtype={n.dtype(x.dtype)}"


@lowers(*_REDUCTIONS, *_FLOAT_REDUCTIONS)
def _reduce(n: Node, x: Value, given: Value | None = None) -> str:
    require(x.is_float or n.op in _REDUCTIONS, "of integers")
    template = n.pick(*{**_REDUCTIONS, **_FLOAT_REDUCTIONS}[n.op])
    axes: Ints = tuple(sorted({x.axis(axis) for axis in n.ints(given, "axes") or ()}))
    if not n.get("noop_with_empty_axes"):
        axes = axes or tuple(range(x.rank))
    keep, same = bool(n["keepdims"]), _same_type(n, x)
    lengths = [1 if i in axes else d for i, d in enumerate(x.shape) if keep or i not in axes]
    n.shapes = [tuple(lengths)]
    if n.op in ("ReduceMax", "ReduceMin"):
        require(prod(x.shape[axis] for axis in axes), "of no elements")
    if not axes:
        # To PyTorch, no axes mean all of them.
        return template.format(f"{x}[None]", n.axis(0), same)
    if n.op == "ReduceProd" and not n.is_jax:
        code = str(x)
        for axis in reversed(axes):
            code = template.format(code, n.axis(axis, keep), same)
        return code
    return template.format(x, n.axis(axes, keep), same)


@lowers("ArgMax", "ArgMin")
def _arg(n: Node, x: Value) -> str:
    axis, function = x.axis(n["axis"]), f"{n.xp}.{n.op.lower()}"
    require(x.shape[axis], "of no elements")
    where = n.axis(axis, n["keepdims"])
    if n.get("select_last_index"):
        return f"{x.shape[axis] - 1} - {function}({n.flip(x, axis)}, {where})"
    return f"{function}({x}, {where})"


@lowers("CumSum", "CumProd")
def _cumulative(n: Node, x: Value, given: Value) -> str:
    axis = x.axis(int(n.known(given).item()))
    code = n.flip(x, axis) if n["reverse"] else str(x)
    if n["exclusive"]:
        code = n.let(code)
        start = f"{n.xp}.{'zeros' if n.op == 'CumSum' else 'ones'}_like({code}{along(axis, ':1')})"
        code = n.concat([start, code + along(axis, ":-1")], axis)
    code = f"{n.xp}.{n.op.lower()}({code}, {n.axis(axis)}{_same_type(n, x)})"
    return n.flip(code, axis) if n["reverse"] else code


@lowers("LogCumSumExp")
def _log_cum_sum_exp(n: Node, x: Value) -> str:
    return f"{n.pick('lax.cumlogsumexp', 'torch.logcumsumexp')}({x}, {n.axis(x.axis(n['axis']))})"


@lowers("TopK")
def _top_k(n: Node, x: Value, given: Value | None = None) -> list[str]:
    """ONNX breaks ties by index. `torch.topk` promises nothing, and `lax.top_k` parts the zeros."""
    n.ignore("sorted")
    axis, (k,) = x.axis(n["axis"]), n.ints(given, "k") or ()
    options = f"{n.axis(axis)}, stable=True, descending={bool(n.get('largest', 1))}"
    first = along(axis, f":{k}")
    if n.is_jax:
        order = f"jnp.argsort({x}, {options}){first}.astype(jnp.int64)"
        return [f"jnp.sort({x}, {options}){first}", order]
    both = n.let(f"torch.sort({x}, {options})")
    return [f"{both}.values{first}", f"{both}.indices{first}"]
