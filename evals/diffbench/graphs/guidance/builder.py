"""A builder that knows its tensors' values, and keeps only the nodes that are worth testing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from math import prod
from random import Random
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from diffbench.graphs.builder import ANY_RANK, Builder
from diffbench.graphs.declaration import DECLARED, Call, Draft
from diffbench.graphs.domains import ANY, Domain, leaf_values
from diffbench.graphs.dtypes import FLOATS, INT64
from diffbench.graphs.errors import Invalid, Unknown, Unspecified
from diffbench.graphs.guidance.coverage import Coverage
from diffbench.graphs.guidance.flaws import Flaw, Rejected, flaw_of
from diffbench.graphs.guidance.specials import uniform, with_specials
from diffbench.graphs.guidance.style import Style
from diffbench.graphs.guidance.tracking import Tracked, track
from diffbench.graphs.inference import checked_types
from diffbench.graphs.ir import Array, Case, DType, Graph, Node, Port, Shape, Tensor, trimmed
from diffbench.graphs.judge.noise import Noise
from diffbench.graphs.settings import GeneratorSettings
from diffbench.graphs.traits import DATA_DEPENDENT, Traits, node_traits

T = TypeVar("T")
Avoided = Callable[[Traits], bool]

# Either side of 8, 16, 32 and 64 lanes, where a vectorized loop gains or loses its remainder.
_LONG_LENGTHS = (7, 8, 8, 9, 15, 16, 16, 17, 31, 32, 33, 63, 64, 65)
# Up to about here NumPy's time goes on calls and not on elements.
_LEAF_ELEMENTS = 400
_REUSED_ELEMENTS = 2000
_RESULT_ELEMENTS = 1 << 15
_RECENT = 12
_DTYPE_WEIGHTS = {"float32": 18.0, "float64": 2.5, "float16": 2.5, "int32": 2.5, "int64": 2.5}
# Their results hang on the shape or dtype of an input, and not on its values.
_BLIND = frozenset(("Shape", "Size", "EyeLike", "CastLike", "ConstantOfShape"))


class Sourcing(NamedTuple):
    """Where one draw gets its operands."""

    anchor: Tensor | None = None  # used for the first operand that it fits
    reuse: float = 0.0  # how often another operand is an earlier tensor, where one fits
    constants: float = 0.6  # how often a new leaf is a constant
    fed_first: bool = True  # but a leaf that is the first operand is an input
    pinned: bool = False  # the anchor is used whatever the pick rate


class GuidedBuilder(Builder):
    def __init__(
        self,
        settings: GeneratorSettings,
        opset: int,
        rng: Random,
        coverage: Coverage,
        avoided: Avoided,
        noise: Noise,
    ) -> None:
        super().__init__(settings, opset, rng)
        self.style = Style()
        self.main_dtype: DType | None = None  # of most leaves
        self.producers: dict[str, str] = {}
        self._coverage, self._avoided, self._noise = coverage, avoided, noise
        self._sourcing = Sourcing()
        self._anchor: Tensor | None = None
        self._operands: list[str] = []  # of this draw
        self._had_long_axis = False
        self._tracked: dict[str, Tracked] = {}
        self._results: list[Tensor] = []
        # Read by a node that would show an error in them, or else left out on purpose.
        self._hidden: list[str] = []
        self._exposed: list[str] = []
        self._inner: set[str] = set()
        self._dull: set[str] = set()
        self._symbolic: set[str] = set()
        self._parameters: set[str] = set()
        self._offered_inputs: set[str] = set()
        self._twins: dict[tuple[DType, Shape, Domain], Tensor] = {}

    def weighted(self, options: Sequence[T], weights: Sequence[float]) -> T:
        """Not `Random.choices`, whose results Python does not promise to keep."""
        left = self.random() * sum(weights)
        for option, weight in zip(options, weights, strict=True):
            left -= weight
            if left < 0:
                return option
        return options[-1]

    def allowed(self, op: str) -> float:
        """How often recent draws of the operator's revision were not avoided."""
        return self._coverage.allowed[op, self.schema_for(op).version]

    # Types and shapes.

    def any_dtype(self, options: Sequence[DType]) -> DType:
        allowed = self._coverage.allowed
        weights = [_dtype_weight(dtype) * allowed[dtype] for dtype in options]
        return self.weighted(options, weights)

    def dtype(self, slot: int = 0) -> DType:
        options = self.dtypes(slot)
        if self.main_dtype is not None and self.main_dtype in options and self.random() < 0.8:
            return self.main_dtype
        return self.any_dtype(options)

    def length(self, least: int = 0) -> int:
        chance = self.random()
        if not least and chance < self.style.empties:
            return 0
        if chance > 1 - self.settings.long_rate and not self._had_long_axis:
            self._had_long_axis = True
            return max(least, self.choice(_LONG_LENGTHS))
        return super().length(least)

    def rank(self, least: int = 0, most: int = ANY_RANK) -> int:
        if not least and self.random() < self.style.scalars:
            return 0
        rank = super().rank(least, most)
        # Few operators take a vector, and few compilers a fifth axis.
        return super().rank(least, most) if rank in (1, 5) else rank

    def shape(self, min_rank: int = 0, max_rank: int = ANY_RANK, least: int = 0) -> Shape:
        shape = [self.length(least) for _ in range(self.rank(min_rank, max_rank))]
        for axis in sorted(range(len(shape)), key=lambda axis: shape[axis] in _LONG_LENGTHS):
            while prod(shape) > _LEAF_ELEMENTS and shape[axis] // 2 >= max(least, 1):
                shape[axis] //= 2
        return tuple(shape)

    # Operands.

    def source(self, sourcing: Sourcing) -> None:
        """Start on a new node's operands."""
        self._sourcing, self._anchor = sourcing, sourcing.anchor
        self._operands = []
        self._had_long_axis = False

    def recent(self) -> Tensor | None:
        """A tensor to go on from: mostly the latest or the deepest, so that graphs grow deep."""
        candidates = self.reusable[: -_RECENT - 1 : -1]
        if self.random() < 0.4:
            candidates.sort(key=lambda tensor: -self._tracked[tensor.name].depth)
        for tensor in candidates:
            if self.random() < (0.85 if prod(tensor.shape) > 1 else 0.4):
                return tensor
        return self.choice(self.reusable) if self.reusable else None

    def tracked(self, tensor: Tensor) -> Tracked:
        found = self._tracked.get(tensor.name)
        if found is None:
            assert tensor.value is not None, "a tensor is a leaf or was tracked when emitted"
            found = self._tracked[tensor.name] = Tracked.of(tensor.dtype, tensor.value, given=True)
        return found

    def reuses(self) -> bool:
        return self._sourcing.pinned or super().reuses()

    def admits(self, tensor: Tensor, domain: Domain) -> bool:
        return self.tracked(tensor).within(domain)

    def pick(self, fits: Callable[[Tensor], bool]) -> Tensor | None:
        picked = self._pick(fits)
        if picked:
            self._operands.append(picked.name)
        return picked

    def _pick(self, fits: Callable[[Tensor], bool]) -> Tensor | None:
        anchor, taken, random = self._anchor, self._operands, self.random
        if anchor and fits(anchor):
            self._anchor = None
            return anchor
        reuse = self._sourcing.reuse
        if not reuse or (taken and random() > reuse):
            return None
        again = random() < 0.1

        def suits(tensor: Tensor) -> bool:
            return (again or tensor.name not in taken) and fits(tensor)

        for tensor in self.reusable[: -_RECENT - 1 : -1]:
            if random() < 0.75 and suits(tensor):
                return tensor
        return super().pick(suits) if len(self.reusable) > _RECENT or not taken else None

    def leaf(self, dtype: DType, shape: Shape, domain: Domain = ANY) -> Tensor:
        sourcing, style, random = self._sourcing, self.style, self.random
        fed = (sourcing.fed_first and not self._operands) or random() >= sourcing.constants
        values = None
        if not fed:
            twin = self._twins.get((dtype, shape, domain))
            if twin and random() < 0.15:
                # The same initializer again, or an equal one for the optimizer to merge.
                if random() < 0.5:
                    self._operands.append(twin.name)
                    return twin
                values = twin.value
            elif random() < style.uniform:
                values = uniform(self, dtype, shape, domain)
        if values is None:
            values = leaf_values(dtype, shape, domain, random())
            if random() < style.specials:
                values = with_specials(self, values, domain)
        tensor = self.given(values, fed)
        if not fed:
            self._twins[dtype, shape, domain] = tensor
        elif shape and random() < style.symbolic:
            self._symbolic.add(tensor.name)
        self._operands.append(tensor.name)
        return tensor

    def constant(self, values: ArrayLike, dtype: DType = INT64) -> Tensor:
        fed = self.random() < self.style.fed_parameters
        tensor = self.given(np.array(values, dtype), fed)
        if fed:
            self._parameters.add(tensor.name)
        return tensor

    def given(self, values: Array, fed: bool) -> Tensor:
        """A new graph input or constant with these values."""
        name = self.name("x" if fed else "c")
        (self.feeds if fed else self.constants)[name] = values
        return Tensor(name, values.dtype, values.shape, values)

    # Nodes.

    def emit(
        self, op: str, draft: Draft, tolerated: Flaw = Flaw.NONE, inner: bool = False
    ) -> list[Tensor]:
        """Raises Rejected, and changes nothing, if the node has a worse flaw than `tolerated`.

        An `inner` node is part of a pattern: its results are not offered to later draws.
        """
        inputs, attrs, count = draft
        inputs = trimmed(inputs)
        call = Call(DECLARED[op], self.schema_for(op), self.opset, attrs, count)
        names = tuple([x.name if x else "" for x in inputs])
        node = Node(op, names, tuple([self.name("t") for _ in range(count)]), attrs)
        operands = [x and self.tracked(x) for x in inputs]
        try:
            types = checked_types(call, inputs)
            if any(prod(shape) > _RESULT_ELEMENTS for _, shape in types):
                raise Rejected(Flaw.INVALID)
            outputs = [
                Tensor(name, *type_) for name, type_ in zip(node.outputs, types, strict=True)
            ]
            slot = self._screen(node, call, inputs, operands, outputs, tolerated)
            results = track(node, call, types, operands, self._noise)
        except (Invalid, Unspecified, Unknown) as error:
            raise Rejected(Flaw.INVALID) from error
        present = [x for x in operands if x]
        flaws = [flaw_of(y, present, op in _BLIND) for y in results]
        if max(flaws) > max(tolerated, Flaw.NONE):
            raise Rejected(max(flaws))
        if inner and any(y.undecided for y in results):
            raise Rejected(Flaw.UNDECIDED)

        self._coverage.record(op, slot, [self.producers[n] for n in names if n in self.producers])
        self.nodes.append(node)
        if op in DATA_DEPENDENT or not self._symbolic.isdisjoint(names):
            self._symbolic.update(node.outputs)
        masks = self._masks(call, present, results, flaws)
        self._hidden += self._inner.intersection(names) if masks else names
        if inner:
            self._inner.update(node.outputs)
        if not inner and inputs and (first := inputs[0]) and first.name in self.feeds:
            self._offer_input(first)
        certain = op in ("Shape", "Size") or all(x.certain for x in present)
        depth = 1 + max([x.depth for x in present], default=0)
        for index, y in enumerate(results):
            name, dtype, shape, _ = outputs[index]
            y.certain, y.depth = certain and not y.error and not y.undecided, depth
            if y.certain:
                outputs[index] = Tensor(name, dtype, shape, y.value.astype(dtype, copy=False))
            self._tracked[name], self.producers[name] = y, op
            if flaws[index] is not Flaw.NONE:
                self._dull.add(name)
            if not inner:
                self.offer(outputs[index])
        # A runtime may skip, or compute in place, a result that is not an output.
        if count > 1 and self.random() < 0.3:
            self._hidden += node.outputs[1:]
        self._results += outputs
        return outputs

    def _screen(
        self,
        node: Node,
        call: Call,
        inputs: Sequence[Tensor | None],
        operands: Sequence[Tracked | None],
        outputs: Sequence[Tensor],
        tolerated: Flaw,
    ) -> int:
        """Check the node's traits, before any work on its values. Returns their slot."""
        # Finite floats have no traits of their own, and are not worth reading again.
        seen = [
            Tensor(x.name, x.dtype, x.shape, None if t.finite and x.dtype in FLOATS else t.value)
            if x and t
            else None
            for x, t in zip(inputs, operands, strict=True)
        ]
        traits = node_traits(
            node, self.opset, seen, outputs, self.constants, self._symbolic, self.producers
        )
        coverage, allowed = self._coverage, not self._avoided(traits)
        dtype = (inputs[0] if inputs and inputs[0] else outputs[0]).dtype
        for key in ((node.op, call.schema.version), (node.op, dtype), dtype):
            coverage.allowed.record(key, allowed)
        if not allowed and tolerated < Flaw.AVOIDED:
            raise Rejected(Flaw.AVOIDED)
        slot = coverage.slot(traits)
        if tolerated is Flaw.STALE and coverage.seen(slot) > 3:
            raise Rejected(Flaw.STALE)
        return slot

    def _masks(
        self, call: Call, inputs: Sequence[Tracked], results: Sequence[Tracked], flaws: list[Flaw]
    ) -> bool:
        """Whether the node would hide a wrong input, which should then be an output too."""
        y = results[0]
        if flaws[0] is not Flaw.NONE or not y.value.size or call.operator.name in _BLIND:
            return True
        coarse = call.operator.jumps or (
            bool(inputs) and y.dtype not in FLOATS and y.dtype != inputs[0].dtype
        )
        # Not always: an output stops a compiler from fusing across it.
        return coarse and self.random() < 0.85

    def _offer_input(self, tensor: Tensor) -> None:
        if tensor.name not in self._parameters and tensor.name not in self._offered_inputs:
            self._offered_inputs.add(tensor.name)
            self.reusable.append(tensor)

    def offer(self, tensor: Tensor) -> None:
        """Let later draws use a result."""
        self._inner.discard(tensor.name)
        if prod(tensor.shape) <= _REUSED_ELEMENTS and tensor.name not in self._dull:
            self.reusable.append(tensor)

    def expose(self, tensor: Tensor) -> None:
        """Make a result an output, even if a node reads it."""
        self._exposed.append(tensor.name)

    @contextmanager
    def atomically(self) -> Iterator[None]:
        """If a node is rejected, take back every node of the block."""
        logs: tuple[list[object], ...] = (  # type: ignore[assignment]
            *(self.nodes, self.reusable),
            *(self._results, self._hidden, self._exposed),
        )
        lengths = list(map(len, logs))
        try:
            yield
        except Rejected:
            for log, length in zip(logs, lengths, strict=True):
                del log[length:]
            raise

    def finish(self) -> Case:
        read = {name for node in self.nodes for name in node.inputs}
        feeds = {name: x for name, x in self.feeds.items() if name in read}
        constants = {name: x for name, x in self.constants.items() if name in read}
        inputs = tuple([self._input_port(name, x) for name, x in feeds.items()])
        graph = Graph(self.opset, inputs, constants, tuple(self.nodes), ())
        loose = self._symbolic | graph.downstream(self._parameters)
        hidden = set(self._hidden).difference(self._exposed)
        outputs = [
            Port(name, dtype, (None,) * len(shape) if name in loose else shape)
            for name, dtype, shape, _ in self._results
            if name not in hidden
        ]
        return Case(graph._replace(outputs=tuple(outputs)), feeds)

    def _input_port(self, name: str, values: Array) -> Port:
        shape: list[int | str] = list(values.shape)
        if name in self._symbolic:
            # Equal lengths share a symbol, so that a compiler can prove that they match.
            chosen = 0 if self.chance() else self.integer(0, len(shape) - 1)
            for axis, length in enumerate(values.shape):
                if axis == chosen or self.chance(0.2):
                    shape[axis] = f"n{length}"
        return Port(name, values.dtype, tuple(shape))


@cache
def _dtype_weight(dtype: DType) -> float:
    return _DTYPE_WEIGHTS.get(dtype.name, 1.0)
