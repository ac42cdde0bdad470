"""Evaluates one node: its exact result, how far a correct tool may stray, and what is undecided."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from diffbench.graphs.declaration import Call, Specials
from diffbench.graphs.dtypes import FLOATS, INTEGERS, LIMITS, widen
from diffbench.graphs.errors import Invalid, Unspecified
from diffbench.graphs.estimate import NO_ERROR, Estimate
from diffbench.graphs.inference import checked_types, resolve, restate
from diffbench.graphs.ir import Array, Node
from diffbench.graphs.judge.noise import RUNS, Noise
from diffbench.graphs.judge.settle import Evidence, settle
from diffbench.graphs.old_forms import RESTATED_OPSET, old_form
from diffbench.graphs.rules.reach import elementwise, everywhere

Inputs = Sequence[Estimate | None]

# A larger leaf holds weights. Flushing their denormals changes a sum by less than its rounding,
# and is not worth keeping eight copies of them for.
_SMALL_LEAF = 1 << 16
# NumPy broadcasts at most 32 axes, and perturbed runs take one of them.
_MOST_AXES = 31
# No machine holds this many. Near 2**63 bytes NumPy raises ValueError, even for an empty array.
_MOST_ELEMENTS = 1 << 48


def estimate_leaf(array: Array, noise: Noise | None = None) -> Estimate:
    """A graph input or constant: exact, except that a tool may read a denormal as zero."""
    value = widen(array)
    # No processor flushes float16, which is mostly computed in float32.
    if noise and array.dtype in FLOATS and array.itemsize > 2 and array.size <= _SMALL_LEAF:
        size = np.abs(value)
        denormal = np.where(size < LIMITS[array.dtype].tiny, size, 0)
        if np.count_nonzero(denormal):
            samples = value + noise.around(denormal)
            return Estimate(array.dtype, value, denormal, None, samples, given=True)
    return Estimate(array.dtype, value, NO_ERROR, given=True)


def evaluate_node(
    node: Node, opset: int, inputs: Inputs, noise: Noise | None = None
) -> list[Estimate]:
    """One estimate for each of the node's outputs. Raises Invalid, Unspecified or Unknown.

    An old form may have none for its last outputs.

    Without `noise` there are no perturbed runs. Values are the same, but errors cover only this
    node's own rounding, and some elements that pass a discontinuity are not marked undecided.
    """
    inputs = [x and x.as_operand() for x in inputs]
    named = list(zip(node.inputs, inputs, strict=True))
    tensors = [x.tensor(name) if x else None for name, x in named]
    if old_form(node, opset):
        node, constants = restate(node, opset, tensors)
        given = dict(named) | {name: estimate_leaf(a, noise) for name, a in constants.items()}
        return evaluate_node(node, RESTATED_OPSET, [given.get(n) for n in node.inputs], noise)
    call = resolve(node, opset)
    types = checked_types(call, tensors)
    for _, shape in types:
        if len(shape) > _MOST_AXES or prod(filter(None, shape)) > _MOST_ELEMENTS:
            raise MemoryError(f"no array can hold a result of {node.op} with shape {list(shape)}")
    call.dtype = types[0][0]
    call.input_dtypes = [x.dtype if x else None for x in inputs]
    with np.errstate(all="ignore"):
        evidence = _gather(call, inputs, perturb=noise is not None)
        for found, (_, shape) in zip(evidence, types, strict=True):
            if found.value.shape != shape:
                raise AssertionError(f"{node.op} computed {found.value.shape}, not {shape}")
        return [
            settle(call, dtype, found, inputs, noise)
            for found, (dtype, _) in zip(evidence, types, strict=True)
        ]


def _gather(call: Call, inputs: Inputs, perturb: bool) -> list[Evidence]:
    operator = call.operator
    present = [x for x in inputs if x]
    values = [x and x.value for x in inputs]
    try:
        result = operator.meaning(call, *values)
    except Invalid as error:
        if any(x.undecided is not None for x in present):
            raise Unspecified("an undecided input may be out of range") from error
        raise
    evidence = [Evidence(np.asarray(y)) for y in per_output(call, result)]

    def each(outcome: Any) -> Any:
        return zip(evidence, per_output(call, outcome), strict=True)

    doubts = []
    finite = all(x.finite for x in present)
    if not finite or any(x.undecided is not None for x in present):
        doubts.append(reach(call, [x and _tainted(x, operator.specials) for x in inputs], values))
    if operator.doubt:
        doubts.append(operator.doubt(call, result, *inputs))
    if operator.wraps and call.dtype in INTEGERS:
        doubts.append(_wrapped(call, evidence[0].value, inputs))
    for doubt in doubts:
        for found, mask in each(doubt):
            found.doubt(mask)

    if operator.error and any(found.value.dtype.kind == "f" for found in evidence):
        for found, rounding in each(operator.error(call, result, *inputs)):
            found.rounding = rounding
        if not finite:
            infinite = reach(call, [x and np.isinf(x.value) for x in inputs], values)
            for found, mask in each(infinite):
                found.rightly_infinite = mask
        if operator.pole:
            for found, mask in each(operator.pole(call, result, *inputs)):
                found.rightly_infinite = found.rightly_infinite | mask

    if operator.stored_only:
        for found, mask in each(operator.stored_only(call, result, *inputs)):
            found.stored_only = np.asarray(mask) if np.count_nonzero(mask) else None

    if perturb and operator.sampled and any(x.samples is not None for x in present):
        for found, rows in each(run_rows(call, values, [x and x.samples for x in inputs], RUNS)):
            found.samples = rows
        # A pointwise copy, such as Where, has no kink for a probe to find.
        if operator.monotone or (operator.pointwise and not operator.copies):
            for ends in _probes(inputs):
                for found, rows in each(run_rows(call, values, ends, 2)):
                    found.probes.append(rows)
    return evidence


def per_output(call: Call, outcome: Any) -> list[Any]:
    """A rule's answer for each output."""
    return outcome[: call.outputs] if isinstance(outcome, list) else [outcome] * call.outputs


