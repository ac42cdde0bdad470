"""Turns one node of a pattern into a near miss, whatever the pattern and the operator.

An optimizer's bug is usually a condition that it forgets to check. Each mutation breaks one kind
of condition. It may return None if it does not apply, or an invalid node, which is then dropped.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from diffbench.graphs.declaration import DECLARED, Draft
from diffbench.graphs.domains import NONZERO, leaf_values
from diffbench.graphs.dtypes import FLOATS, TO_ONNX
from diffbench.graphs.ir import Array, Tensor
from diffbench.graphs.rules.draws import spelled

if TYPE_CHECKING:
    from diffbench.graphs.patterns.planter import Planter

Variant = tuple[str, Draft] | None
Mutation = Callable[["Planter", str, Draft], Variant]

_SIBLINGS = (
    ("Add", "Sub", "Sum"),
    ("Mul", "Div"),
    ("Min", "Max"),
    ("ReduceMean", "ReduceSum", "ReduceMax"),
    ("Sigmoid", "Tanh", "Erf", "HardSigmoid"),
    ("Relu", "LeakyRelu", "Abs"),
    ("Softmax", "LogSoftmax"),
    ("Sqrt", "Reciprocal"),
)


def _with_input(op: str, draft: Draft, slot: int, tensor: Tensor | None) -> Variant:
    return op, draft._replace(inputs=[*draft.inputs[:slot], tensor, *draft.inputs[slot + 1 :]])


def _is_weights(values: Array) -> bool:
    return values.dtype in FLOATS and values.ndim > 0


def _on_a_constant(change: Callable[[Planter, Array, Draft], Tensor | None]) -> Mutation:
    def mutate(p: Planter, op: str, draft: Draft) -> Variant:
        constants = p.b.constants
        slots = [(n, x.name) for n, x in enumerate(draft.inputs) if x and x.name in constants]
        if not slots:
            return None
        slot, name = p.b.choice(slots)
        changed = change(p, constants[name], draft)
        if not changed:
            return None
        formal = p.b.schema_for(op).input(slot).name
        # Declarations read a vector of one where the text wants a scalar, but it is not valid.
        data = DECLARED[op].pointwise or formal == "indices" or _is_weights(constants[name])
        if changed.shape != constants[name].shape and not data:
            return None
        # The text allows a quantization scale below zero, but no runtime expects one.
        if formal.endswith("_scale") and p.b.tracked(changed).low <= 0:
            return None
        return _with_input(op, draft, slot, changed)

    return mutate


@_on_a_constant
def _other_value(p: Planter, values: Array, draft: Draft) -> Tensor | None:
    if not values.size:
        return None
    changed, index = values.copy(), p.b.integer(0, values.size - 1)
    old = values.item(index)
    options = [old + 1, old - 1, -old, 2 * old, 0, 1]
    if values.dtype in FLOATS:
        options += [old / 2, old * 1.03125, old + 2]
    new = p.b.choice(options)
    if values.dtype not in FLOATS and abs(new) >= 2**63:
        return None
    changed.flat[index] = np.array(new).astype(values.dtype)
    return p.b.given(changed, fed=False)


@_on_a_constant
def _other_rank(p: Planter, values: Array, draft: Draft) -> Tensor:
    b = p.b
    if values.size == 1:
        widest = max(x.rank for x in draft.inputs if x)
        shape = (1,) * b.choice((0, 1, widest, widest + 1, widest + 1, widest + 2))
    elif b.chance():
        shape = (1,) * b.integer(1, 3) + values.shape
    else:
        shape = (*values.shape, 1) if b.chance() else values.squeeze().shape
    return b.given(values.reshape(shape), fed=False)


@_on_a_constant
def _other_broadcast(p: Planter, values: Array, draft: Draft) -> Tensor:
    b = p.b
    widest = max((x.shape for x in draft.inputs if x), key=len)
    lengths = [1 if b.chance() else b.length(1) if n == 1 else n for n in widest]
    shape = (b.length(1), *lengths)[b.choice((0, 1, 1, b.integer(1, len(widest) + 1))) :]
    if values.size == 1 and b.chance(0.7):
        return b.given(np.full(shape, values.item(), values.dtype), fed=False)
    return b.given(leaf_values(values.dtype, shape, NONZERO, b.random()), fed=False)


@_on_a_constant
def _not_constant(p: Planter, values: Array, draft: Draft) -> Tensor | None:
    # A shape that is fed is the business of a model's style: few compilers take one.
    return p.b.given(values, fed=True) if values.dtype in FLOATS else None


def _other_axis(p: Planter, op: str, draft: Draft) -> Variant:
    x, b = draft.inputs[0], p.b
    if not x or not x.rank:
        return None
    count = b.choice((1, 1, b.integer(1, x.rank)))
    axes = spelled(b, b.sample(range(x.rank), count), x.rank)
    schema = b.schema_for(op)
    perm = tuple(b.sample(range(x.rank), x.rank))
    for name, value in (("axis", axes[0]), ("axes", axes), ("perm", perm)):
        if name in schema.attributes:
            return op, draft._replace(attrs={**draft.attrs, name: value})
    if schema.input(1).name == "axes":
        return _with_input(op, draft, 1, b.given(np.array(axes, np.int64), fed=False))
    return None


def _other_attribute(p: Planter, op: str, draft: Draft) -> Variant:
    """Take one attribute, or the number of outputs, from a fresh draw of the operator."""
    if not draft.inputs[0] or not p.b.schema_for(op).attributes:
        return None
    other = p.draft(op, draft.inputs[0])
    if other.outputs != draft.outputs:
        return op, draft._replace(outputs=max(other.outputs, 1))
    names = [
        name
        for name in {**draft.attrs, **other.attrs}
        if not np.array_equal(draft.attrs.get(name, ()), other.attrs.get(name, ()))
    ]
    if not names:
        return None
    name = p.b.choice(names)
    attrs = {key: value for key, value in draft.attrs.items() if key != name}
    if name in other.attrs:
        attrs[name] = other.attrs[name]
    return op, draft._replace(attrs=attrs)


def _omitted_input(p: Planter, op: str, draft: Draft) -> Variant:
    schema = p.b.schema_for(op)
    slots = [n for n, x in enumerate(draft.inputs) if x and schema.input(n).optional]
    return _with_input(op, draft, p.b.choice(slots), None) if slots else None


def _swapped_operands(p: Planter, op: str, draft: Draft) -> Variant:
    if len(draft.inputs) != 2 or None in draft.inputs:
        return None
    return op, draft._replace(inputs=draft.inputs[::-1])


def _other_operand(p: Planter, op: str, draft: Draft) -> Variant:
    """The same tensor twice, or a stranger where the pattern wants a tensor that it has seen."""
    if len(draft.inputs) < 2:
        return None
    slot, source = p.b.sample(range(len(draft.inputs)), 2)
    old, twin = draft.inputs[slot], draft.inputs[source]
    if not old or old.dtype not in FLOATS:
        return None
    return _with_input(op, draft, slot, twin if p.b.chance(0.4) else p.input(old.shape, old.dtype))


def _other_operator(p: Planter, op: str, draft: Draft) -> Variant:
    group = next((group for group in _SIBLINGS if op in group), ())
    others = [other for other in group if other != op and other in p.operators]
    return (p.b.choice(others), draft) if others else None


def _node_in_between(p: Planter, op: str, draft: Draft) -> Variant:
    """One that another rule removes, perhaps while this rule is at work."""
    slot = p.b.integer(0, len(draft.inputs) - 1)
    x, between = draft.inputs[slot], p.b.choice(("Identity", "Cast"))
    if not x or between not in p.operators or (x.name in p.b.constants and x.dtype not in FLOATS):
        return None
    attrs = {"to": TO_ONNX[x.dtype]} if between == "Cast" else {}
    return _with_input(op, draft, slot, p.exactly(between, Draft((x,), attrs))[0])


def _shared_operand(p: Planter, op: str, draft: Draft) -> Variant:
    """A tensor that the rewrite would remove is needed after all."""
    inner = [x for x in draft.inputs if x and x in p]
    if not inner:
        return None
    if p.b.chance():
        p.b.expose(p.b.choice(inner))
    else:
        p.follow(p.b.choice(inner))
    return op, draft


# Repeats are weights.
MUTATIONS: tuple[Mutation, ...] = (
    *(_other_value,) * 5,
    *(_other_rank, _other_broadcast, _other_axis, _other_attribute) * 3,
    *(_omitted_input, _swapped_operands) * 2,
    *(_not_constant, _other_operand, _other_operator, _node_in_between, _shared_operand),
)
