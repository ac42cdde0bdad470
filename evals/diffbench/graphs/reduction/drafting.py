"""Small changes to a case, out of which the passes make their drafts."""

from collections.abc import Iterator, Mapping
from itertools import count
from random import Random
from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import NEWEST_OPSET, OLDEST_OPSET
from diffbench.graphs.dtypes import BOOL, FLOAT32
from diffbench.graphs.errors import Invalid, Unknown, Unspecified
from diffbench.graphs.inference import infer
from diffbench.graphs.ir import Array, Case, DType, Node, Port, Shape
from diffbench.graphs.settings import GeneratorSettings


def with_graph(case: Case, **fields: Any) -> Case:
    return Case(case.graph._replace(**fields), case.feeds)


def with_node(case: Case, position: int, node: Node) -> Case:
    """A graph output that the node no longer computes goes."""
    graph = case.graph
    gone = set(graph.nodes[position].outputs).difference(node.outputs)
    outputs = tuple(port for port in graph.outputs if port.name not in gone)
    if not outputs:
        outputs = (Port(node.outputs[0], None, None),)
    nodes = (*graph.nodes[:position], node, *graph.nodes[position + 1 :])
    return with_graph(case, nodes=nodes, outputs=outputs)


def with_attribute(case: Case, position: int, name: str, value: Any) -> Case:
    node = case.graph.nodes[position]
    return with_node(case, position, node._replace(attrs={**node.attrs, name: value}))


def without_attribute(case: Case, position: int, name: str) -> Case:
    node = case.graph.nodes[position]
    attrs = {key: value for key, value in node.attrs.items() if key != name}
    return with_node(case, position, node._replace(attrs=attrs))


def with_values(case: Case, arrays: Mapping[str, Array]) -> Case:
    """Other values, of any dtype and shape, in existing leaves."""
    graph = case.graph
    feeds = {name: arrays.get(name, x) for name, x in case.feeds.items()}
    constants = {name: arrays.get(name, x) for name, x in graph.constants.items()}
    lengths: dict[str, int] = {}

    def declared(old: int | str | None, length: int) -> int | str | None:
        # Two axes that shared a symbol may now differ.
        while isinstance(old, str) and lengths.setdefault(old, length) != length:
            old += "_"
        return length if isinstance(old, int) else old

    inputs = []
    for port in graph.inputs:
        x = feeds.get(port.name, constants.get(port.name))
        if isinstance(x, np.ndarray) and port.shape is not None and port.dtype is not None:
            old = port.shape if len(port.shape) == x.ndim else x.shape
            dtype = x.dtype if port.name in arrays else port.dtype
            port = Port(port.name, dtype, tuple(map(declared, old, x.shape)))
        inputs.append(port)
    return Case(graph._replace(inputs=tuple(inputs), constants=constants), feeds)


def with_leaf(case: Case, name: str, value: Array, *, constant: bool) -> Case:
    """A new leaf, or an existing one in the other role."""
    graph = case.graph
    inputs = tuple(port for port in graph.inputs if port.name != name)
    constants = {key: x for key, x in graph.constants.items() if key != name}
    feeds = {key: x for key, x in case.feeds.items() if key != name}
    if constant:
        constants[name] = value
    else:
        feeds[name] = value
        inputs += (Port(name, value.dtype, value.shape),)
    return Case(graph._replace(inputs=inputs, constants=constants), feeds)


def fresh_name(case: Case, stem: str) -> str:
    taken = {*case.leaves, *(name for node in case.graph.nodes for name in node.outputs)}
    names: Iterator[str] = (f"{stem}_{n}" if n else stem for n in count())
    return next(name for name in names if name not in taken)


def plain_values(dtype: DType, shape: Shape, offset: int = 0) -> Array:
    """Small whole numbers. They start at 2, because 0 and 1 hide too many mistakes."""
    steps = np.arange(offset, offset + np.prod(shape, dtype=int)).reshape(shape)
    return np.asarray(steps % 2 == 0 if dtype == BOOL else 2 + steps % 7).astype(dtype)


def resized(x: Array, axis: int, length: int, start: int = 0) -> Array:
    """A window along one axis, which wraps round if it has to."""
    if not x.shape[axis]:
        return plain_values(x.dtype, (*x.shape[:axis], length, *x.shape[axis + 1 :]))
    return np.asarray(x.take(np.arange(start, start + length) % x.shape[axis], axis))


def draws(op: str, opset: int, number: int, dtype: DType = FLOAT32) -> Iterator[Case]:
    """Small one-node models, always the same ones."""
    if OLDEST_OPSET <= opset <= NEWEST_OPSET:
        settings = GeneratorSettings([op], opsets=[opset], dtypes=[dtype.name], max_length=3)
        rng = Random(0)
        for _ in range(number):
            builder = Builder(settings, opset, rng)
            builder.add(op)
            yield builder.finish()


def shapes_of(draft: Case) -> list[Shape] | None:
    """None if the draft is invalid, and nothing if only evaluating it would tell.

    This turns most bad drafts away, at a fraction of the cost of evaluating them.
    """
    if not all(isinstance(x, np.ndarray) for x in draft.feeds.values()):
        return []
    try:
        return [tensor.shape for tensor in infer(draft).values()]
    except Invalid:
        return None
    except (Unknown, Unspecified):
        return []
