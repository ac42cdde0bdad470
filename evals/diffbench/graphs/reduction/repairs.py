"""Second changes that may make a draft valid again.

Operators tie their attributes, parameters and shapes together. Rather than know how, the reducer
offers the few changes that such ties usually need, and lets validation pick the one that fits.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from diffbench.graphs.ir import Case
from diffbench.graphs.reduction.drafting import (
    resized,
    shapes_of,
    with_attribute,
    with_node,
    with_values,
    without_attribute,
)
from diffbench.graphs.reduction.specimen import Specimen
from diffbench.graphs.traits import DTYPE_ATTRIBUTES

_MOST_REPAIRS = 48
# A longer integer tensor is a table of indices, and not worth editing entry by entry.
_LONGEST_LIST = 16


class Numbers(NamedTuple):
    """Integers that steer a node: an attribute, or a short parameter operand."""

    position: int
    name: str  # of the attribute, or of the slot
    leaf: str | None  # None for an attribute
    entries: tuple[int, ...]
    is_list: bool

    @property
    def names_axes(self) -> bool:
        return self.name in ("axis", "axes", "perm")

    def set(self, case: Case, entries: tuple[int, ...]) -> Case:
        if self.leaf is None:
            value = entries if self.is_list else entries[0]
            return with_attribute(case, self.position, self.name, value)
        old = case.leaves[self.leaf]
        new = np.array(entries).astype(old.dtype).reshape(-1 if self.is_list else old.shape)
        return with_values(case, {self.leaf: new})

    def replaced(self, index: int, value: int) -> tuple[int, ...]:
        return (*self.entries[:index], value, *self.entries[index + 1 :])


def numbers_of(specimen: Specimen) -> list[Numbers]:
    found = []
    for position, node, schema in specimen.editable:
        for name, value in node.attrs.items():
            entries = value if isinstance(value, tuple) else (value,)
            if name not in DTYPE_ATTRIBUTES and all(isinstance(n, int) for n in entries):
                found.append(Numbers(position, name, None, entries, isinstance(value, tuple)))
        for index, leaf in enumerate(node.inputs):
            x = specimen.parameters.get(leaf)
            if x is not None and x.size <= _LONGEST_LIST:
                name, entries = schema.input(index).name, tuple(x.ravel().tolist())
                found.append(Numbers(position, name, leaf, entries, x.ndim == 1))
    return found


def repaired(draft: Case, parent: Specimen, position: int) -> Iterator[Case]:
    """The draft as it is, then with one more change at the node that was edited."""
    yield draft
    if shapes_of(draft) is None:
        yield from islice(_repairs(draft, parent, position), _MOST_REPAIRS)


def _repairs(draft: Case, parent: Specimen, position: int) -> Iterator[Case]:
    node, old = draft.graph.nodes[position], parent.graph.nodes[position]
    if len(node.outputs) > 1:
        yield with_node(draft, position, node._replace(outputs=node.outputs[:1]))
    for name in node.attrs:
        yield without_attribute(draft, position, name)

    leaves = draft.leaves
    data = {name: leaves[name] for name in node.inputs if name in parent.data}
    for name, x in data.items():
        if x.ndim > 1:
            yield with_values(draft, {name: x.swapaxes(-1, -2).copy()})
    # Several operands may be stacked alike, such as once for each direction.
    for length in {len(x) for x in data.values() if x.ndim} - {0, 1}:
        yield with_values(draft, {n: x[:1] for n, x in data.items() if x.shape[:1] == (length,)})
    lengths = {n for name in (*old.inputs, *old.outputs) if name for n in parent.values[name].shape}
    longest = max(lengths, default=1)
    for length in sorted({1, 2, 2 * longest, *lengths} - {0}):
        for name, x in data.items():
            for axis, n in enumerate(x.shape):
                if n != length:
                    yield with_values(draft, {name: resized(x, axis, length)})
