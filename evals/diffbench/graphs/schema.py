"""What `onnx.defs` says about an operator at one opset, in a form that is quick to consult."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from onnx import TensorProto, defs

from diffbench.graphs.dtypes import FROM_ONNX, NUMERIC
from diffbench.graphs.ir import DType
from diffbench.graphs.serde import attribute_value

_DTYPES = {
    f"tensor({TensorProto.DataType.Name(code).lower()})": dtype
    for code, dtype in FROM_ONNX.items()
    if dtype in NUMERIC
}
# An attribute's type, and for a list that of its entries.
Kind = tuple[type, type]
_KINDS: dict[object, Kind] = {
    defs.OpSchema.AttrType.INT: (int, object),
    defs.OpSchema.AttrType.FLOAT: (float, object),
    defs.OpSchema.AttrType.STRING: (str, object),
    defs.OpSchema.AttrType.TENSOR: (np.ndarray, object),
    defs.OpSchema.AttrType.INTS: (tuple, int),
    defs.OpSchema.AttrType.FLOATS: (tuple, float),
    defs.OpSchema.AttrType.STRINGS: (tuple, str),
}


@dataclass(frozen=True, slots=True)
class Slot:
    """One formal input or output."""

    name: str
    variable: str  # slots with the same type variable have the same dtype
    dtypes: tuple[DType, ...]
    optional: bool
    # The text speaks of a scalar. Exporters also write a vector of one, which tools mostly take.
    scalar: bool


@dataclass(frozen=True, slots=True, eq=False)
class Schema:
    version: int
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    input_counts: range
    output_counts: range
    attributes: dict[str, Kind]
    required: frozenset[str]
    defaults: dict[str, Any]
    # For each output, the first input that shares its type variable.
    typed_like: tuple[int | None, ...]

    def input(self, index: int) -> Slot:
        """The slot of an actual input. A variadic slot is last, and takes all the rest."""
        return self.inputs[min(index, len(self.inputs) - 1)]


@cache
def schema_of(op: str, opset: int) -> Schema | None:
    """None if the opset does not have the operator."""
    try:
        found = defs.get_schema(op, opset)
    except defs.SchemaError:
        return None
    if found.deprecated:
        return None
    if found.since_version != opset:
        return schema_of(op, found.since_version)
    inputs, outputs = tuple(map(_slot, found.inputs)), tuple(map(_slot, found.outputs))
    variables = [slot.variable for slot in inputs]
    return Schema(
        version=found.since_version,
        inputs=inputs,
        outputs=outputs,
        input_counts=range(found.min_input, found.max_input + 1),
        output_counts=range(found.min_output, found.max_output + 1),
        attributes={
            name: _KINDS.get(a.type, (tuple, object)) for name, a in found.attributes.items()
        },
        required=frozenset(name for name, a in found.attributes.items() if a.required),
        defaults={
            name: attribute_value(a.default_value)
            for name, a in found.attributes.items()
            if a.default_value.type
        },
        typed_like=tuple(
            variables.index(slot.variable) if slot.variable in variables else None
            for slot in outputs
        ),
    )


@cache
def is_setting(op: str, opset: int, index: int) -> bool:
    """Whether the input is an option that ONNX calls not differentiable, such as Resize's scales.

    Only the newest revision is asked, because old ones do not say.
    """
    schema = schema_of(op, opset)
    if schema is None or not schema.inputs:
        return False
    steering = defs.OpSchema.DifferentiationCategory.NonDifferentiable
    return any(
        formal.name == schema.input(index).name and _slot(formal).optional
        for formal in defs.get_schema(op).inputs
        if formal.differentiation_category == steering
    )


def _slot(formal: defs.OpSchema.FormalParameter) -> Slot:
    # Each reading of the attribute copies a set out of C++.
    types = formal.types
    return Slot(
        formal.name,
        formal.type_str,
        tuple(dtype for name, dtype in _DTYPES.items() if name in types),
        formal.option == defs.OpSchema.FormalParameterOption.Optional,
        "scalar" in formal.description.lower(),
    )
