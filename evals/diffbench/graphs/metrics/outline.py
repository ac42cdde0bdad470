"""What the metrics see of a model, whether it was generated here or read from a file."""

import re
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import onnx
from onnx import shape_inference

from diffbench.graphs.errors import Unspecified
from diffbench.graphs.inference import infer
from diffbench.graphs.ir import Case, Node, captured
from diffbench.graphs.judge import Judge
from diffbench.graphs.serde import STANDARD_DOMAINS, attribute_value, to_port

# Inference copies the model twice, and reads the values of nothing longer than a list of lengths.
_LARGEST_READ = 1024
# Inference makes these up for lengths that it cannot work out, and numbers them as it goes.
_INVENTED_LENGTH = re.compile(r"unk__\d+")


class Outline(NamedTuple):
    leaves: Collection[str]
    nodes: Sequence[Node]  # in topological order
    # Of the tensors that nodes read. One whose rank is unknown is left out.
    shapes: Mapping[str, Hashable]


def case_outline(case: Case) -> Outline:
    """For a valid case. Its shapes are exact, even those that are computed at run time."""
    tensors: Mapping[str, Any]
    try:
        tensors = infer(case)
    except Unspecified:
        tensors = Judge(case).values
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    return Outline(case.leaves, case.graph.nodes, shapes)


def model_outline(model: onnx.ModelProto, glue: re.Pattern[str], constant_nodes: bool) -> Outline:
    """For any model, which loses its large weights. Raises ValueError if it is not a graph.

    Nodes whose whole name matches `glue` are left out. Their results, if anything else reads them,
    are leaves. So are those of Constant nodes, unless `constant_nodes` makes these operators.
    """
    body = model.graph
    leaves = set(_own_leaves(body))
    defined, nodes = set(leaves), []
    cut: set[str] = set()
    for node in body.node:
        outer = (name for a in node.attribute if a.g.output or a.graphs for name in captured(a))
        inputs = (*node.input, *dict.fromkeys(outer))
        op = node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
        # Protobuf hands over a string that it cannot decode as bytes.
        texts = (node.op_type, node.name, *(attribute.name for attribute in node.attribute))
        if not all(isinstance(text, str) for text in texts):
            raise ValueError("the name of a node, operator or attribute is not UTF-8")
        for name in inputs:
            if name and name not in defined:
                raise ValueError(f"{op} reads {name!r}, which no input or earlier node gives")
        for name in filter(None, node.output):
            if name in defined:
                raise ValueError(f"{op} writes {name!r}, which already has a value")
            defined.add(name)
        if node.name and glue.fullmatch(node.name):
            cut.update(node.output)
        elif op == "Constant" and not constant_nodes:
            leaves.update(node.output)
        else:
            attrs = {a.name: _comparable(a) for a in node.attribute}
            nodes.append(Node(op, inputs, tuple(node.output), attrs))
    leaves.update(name for node in nodes for name in node.inputs if name in cut)
    return Outline(leaves - {""}, nodes, _inferred_shapes(model))


def _own_leaves(body: onnx.GraphProto) -> Iterator[str]:
    yield from (info.name for info in body.input)
    yield from (tensor.name for tensor in body.initializer)
    yield from (tensor.values.name for tensor in body.sparse_initializer)


def _comparable(attribute: onnx.AttributeProto) -> Any:
    if attribute.t.data_location == onnx.TensorProto.EXTERNAL:
        return attribute
    return attribute_value(attribute)


def _inferred_shapes(model: onnx.ModelProto) -> dict[str, Hashable]:
    body = model.graph
    for tensor in body.initializer:
        if prod(tensor.dims) > _LARGEST_READ:
            tensor.ClearField("raw_data")
    try:
        inferred = shape_inference.infer_shapes(model, data_prop=True).graph
    except (shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise ValueError(f"its shapes cannot be inferred: {error}") from None
    shapes: dict[str, Hashable] = {
        port.name: tuple(None if _INVENTED_LENGTH.fullmatch(str(n)) else n for n in port.shape)
        for port in map(to_port, (*inferred.value_info, *inferred.output, *inferred.input))
        if port.shape is not None
    }
    shapes.update((tensor.name, tuple(tensor.dims)) for tensor in body.initializer)
    shapes.update((tensor.values.name, tuple(tensor.dims)) for tensor in body.sparse_initializer)
    return shapes
