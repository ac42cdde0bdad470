"""Immutable graphs. Named tuples, because a generator makes tens of thousands a second."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from onnx import AttributeProto

T = TypeVar("T")
Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]
# An int, float, str, tuple of one of those, or array. Anything else stays an AttributeProto.
Attrs = Mapping[str, Any]
NO_ATTRS: Attrs = {}  # a plain dict, so that nodes can be pickled


class Port(NamedTuple):
    """A graph input or output as the model declares it."""

    name: str
    dtype: DType | None  # None: undeclared, or not a tensor
    shape: tuple[int | str | None, ...] | None  # a str is a symbolic length; None is unknown


class Tensor(NamedTuple):
    """A tensor whose shape is known, and perhaps its value."""

    name: str
    dtype: DType
    shape: Shape
    value: Array | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)


class Node(NamedTuple):
    """One operator call. An omitted optional input or output has the empty name."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: Attrs = NO_ATTRS
    domain: str = ""


def trimmed(inputs: Sequence[T]) -> Sequence[T]:
    """A node's inputs, as names or as tensors, without the omitted ones at the end."""
    while inputs and not inputs[-1]:
        inputs = inputs[:-1]
    return inputs


def reads(node: Node) -> list[str]:
    """The node's inputs, and the outer tensors that its subgraphs read."""
    names = [name for name in node.inputs if name]
    for value in node.attrs.values():
        if type(value) is AttributeProto:
            names += captured(value)
    return names


def captured(attribute: AttributeProto) -> list[str]:
    """The outer tensors that the attribute's subgraphs read."""
    names = []
    for body in (attribute.g, *attribute.graphs):
        local = {"", *(info.name for info in body.input), *(t.name for t in body.initializer)}
        local.update(tensor.values.name for tensor in body.sparse_initializer)
        local.update(name for node in body.node for name in node.output)
        used = [info.name for info in body.output]
        for node in body.node:
            used += node.input
            used += [name for inner in node.attribute for name in captured(inner)]
        names += [name for name in used if name not in local]
    return names


class Graph(NamedTuple):
    """Nodes in topological order. A constant that is also an input is that input's default."""

    opset: int
    inputs: tuple[Port, ...]
    constants: Mapping[str, Array]
    nodes: tuple[Node, ...]
    outputs: tuple[Port, ...]

    def downstream(self, names: Iterable[str]) -> set[str]:
        """The named tensors and every tensor computed from one of them."""
        reached = set(names) - {""}
        for node in self.nodes:
            if not reached.isdisjoint(reads(node)):
                reached.update(filter(None, node.outputs))
        return reached


class Case(NamedTuple):
    """A graph and the inputs to run it on."""

    graph: Graph
    feeds: Mapping[str, Array]

    @property
    def leaves(self) -> dict[str, Array]:
        return {**self.graph.constants, **self.feeds}

    def symbolic_lengths(self) -> dict[str, int]:
        """The length that the feeds give each symbol."""
        return {
            symbol: length
            for port in self.graph.inputs
            if port.shape and port.name in self.feeds
            for symbol, length in zip(port.shape, self.feeds[port.name].shape, strict=False)
            if isinstance(symbol, str)
        }
