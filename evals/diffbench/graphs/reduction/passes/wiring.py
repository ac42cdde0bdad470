"""Simplifies how nodes are connected: outputs, bypasses, stand-ins and shared operands."""

from collections import Counter
from collections.abc import Iterator

from diffbench.graphs.ir import Case, Node, reads
from diffbench.graphs.reduction.drafting import fresh_name, with_graph, with_leaf, with_node
from diffbench.graphs.reduction.order import STAND_INS
from diffbench.graphs.reduction.specimen import Edit, Specimen
from diffbench.graphs.surgery import cone, producers


def drop_outputs(specimen: Specimen) -> Iterator[Edit]:
    outputs = specimen.graph.outputs
    for port in outputs if len(outputs) > 1 else ():
        yield Edit(port.name, _without_output(specimen.case, port.name))


def _without_output(case: Case, name: str) -> Iterator[Case]:
    graph, where = case.graph, producers(case.graph)
    outputs = tuple(port for port in graph.outputs if port.name != name)
    alive = cone(graph, [where[port.name] for port in outputs if port.name in where])
    yield with_graph(case, nodes=tuple(graph.nodes[i] for i in sorted(alive)), outputs=outputs)


def bypass_nodes(specimen: Specimen) -> Iterator[Edit]:
    """Connect a node's readers to one of its computed operands, where a cut would part them."""
    where = producers(specimen.graph)
    read = {name for node in specimen.graph.nodes for name in reads(node)}
    for position, node, _ in specimen.editable:
        if not read.isdisjoint(node.outputs):
            for source in dict.fromkeys(name for name in node.inputs if name in where):
                yield Edit((node.outputs, source), _bypassed(specimen.case, position, source))


def _bypassed(case: Case, position: int, source: str) -> Iterator[Case]:
    graph = case.graph
    gone = set(graph.nodes[position].outputs) - {""}

    def rewired(node: Node) -> Node:
        if gone.isdisjoint(node.inputs):
            return node
        return node._replace(inputs=tuple(source if n in gone else n for n in node.inputs))

    nodes = tuple(rewired(node) for i, node in enumerate(graph.nodes) if i != position)
    yield with_graph(
        case, nodes=nodes, outputs=tuple(p for p in graph.outputs if p.name not in gone)
    )


def use_stand_ins(specimen: Specimen) -> Iterator[Edit]:
    """Replace a node that only has to be there, as a producer or a reader, by a plain one."""
    if len(specimen.graph.nodes) > 1:
        for position, node, _ in specimen.editable:
            for op in STAND_INS:
                if op == node.op:
                    break
                yield Edit((node.outputs, op), _stood_in(specimen, position, op))


def _stood_in(specimen: Specimen, position: int, op: str) -> Iterator[Case]:
    case, node, where = specimen.case, specimen.graph.nodes[position], producers(specimen.graph)
    read = {name for other in case.graph.nodes for name in other.inputs if name}
    result = next((name for name in node.outputs if name in read), node.outputs[0])
    if sources := [name for name in node.inputs if name in where]:
        yield with_node(case, position, Node(op, (sources[0],), (result,)))
    elif result:
        leaf = fresh_name(case, "x")
        constant = case.feeds.keys().isdisjoint(node.inputs)
        case = with_leaf(case, leaf, specimen.values[result], constant=constant)
        yield with_node(case, position, Node(op, (leaf,), (result,)))


def separate_operands(specimen: Specimen) -> Iterator[Edit]:
    """Give one of a tensor's several readers a leaf of its own."""
    readers = Counter(name for node in specimen.graph.nodes for name in node.inputs if name)
    for position, node, _ in reversed(specimen.editable):
        for index, name in reversed(list(enumerate(node.inputs))):
            if readers[name] > 1:
                yield Edit((node.outputs, index), _separated(specimen, position, index))


def _separated(specimen: Specimen, position: int, index: int) -> Iterator[Case]:
    case, node = specimen.case, specimen.graph.nodes[position]
    name = node.inputs[index]
    copy = fresh_name(case, name)
    constant = name not in case.graph.downstream(case.feeds)
    case = with_leaf(case, copy, specimen.values[name], constant=constant)
    ports = case.graph.inputs
    if original := next((port for port in ports if port.name == name and not constant), None):
        case = with_graph(case, inputs=(*ports[:-1], original._replace(name=copy)))
    inputs = (*node.inputs[:index], copy, *node.inputs[index + 1 :])
    yield with_node(case, position, node._replace(inputs=inputs))
