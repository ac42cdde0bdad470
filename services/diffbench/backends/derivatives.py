"""Requests for a derivative. A compiler is not to blame for rejecting a malformed one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import onnx

from diffbench.backends.job import Job, check_tensor
from diffbench.sdk.errors import BadInput

# The fields that hold a function's seeds, and the names of what it returns.
_FIELDS = {"gradient": ("cotangents", "wrt"), "tangent": ("tangents", "of")}
_FLOATING = {
    number
    for name, number in onnx.TensorProto.DataType.items()
    if "FLOAT" in name or name == "DOUBLE"
}


class Request(NamedTuple):
    feeds: dict[str, Any]
    # Cotangents in the order of `of`, or tangents in that of `wrt`.
    seeds: dict[str, Any]
    wrt: list[str]
    of: list[str]


def checked_request(
    job: Job, function: str, argument: object, run: Callable[[dict[str, Any]], list[Any]]
) -> Request:
    """`run` is the forward pass, for outputs whose shapes the model does not declare."""
    seeds_field, names_field = _FIELDS[function]
    if not isinstance(argument, dict) or argument.keys() != {"inputs", seeds_field, names_field}:
        raise BadInput(f"{function} takes a struct of inputs, {seeds_field} and {names_field}")
    seeds, names = argument[seeds_field], argument[names_field]
    if not isinstance(argument["inputs"], dict) or not isinstance(seeds, dict):
        raise BadInput(f"inputs and {seeds_field} are structs of tensors by name")
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise BadInput(f"{names_field} is a list of names")
    if len(set(names)) < len(names):
        raise BadInput(f"{names_field} names a value twice")
    feeds = job.checked_feeds(argument["inputs"])
    inputs = {value.name: value.type.tensor_type for value in job.inputs}
    outputs = {value.name: value.type.tensor_type for value in job.model.graph.output}
    if function == "tangent":
        _check_names(seeds_field, seeds, "input", inputs)
        _check_names(names_field, names, "output", outputs)
        seeds = _checked_seeds("tangent", seeds, inputs, feeds)
        return Request(feeds, seeds, list(seeds), names)
    _check_names(names_field, names, "input", inputs)
    _check_names(seeds_field, seeds, "output", outputs)
    values = {}
    if not all(_is_static(outputs[name]) for name in seeds):
        values = dict(zip((v.name for v in job.model.graph.output), run(feeds), strict=True))
    seeds = _checked_seeds("cotangent", seeds, outputs, values)
    return Request(feeds, seeds, names, list(seeds))


def _check_names(
    field: str, names: Iterable[str], kind: str, declared: dict[str, onnx.TypeProto.Tensor]
) -> None:
    if not names:
        raise BadInput(f"{field} names no {kind}")
    for name in names:
        if name not in declared:
            raise BadInput(f"{field} names {name!r}, but the model's {kind}s are {list(declared)}")
        if declared[name].elem_type not in _FLOATING:
            raise BadInput(f"{kind} {name!r} is not a floating-point tensor, so has no derivative")


def _checked_seeds(
    kind: str,
    seeds: dict[str, Any],
    declared: dict[str, onnx.TypeProto.Tensor],
    values: dict[str, Any],
) -> dict[str, Any]:
    """Puts seeds in the graph's order."""
    for name, seed in seeds.items():
        check_tensor(f"the {kind} of {name!r}", declared[name], seed)
        if not _is_static(declared[name]) and seed.shape != (shape := np.shape(values[name])):
            raise BadInput(
                f"the {kind} of {name!r} has shape {list(shape)}, not {list(seed.shape)}"
            )
    return {name: seeds[name] for name in declared if name in seeds}


def _is_static(declared: onnx.TypeProto.Tensor) -> bool:
    return declared.HasField("shape") and all(
        dim.HasField("dim_value") and dim.dim_value >= 0 for dim in declared.shape.dim
    )
