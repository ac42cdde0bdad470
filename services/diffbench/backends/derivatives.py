"""Requests for a derivative. A compiler is not to blame for rejecting a malformed one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import onnx

from diffbench.backends.job import Job, Unsupported, check_tensor, parsed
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
        seeds = _checked_seeds("tangent", seeds, inputs)
        for name, seed in seeds.items():
            _check_shape(f"the tangent of {name!r}", feeds[name].shape, seed)
        return Request(feeds, seeds, list(seeds), names)
    _check_names(names_field, names, "input", inputs)
    _check_names(seeds_field, seeds, "output", outputs)
    seeds = _checked_seeds("cotangent", seeds, outputs)
    if undeclared := [name for name in seeds if _static_shape(outputs[name]) is None]:
        values = dict(zip((v.name for v in job.model.graph.output), run(feeds), strict=False))
        for name in undeclared:
            _check_cotangent(job, feeds, name, np.shape(values.get(name, ())), seeds[name])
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
    kind: str, seeds: dict[str, Any], declared: dict[str, onnx.TypeProto.Tensor]
) -> dict[str, Any]:
    """Puts seeds in the graph's order."""
    for name, seed in seeds.items():
        check_tensor(f"the {kind} of {name!r}", declared[name], seed)
    return {name: seeds[name] for name in declared if name in seeds}


def _check_shape(subject: str, shape: tuple[int, ...], seed: Any) -> None:
    if seed.shape != shape:
        raise BadInput(f"{subject} has shape {list(shape)}, not {list(seed.shape)}")


def _check_cotangent(
    job: Job, feeds: dict[str, Any], name: str, computed: tuple[int, ...], cotangent: Any
) -> None:
    """The compiler's shape may be the wrong one, so the caller is blamed only if onnx agrees."""
    if cotangent.shape != computed and _inferred_shape(job, feeds, name) != computed:
        shapes = f"shape {list(computed)}, and its cotangent has {list(cotangent.shape)}"
        raise Unsupported(f"the forward pass gives {name!r} {shapes}")
    _check_shape(f"the cotangent of {name!r}", computed, cotangent)


def _inferred_shape(job: Job, feeds: dict[str, Any], name: str) -> tuple[int, ...] | None:
    model = parsed(job.serialized)
    for value in model.graph.input:
        if value.name in feeds and value.type.HasField("tensor_type"):
            dtype, shape = value.type.tensor_type.elem_type, feeds[value.name].shape
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(dtype, shape))
    try:
        outputs = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.output
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return None
    return next(_static_shape(value.type.tensor_type) for value in outputs if value.name == name)


def _static_shape(declared: onnx.TypeProto.Tensor) -> tuple[int, ...] | None:
    shape = tuple(dim.dim_value if dim.HasField("dim_value") else -1 for dim in declared.shape.dim)
    return shape if declared.HasField("shape") and min(shape, default=0) >= 0 else None
