"""Immutable graphs. Named tuples, because a generator makes tens of thousands a second."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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
            if not reached.isdisjoint(node.inputs):
                reached.update(filter(None, node.outputs))
        return reached


class Case(NamedTuple):
    """A graph and the inputs to run it on."""

    graph: Graph
    feeds: Mapping[str, Array]

    @property
    def leaves(self) -> dict[str, Array]:
        return {**self.graph.constants, **self.feeds}
