"""Moves a model to the newest opset that keeps its failure."""

from collections.abc import Iterator

import numpy as np

from diffbench.graphs.dtypes import FLOAT32, INT64
from diffbench.graphs.ir import Case, trimmed
from diffbench.graphs.reduction.drafting import fresh_name, with_graph, with_leaf, with_node
from diffbench.graphs.reduction.passes.attributes import vocabulary
from diffbench.graphs.reduction.specimen import Edit, Specimen
from diffbench.graphs.schema import Schema, schema_of
from diffbench.graphs.traits import ORDINARY_OPSET


def raise_opset(specimen: Specimen) -> Iterator[Edit]:
    """The newest opset, then the last one before each revision of an operator."""
    graph = specimen.graph
    if len(specimen.editable) < len(graph.nodes) or graph.opset == ORDINARY_OPSET:
        return
    ops = {node.op for node in graph.nodes}
    for opset in range(ORDINARY_OPSET, min(graph.opset, ORDINARY_OPSET - 1), -1):
        if opset == ORDINARY_OPSET or _versions(ops, opset) != _versions(ops, opset + 1):
            yield Edit(opset, _moved(specimen, opset))


def _versions(ops: set[str], opset: int) -> list[int | None]:
    return [schema.version if (schema := schema_of(op, opset)) else None for op in ops]


def _moved(specimen: Specimen, opset: int) -> Iterator[Case]:
    # A single number that became an input is a scalar for some operators and a list for others.
    for rank in (0, 1):
        draft = with_graph(specimen.case, opset=opset)
        for position, node, old in specimen.editable:
            new = schema_of(node.op, opset)
            if new is None:
                return
            if new.version != old.version:
                draft = _respelled(draft, specimen, position, new, rank)
        yield draft


def _respelled(draft: Case, specimen: Specimen, position: int, schema: Schema, rank: int) -> Case:
    """The node in the new schema's terms. An attribute that has no place there goes."""
    node = draft.graph.nodes[position]
    inputs = [*node.inputs, *[""] * (len(schema.inputs) - len(node.inputs))]
    slots = [slot.name.lower().removeprefix("constant_") for slot in schema.inputs]
    attrs = {}
    for name, value in node.attrs.items():
        if name in schema.attributes:
            attrs[name] = _reworded(node.op, draft.graph.opset, name, value)
        elif name in slots:
            array, index = np.array(value, ndmin=rank), slots.index(name)
            dtype = INT64
            if array.dtype.kind == "f" and array.size:
                data = specimen.values[inputs[0]].dtype
                # Upsample's scales are float32, whatever it enlarges.
                dtype = data if data in schema.inputs[index].dtypes else FLOAT32
            inputs[index] = leaf = fresh_name(draft, name)
            # Clip's bound may be float32's largest number, which is infinite in float16.
            with np.errstate(over="ignore"):
                draft = with_leaf(draft, leaf, array.astype(dtype), constant=True)
    given = tuple(trimmed(inputs))
    if "num_outputs" in schema.attributes and len(given) == 1:
        attrs["num_outputs"] = len(node.outputs)
    return with_node(draft, position, node._replace(inputs=given, attrs=attrs))


def _reworded(op: str, opset: int, name: str, value: object) -> object:
    """Modes have lost prefixes, as "bilinear" did."""
    if not isinstance(value, str) or value in (words := vocabulary(op, opset).get(name, [])):
        return value
    return next((word for word in words if value.endswith(word)), value)
