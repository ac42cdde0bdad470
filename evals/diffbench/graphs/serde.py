"""Conversion between graphs and ONNX's protobuf messages. Nothing here opens a file."""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from diffbench.graphs.dtypes import FROM_ONNX, NATIVE, TO_ONNX
from diffbench.graphs.ir import Array, Graph, Node, Port

# (location, offset, length) -> the bytes. The length is always given.
ReadExternal = Callable[[str, int, int], bytes | memoryview]

STANDARD_DOMAINS = ("", "ai.onnx")
# Before IR version 4, every initializer also had to be an input.
_OLDEST_IR_VERSION = 4
_RAW_CODES = {dtype: TO_ONNX[dtype] for dtype in NATIVE}
_PACKED_BITS = {"int2": 2, "int4": 4, "float4": 4, "float6": 6}


def to_model(graph: Graph) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(_empty_model(graph.opset))
    body = model.graph
    add_node = body.node.add
    domains = set()
    for op, inputs, outputs, attrs, domain in graph.nodes:
        node = add_node(op_type=op, input=inputs, output=outputs)
        if domain:
            node.domain = domain
            domains.add(domain)
        for name, value in attrs.items():
            node.attribute.append(_attribute(name, value))
    for domain in sorted(domains):
        model.opset_import.add(domain=domain, version=1)
    for ports, field in ((graph.inputs, body.input), (graph.outputs, body.output)):
        for name, dtype, shape in ports:
            info = field.add(name=name)
            if dtype is not None:
                info.type.CopyFrom(_tensor_type(TO_ONNX[dtype], shape))
    for name, array in graph.constants.items():
        if code := _RAW_CODES.get(array.dtype):
            body.initializer.add(
                name=name, data_type=code, dims=array.shape, raw_data=array.tobytes()
            )
        else:
            body.initializer.append(numpy_helper.from_array(array, name))
    return model


@cache
def _empty_model(opset: int) -> onnx.ModelProto:
    imports = [helper.make_opsetid("", opset)]
    ir_version = helper.find_min_ir_version_for(imports, ignore_unknown=True)
    return onnx.ModelProto(
        ir_version=max(ir_version, _OLDEST_IR_VERSION),
        producer_name="diffbench",
        opset_import=imports,
        graph=onnx.GraphProto(name="main"),
    )


# Copying a finished message is several times faster than filling one in from Python.
@lru_cache(maxsize=8192)
def _tensor_type(code: int, shape: tuple[int | str | None, ...] | None) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(code, shape)


def _attribute(name: str, value: Any) -> AttributeProto:
    kind = type(value)
    if kind is int or kind is str or (kind is tuple and (not value or type(value[0]) is int)):
        return _discrete_attribute(name, value)
    if kind is float:
        return AttributeProto(name=name, type=AttributeProto.FLOAT, f=value)
    if isinstance(value, AttributeProto):
        return value
    if isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    return helper.make_attribute(name, value)


@lru_cache(maxsize=8192)
def _discrete_attribute(name: str, value: int | str | tuple[int, ...]) -> AttributeProto:
    if isinstance(value, tuple):
        return AttributeProto(name=name, type=AttributeProto.INTS, ints=value)
    return helper.make_attribute(name, value)


def from_model(model: onnx.ModelProto, read_external: ReadExternal | None = None) -> Graph:
    """Read any model. What the judge cannot represent is kept, for it to call unknown.

    Raises ValueError if a tensor's data is damaged, or is external and there is no reader.
    """
    body = model.graph
    constants = {tensor.name: to_array(tensor, read_external) for tensor in body.initializer}
    # A sparse initializer becomes the Constant node that means the same.
    sparse = [
        helper.make_node("Constant", [], [tensor.values.name], sparse_value=tensor)
        for tensor in body.sparse_initializer
    ]
    nodes = tuple(
        Node(
            node.op_type,
            tuple(node.input),
            tuple(node.output),
            {a.name: attribute_value(a, read_external) for a in node.attribute},
            "" if node.domain in STANDARD_DOMAINS else node.domain,
        )
        for node in (*sparse, *body.node)
    )
    opset = next((i.version for i in model.opset_import if i.domain in STANDARD_DOMAINS), 1)
    inputs, outputs = tuple(map(to_port, body.input)), tuple(map(to_port, body.output))
    return Graph(opset, inputs, constants, nodes, outputs)


def passes_full_check(model: onnx.ModelProto | bytes) -> bool:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def nested_nodes(body: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    for node in body.node:
        yield node
        for attribute in node.attribute:
            for inner in (attribute.g, *attribute.graphs):
                yield from nested_nodes(inner)


def to_port(info: onnx.ValueInfoProto) -> Port:
    declared = info.type.tensor_type
    shape = tuple(
        # Some exporters write -1 for a length that they do not know.
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in declared.shape.dim
    )
    dtype = FROM_ONNX.get(declared.elem_type)
    return Port(info.name, dtype, shape if declared.HasField("shape") else None)


def attribute_value(attribute: AttributeProto, read_external: ReadExternal | None = None) -> Any:
    match attribute.type:
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.FLOAT:
            return attribute.f
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.INTS:
            return tuple(attribute.ints)
        # An empty tuple would be written back as INTS.
        case AttributeProto.FLOATS if attribute.floats:
            return tuple(attribute.floats)
        case AttributeProto.STRINGS if attribute.strings:
            return tuple(text.decode(errors="replace") for text in attribute.strings)
        case AttributeProto.TENSOR:
            return to_array(attribute.t, read_external)
    return attribute


def to_array(tensor: TensorProto, read_external: ReadExternal | None = None) -> Array:
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            return _external_array(tensor, read_external)
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"cannot read tensor {tensor.name!r}: {error}") from error


def _external_array(tensor: TensorProto, read_external: ReadExternal | None) -> Array:
    if read_external is None:
        raise ValueError("its data is in an external file that was not supplied")
    entries = {entry.key: entry.value for entry in tensor.external_data}
    dtype = FROM_ONNX[tensor.data_type]
    bits = next((n for key, n in _PACKED_BITS.items() if key in dtype.name), 8 * dtype.itemsize)
    length = int(entries.get("length", (int(np.prod(tensor.dims)) * bits + 7) // 8))
    data = read_external(entries["location"], int(entries.get("offset", 0)), length)
    if len(data) < length:
        raise ValueError(f"its external data file is truncated: {len(data)} of {length} bytes")
    if dtype in NATIVE:
        return np.frombuffer(data, dtype).reshape(tuple(tensor.dims))
    inline = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=bytes(data))
    return numpy_helper.to_array(inline)
