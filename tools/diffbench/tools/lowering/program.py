"""Walks a model, and writes the source of one straight-line function."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import diffbench.tools.lowering.operators  # noqa: F401  (fills LOWERINGS)
from diffbench.backends.job import node_label
from diffbench.sdk.errors import first_line
from diffbench.tools.lowering.node import (
    LOWERINGS,
    Ints,
    Node,
    NotLowered,
    Value,
    contents,
    require,
)

Feeds = Mapping[str, NDArray[Any]]

# A later opset may change what an operator means.
_NEWEST_OPSET = 29
# As in `graphs.serde`, which a worker cannot import. A test holds the two together.
_STANDARD_DOMAINS = ("", "ai.onnx")
_COMMON_DTYPES = (
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
)
# PyTorch documents its wider unsigned types as having next to no operators.
_DTYPES = {"torch": _COMMON_DTYPES, "jax": (*_COMMON_DTYPES, "uint16", "uint32", "uint64")}
_MAX_LITERAL_ELEMENTS = 16
# What exporters compute shapes with. These only move elements, or are folded only for integers.
_MOVING = {"Concat", "Expand", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"}
_COUNTING = {"Abs", "Add", "Cast", "ConstantOfShape", "Div", "Equal", "Max", "Min", "Mod", "Mul"}
_COUNTING |= {"Neg", "Range", "ReduceProd", "Split", "Sub", "Where"}
_MAX_FOLDED_ELEMENTS = 1 << 16
_VARIABLE = re.compile(r"\b[cv]\d+\b")


class Program(NamedTuple):
    # Defines `lowered(model)`, which returns a function of the inputs.
    source: str
    # The label of the node that each line came from.
    labels: list[str]
    # The inputs whose contents are written into the source.
    fixed: frozenset[str]
    # Those, and the others by which a derivative would wrongly come out as zero.
    inert: frozenset[str]


class _Statement(NamedTuple):
    variable: str
    code: str
    label: str


def check_operators(model: onnx.ModelProto) -> None:
    """The refusals that need no inputs."""
    require(_opset(model) <= _NEWEST_OPSET, f"an opset after {_NEWEST_OPSET}")
    for node in model.graph.node:
        with _blaming(node):
            is_known = node.op_type in LOWERINGS or node.op_type == "Constant"
            require(is_known and not node.domain, "at all")


def lower(model: onnx.ModelProto, feeds: Feeds, library: str) -> Program:
    """`library` is "jax" or "torch". The result holds for feeds of these shapes."""
    check_operators(model)
    with _blaming(None):
        return Writer(model, library).write(feeds)


def _opset(model: onnx.ModelProto) -> int:
    return max((o.version for o in model.opset_import if o.domain in _STANDARD_DOMAINS), default=0)


@contextmanager
def _blaming(node: onnx.NodeProto | None) -> Iterator[None]:
    """An invalid model, or a mistake of ours, is a refusal too."""
    try:
        yield
    except Exception as error:
        if isinstance(error, NotLowered) and node is None:
            raise
        subject = node.op_type if node else "the model"
        if isinstance(error, NotLowered):
            refusal = NotLowered(f"{subject} {error}")
        else:
            refusal = NotLowered(f"{subject}, after {type(error).__name__}: {first_line(error)}")
        refusal.node_label = node_label(node) if node else ""
        raise refusal from error


class Writer:
    def __init__(self, model: onnx.ModelProto, library: str) -> None:
        self.library = library
        self._graph = model.graph
        self._opset = _opset(model)
        self._values: dict[str, Value] = {}
        self._statements: list[_Statement] = []
        self._label = ""
        self._numbers = itertools.count()
        # By variable. Most are never asked for, so each is computed on demand.
        self._sources: dict[str, Callable[[], NDArray[Any]]] = {}
        self._contents: dict[str, NDArray[Any]] = {}
        self._fixed: set[str] = set()
        self._inert: set[str] = set()
        # By variable: the inputs that it is computed from.
        self._reads: dict[str, frozenset[str]] = {}

    def write(self, feeds: Feeds) -> Program:
        for index, tensor in enumerate(self._graph.initializer):
            self._values[tensor.name] = self._stored(tensor, f"initializer[{index}]")
        names = [value.name for value in self._graph.input if value.name not in self._values]
        inputs = [self._input(f"x{i}", name, feeds) for i, name in enumerate(names)]
        for index, node in enumerate(self._graph.node):
            self._label = node_label(node)
            with _blaming(node):
                self._node(node, index)
        outputs = ", ".join(self._values[output.name].variable for output in self._graph.output)
        needed = self._needed(outputs)
        lines = [
            ("def lowered(model):", ""),
            *((f"    {v} = {code}", label) for v, code, label in needed if v[0] == "c"),
            (f"    def forward({', '.join(inputs)}):", ""),
            *((f"        {v} = {code}", label) for v, code, label in needed if v[0] == "v"),
            (f"        return [{outputs}]", ""),
            ("    return forward", ""),
        ]
        source = "".join(f"{line}\n" for line, _ in lines)
        fixed = frozenset(self._fixed)
        return Program(source, [label for _, label in lines], fixed, fixed | self._inert)

    def checked(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        require(dtype.name in _DTYPES[self.library], f"with the type {dtype.name}")
        return dtype

    def let(self, code: str, prefix: str = "v") -> str:
        if code.isidentifier():
            return code
        variable = f"{prefix}{next(self._numbers)}"
        self._statements.append(_Statement(variable, code, self._label))
        return variable

    def constant(self, array: NDArray[Any]) -> Value:
        dtype = self.checked(array.dtype)
        code = f'np.array({array.tolist()}, "{dtype.name}")'
        if not array.size:
            code = f'np.zeros({array.shape}, "{dtype.name}")'
        return self._constant(code, dtype, array.shape, lambda: array)

    def known(self, value: Value) -> NDArray[Any]:
        variable = value.variable
        if variable not in self._contents:
            require(variable in self._sources, "with a parameter that is computed from data")
            self._contents[variable] = self._sources[variable]()
        return self._contents[variable]

    def make_inert(self, value: Value) -> None:
        self._inert.update(self._reads.get(value.variable, ()))

    def _constant(
        self, code: str, dtype: np.dtype[Any], shape: Ints, source: Callable[[], NDArray[Any]]
    ) -> Value:
        variable = self.let(f"tensor({code})", "c")
        self._sources[variable] = source
        return Value(variable, dtype, shape)

    def _stored(self, tensor: onnx.TensorProto, place: str) -> Value:
        array = contents(tensor)
        if array.size <= _MAX_LITERAL_ELEMENTS:
            return self.constant(array)
        code = f"to_array(model.graph.{place})"
        return self._constant(
            code, self.checked(array.dtype), array.shape, lambda: contents(tensor)
        )

    def _input(self, variable: str, name: str, feeds: Feeds) -> str:
        array = feeds[name]
        require(isinstance(array, np.ndarray), "an input that is no tensor")

        def fix() -> NDArray[Any]:
            self._fixed.add(name)
            return array

        self._values[name] = Value(variable, self.checked(array.dtype), array.shape)
        self._sources[variable], self._reads[variable] = fix, frozenset([name])
        return variable

    def _node(self, proto: onnx.NodeProto, index: int) -> None:
        if proto.op_type == "Constant":
            self._values[proto.output[0]] = self._constant_node(proto, index)
            return
        schema = onnx.defs.get_schema(proto.op_type, self._opset)
        operands = {name: self._values[name] for name in proto.input if name}
        # This one also checks the node, so that the library is never blamed for an invalid one.
        types = self._inferred(schema, proto, operands)
        node = Node(proto, schema, self)
        codes = LOWERINGS[proto.op_type](node, *map(operands.get, proto.input))
        codes = [codes] if isinstance(codes, str) else codes
        require(not node.unread, f"with {min(node.unread, default='')}")
        require(len(codes) >= node.outputs, f"with {node.outputs} outputs")
        if node.shapes is None and any(_shape(types.get(o)) is None for o in proto.output if o):
            types = self._inferred(schema, proto, operands)
        reads = frozenset(x for v in operands.values() for x in self._reads.get(v.variable, ()))
        for position, (name, code) in enumerate(zip(proto.output, codes, strict=False)):
            if not name:
                continue
            shape = node.shapes[position] if node.shapes else _shape(types.get(name))
            if shape is None:
                raise NotLowered("whose shape ONNX does not infer")
            if element := name in types and types[name].tensor_type.elem_type:
                dtype = helper.tensor_dtype_to_np_dtype(element)
            else:
                # A few operators have no inference: two comparisons, and some normalizations.
                is_test = schema.outputs[position].types == {"tensor(bool)"}
                dtype = np.dtype(bool) if is_test else operands[proto.input[0]].dtype
            self._values[name] = value = Value(self.let(code), self.checked(dtype), shape)
            self._reads.setdefault(value.variable, reads)
            is_foldable = proto.op_type in (_MOVING if value.is_float else _MOVING | _COUNTING)
            if is_foldable and np.prod(shape) <= _MAX_FOLDED_ELEMENTS:
                self._sources.setdefault(value.variable, self._folder(proto, name, operands))

    def _constant_node(self, proto: onnx.NodeProto, index: int) -> Value:
        (attribute,) = proto.attribute
        if attribute.name == "value":
            return self._stored(attribute.t, f"node[{index}].attribute[0].t")
        kind = attribute.name.removeprefix("value_").removesuffix("s")
        require(kind in ("int", "float"), "of strings, or sparse")
        dtype = np.int64 if kind == "int" else np.float32
        return self.constant(np.array(helper.get_attribute_value(attribute), dtype))

    def _inferred(
        self, schema: onnx.defs.OpSchema, proto: onnx.NodeProto, operands: Mapping[str, Value]
    ) -> dict[str, onnx.TypeProto]:
        """Uses the contents that a lowering has asked for so far."""
        types = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
            for name, v in operands.items()
        }
        data = {
            name: numpy_helper.from_array(self._contents[value.variable])
            for name, value in operands.items()
            if value.variable in self._contents
        }
        opsets = [helper.make_opsetid("", self._opset)]
        return onnx.shape_inference.infer_node_outputs(
            schema, proto, types, data, opset_imports=opsets
        )

    def _folder(
        self, proto: onnx.NodeProto, output: str, operands: Mapping[str, Value]
    ) -> Callable[[], NDArray[Any]]:
        def fold() -> NDArray[Any]:
            feeds = {name: self.known(value) for name, value in operands.items()}
            untyped = helper.make_empty_tensor_value_info
            graph = helper.make_graph([proto], "", [*map(untyped, feeds)], [untyped(output)])
            (result,) = ReferenceEvaluator(graph, opsets={"": self._opset}).run(None, feeds)
            return np.asarray(result)

        return fold

    def _needed(self, outputs: str) -> list[_Statement]:
        """Leaves out what only fed a parameter, such as a shape."""
        live, needed = set(_VARIABLE.findall(outputs)), []
        for statement in reversed(self._statements):
            if statement.variable in live:
                needed.append(statement)
                live.update(_VARIABLE.findall(statement.code))
        return needed[::-1]


def _shape(inferred: onnx.TypeProto | None) -> Ints | None:
    if inferred is None or not inferred.tensor_type.HasField("shape"):
        return None
    dims = inferred.tensor_type.shape.dim
    is_static = all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in dims)
    return tuple(dim.dim_value for dim in dims) if is_static else None
