"""What the lowerings write, and what they refuse. No library runs here."""

import ast

import numpy as np
import onnx
import pytest
from onnx import helper

from backends.conftest import parse
from diffbench.graphs.serde import STANDARD_DOMAINS
from diffbench.tools.lowering.node import NotLowered
from diffbench.tools.lowering.program import lower

pytestmark = pytest.mark.parametrize("library", ["jax", "torch"])

X = np.ones((2, 2), np.float32)
HOSTILE = 'evil")\nimport evil  # {0} \\'


def single(op, inputs=1, opset=22, **attributes):
    node = helper.make_node(op, ["x"] * inputs, ["y"], **attributes)
    x, y = helper.make_tensor_value_info("x", 1, None), helper.make_empty_tensor_value_info("y")
    graph = helper.make_graph([node], "g", [x], [y])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def body(program):
    return [line.strip() for line in program.source.splitlines()[1:-1]]


def test_a_computed_shape_leaves_only_the_call_that_uses_it(library):
    model = parse("""g (float[N,2] x) => (float[M] y) <int64[1] zero = {0}, int64[1] two = {2}> {
        shape = Shape(x)  rows = Gather(shape, zero)  size = Mul(rows, two)  y = Reshape(x, size)
    }""")
    assert body(lower(model, {"x": X}, library)) == [
        "def forward(x0):",
        "v5 = x0.reshape((4,))",
        "return [v5]",
    ]


@pytest.mark.parametrize("domain", STANDARD_DOMAINS)
def test_the_opset_is_read_wherever_the_judge_reads_it(library, domain):
    model = single("Neg", opset=99)
    model.opset_import[0].domain = domain
    with pytest.raises(NotLowered, match="an opset after"):
        lower(model, {"x": X}, library)


def test_no_name_of_the_model_reaches_the_source(library):
    model = parse("""g (float[2,2] x) => (float[2,2] y) <float[1] w = {3}> {
        c = Constant<value_float = 2.0>()  s = Mul(x, w)  y = Add(s, c)
    }""")
    for node in model.graph.node:
        node.name = node.doc_string = HOSTILE
    hostile = onnx.compose.add_prefix(model, HOSTILE)
    source = lower(hostile, {f"{HOSTILE}x": X}, library).source
    assert source == lower(model, {"x": X}, library).source and "evil" not in source


def test_an_equation_is_spelled_anew(library):
    source = lower(single("Einsum", 2, equation="ev, vi"), {"x": X}, library).source
    assert '.einsum("ac,cb", x0, x0)' in source


@pytest.mark.parametrize(
    "model",
    [
        single("Einsum", equation=HOSTILE),
        single("Gelu", approximate=HOSTILE),
        single("Elu", alpha=HOSTILE),
        single("Transpose", perm=[HOSTILE, HOSTILE]),
        single("Relu", **{HOSTILE: 1}),
        single("Relu", domain=HOSTILE),
        single(HOSTILE),
    ],
)
def test_hostile_text_is_refused(library, model):
    with pytest.raises(NotLowered):
        lower(model, {"x": X}, library)


def test_numbers_that_have_no_literal_still_make_valid_source(library):
    source = lower(single("Elu", alpha=float("-inf")), {"x": X}, library).source
    assert "-inf" in source and ast.parse(source)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (single("NonZero"), "NonZero at all"),
        (single("Relu", opset=99), "an opset after"),
        # Before opset 7, this changed how the operands line up.
        (single("Add", 2, opset=6, broadcast=1), "Add with broadcast"),
        (single("Softmax", axis=2), "Softmax, after InferenceError"),
        (single("Cast", to=onnx.TensorProto.STRING), "Cast with the type object"),
    ],
)
def test_what_cannot_be_written_is_named(library, model, message):
    with pytest.raises(NotLowered, match=message):
        lower(model, {"x": X}, library)


def test_no_file_is_read_for_a_tensor(library, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "secret").write_bytes(b"1234")
    model = parse("g () => (float y) { y = Identity(w) }")
    tensor = model.graph.initializer.add(name="w", data_type=1, data_location="EXTERNAL")
    tensor.external_data.add(key="location", value="secret")
    with pytest.raises(NotLowered, match="external data"):
        lower(model, {}, library)
