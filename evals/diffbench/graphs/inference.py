"""Validity, shapes and dtypes, without computing any value."""

from collections.abc import Sequence

import numpy as np
from onnx import AttributeProto

from diffbench.graphs.declaration import NEWEST_OPSET, Call, output_types
from diffbench.graphs.dtypes import NUMERIC
from diffbench.graphs.errors import Invalid, Unknown, require
from diffbench.graphs.ir import Array, Attrs, Case, DType, Node, Shape, Tensor
from diffbench.graphs.old_forms import RESTATED_OPSET, old_form
from diffbench.graphs.operators import OPERATORS
from diffbench.graphs.schema import Schema, schema_of


def resolve(node: Node, opset: int) -> Call:
    """Find the node's declaration. Raises Unknown if the table has none that applies."""
    operator = None if node.domain else OPERATORS.get(node.op)
    schema = schema_of(node.op, opset)
    if operator is None or schema is None or schema.version > NEWEST_OPSET:
        raise Unknown(node.op)
    if opset < operator.since:
        oldest = schema_of(node.op, operator.since)
        if oldest is None or oldest.version != schema.version:
            raise Unknown(node.op)
    if any(isinstance(value, AttributeProto) for value in node.attrs.values()):
        raise Unknown(node.op)
    return Call(operator, schema, opset, node.attrs, len(node.outputs))


def restate(
    node: Node, opset: int, inputs: Sequence[Tensor | None]
) -> tuple[Node, dict[str, Array]]:
    """An old form as a node of RESTATED_OPSET, and the new constants that it reads.

    Raises Invalid, Unspecified or Unknown.
    """
    rule, schema = old_form(node, opset), schema_of(node.op, opset)
    assert rule and schema
    _check_attributes(schema, node.attrs, opset)
    _check_inputs(schema, inputs)
    op, operands, attrs, outputs = rule(node.attrs, *inputs)
    names, constants = [], {}
    for slot, operand in enumerate(operands):
        if isinstance(operand, np.ndarray):
            names.append(f"\0{slot}")
            constants[names[-1]] = operand
        else:
            names.append(operand.name if operand else "")
    return Node(op, tuple(names), node.outputs[:outputs], attrs), constants


def checked_types(call: Call, inputs: Sequence[Tensor | None]) -> list[tuple[DType, Shape]]:
    """`output_types` for any inputs. Raises Invalid, Unspecified or Unknown."""
    _check_attributes(call.schema, call.attrs, call.opset)
    _check_inputs(call.schema, inputs)
    require(call.outputs in call.schema.output_counts, f"it cannot have {call.outputs} outputs")
    types = output_types(call, inputs)
    if any(dtype not in NUMERIC for dtype, _ in types):
        raise Unknown(call.operator.name)
    return types


def _check_attributes(schema: Schema, attrs: Attrs, opset: int) -> None:
    if missing := schema.required.difference(attrs):
        raise Invalid(f"attribute {min(missing)} is missing")
    for name, value in attrs.items():
        if name not in schema.attributes:
            raise Invalid(f"opset {opset} has no attribute {name}")
        kind, entry = schema.attributes[name]
        # A list's entries all have one type.
        mistyped = isinstance(value, tuple) and value and not isinstance(value[0], entry)
        if mistyped or not isinstance(value, kind):
            raise Invalid(f"attribute {name} has the wrong type")


def _check_inputs(schema: Schema, inputs: Sequence[Tensor | None]) -> None:
    require(len(inputs) in schema.input_counts, f"it cannot take {len(inputs)} inputs")
    bound: dict[str, DType] = {}
    for index, tensor in enumerate(inputs):
        slot = schema.input(index)
        if tensor is None:
            require(slot.optional, f"input {slot.name} is missing")
        elif tensor.dtype not in slot.dtypes:
            raise Invalid(f"input {slot.name} cannot be {tensor.dtype}")
        elif bound.setdefault(slot.variable, tensor.dtype) != tensor.dtype:
            raise Invalid(f"input {slot.name} is {tensor.dtype}, not {bound[slot.variable]}")


def infer_node(node: Node, opset: int, inputs: Sequence[Tensor | None]) -> list[Tensor]:
    """The node's outputs, without values. Raises Invalid, Unspecified or Unknown."""
    if old_form(node, opset):
        given = dict(zip(node.inputs, inputs, strict=True))
        node, constants = restate(node, opset, inputs)
        given |= {name: Tensor(name, a.dtype, a.shape, a) for name, a in constants.items()}
        return infer_node(node, RESTATED_OPSET, [given.get(name) for name in node.inputs])
    types = checked_types(resolve(node, opset), inputs)
    return [Tensor(name, *type_) for name, type_ in zip(node.outputs, types, strict=True)]


def infer(case: Case) -> dict[str, Tensor]:
    """Every tensor's dtype and shape. Raises Invalid, Unspecified or Unknown.

    Only leaves have values here, so a shape that is computed at run time is Unspecified, and a
    computed index is not checked. `Judge.values` and `Judge.invalid` cover those.
    """
    tensors = {name: Tensor(name, a.dtype, a.shape, a) for name, a in case.leaves.items()}
    for node in case.graph.nodes:
        for name in node.inputs:
            require(not name or name in tensors, f"{node.op} reads {name!r}, which has no value")
        inputs = [tensors[name] if name else None for name in node.inputs]
        tensors.update((t.name, t) for t in infer_node(node, case.graph.opset, inputs) if t.name)
    return tensors
