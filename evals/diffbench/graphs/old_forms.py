"""Operators as opsets 7 to 10 spell them, restated for the declarations.

ONNX's version converter rewrites a whole model, and a tool must get the nodes that the user has.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from diffbench.graphs.dtypes import FLOAT32, FLOAT64, INT64
from diffbench.graphs.errors import Unknown, require
from diffbench.graphs.ir import Array, Attrs, DType, Node, Tensor
from diffbench.graphs.rules.shapes import known_list
from diffbench.graphs.schema import schema_of

# Every restatement is a node of this opset.
RESTATED_OPSET = 11


class Restatement(NamedTuple):
    op: str
    # One of the old node's inputs, a new constant, or None for an omitted input.
    operands: Sequence[Tensor | Array | None]
    attrs: Attrs
    # How many of the outputs it computes, if not all. The others stay wholly undecided.
    outputs: int | None = None


# (attrs, *Tensor) -> the same computation. Raises Unknown where the old text leaves it open.
Rule = Callable[..., Restatement]
_RULES: dict[tuple[str, int], Rule] = {}


def old_form(node: Node, opset: int) -> Rule | None:
    if opset >= RESTATED_OPSET or node.domain:
        return None
    schema = schema_of(node.op, opset)
    return _RULES.get((node.op, schema.version)) if schema else None


def _restates(op: str, *versions: int) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update({(op, version): rule for version in versions})
        return rule

    return register


def _constant(value: Any, dtype: DType) -> Array | None:
    # Exporters spell a missing bound as float32's largest number, which is infinite in float16.
    with np.errstate(over="ignore"):
        return None if value is None else np.array(value, dtype)


def _without(attrs: Attrs, *names: str) -> Attrs:
    return {name: value for name, value in attrs.items() if name not in names}


@_restates("Clip", 6)
def _clip(attrs: Attrs, x: Tensor) -> Restatement:
    # A missing bound is the type's largest number in the text, and float32's in the schema.
    if x.dtype == FLOAT64 and not {"min", "max"} <= attrs.keys():
        raise Unknown("Clip")
    return Restatement("Clip", [x, *(_constant(attrs.get(n), x.dtype) for n in ("min", "max"))], {})


@_restates("Pad", 2)
def _pad(attrs: Attrs, x: Tensor) -> Restatement:
    operands = (x, _constant(attrs["pads"], INT64), _constant(attrs.get("value"), x.dtype))
    return Restatement("Pad", operands, _without(attrs, "pads", "value"))


@_restates("Slice", 1)
def _slice(attrs: Attrs, x: Tensor) -> Restatement:
    lists = (_constant(attrs.get(name), INT64) for name in ("starts", "ends", "axes"))
    return Restatement("Slice", [x, *lists], {})


@_restates("TopK", 1, 10)
def _top_k(attrs: Attrs, x: Tensor, k: Tensor | None = None) -> Restatement:
    return Restatement("TopK", [x, k or _constant([attrs["k"]], INT64)], _without(attrs, "k"))


@_restates("Scatter", 9)
def _scatter(attrs: Attrs, x: Tensor, indices: Tensor, updates: Tensor) -> Restatement:
    # Negative indices came with opset 11.
    if indices.value is not None and (indices.value < 0).any():
        raise Unknown("Scatter")
    return Restatement("ScatterElements", [x, indices, updates], attrs)


@_restates("Dropout", 7)
def _dropout(attrs: Attrs, x: Tensor) -> Restatement:
    # The mask is Boolean in the text, and has the data's type in the schema.
    return Restatement("Dropout", [x], attrs, outputs=1)


@_restates("BatchNormalization", 7)
def _batch_norm(attrs: Attrs, *inputs: Tensor) -> Restatement:
    if not attrs.get("spatial", 1):
        raise Unknown("BatchNormalization")
    return Restatement("BatchNormalization", inputs, _without(attrs, "spatial"))


@_restates("ConvTranspose", 1)
def _conv_transpose(attrs: Attrs, *inputs: Tensor | None) -> Restatement:
    # The old text gives derived padding another size, and its odd element to the other side.
    if "output_shape" in attrs or "SAME" in attrs.get("auto_pad", ""):
        raise Unknown("ConvTranspose")
    return Restatement("ConvTranspose", inputs, attrs)


@_restates("Upsample", 7, 9)
def _upsample(attrs: Attrs, x: Tensor, scales: Tensor | None = None) -> Restatement:
    factors = np.array(known_list(scales) if scales else attrs["scales"], FLOAT32)
    require((factors >= 1).all(), "scales must be at least 1")
    return _scaled(attrs, x, factors)


@_restates("Resize", 10)
def _resize(attrs: Attrs, x: Tensor, scales: Tensor) -> Restatement:
    factors = np.array(known_list(scales), FLOAT32)
    require((factors > 0).all(), "scales must be positive")
    return _scaled(attrs, x, factors)


def _scaled(attrs: Attrs, x: Tensor, factors: Array) -> Restatement:
    """The old text does not say where samples lie. Only for whole copies is that all the same."""
    mode = attrs.get("mode", "nearest")
    require(mode in ("nearest", "linear"), f"there is no mode {mode!r}")
    require(len(factors) == x.rank, "each axis needs one scale")
    if mode != "nearest" or (factors != np.floor(factors)).any():
        raise Unknown("Resize")
    placement = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return Restatement("Resize", [x, np.empty(0, FLOAT32), factors], placement)
