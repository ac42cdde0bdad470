"""What a lowering sees of one node.

A lowering returns Python source, which a worker executes. Nothing here hands it the model's text:
values print as generated names, attributes are numbers, and a string only picks from fixed options.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import AttributeProto

if TYPE_CHECKING:
    from diffbench.tools.lowering.program import Writer

Ints = tuple[int, ...]
# Takes the node and its operands, with None for one that is left out. Returns each output's code.
Lowering = Callable[..., "str | list[str]"]

LOWERINGS: dict[str, Lowering] = {}

_NUMERIC = (AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.FLOATS)


class NotLowered(Exception):
    """No call of the library means what the node does. This is never the library's fault."""

    node_label = ""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise NotLowered(otherwise)


def contents(tensor: onnx.TensorProto) -> NDArray[Any]:
    # A worker has inlined a model's data by now, so nothing that is left may name a file.
    require(tensor.data_location != tensor.EXTERNAL, "with external data")
    return onnx.numpy_helper.to_array(tensor)


def lowers(*operators: str) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(operators, lowering))
        return lowering

    return register


def call(operator: str, jax: str, torch: str = "", floats: bool = False) -> None:
    """Declares a lowering by templates, where {0} is an operand and {alpha} an attribute.

    If there is only one, it serves both libraries, and {xp} is the library's namespace.
    """

    @lowers(operator)
    def _lower(n: Node, *operands: Value) -> str:
        require(operands[0].is_float or not floats, "of integers")
        template = n.pick(jax, torch or jax)
        attributes = {name: n[name] for name in n.schema.attributes if f"{{{name}}}" in template}
        return template.format(*operands, xp=n.xp, **attributes)


@dataclass(frozen=True, eq=False)
class Value:
    variable: str
    dtype: np.dtype[Any]
    shape: Ints

    def __str__(self) -> str:
        return self.variable

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    def axis(self, axis: int) -> int:
        require(-self.rank <= axis < self.rank, "with an axis that is out of range")
        return axis % self.rank


class Node:
    def __init__(self, proto: onnx.NodeProto, schema: onnx.defs.OpSchema, writer: Writer) -> None:
        self.schema = schema
        self.op: str = schema.name
        self.version: int = schema.since_version
        self.is_jax = writer.library == "jax"
        self.xp = self.pick("jnp", "torch")
        # Up to the last that is wanted.
        self.outputs = max(i + 1 for i, name in enumerate(proto.output) if name)
        # For a lowering to set, where ONNX's inference is missing or unreliable.
        self.shapes: list[Ints] | None = None
        # An attribute that no lowering has looked at might change the meaning.
        self.unread = {attribute.name for attribute in proto.attribute}
        self._attributes = {attribute.name: attribute for attribute in proto.attribute}
        self._writer = writer

    def __getitem__(self, name: str) -> Any:
        value = self.get(name)
        require(value is not None, f"without {name}")
        return value

    def get(self, name: str, default: Any = None) -> Any:
        """A number or a tuple of them: the node's own, or else ONNX's default, or else this one."""
        if (attribute := self._attribute(name)) is None:
            return default
        require(attribute.type in _NUMERIC, f"with a {name} that is no number")
        value = onnx.helper.get_attribute_value(attribute)
        return tuple(value) if isinstance(value, list) else value

    def choice(self, name: str, options: Collection[str], default: str = "") -> str:
        given = self.raw(name) or default.encode()
        chosen = next((option for option in options if option.encode() == given), None)
        if chosen is None:
            raise NotLowered(f"with this {name}")
        return chosen

    def raw(self, name: str) -> bytes:
        """The model's own text, which must never reach the source."""
        attribute = self._attribute(name)
        return attribute.s if attribute else b""

    def tensor(self, name: str) -> NDArray[Any] | None:
        attribute = self._attribute(name)
        return contents(attribute.t) if attribute else None

    def ignore(self, *names: str) -> None:
        self.unread.difference_update(names)

    def known(self, operand: Value) -> NDArray[Any]:
        """The contents of an operand that the library takes as Python numbers."""
        return self._writer.known(operand)

    def inert(self, operand: Value) -> Value:
        """An operand by which the library's call has no derivative."""
        self._writer.make_inert(operand)
        return operand

    def ints(self, operand: Value | None, attribute: str = "") -> Ints | None:
        """An operand that older opsets have as an attribute."""
        if operand is None:
            value = self.get(attribute)
            return (value,) if isinstance(value, int) else value
        return tuple(map(int, self.known(operand).flat))

    def let(self, code: object) -> str:
        """A variable, for an expression that is used twice."""
        return self._writer.let(str(code))

    def constant(self, array: NDArray[Any]) -> str:
        return self._writer.constant(array).variable

    def pick(self, jax: str, torch: str) -> str:
        return jax if self.is_jax else torch

    def dtype(self, dtype: Any) -> str:
        return f"{self.xp}.{self._writer.checked(np.dtype(dtype)).name}"

    def cast(self, code: object, source: Any, target: Any) -> str:
        if np.dtype(source) == target:
            return str(code)
        return f"{atom(code)}.{self.pick('astype', 'to')}({self.dtype(target)})"

    def axis(self, axis: int | Ints, keep: bool = False) -> str:
        """The keyword arguments that name axes."""
        kept = self.pick(", keepdims=True", ", keepdim=True") if keep else ""
        return f"{self.pick('axis', 'dim')}={axis}{kept}"

    def reshape(self, code: object, shape: Collection[int]) -> str:
        return f"{atom(code)}.reshape({tuple(shape)})"

    def permute(self, code: object, order: Collection[int]) -> str:
        return f"{self.pick('jnp.transpose', 'torch.permute')}({code}, {tuple(order)})"

    def flip(self, code: object, *axes: int) -> str:
        return f"{self.xp}.flip({code}, {axes})"

    def concat(self, parts: Collection[object], axis: int) -> str:
        function = self.pick("jnp.concatenate", "torch.cat")
        return f"{function}([{', '.join(map(str, parts))}], {self.axis(axis)})"

    def _attribute(self, name: str) -> AttributeProto | None:
        self.unread.discard(name)
        if name in self._attributes:
            return self._attributes[name]
        declared = self.schema.attributes.get(name)
        return declared.default_value if declared and declared.default_value.type else None


def atom(code: object) -> str:
    """In brackets if an operator would otherwise bind more loosely than what follows."""
    text, depth = str(code), 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if not depth and character in " -~":
            return f"({text})"
    return text


def along(axis: int, index: object) -> str:
    """A subscript that indexes one axis."""
    return f"[{':, ' * axis}{index}]"


def torch_pads(pairs: Collection[tuple[int, int]]) -> Ints:
    """`F.pad` takes the last axis first."""
    return tuple(amount for pair in reversed(list(pairs)) for amount in pair)