def _tainted(x: Estimate, specials: Specials) -> Array:
    mask = np.zeros(x.value.shape, bool) if x.undecided is None else x.undecided
    if x.dtype not in FLOATS or specials is Specials.ALL:
        return mask
    unspecified = np.isnan(x.value) if specials is Specials.INFINITIES else ~np.isfinite(x.value)
    return np.asarray(mask | unspecified)


def reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    operator = call.operator
    rule = operator.reach or (elementwise if operator.pointwise else everywhere)
    return rule(call, masks, values)


def _wrapped(call: Call, y: Array, inputs: Inputs) -> Any:
    """Where integer arithmetic overflows: ONNX chooses neither wrapping nor saturation."""
    operator, variable = call.operator, call.schema.outputs[0].variable
    real = [
        replace(x, value=x.value.astype(np.float64))
        if x and call.schema.input(slot).variable == variable
        else x
        for slot, x in enumerate(inputs)
    ]
    unbounded = operator.meaning(call, *[x and x.value for x in real])
    # Wrapping moves a result by the type's whole range, and float64's rounding by far less.
    wrapped = ~(np.abs(unbounded - y) < call.limits.largest / 2)
    if operator.error:
        wrapped = wrapped | np.isnan(operator.error(call, unbounded, *real))
    return wrapped


def _probes(inputs: Inputs) -> list[list[Array | None]]:
    """Each inexact input in turn, at both ends of its error."""
    return [
        [
            np.array([x.value - x.error, x.value + x.error]) if other is x else None
            for other in inputs
        ]
        for x in dict.fromkeys(inputs)
        if x and not x.exact
    ]


def run_rows(call: Call, values: Sequence[Any], rows: Sequence[Any], count: int) -> list[Array]:
    """The meaning of `count` variants of the inputs. An input with no rows keeps its value."""
    meaning, pairs = call.operator.meaning, list(zip(values, rows, strict=True))
    if call.operator.pointwise:
        rank = max(value.ndim for value in values if value is not None)
        aligned = [
            value if row is None else row.reshape(count, *[1] * (rank - value.ndim), *value.shape)
            for value, row in pairs
        ]
        return per_output(call, meaning(call, *aligned))
    runs = [
        per_output(call, meaning(call, *[v if row is None else row[run, ...] for v, row in pairs]))
        for run in range(count)
    ]
    return [np.array(outputs) for outputs in zip(*runs, strict=True)]
