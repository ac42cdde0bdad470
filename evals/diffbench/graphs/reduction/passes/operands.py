"""Drops variadic and optional inputs and outputs."""

from collections.abc import Iterator

from diffbench.graphs.ir import Case, trimmed
from diffbench.graphs.reduction.drafting import with_node
from diffbench.graphs.reduction.repairs import numbers_of, repaired
from diffbench.graphs.reduction.specimen import Edit, Specimen


def drop_operands(specimen: Specimen) -> Iterator[Edit]:
    for position, node, schema in specimen.editable:
        for index, name in reversed(list(enumerate(node.inputs))):
            variadic = len(schema.inputs) - 1 <= index and schema.input_counts[-1] > len(
                schema.inputs
            )
            if name and schema.input(index).optional:
                inputs = (*node.inputs[:index], "", *node.inputs[index + 1 :])
                label: object = index
            elif variadic and len(node.inputs) > schema.input_counts.start:
                inputs = (*node.inputs[:index], *node.inputs[index + 1 :])
                label = name
            else:
                continue
            yield Edit((node.outputs[0], label), _with_inputs(specimen, position, inputs))


def _with_inputs(specimen: Specimen, position: int, inputs: tuple[str, ...]) -> Iterator[Case]:
    node = specimen.graph.nodes[position]._replace(inputs=tuple(trimmed(inputs)))
    yield from repaired(with_node(specimen.case, position, node), specimen, position)


def drop_results(specimen: Specimen) -> Iterator[Edit]:
    for position, node, schema in specimen.editable:
        fewer = range(max(schema.output_counts.start, 1), len(node.outputs))
        for count in dict.fromkeys([*fewer[:2], *fewer[-1:]]):
            yield Edit((node.outputs[0], count), _with_results(specimen, position, count))


def _with_results(specimen: Specimen, position: int, count: int) -> Iterator[Case]:
    node = specimen.graph.nodes[position]
    draft = with_node(specimen.case, position, node._replace(outputs=node.outputs[:count]))
    yield from repaired(draft, specimen, position)
    # The number of outputs may be spelled out, or be the length of a list of their sizes.
    for numbers in numbers_of(specimen):
        entries = numbers.entries
        if numbers.position == position and not numbers.names_axes:
            if entries == (len(node.outputs),):
                yield numbers.set(draft, (count,))
            elif len(entries) == len(node.outputs):
                yield numbers.set(draft, (*entries[: count - 1], sum(entries[count - 1 :])))
