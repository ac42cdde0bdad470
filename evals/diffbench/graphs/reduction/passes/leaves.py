"""Simplifies how leaves are declared."""

from collections.abc import Iterator

from diffbench.graphs.ir import Case
from diffbench.graphs.reduction.drafting import with_graph, with_leaf
from diffbench.graphs.reduction.specimen import Edit, Specimen
from diffbench.graphs.surgery import is_symbolic


def fix_lengths(specimen: Specimen) -> Iterator[Edit]:
    """Make symbolic lengths static: all of them, or else one at a time."""
    ports = [p for p in specimen.graph.inputs if p.name in specimen.slots and is_symbolic(p)]
    axes = [
        (port.name, axis)
        for port in ports
        for axis, length in enumerate(port.shape or ())
        if not isinstance(length, int)
    ]
    if len(axes) > 1:
        yield Edit(None, _fixed(specimen, axes))
    for axis in axes:
        yield Edit(axis, _fixed(specimen, [axis]))


def _fixed(specimen: Specimen, axes: list[tuple[str, int]]) -> Iterator[Case]:
    ports = {port.name: port for port in specimen.graph.inputs}
    for name, axis in axes:
        shape = list(ports[name].shape or ())
        shape[axis] = specimen.values[name].shape[axis]
        ports[name] = ports[name]._replace(shape=tuple(shape))
    yield with_graph(specimen.case, inputs=tuple(ports.values()))


def swap_roles(specimen: Specimen) -> Iterator[Edit]:
    """Make data a graph input, and parameters constant."""
    for name in specimen.slots:
        constant = name in specimen.parameters
        if constant == (name in specimen.case.feeds):
            yield Edit(name, _swapped(specimen, name, constant))


def _swapped(specimen: Specimen, name: str, constant: bool) -> Iterator[Case]:
    yield with_leaf(specimen.case, name, specimen.values[name], constant=constant)
