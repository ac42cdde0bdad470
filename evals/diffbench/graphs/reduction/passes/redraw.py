"""Swaps a lone node for the plainest call of its operator.

That leaps over what single edits cannot undo: settings that are only valid together, and a choice
between two spellings, such as Resize's scales and sizes.
"""

from collections.abc import Callable, Iterator
from functools import cache

from diffbench.graphs.dtypes import FLOAT32, NATIVE
from diffbench.graphs.ir import Case, DType, Graph, Node
from diffbench.graphs.reduction.drafting import draws
from diffbench.graphs.reduction.order import is_simpler
from diffbench.graphs.reduction.specimen import Edit, Specimen

_DRAWS = 8

# Reduces a case as if every model with its operator, opset and dtypes failed.
Normalise = Callable[[Case], Specimen]


def redraw(normalise: Normalise, specimen: Specimen) -> Iterator[Edit]:
    if len(specimen.graph.nodes) != 1 or not specimen.editable:
        return
    _, node, schema = specimen.editable[0]
    if not node.attrs and len(node.inputs) <= schema.input_counts.start:
        return
    dtype = specimen.values[node.inputs[0]].dtype if any(node.inputs[:1]) else FLOAT32
    plain = _plainest(normalise, node.op, specimen.graph.opset, dtype) if dtype in NATIVE else None
    if plain and plain.traits != specimen.traits:
        yield Edit(None, [_named(plain.case, node)])


@cache
def _plainest(normalise: Normalise, op: str, opset: int, dtype: DType) -> Specimen | None:
    best = None
    for specimen in map(normalise, draws(op, opset, _DRAWS, dtype)):
        if best is None or is_simpler(specimen, best):
            best = specimen
    return best


def _named(case: Case, original: Node) -> Case:
    """Tensors take the original's names, by which a failure may be recognised."""
    graph, (node,) = case.graph, case.graph.nodes
    pairs = [*zip(node.inputs, original.inputs, strict=False)]
    pairs += zip(node.outputs, original.outputs, strict=False)
    names = {"": ""}
    for drawn, old in pairs:
        if old not in names.values():
            names.setdefault(drawn, old)
    for drawn in (*node.inputs, *node.outputs):
        name = drawn
        while name in names.values():
            name += "_"
        names.setdefault(drawn, name)
    inputs, outputs = (tuple(names[name] for name in side) for side in (node.inputs, node.outputs))
    renamed = Graph(
        graph.opset,
        tuple(port._replace(name=names[port.name]) for port in graph.inputs),
        {names[name]: x for name, x in graph.constants.items()},
        (node._replace(inputs=inputs, outputs=outputs),),
        tuple(port._replace(name=names[port.name]) for port in graph.outputs),
    )
    return Case(renamed, {names[name]: x for name, x in case.feeds.items()})
