"""A case with the value of each tensor, and the edits that passes propose for one."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from diffbench.graphs.ir import Array, Case, Node
from diffbench.graphs.schema import Schema, Slot, schema_of
from diffbench.graphs.traits import Traits, case_traits, is_parameter, notable


class Specimen:
    def __init__(self, case: Case, values: dict[str, Array]) -> None:
        self.case = case
        self.graph = case.graph
        # Of the leaves that are tensors, and of the results that the judge can compute.
        self.values = {name: x for name, x in values.items() if hasattr(x, "dtype")}

    def is_opaque(self, node: Node) -> bool:
        """Whether the judge cannot compute the node, and so cannot vouch for a change to it."""
        return any(name and name not in self.values for name in node.outputs)

    @cached_property
    def editable(self) -> list[tuple[int, Node, Schema]]:
        """The nodes that are not opaque, each with its position and schema."""
        return [
            (position, node, schema)
            for position, node in enumerate(self.graph.nodes)
            if not self.is_opaque(node) and (schema := schema_of(node.op, self.graph.opset))
        ]

    @cached_property
    def slots(self) -> dict[str, list[Slot]]:
        """The slots that each leaf fills in editable nodes."""
        leaves = self.case.leaves
        found: dict[str, list[Slot]] = {}
        for _, node, schema in self.editable:
            for index, name in enumerate(node.inputs):
                if name in leaves:
                    found.setdefault(name, []).append(schema.input(index))
        return found

    @cached_property
    def parameters(self) -> dict[str, Array]:
        """The leaves that are shapes, axes or indices."""
        return {
            name: self.values[name]
            for name, slots in self.slots.items()
            if any(map(is_parameter, slots))
        }

    @cached_property
    def data(self) -> Mapping[str, Array]:
        """The other leaves."""
        return {name: self.values[name] for name in self.slots if name not in self.parameters}

    @cached_property
    def traits(self) -> tuple[Traits, ...]:
        """Each node's notable traits."""
        return tuple(map(notable, case_traits(self.case, self.values)))


class Edit(NamedTuple):
    """One simplification. The first of its drafts that is valid and simpler is tried.

    A draft may have stale output types and unused leaves. If the failure does not survive it, the
    label keeps the same edit from being tried again after unrelated changes.
    """

    label: Hashable
    drafts: Iterable[Case]


Pass = Callable[[Specimen], Iterator[Edit]]
