"""What a generator is asked for."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from diffbench.graphs.declaration import NEWEST_OPSET, OLDEST_OPSET
from diffbench.graphs.dtypes import FLOAT32, NATIVE
from diffbench.graphs.operators import OPERATORS
from diffbench.graphs.schema import schema_of

GENDICE = (
    *("Identity", "Abs", "Neg", "Reciprocal", "Floor", "Ceil", "Round", "Erf", "Sign", "Exp"),
    *("Softsign", "Softmax", "Sigmoid", "HardSigmoid", "Relu", "LeakyRelu", "Selu", "Sin", "Cos"),
    *("Sqrt", "PRelu", "Flatten", "Add", "Sub", "Mul", "Div", "Sum", "Max", "Min", "Mean"),
    *("MaxPool", "AveragePool", "LpPool", "Conv", "MatMul", "Gemm", "Concat", "SpaceToDepth"),
    *("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSumSquare", "ReduceL1"),
    *("ReduceL2", "ReduceLogSumExp"),
)
# A small change to a float operand may change the result's shape.
_SHAPED_BY_VALUES = ("OneHot", "Range", "Unique")
# Its results are floats, but only zeros and ones, so no slope gets past it.
_FLAT = ("Hardmax",)
# ONNX Runtime 1.32 loads nothing newer than opset 28.
DEFAULT_OPSETS = tuple(range(OLDEST_OPSET, 29))
# NumPy stops at 64 axes, and the judge needs twice a tensor's rank for its pooling windows.
_RANK_LIMIT = 16


def operator_set(text: str) -> tuple[str, ...]:
    """The names in "all", "gendice" or a list such as "Add,Relu"."""
    if text == "all":
        return tuple(OPERATORS)
    if text == "gendice":
        return GENDICE
    names = tuple(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
    check_operators(names)
    return names


def differentiable_operators() -> tuple[str, ...]:
    """Those that hand on a float operand's type and have a slope, and what drives a Where."""
    schemas = {name: schema_of(name, NEWEST_OPSET) for name in OPERATORS}
    smooth = (
        name
        for name, schema in schemas.items()
        if schema and schema.typed_like[0] is not None and FLOAT32 in schema.outputs[0].dtypes
        if not OPERATORS[name].jumps and name not in _SHAPED_BY_VALUES + _FLAT
    )
    return (*smooth, "Cast", "Greater", "Less")


def check_operators(names: Sequence[str]) -> None:
    if not names:
        raise ValueError("no operators given: use all, gendice or a list such as Add,Relu")
    for name in names:
        if name not in OPERATORS:
            spellings = {known.lower(): known for known in OPERATORS}
            close = difflib.get_close_matches(name.lower(), spellings, n=1)
            hint = f": did you mean {spellings[close[0]]}?" if close else ""
            raise ValueError(f"unknown operator {name!r}{hint}")


@dataclass(frozen=True)
class GeneratorSettings:
    """An operator that cannot keep to `max_rank`, `max_length` or `dtypes` goes beyond them."""

    operators: Sequence[str]
    min_nodes: int = 1
    max_nodes: int = 30
    pick_rate: float = 0.95  # how often an operand is an earlier tensor, not a new leaf
    max_rank: int = 5  # of a leaf
    max_length: int = 5  # of a leaf's axes
    max_inputs: int = 5  # of a variadic operator
    opsets: Sequence[int] = DEFAULT_OPSETS  # each model draws one
    dtypes: Sequence[str] = ("float32",)  # of leaves
    # How often `guided` gives an axis a length around a vector width, beyond `max_length`.
    long_rate: float = 0.0
    # How often an operand that may broadcast is a new input, which does.
    broadcast_rate: float = 0.0
    # How many of `guided`'s steps are patterns. One has about four nodes, so by default they make
    # up about two fifths of a model.
    pattern_rate: float = 0.2

    def __post_init__(self) -> None:
        for name in ("operators", "opsets", "dtypes"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        check_operators(self.operators)
        for name in ("min_nodes", "max_rank", "max_length", "max_inputs"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1, not {getattr(self, name)}")
        if self.min_nodes > self.max_nodes:
            raise ValueError(f"min_nodes ({self.min_nodes}) is above max_nodes ({self.max_nodes})")
        for name in ("pick_rate", "long_rate", "broadcast_rate", "pattern_rate"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} must be between 0 and 1, not {getattr(self, name)}")
        if self.max_rank > _RANK_LIMIT:
            raise ValueError(f"max_rank must be at most {_RANK_LIMIT}, not {self.max_rank}")
        for opset in self.opsets:
            if not OLDEST_OPSET <= opset <= NEWEST_OPSET:
                raise ValueError(f"opset {opset} is not between {OLDEST_OPSET} and {NEWEST_OPSET}")
        native = [dtype.name for dtype in NATIVE]
        if not self.dtypes or not set(self.dtypes) <= set(native):
            raise ValueError(f"dtypes must be among {', '.join(native)}, not {list(self.dtypes)}")
        if not self.menus:
            raise ValueError(f"none of the operators exists in opsets {list(self.opsets)}")

    @cached_property
    def menus(self) -> tuple[tuple[int, tuple[str, ...]], ...]:
        """Each opset that has any of the operators, with those that it has."""
        menus = (
            (opset, tuple(name for name in self.operators if schema_of(name, opset)))
            for opset in self.opsets
        )
        return tuple(menu for menu in menus if menu[1])
