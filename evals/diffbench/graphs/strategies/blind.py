"""Nodes drawn with no regard to their operands, and the check that finds out if they are valid.

The baselines must draw over the same ranges as `dice`, for every operator in the table. So an
operator's own draw is run on decoys, and the node keeps its attributes, constant operands and
number of inputs. Each decoy then gives way to any earlier tensor, or to a leaf of any shape.
"""

from collections.abc import Sequence
from math import prod
from random import Random
from typing import NamedTuple

import numpy as np

from diffbench.graphs.builder import MAX_ELEMENTS, Builder
from diffbench.graphs.declaration import DECLARED, Call, Draft
from diffbench.graphs.domains import ANY, Domain, leaf_values
from diffbench.graphs.errors import Invalid, Unknown, Unspecified, require
from diffbench.graphs.inference import checked_types
from diffbench.graphs.ir import DType, Node, Shape, Tensor, trimmed
from diffbench.graphs.judge import judge_node
from diffbench.graphs.settings import GeneratorSettings
from diffbench.graphs.strategies.building import DiceBuilder


class _Blind(NamedTuple):
    """An operand: the earlier tensor at `position`, in [0, 1), or else a leaf."""

    position: float | None
    dtype: DType
    domain: Domain


class Sketch(NamedTuple):
    op: str
    draft: Draft  # on decoys
    blind: dict[str, _Blind]  # by the name of the decoy


class _Decoys(DiceBuilder):
    """Has no nodes, so every operand is a new leaf, which no graph holds."""

    domains: dict[str, Domain]

    def draw(self, op: str) -> Draft:
        self.domains = {}
        self.constants.clear()
        return super().draw(op)

    def leaf(self, dtype: DType, shape: Shape, domain: Domain = ANY) -> Tensor:
        name = self.name("decoy")
        self.domains[name] = domain
        return Tensor(name, dtype, shape, leaf_values(dtype, shape, domain, 0))


class BlindBuilder(Builder):
    def __init__(self, settings: GeneratorSettings, opset: int, rng: Random) -> None:
        super().__init__(settings, opset, rng)
        self._decoys = _Decoys(settings, opset, rng)

    def sketch(self, op: str) -> Sketch:
        """It depends on nothing that has been built, so a whole graph can be sketched at once."""
        draft = self._decoys.draw(op)
        domains, blind = self._decoys.domains, {}
        for decoy in draft.inputs:
            if decoy and decoy.name in domains:
                position = self.random() if self.chance(self.settings.pick_rate) else None
                blind[decoy.name] = _Blind(position, decoy.dtype, domains[decoy.name])
        return Sketch(op, draft, blind)

    def attempt(self, sketch: Sketch) -> bool:
        """Append the node if it is valid. Otherwise the graph stays as it was."""
        feeds, constants, reusable = len(self.feeds), len(self.constants), len(self.reusable)
        inputs = trimmed([decoy and self._operand(decoy, sketch) for decoy in sketch.draft.inputs])
        try:
            self._check(sketch, inputs)
        except (Invalid, Unspecified, Unknown):
            del self.reusable[reusable:]
            for leaves, count in ((self.feeds, feeds), (self.constants, constants)):
                while len(leaves) > count:
                    leaves.popitem()
            return False
        self.emit(sketch.op, sketch.draft._replace(inputs=inputs))
        return True

    def _operand(self, decoy: Tensor, sketch: Sketch) -> Tensor:
        if decoy.name not in sketch.blind:
            return self.constant(np.asarray(decoy.value), decoy.dtype)
        position, dtype, domain = sketch.blind[decoy.name]
        if position is None or not self.reusable:
            return self.leaf(dtype, self.shape(), domain)
        return self.reusable[int(position * len(self.reusable))]

    def _check(self, sketch: Sketch, inputs: Sequence[Tensor | None]) -> None:
        op, (decoys, attrs, outputs), blind = sketch
        schema = self.schema_for(op)
        types = checked_types(Call(DECLARED[op], schema, self.opset, attrs, outputs), inputs)
        # The most that `dice` makes: a Concat of the largest tensors that it reuses.
        largest = MAX_ELEMENTS * self.settings.max_inputs
        require(all(prod(shape) <= largest for _, shape in types), "a result is too large")
        values_matter = False
        for slot, (decoy, tensor) in enumerate(zip(decoys, inputs, strict=False)):
            if decoy is None or tensor is None:
                continue
            if decoy.name not in blind:
                # Shape rules check axes in full, but not an index, say.
                values_matter |= schema.input(slot).name != "axes"
            elif blind[decoy.name].domain.required:
                require(tensor.value is not None, "a computed value may be out of range")
                values_matter = True
            else:
                # The domain was for the decoy: floats may be divided by zero, and integers not.
                values_matter |= tensor.dtype != decoy.dtype
        if values_matter:
            self._check_values(op, Draft(inputs, attrs, outputs))

    def _check_values(self, op: str, draft: Draft) -> None:
        """Run the node on its leaves, with zeros in the place of computed operands."""
        names = tuple(tensor.name if tensor else "" for tensor in draft.inputs)
        node = Node(op, names, tuple(f"y{n}" for n in range(draft.outputs)), draft.attrs)
        arrays = [
            x and (np.zeros(x.shape, x.dtype) if x.value is None else x.value) for x in draft.inputs
        ]
        if reason := judge_node(node, self.opset, arrays).invalid:
            raise Invalid(reason)
