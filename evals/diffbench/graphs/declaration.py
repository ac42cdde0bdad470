"""How an operator is declared. docs/generator.md walks through an example."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec

from diffbench.graphs.dtypes import LIMITS, Limits
from diffbench.graphs.ir import NO_ATTRS, Attrs, DType, Shape, Tensor
from diffbench.graphs.schema import Schema

if TYPE_CHECKING:
    from diffbench.graphs.builder import Builder

# Declarations follow the specification from this opset on, unless they say `since`.
OLDEST_OPSET = 11
# The newest opset whose text the declarations were checked against. A later revision of an
# operator is unknown to the judge.
NEWEST_OPSET = 29


class Draft(NamedTuple):
    """What a draw returns. An omitted optional input is None."""

    inputs: Sequence[Tensor | None]
    attrs: Attrs = NO_ATTRS
    outputs: int = 1


class Specials(Enum):
    """Which non-finite inputs have a specified result. The others leave it undecided."""

    NONE = auto()
    INFINITIES = auto()  # a NaN, going in or coming out, is undecided
    ALL = auto()  # data movement and IEEE 754 arithmetic


# (call, masks, values) -> which output elements depend on the masked input elements.
Reach = Callable[["Call", Sequence[Any], Sequence[Any]], Any]


@dataclass(frozen=True, slots=True, eq=False)
class Operator:
    """Everything about one operator. The defaults are the cautious ones, except `error`.

    A rule takes the node's inputs as positional arguments, so an optional input is a parameter
    that defaults to None. For several outputs it returns a list, with an entry for each.
    """

    name: str
    # Picks valid inputs and attributes, asking the builder for everything.
    draw: Callable[[Builder], Draft]
    # (call, *Tensor) -> the output's shape. Raises Invalid for whatever the schema cannot rule out.
    shape: Callable[..., Shape | list[Shape]]
    # (call, *array) -> the exact result. Floats arrive as float64, integers as they are. An integer
    # output may be returned as floats: it is undecided where it is fractional or out of range.
    meaning: Callable[..., Any]
    # (call, *Tensor) -> the output's dtype, where the schema does not fix it.
    dtype: Callable[..., DType | list[DType]] | None = None
    # (call, result, *Estimate) -> the rounding that this node adds, in epsilons of the output's
    # dtype; NaN where an intermediate result may overflow. None: it neither rounds nor overflows.
    error: Callable[..., Any] | None = None
    # (call, result, *Estimate) -> a mask of further undecided elements, such as ties.
    doubt: Callable[..., Any] | None = None
    # (call, result, *Estimate) -> a mask of the infinities that are right, and not overflow,
    # although no input is infinite.
    pole: Callable[..., Any] | None = None
    # (call, result, *Estimate) -> a mask of elements that are checked in a graph output, but are
    # undecided for a later node, which a tool may hand something else, such as a wider float.
    stored_only: Callable[..., Any] | None = None
    # (call, slot, *Estimate) -> a mask of results that are smooth in that input, although the usual
    # formula for their slope has a pole. The judge finds kinks and real poles by itself.
    singular: Callable[..., Any] | None = None
    # How undecided elements spread. None: to every element, unless the operator is pointwise.
    reach: Reach | None = None
    specials: Specials = Specials.NONE
    # The meaning is a broadcasting function of single elements. The judge then also evaluates it
    # at both ends of each input's error, which finds kinks, domain edges and flipped comparisons.
    pointwise: bool = False
    # Not pointwise, but never falls when an input element rises, so it is probed in the same way.
    monotone: bool = False
    # Piecewise constant: a float output is undecided where a probe changes it at all.
    jumps: bool = False
    # The outputs are exact wherever `doubt` allows, so perturbed runs and probes are left out.
    sampled: bool = True
    # Integer results can overflow. The judge finds out by running `meaning` and `error` on floats.
    wraps: bool = False
    # Output elements are copies of input elements, signs of zeros included.
    copies: bool = False
    # The oldest opset for which this declaration is right.
    since: int = OLDEST_OPSET


class Call:
    """One node as its operator's rules see it. `call["axis"]` falls back to ONNX's default."""

    __slots__ = ("attrs", "dtype", "input_dtypes", "operator", "opset", "outputs", "schema")

    dtype: DType  # of the first output, as declared; set before `meaning` and the later rules run
    input_dtypes: list[DType | None]  # as declared; set along with `dtype`

    def __init__(
        self, operator: Operator, schema: Schema, opset: int, attrs: Attrs, outputs: int
    ) -> None:
        self.operator = operator
        self.schema = schema
        self.opset = opset
        self.attrs = attrs
        self.outputs = outputs

    def __getitem__(self, name: str) -> Any:
        return self.attrs[name] if name in self.attrs else self.schema.defaults[name]

    def get(self, name: str, fallback: Any = None) -> Any:
        """For an attribute that has no default, or that this opset lacks."""
        return self.attrs[name] if name in self.attrs else self.schema.defaults.get(name, fallback)

    @property
    def limits(self) -> Limits:
        return LIMITS[self.dtype]


# For what a rule works out from a call and hashable sizes alone: the judge applies one call to a
# dozen variants of its inputs. Nobody may change what such a function returns.
once_per_call = lru_cache(maxsize=32)


def output_types(call: Call, inputs: Sequence[Tensor | None]) -> list[tuple[DType, Shape]]:
    """Apply the operator's shape and dtype rules to inputs that are known to fit the schema."""
    operator, schema = call.operator, call.schema
    shapes = operator.shape(call, *inputs)
    declared = operator.dtype(call, *inputs) if operator.dtype else None
    types = []
    for index in range(call.outputs):
        if declared is not None:
            dtype = declared[index] if isinstance(declared, list) else declared
        else:
            slot = min(index, len(schema.outputs) - 1)
            source = schema.typed_like[slot]
            like = inputs[source] if source is not None and source < len(inputs) else None
            dtype = like.dtype if like else schema.outputs[slot].dtypes[0]
        types.append((dtype, shapes[index] if isinstance(shapes, list) else shapes))
    return types


DECLARED: dict[str, Operator] = {}
_Fields = ParamSpec("_Fields")


def _recording(make: Callable[_Fields, Operator]) -> Callable[_Fields, None]:
    def record(*args: _Fields.args, **kwargs: _Fields.kwargs) -> None:
        operator = make(*args, **kwargs)
        if DECLARED.setdefault(operator.name, operator) is not operator:
            raise ValueError(f"{operator.name} is declared twice")

    return record


# Takes the fields of `Operator`, and adds it to the table.
declare = _recording(Operator)
