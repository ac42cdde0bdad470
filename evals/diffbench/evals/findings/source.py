"""A model as the Python that builds it."""

import base64
import zlib
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from diffbench.graphs.dtypes import FLOATS, NUMERIC, TO_ONNX
from diffbench.graphs.ir import Array, Graph, Node, Port
from diffbench.graphs.serde import to_model

# More than this is no longer readable, and is packed.
_MOST_SPELLED = 512
_LINE = 96

PREAMBLE = """\
import numpy as np
from numpy import inf, nan
from onnx import NodeProto, TensorProto, helper, numpy_helper
"""
UNPACK = """\
def unpack(text, dtype, shape):
    import base64
    import zlib

    return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype).reshape(shape).copy()
"""


def array_source(array: Array) -> str:
    dtype, shape = array.dtype.name, list(array.shape)
    if array.size > _MOST_SPELLED and array.dtype in NUMERIC:
        text = base64.b64encode(zlib.compress(array.tobytes())).decode()
        lines = "".join(f'\n    "{text[i : i + _LINE]}"' for i in range(0, len(text), _LINE))
        return f'unpack({lines},\n    "{dtype}", {shape})'
    # NumPy prints the fewest digits that give the same number back in its own precision.
    is_short = array.dtype.name in ("float16", "float32")
    flat = array.ravel()
    if is_short:
        items = [str(x) for x in flat]
    else:
        items = [repr(x) for x in (flat.astype(float) if array.dtype in FLOATS else flat).tolist()]
    spelled = f'np.array([{", ".join(items)}], "{dtype}")'
    return spelled if array.ndim == 1 else f"{spelled}.reshape({shape})"


def model_source(graph: Graph) -> str:
    """Assigns the model to `model`."""
    model = to_model(graph._replace(constants={}))
    constants = [
        f"numpy_helper.from_array({array_source(array)}, {name!r})"
        for name, array in graph.constants.items()
    ]
    opsets = ", ".join(
        f"helper.make_opsetid({o.domain!r}, {o.version})" for o in model.opset_import
    )
    parts = (
        _block([_node(node) for node in graph.nodes]),
        '"main"',
        _block([_port(port) for port in graph.inputs]),
        _block([_port(port) for port in graph.outputs]),
        _block(constants),
    )
    arguments = "".join(f"    {part},\n" for part in parts)
    return (
        f"graph = helper.make_graph(\n{arguments})\n"
        f"opsets = [{opsets}]\n"
        f"model = helper.make_model(graph, opset_imports=opsets, ir_version={model.ir_version})\n"
    )


def _block(items: list[str]) -> str:
    return "[" + "".join(f"\n        {item}," for item in items) + ("\n    ]" if items else "]")


def _port(port: Port) -> str:
    code = 0 if port.dtype is None else TO_ONNX[port.dtype]
    shape = None if port.shape is None else list(port.shape)
    dtype = onnx.TensorProto.DataType.Name(code)
    return f"helper.make_tensor_value_info({port.name!r}, TensorProto.{dtype}, {shape!r})"


def _node(node: Node) -> str:
    fields = f"{node.op!r}, {list(node.inputs)!r}, {list(node.outputs)!r}"
    domain = f", domain={node.domain!r}" if node.domain else ""
    if all(map(_is_keyword, node.attrs.items())):
        attrs = "".join(f", {name}={_value(value)}" for name, value in node.attrs.items())
        return f"helper.make_node({fields}{domain}{attrs})"
    whole = to_model(Graph(1, (), {}, (node,), ())).graph.node[0].SerializeToString()
    return f"NodeProto.FromString({whole!r})"


def _is_keyword(attribute: tuple[str, Any]) -> bool:
    """Whether `make_node` can be handed it by name: not a subgraph, nor a list of unknown type."""
    name, value = attribute
    is_empty = isinstance(value, tuple) and not value
    return name.isidentifier() and not is_empty and not isinstance(value, AttributeProto)


def _value(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"numpy_helper.from_array({array_source(value)})"
    return repr(list(value) if isinstance(value, tuple) else value)
