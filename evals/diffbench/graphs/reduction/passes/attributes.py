"""Drops attributes, and simplifies those that are words or real numbers."""

from collections.abc import Iterator
from functools import cache, partial

from diffbench.graphs.ir import Case
from diffbench.graphs.reduction.drafting import draws, with_attribute, without_attribute
from diffbench.graphs.reduction.order import word_place
from diffbench.graphs.reduction.repairs import repaired
from diffbench.graphs.reduction.specimen import Edit, Specimen

_DRAWS = 100
# An attribute with more values than this is free text, such as an equation.
_MOST_WORDS = 8


def drop_attributes(specimen: Specimen) -> Iterator[Edit]:
    # Those that only repeat the default go first, since they hardly ever matter.
    optional = [
        (not _is_default(value, schema.defaults.get(name)), position, name)
        for position, node, schema in specimen.editable
        for name, value in node.attrs.items()
        if name not in schema.required
    ]
    for _, position, name in sorted(optional):
        label = (specimen.graph.nodes[position].outputs[0], name)
        yield Edit(label, _without(specimen, position, name))


def _is_default(value: object, default: object) -> bool:
    return type(value) is type(default) and value == default


def _without(specimen: Specimen, position: int, name: str) -> Iterator[Case]:
    yield from repaired(without_attribute(specimen.case, position, name), specimen, position)


def change_words(specimen: Specimen) -> Iterator[Edit]:
    """Of the modes that fail alike, settle on the one that the specification names first."""
    opset = specimen.graph.opset
    for position, node, schema in specimen.editable:
        for name, value in node.attrs.items():
            if isinstance(value, str):
                place = partial(word_place, node.op, opset, name)
                for word in sorted(vocabulary(node.op, opset).get(name, ()), key=place):
                    if place(word) < place(value) and word != schema.defaults.get(name):
                        label = (node.outputs[0], name, word)
                        yield Edit(label, _changed(specimen, position, name, word))


@cache
def vocabulary(op: str, opset: int) -> dict[str, list[str]]:
    """The values of the operator's string attributes. Schemas do not list them, but draws do."""
    words: dict[str, set[str]] = {}
    for case in draws(op, opset, _DRAWS):
        for name, value in case.graph.nodes[0].attrs.items():
            if isinstance(value, str):
                words.setdefault(name, set()).add(value)
    return {name: sorted(found) for name, found in words.items() if len(found) <= _MOST_WORDS}


def round_reals(specimen: Specimen) -> Iterator[Edit]:
    for position, node, schema in specimen.editable:
        for name, value in node.attrs.items():
            if isinstance(value, float):
                size = 3.0 if schema.defaults.get(name) == 2 else 2.0
                plain = -size if value < 0 else size
                if value != plain:
                    yield Edit((node.outputs[0], name), _changed(specimen, position, name, plain))


def _changed(specimen: Specimen, position: int, name: str, value: object) -> Iterator[Case]:
    yield with_attribute(specimen.case, position, name, value)
