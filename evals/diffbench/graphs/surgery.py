"""Cuts a part out of a model, so that it computes what it computed in the whole."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

import onnx

from diffbench.graphs.ir import Array, Case, Graph, Node, Port, reads
from diffbench.graphs.serde import to_model, to_port

# Shape inference reads the values of shapes, axes and pads, which are never longer than this.
_LONGEST_PARAMETER = 256


class Uncuttable(Exception):
    """The cut needs a value, or an output's dtype and rank, that nobody knows."""


def extract(
    case: Case, keep: Collection[int], values: Mapping[str, Array], *, expose: Collection[str] = ()
) -> Case:
    """The nodes at the positions in `keep`, under the same names. Raises Uncuttable.

    What they read from a dropped node becomes a leaf that holds `values[name]`: a constant if it
    was computed from constants only, otherwise an input. A result is an output if it was one, if
    only dropped nodes read it, or if it is in `expose`.
    """
    graph, keep = case.graph, set(keep)
    nodes: list[Node] = []
    read: dict[str, None] = {}
    read_by_dropped: set[str] = set()
    for position, node in enumerate(graph.nodes):
        if position in keep:
            nodes.append(node)
            read.update(dict.fromkeys(reads(node)))
        else:
            read_by_dropped.update(reads(node))
    results = dict.fromkeys(name for node in nodes for name in node.outputs if name)
    ports = Ports(case, values)

    inputs = [port for port in graph.inputs if port.name in read]
    constants = {name: x for name, x in graph.constants.items() if name in read}
    feeds = {name: x for name, x in case.feeds.items() if name in read}
    present = {*results, *constants, *(port.name for port in inputs)}
    if cut := [name for name in read if name not in present]:
        varying = graph.downstream(case.feeds)
        for name in cut:
            if name not in values:
                raise Uncuttable(f"the value of {name!r} is not known")
            if name in varying:
                inputs.append(ports.input(name))
                feeds[name] = values[name]
            else:
                constants[name] = values[name]

    outputs = {port.name: port for port in graph.outputs if port.name in present}
    added = [n for n in results if n in expose or (n in read_by_dropped and n not in read)]
    # A model needs an output, even if all that is left was dead code.
    for name in added if added or outputs else [n for n in results if n not in read]:
        if name not in outputs:
            outputs[name] = ports.output(name)
    part = Graph(graph.opset, tuple(inputs), constants, tuple(nodes), tuple(outputs.values()))
    return Case(part, feeds)


def producers(graph: Graph) -> dict[str, int]:
    """The position of the node that computes each result."""
    return {name: i for i, node in enumerate(graph.nodes) for name in node.outputs if name}


def cone(graph: Graph, positions: Iterable[int], known: Collection[str] = ()) -> set[int]:
    """These nodes and their ancestors, as far back as the tensors in `known`."""
    kept = set(positions)
    wanted: set[str] = set()
    for position in reversed(range(len(graph.nodes))):
        node = graph.nodes[position]
        if position in kept or not wanted.isdisjoint(node.outputs):
            kept.add(position)
            wanted.update(name for name in reads(node) if name not in known)
    return kept


def is_symbolic(port: Port) -> bool:
    return port.shape is None or not all(isinstance(length, int) for length in port.shape)


def without_weights(graph: Graph) -> onnx.ModelProto:
    """The model with its large constants as inputs: all that ONNX's checks need, and small."""
    declared = {port.name for port in graph.inputs}
    small = {name: x for name, x in graph.constants.items() if x.size <= _LONGEST_PARAMETER}
    weights = [
        Port(name, x.dtype, x.shape)
        for name, x in graph.constants.items()
        if name not in small and name not in declared
    ]
    return to_model(graph._replace(inputs=(*graph.inputs, *weights), constants=small))


def inferred_ports(graph: Graph) -> dict[str, Port]:
    """The results whose dtype and rank ONNX's own shape inference finds."""
    model = without_weights(graph._replace(outputs=()))
    try:
        found = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.value_info
    except onnx.shape_inference.InferenceError:
        return {}
    ports = map(to_port, found)
    return {port.name: port for port in ports if port.dtype is not None and port.shape is not None}


class Ports:
    """Declarations for a model's tensors. Static models never pay for shape inference."""

    def __init__(self, case: Case, values: Mapping[str, Array]) -> None:
        self._case, self._values = case, values
        symbolic = [port.name for port in case.graph.inputs if is_symbolic(port)]
        self._dynamic = case.graph.downstream(symbolic) if symbolic else set()

    @cached_property
    def _inferred(self) -> dict[str, Port]:
        return inferred_ports(self._case.graph)

    @cached_property
    def _lengths(self) -> dict[str, int]:
        return self._case.symbolic_lengths()

    def input(self, name: str) -> Port:
        """A length stays symbolic if the tool could not have known it in the whole model."""
        value = self._values[name]
        inferred = self._inferred.get(name) if name in self._dynamic else None
        if inferred is None or inferred.shape is None or len(inferred.shape) != value.ndim:
            return Port(name, value.dtype, value.shape)
        shape = [
            symbol if isinstance(symbol, str) and self._lengths.setdefault(symbol, n) == n else n
            for symbol, n in zip(inferred.shape, value.shape, strict=True)
        ]
        return Port(name, value.dtype, tuple(shape))

    def output(self, name: str) -> Port:
        if name in self._values:
            value = self._values[name]
            shape = (None,) * value.ndim if name in self._dynamic else value.shape
            return Port(name, value.dtype, shape)
        if name not in self._inferred:
            raise Uncuttable(f"the type of {name!r} is not known")
        port = self._inferred[name]
        return port._replace(shape=(None,) * len(port.shape or ()))
