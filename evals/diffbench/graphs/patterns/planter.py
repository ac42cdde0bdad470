"""What a pattern is written with. Any node that it asks for may come out as a near miss."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from onnx.shape_inference import InferenceError, infer_shapes

from diffbench.graphs.builder import ANY_RANK
from diffbench.graphs.declaration import DECLARED, Draft
from diffbench.graphs.domains import ANY, Domain
from diffbench.graphs.dtypes import FLOATS, INT64
from diffbench.graphs.guidance.builder import GuidedBuilder, Sourcing
from diffbench.graphs.guidance.flaws import Flaw, Rejected
from diffbench.graphs.ir import DType, Graph, Port, Shape, Tensor
from diffbench.graphs.patterns.mutations import MUTATIONS
from diffbench.graphs.serde import to_model

# A pattern is planted as written at least this often.
_FAITHFUL = 0.15
# After one near miss a second is less likely: the optimizer would only have to notice either.
_SECOND_MISS = 0.2
# A forgotten check is most often one on a constant.
_CONSTANT_BIAS = 2.5
# Folding an infinity into other weights gives NaN, which is no fault of the fusion.
_WEIGHTS = Domain(-3, 3)
_TRIES = 4
# Attributes in older opsets, and the second input in newer ones.
_MOVED_TO_INPUTS = ("axes", "split")
_PLAIN_READERS = ("Neg", "Abs", "Not", "Flatten")


class Pattern(NamedTuple):
    name: str
    operators: tuple[str, ...]  # of the nodes that it always has
    weight: float
    write: Callable[["Planter"], object]


REGISTERED: dict[str, Pattern] = {}


def pattern(operators: str, weight: float = 1) -> Callable[[Callable[["Planter"], object]], None]:
    """Register a function under its name. `operators` has one word for each node it always adds."""

    def register(write: Callable[[Planter], object]) -> None:
        name = write.__name__.lstrip("_")
        REGISTERED[name] = Pattern(name, tuple(operators.split()), weight, write)

    return register


class Planter:
    """Every method raises Rejected where it cannot go on, which takes the whole pattern back."""

    def __init__(self, b: GuidedBuilder, operators: Collection[str], anchor: Tensor | None) -> None:
        self.b = b
        self.operators = operators  # those that the model may use
        self._anchor = anchor
        self._results: dict[str, Tensor] = {}
        self._mutation_rate = 0.0

    def __contains__(self, tensor: Tensor) -> bool:
        return tensor.name in self._results

    def plant(self, pattern: Pattern) -> None:
        b, before = self.b, len(self.b.nodes)
        if not b.chance(_FAITHFUL):
            self._mutation_rate = 1 / max(len(pattern.operators), 3)
        pattern.write(self)
        read = {name for node in b.nodes[before:] for name in node.inputs}
        for name, tensor in self._results.items():
            if name not in read:
                b.offer(tensor)

    # Operands.

    def start(
        self,
        op: str,
        min_rank: int = 0,
        max_rank: int = ANY_RANK,
        where: Callable[[Shape], bool] = lambda shape: True,
        new: Callable[[], Shape] | None = None,
        real: bool = False,
    ) -> Tensor:
        """The tensor that the pattern starts from, in a dtype that `op` takes."""
        b, anchor = self.b, self._anchor
        b.schema = b.schema_for(op)
        dtypes = [dtype for dtype in b.dtypes() if not real or dtype in FLOATS]
        for x in (anchor, *b.reusable[:-4:-1]) if anchor and b.reuses() else ():
            fits = x.dtype in dtypes and min_rank <= x.rank <= max_rank and 0 not in x.shape
            # An infinity would leave most of the pattern's results undecided.
            if fits and where(x.shape) and b.tracked(x).finite:
                return x
        if not dtypes:
            raise Rejected(Flaw.INVALID)
        b.source(Sourcing())
        shape = new() if new else b.shape(min_rank, max_rank, 1)
        return self.input(shape, b.any_dtype(dtypes))

    def rows(self, op: str, min_rank: int = 1, max_rank: int = ANY_RANK) -> Tensor:
        """A start of floats whose last axis is long enough to normalize or multiply along."""
        b = self.b

        def new() -> Shape:
            # Fusions that were written for transformers want (batch, sequence, hidden).
            rank = 3 if min_rank <= 3 <= max_rank and b.chance() else b.rank(min_rank, max_rank)
            hidden = b.length(3)
            # Equal lengths let a wrong axis or broadcast get past an optimizer's checks.
            square = hidden < 6 and b.chance(0.3)
            return (*[hidden if square else b.integer(1, 3) for _ in range(rank - 1)], hidden)

        return self.start(op, min_rank, max_rank, lambda shape: shape[-1] > 2, new, real=True)

    def input(self, shape: Shape, dtype: DType, domain: Domain = ANY) -> Tensor:
        self.b.source(Sourcing())
        return self.b.leaf(dtype, shape, domain)

    def weights(self, shape: Shape, dtype: DType, domain: Domain = _WEIGHTS) -> Tensor:
        self.b.source(Sourcing(constants=1, fed_first=False))
        return self.b.leaf(dtype, shape, domain)

    def leaf(self, shape: Shape, dtype: DType) -> Tensor:
        return self.input(shape, dtype) if self.b.chance() else self.weights(shape, dtype)

    def constant(self, values: ArrayLike, dtype: DType = INT64) -> Tensor:
        return self.b.given(np.asarray(values).astype(dtype), fed=False)

    # Nodes.

    def __call__(self, op: str, *inputs: Tensor | float | None, **attrs: Any) -> Tensor:
        """Add a node. A number stands for a scalar constant with the dtype of the first tensor."""
        dtype = next(x.dtype for x in inputs if isinstance(x, Tensor))
        tensors = [self.constant(x, dtype) if isinstance(x, int | float) else x for x in inputs]
        return self.node(op, Draft(tensors, attrs))[0]

    def either_way(self, op: str, x: Tensor, y: Tensor | float) -> Tensor:
        return self(op, x, y) if self.b.chance(0.6) else self(op, y, x)

    def node(self, op: str, draft: Draft, mutated: bool = False) -> list[Tensor]:
        """`mutated` asks for a near miss, and not just the usual chance of one."""
        b = self.b
        for name in _MOVED_TO_INPUTS:
            if name in draft.attrs and name not in b.schema_for(op).attributes:
                attrs = dict(draft.attrs)
                draft = Draft([*draft.inputs, self.constant(attrs.pop(name))], attrs, draft.outputs)
        bias = _CONSTANT_BIAS if any(x and x.name in b.constants for x in draft.inputs) else 1
        if draft.inputs and (mutated or b.chance(self._mutation_rate * bias)):
            for _ in range(2 * _TRIES):
                if outputs := self._near_miss(op, draft):
                    self._mutation_rate *= _SECOND_MISS
                    return outputs
        return self.exactly(op, draft)

    def _near_miss(self, op: str, draft: Draft) -> list[Tensor] | None:
        results = dict(self._results)
        try:
            with self.b.atomically():
                variant = self.b.choice(MUTATIONS)(self, op, draft)
                if not variant:
                    return None
                outputs = self.exactly(*variant)
                if not DECLARED[op].pointwise:
                    self._confirm(variant[1].inputs, outputs)
                return outputs
        except Rejected:
            self._results = results
            return None

    def _confirm(self, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor]) -> None:
        """Ask ONNX about the latest node: a shape rule may be lenient where no draw goes."""
        b = self.b
        present = {x.name: x for x in inputs if x}
        constants = {name: b.constants[name] for name in present if name in b.constants}
        variables = [x for x in present.values() if x.name not in constants]
        ports = [tuple(Port(x.name, x.dtype, x.shape) for x in xs) for xs in (variables, outputs)]
        model = to_model(Graph(b.opset, ports[0], constants, (b.nodes[-1],), ports[1]))
        try:
            infer_shapes(model, check_type=True, strict_mode=True)
        except InferenceError as error:
            raise Rejected(Flaw.INVALID) from error

    def exactly(self, op: str, draft: Draft) -> list[Tensor]:
        outputs = self.b.emit(op, draft, Flaw.DULL, inner=True)
        self._results.update((y.name, y) for y in outputs)
        return outputs

    def draft(self, op: str, x: Tensor) -> Draft:
        """The operator's own draw, with `x` as an operand and constants for the others."""
        for _ in range(_TRIES):
            self.b.source(Sourcing(x, constants=1, fed_first=False, pinned=True))
            draft = self.b.draw(op)
            if any(operand is x for operand in draft.inputs):
                return draft
        raise Rejected(Flaw.INVALID)

    def one_of(self, options: Sequence[str], x: Tensor) -> str:
        """An operator that the model may use, and that takes the dtype of `x`."""
        for _ in range(4 * _TRIES):
            op = self.b.choice(options)
            slots = self.b.schema_for(op).inputs if op in self.operators else ()
            if slots and x.dtype in slots[0].dtypes:
                return op
        raise Rejected(Flaw.INVALID)

    def drawn(self, x: Tensor, *options: str) -> Tensor:
        """Apply one of the operators to `x`, with any attributes."""
        for _ in range(_TRIES):
            op = self.one_of(options, x)
            with suppress(Rejected):
                return self.node(op, self.draft(op, x))[0]
        raise Rejected(Flaw.INVALID)

    def follow(self, x: Tensor) -> Tensor:
        """Give `x` a reader. Many rewrites leave a graph's outputs alone."""
        op = self.one_of(_PLAIN_READERS, x)
        return self.exactly(op, self.draft(op, x))[0]

    def perhaps(self, op: str, probability: float = 0.5) -> bool:
        return op in self.operators and self.b.chance(probability)
