"""Builds a graph one node at a time, and answers what an operator's draw asks.

A draw knows its operator's constraints and nothing else. All policy is here: which dtypes and
lengths occur, which earlier tensor is reused, what a leaf holds. A strategy changes the policy by
overriding `dtype`, `length`, `rank`, `arity`, `reuses`, `admits`, `pick`, `leaf`, `constant` or
`emit`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from math import prod
from random import Random
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from diffbench.graphs.declaration import DECLARED, Call, Draft, Operator, output_types
from diffbench.graphs.domains import ANY, Domain, leaf_values
from diffbench.graphs.dtypes import INT64, NATIVE
from diffbench.graphs.ir import Array, Case, DType, Graph, Node, Port, Shape, Tensor, trimmed
from diffbench.graphs.schema import Schema, schema_of

if TYPE_CHECKING:
    from diffbench.graphs.settings import GeneratorSettings

T = TypeVar("T")

ANY_RANK = 64
# A larger result is not reused. Otherwise Concat and broadcasting grow tensors without bound.
# This is a little over five of the largest default leaves, end to end.
MAX_ELEMENTS = 1 << 14
# With only constants a compiler folds the graph away; with only inputs it never folds.
_CONSTANT_SHARE = 0.4
# `pick` guesses first and then reads a bounded window, so its cost does not grow with the graph.
_GUESSES = 2
_WINDOW = 32
# Makes a named tuple from all of its fields, in half the time that its own constructor takes.
_make = tuple.__new__


class Builder:
    schema: Schema  # of the operator being drawn

    def __init__(self, settings: GeneratorSettings, opset: int, rng: Random) -> None:
        self.settings = settings
        self.opset = opset
        # The only method of Random whose sequence Python promises to keep.
        self.random = rng.random
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}
        self.feeds: dict[str, Array] = {}
        self.reusable: list[Tensor] = []
        self.sinks: dict[str, Tensor] = {}
        self._names = 0

    # Chance.

    def chance(self, probability: float = 0.5) -> bool:
        return self.random() < probability

    def integer(self, low: int, high: int) -> int:
        """Both ends are included."""
        return low + int(self.random() * (high - low + 1))

    def real(self, low: float, high: float) -> float:
        """A multiple of 1/64, which a float attribute holds exactly."""
        return self.integer(int(low * 64), int(high * 64)) / 64

    def choice(self, options: Sequence[T]) -> T:
        return options[int(self.random() * len(options))]

    def sample(self, options: Sequence[T], count: int) -> list[T]:
        """`count` different options, in random order."""
        rest = list(options)
        return [rest.pop(int(self.random() * len(rest))) for _ in range(count)]

    # Attributes.

    def has(self, attribute: str) -> bool:
        """Whether the operator has the attribute at this opset."""
        return attribute in self.schema.attributes

    def optional(self, **attrs: Any) -> dict[str, Any]:
        """Some of these attributes, and none that this opset lacks. The rest take defaults."""
        known, random = self.schema.attributes, self.random
        return {name: value for name, value in attrs.items() if name in known and random() < 0.7}

    def spell_axis(self, axis: int, rank: int) -> int:
        """The same axis, sometimes counted from the end."""
        return axis - rank if self.random() < 0.3 else axis

    def axis(self, rank: int) -> int:
        return self.spell_axis(int(self.random() * rank), rank)

    # Types and shapes.

    def dtypes(self, slot: int = 0) -> tuple[DType, ...]:
        """What the operator's input `slot` may be in this graph."""
        return _usable(self.schema, slot, self.settings.dtypes)

    def dtype(self, slot: int = 0) -> DType:
        return self.choice(self.dtypes(slot))

    def length(self, least: int = 0) -> int:
        """An axis length. Pass `least=1` where an empty axis would be invalid."""
        least = least or 1
        return least + int(self.random() * max(self.settings.max_length - least + 1, 1))

    def rank(self, least: int = 0, most: int = ANY_RANK) -> int:
        least = min(least or 1, most)
        return self.integer(least, max(least, min(most, self.settings.max_rank)))

    def shape(self, min_rank: int = 0, max_rank: int = ANY_RANK, least: int = 0) -> Shape:
        shape = [self.length(least) for _ in range(self.rank(min_rank, max_rank))]
        while prod(shape) > MAX_ELEMENTS and max(shape) // 2 >= max(least, 1):
            shape[shape.index(max(shape))] //= 2
        return tuple(shape)

    # Operands.

    def arity(self) -> int:
        """How many inputs to give a variadic operator."""
        return self.integer(1, self.settings.max_inputs)

    def operand(
        self,
        slot: int = 0,
        *,
        dtype: DType | None = None,
        min_rank: int = 0,
        max_rank: int = ANY_RANK,
        nonempty: bool = False,
        where: Callable[[Shape], bool] | None = None,
        new: Callable[[], Shape] | None = None,
        domain: Domain = ANY,
    ) -> Tensor:
        """An earlier tensor that meets the constraints, or else a new leaf.

        Without `dtype`, it has any that input `slot` allows. `where` is a further test of the
        shape, and `new` must then draw a shape that passes it.
        """
        if self.reuses():
            dtypes = self.dtypes(slot) if dtype is None else (dtype,)

            def fits(tensor: Tensor) -> bool:
                shape = tensor.shape
                return (
                    min_rank <= len(shape) <= max_rank
                    and tensor.dtype in dtypes
                    and not (nonempty and 0 in shape)
                    and (where is None or where(shape))
                    and (domain is ANY or self.admits(tensor, domain))
                )

            if picked := self.pick(fits):
                return picked
        shape = new() if new else self.shape(min_rank, max_rank, int(nonempty))
        return self.leaf(self.dtype(slot) if dtype is None else dtype, shape, domain)

    def shaped(self, dtype: DType, shape: Shape, domain: Domain = ANY) -> Tensor:
        """An operand of exactly this dtype and shape."""
        return self.operand(dtype=dtype, where=shape.__eq__, new=lambda: shape, domain=domain)

    def constant(self, values: ArrayLike, dtype: DType = INT64) -> Tensor:
        """An operand with exactly these values, such as axes or a target shape."""
        array = np.array(values, dtype)
        name = self.name("c")
        self.constants[name] = array
        return Tensor(name, dtype, array.shape, array)

    def reuses(self) -> bool:
        """Whether to look for an earlier tensor before making a leaf."""
        return bool(self.reusable) and self.random() < self.settings.pick_rate

    def admits(self, tensor: Tensor, domain: Domain) -> bool:
        """Whether to reuse the tensor where values in `domain` are wanted."""
        return not domain.required if tensor.value is None else domain.holds(tensor.value)

    def pick(self, fits: Callable[[Tensor], bool]) -> Tensor | None:
        """A random reusable tensor that fits; uniform while the graph is within the window."""
        tensors, random = self.reusable, self.random
        count = len(tensors)
        for _ in range(_GUESSES):
            guess = tensors[int(random() * count)]
            if fits(guess):
                return guess
        if count > _WINDOW:
            # Negative positions wrap round, so that neither end of the graph is favoured.
            end = int(random() * count)
            return next(filter(fits, map(tensors.__getitem__, range(end - _WINDOW, end))), None)
        fitting = list(filter(fits, tensors))
        return self.choice(fitting) if fitting else None

    def leaf(self, dtype: DType, shape: Shape, domain: Domain = ANY) -> Tensor:
        """A new graph input or constant. The first is an input, and the only one to be reused."""
        values = leaf_values(dtype, shape, domain, self.random())
        first = not self.feeds
        fed = first or self.random() >= _CONSTANT_SHARE
        tensor = Tensor(self.name("x" if fed else "c"), dtype, shape, values)
        (self.feeds if fed else self.constants)[tensor.name] = values
        if first:
            self.reusable.append(tensor)
        return tensor

    def variable(self, dtype: DType, shape: Shape, domain: Domain = ANY) -> Tensor:
        """A new graph input, and never a constant."""
        name = self.name("x")
        self.feeds[name] = values = leaf_values(dtype, shape, domain, self.random())
        return Tensor(name, dtype, shape, values)

    def name(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    # Nodes.

    def draw(self, op: str) -> Draft:
        """Valid inputs and attributes for the operator, which must exist at this opset."""
        operator, self.schema, _ = _revision(op, self.opset)
        return operator.draw(self)

    def emit(self, op: str, draft: Draft) -> list[Tensor]:
        """Append a node, drawn or written out by the caller, and return its outputs."""
        inputs, attrs, count = draft
        inputs = trimmed(inputs)
        operator, schema, keeps_type = _revision(op, self.opset)
        if keeps_type and count == len(inputs) == 1 and (only := inputs[0]):
            types = [(only.dtype, only.shape)]
        else:
            types = output_types(Call(operator, schema, self.opset, attrs, count), inputs)
        sinks = self.sinks
        input_names = []
        for tensor in inputs:
            name = tensor.name if tensor else ""
            input_names.append(name)
            sinks.pop(name, None)
        outputs, output_names = [], []
        for dtype, shape in types:
            name = self.name("t")
            sinks[name] = tensor = _make(Tensor, (name, dtype, shape, None))
            outputs.append(tensor)
            output_names.append(name)
            if prod(shape) <= MAX_ELEMENTS:
                self.reusable.append(tensor)
        self.nodes.append(_make(Node, (op, tuple(input_names), tuple(output_names), attrs, "")))
        return outputs

    def add(self, op: str) -> list[Tensor]:
        return self.emit(op, self.draw(op))

    def finish(self) -> Case:
        """The graph so far. Every result that no node reads is an output."""
        inputs = tuple([_make(Port, (name, a.dtype, a.shape)) for name, a in self.feeds.items()])
        outputs = tuple([_make(Port, tensor[:3]) for tensor in self.sinks.values()])
        graph = Graph(self.opset, inputs, self.constants, tuple(self.nodes), outputs)
        return Case(graph, self.feeds)

    def schema_for(self, op: str) -> Schema:
        return _revision(op, self.opset)[1]


@cache
def _revision(op: str, opset: int) -> tuple[Operator, Schema, bool]:
    """The declaration, the schema, and whether the result has the type of a lone operand."""
    schema = schema_of(op, opset)
    if schema is None:
        raise ValueError(f"opset {opset} has no {op}")
    operator = DECLARED[op]
    return operator, schema, operator.pointwise and not operator.dtype and schema.typed_like == (0,)


@cache
def _usable(schema: Schema, slot: int, wanted: tuple[str, ...]) -> tuple[DType, ...]:
    allowed = tuple(dtype for dtype in NATIVE if dtype in schema.input(slot).dtypes)
    return tuple(dtype for dtype in allowed if dtype.name in wanted) or allowed
