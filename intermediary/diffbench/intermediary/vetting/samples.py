"""Calls so small that a wrong answer shows a misread message, and not a numerical fault."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from diffbench.v1.tool_pb2 import Module, OnnxModel

# A tool may compute in half precision, or by finite differences.
_TOLERANCE = 1e-2


@dataclass(frozen=True, eq=False)
class Sample:
    name: str
    module: Module
    function: str
    argument: Any
    # For an ONNX model, a list of tensors.
    expected: Any

    def matches(self, output: object) -> bool:
        if not self.module.HasField("onnx"):
            return _is_near(output, self.expected)
        return (
            isinstance(output, list)
            and len(output) == len(self.expected)
            and all(map(_is_like, output, self.expected))
        )

    def with_fields(self, **fields: object) -> "Sample":
        return replace(self, argument={**self.argument, **fields})


def _is_near(found: Any, expected: Any) -> bool:
    try:
        return np.shape(found) == np.shape(expected) and np.allclose(
            found, expected, rtol=_TOLERANCE, equal_nan=True
        )
    except (TypeError, ValueError):
        return False


def _is_like(found: object, expected: NDArray[Any]) -> bool:
    compare = _is_near if expected.dtype.kind == "f" else np.array_equal
    return (
        isinstance(found, np.ndarray) and found.dtype == expected.dtype and compare(found, expected)
    )


def _model(graph: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')


def inline(serialized: bytes) -> Module:
    return Module(onnx=OnnxModel(serialized=serialized))


def lse(x: NDArray[np.float64]) -> Sample:
    argument = {"x": x, "min_runs": 1, "min_seconds": 0.0}
    return Sample("lse", Module(name="lse"), "gradient", argument, np.exp(x) / np.exp(x).sum())


HELLO = Sample("hello", Module(name="hello"), "square", 1.5, 2.25)
LSE = lse(np.array([0.5, -1.0, 2.0]))

_A = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
_B = np.array([[9, 7, 5], [-2, 3, 8]], np.float32)
_SEED = np.array([[2, -1, 4], [3, 7, -5]], np.float32)
_INPUTS = {"a": _A, "b": _B}
# Neither the inputs nor the outputs are in the order of their names.
_GRAPH = """vet (float[2,3] b, float[2,3] a) => (float[2,3] z, float[2,3] y) {
    y = Mul(a, b)
    z = Sub(a, b)
}"""
_MODULE = inline(_model(_GRAPH).SerializeToString())

ONNX = Sample("onnx", _MODULE, "run", _INPUTS, [_A - _B, _A * _B])
GRADIENT = replace(
    ONNX,
    function="gradient",
    argument={"inputs": _INPUTS, "cotangents": {"y": _SEED}, "wrt": ["a", "b"]},
    expected=[_SEED * _B, _SEED * _A],
)
TANGENT = replace(
    ONNX,
    function="tangent",
    argument={"inputs": _INPUTS, "tangents": {"b": _SEED}, "of": ["y", "z"]},
    expected=[_SEED * _A, -_SEED],
)

# ONNX's sample with `b` as a weight, whose bytes these are.
WEIGHTS = _B.tobytes()
WEIGHTED = replace(ONNX, argument={"a": _A})


def weighted_model(location: str) -> bytes:
    model = _model(_GRAPH)
    del model.graph.input[0]
    weight = model.graph.initializer.add(
        name="b",
        data_type=onnx.TensorProto.FLOAT,
        dims=_B.shape,
        data_location=onnx.TensorProto.EXTERNAL,
    )
    weight.external_data.add(key="location", value=location)
    return model.SerializeToString()


# By their type in ONNX's text syntax. A compiler may narrow int64 by design, so none is large.
_TENSORS: Mapping[str, NDArray[Any]] = {
    "float[3]": np.array([np.nan, np.inf, -np.inf], np.float32),
    "float": np.array(2.5, np.float32),
    "double[2]": np.array([0.1, -3]),
    "int64[2,2]": np.array([[1, -2], [2**24 + 1, 4]], np.int64),
    "bool[3]": np.array([True, False, True]),
    "string[2]": np.array(["naïve", ""], object),
}


def echoes() -> Iterator[Sample]:
    for kind, tensor in _TENSORS.items():
        model = _model(f"echo ({kind} x) => ({kind} y) {{ y = Identity(x) }}")
        yield Sample(kind, inline(model.SerializeToString()), "run", {"x": tensor}, [tensor])
