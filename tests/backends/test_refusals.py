"""The refusal tables, origins and nodes, on the messages that real models draw."""

import re
from typing import NamedTuple

import numpy as np
import onnx
import pytest

from diffbench.sdk import plugins


class Case(NamedTuple):
    tool: str
    verdict: str
    words: str
    model: str
    node: str = ""
    origin: str = ""
    opset: int = 18


def unary(operator, dtype="float", shape="[2]", result=""):
    """The operator comes second, so that naming the first node is not enough."""
    return f"""g ({dtype}{shape} x) => ({result or dtype + shape} y) {{
        t = Identity(x)  y = {operator}(t) }}"""


def binary(operator, first, second, result):
    return f"g ({first} a, {second} b) => ({result} y) {{ y = {operator}(a, b) }}"


IMAGE = "[1,2,2,2]"
CASES = [
    Case("onnxruntime", "unsupported", "NOT_IMPLEMENTED", unary("Max", "uint16"), node="y"),
    Case("onnxruntime", "unsupported", "under development", unary("Neg"), opset=29),
    Case("onnxruntime", "unsupported", "registered or supported", unary("Identity", "complex64")),
    Case(
        "onnxruntime",
        "unsupported",
        "Only 4-D or 5-D tensor is supported",
        binary("GridSample", "float[1,1,2]", "float[1,2,1]", "float[1,1,2]"),
        node="y",
        origin="grid_sample.cc:GridSample::Compute",
        opset=20,
    ),
    Case(
        "onnxruntime",
        "error",
        "NumDimensions() == 4 was false",
        unary("LRN<size=1>", shape="[1,2,2]"),
        node="y",
        origin="lrn.cc:LRN::Compute",
    ),
    Case("tvm", "unsupported", "OpNotImplemented", unary("Det", shape="[2,2]", result="float")),
    Case(
        "tvm",
        "unsupported",
        "Only constant axes",
        binary("ReduceSum", "float[2]", "int64[1]", "float[1]"),
        node="y",
        origin="tvm/relax/frontend/onnx/onnx_frontend.py:ReduceSum._impl_v13",
    ),
    Case(
        "tvm",
        "unsupported",
        "must be a constant",
        "g (float[2] x, int64[1] k) => (float[n] y, int64[n] i) { [top] y, i = TopK(x, k) }",
        node="top",
    ),
    Case(
        "tvm",
        "unsupported",
        "cannot handle ShapeExpr",
        "g (float[n] x) => (int64[1] y) { s = Shape(x)  y = Abs(s) }",
        node="y",
    ),
    Case("tvm", "unsupported", "only applies to float", binary("Pow", *["int32[2]"] * 3)),
    Case("tvm", "unsupported", "float dtype", binary("PRelu", *["int32[2]"] * 3), node="y"),
    Case("tvm", "unsupported", "unknown dtype", unary("Identity", "string")),
    Case("tvm", "unsupported", "unknown dtype `complex64`", unary("Identity", "complex64")),
    Case("tvm", "unsupported", "int4 as int8", unary("Identity", "int4", "[1]"), opset=21),
    Case("tvm", "unsupported", "cannot take a tensor", unary("Identity", "int4"), opset=21),
    Case(
        "tvm",
        "error",
        "must have the same datatype",
        unary("Selu", "float16"),
        node="y",
        origin="op_common.h:relax::InferBinaryArithOpOutDtype",
    ),
    Case(
        "tvm",
        "error",
        "Missing outputs during conversion",
        f"""g (float{IMAGE} x) => (float{IMAGE} y, int64{IMAGE} i) {{
            y, i = MaxPool<kernel_shape=[1,1]>(x) }}""",
        node="y",
    ),
    Case(
        "tvm",
        "error",
        "Cannot parse attribute",
        unary("ReduceMax<axes: ints = []>"),
        node="y",
        opset=13,
    ),
    Case(
        "onnx-reference",
        "unsupported",
        "No implementation for operator",
        binary("DequantizeLinear", "int8[2]", "float", "float[2]"),
        opset=13,
    ),
    Case(
        "onnx-reference",
        "error",
        "cannot reshape array of size 0",
        unary("Flatten", shape="[0,2]"),
        node="y",
        origin="onnx/reference/ops/op_flatten.py:Flatten._run",
    ),
    Case("openvino", "unsupported", "No conversion rule", unary("Det", "float", "[2,2]", "float")),
    Case(
        "openvino",
        "unsupported",
        "only supported for 4D",
        binary("GridSample", "float[1,1,2]", "float[1,2,1]", "float[1,1,2]"),
        node="y",
        origin="frontends/onnx/frontend/src/op/grid_sample.cpp",
        opset=20,
    ),
    Case("openvino", "error", "same element type", unary("Celu", "float16"), node="y", opset=28),
]


def ones(value):
    tensor = value.type.tensor_type
    shape = [dim.dim_value if dim.HasField("dim_value") else 2 for dim in tensor.shape.dim]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return np.full(shape, "1" if dtype.kind == "O" else 1, dtype)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.tool}: {case.words}")
def test_real_messages(served, parse, case):
    tool, model = served(case.tool), parse(case.model, case.opset)
    verdict, failure = tool.failure(model, {value.name: ones(value) for value in model.graph.input})
    assert case.words in failure.message
    assert (verdict, failure.node) == (case.verdict, case.node)
    if case.origin:
        assert failure.origin == case.origin
    # The compiler's own refusals come with a traceback, and a reproducer must know them too.
    if failure.detail:
        is_refusal = re.search(tool.describe().reproducer.refusal_pattern, failure.message)
        assert bool(is_refusal) == (verdict == "unsupported")


@pytest.mark.parametrize("name", sorted({case.tool for case in CASES}))
def test_pythons_own_unsupported_operand_is_no_refusal(name):
    pattern = plugins.find("tool", name).load().refusal_pattern()
    with pytest.raises(TypeError, match="unsupported") as slip:
        _ = None * 2
    assert not re.search(pattern, f"TypeError: {slip.value}")
    assert re.search(pattern, "TypeError: in Mul,\nunsupported element type")
