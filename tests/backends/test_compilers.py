"""What every backend must do, and what each one's settings do."""

import re

import grpc
import ml_dtypes
import numpy as np
import onnx
import pytest

from diffbench.backends.job import StageFailed, Unsupported
from diffbench.backends.relax import Tvm, _to_numpy
from diffbench.sdk import blobs
from diffbench.v1 import tool_pb2 as pb

BACKENDS = ["onnxruntime", "tvm", "onnx-reference", "openvino"]

# Inputs out of alphabetical order, one of them unused and one an initializer; outputs of each kind.
MIXED = """g (float[2,n] z, float[1] unused, float a, float[1] w)
    => (float[2,n] y, int64[2] shape, int64 length, bool[2,n] positive, float[2,n] same)
    <float[1] w = {10}, int64 one = {1}> {
    d = Sub(z, a)  y = Mul(d, w)  shape = Shape(z)  length = Gather(shape, one)
    positive = Greater(d, a)  same = Identity(y) }"""
FEEDS = {
    "z": np.array([[1, 2, 3], [4, 5, 6]], np.float32),
    "unused": np.zeros(1, np.float32),
    "a": np.array(2, np.float32),
}
Y = np.array([[-10, 0, 10], [20, 30, 40]], np.float32)
EXPECTED = [Y, np.array([2, 3]), np.array(3), Y > 20, Y]

NEG = "g (float[2] x) => (float[2] y) { y = Neg(x) }"
X = {"x": np.array([1, -2], np.float32)}


def assert_same(outputs, expected):
    for actual, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in BACKENDS),
        ("onnxruntime", {"opt": "basic", "disable": "EliminateIdentity+ConstantFolding"}),
        ("tvm", {"fuse": "on"}),
        ("tvm", {"mode": "screen"}),
        ("tvm", {"mode": "screen", "fuse": "on"}),
        ("tvm", {"fuse": "on", "disable": "+".join(Tvm.passes)}),
    ],
)
def test_worker_and_reproducer_both_give_the_right_outputs(served, parse, name, settings):
    tool = served(name)
    assert_same(tool.outputs(MIXED, FEEDS, **settings), EXPECTED)
    if "mode" not in settings:
        namespace = {}
        exec(tool.describe(**settings).reproducer.source, namespace)
        assert_same(namespace["run"](parse(MIXED), FEEDS), EXPECTED)


@pytest.mark.parametrize(
    ("name", "stages"),
    [
        ("onnxruntime", ["compile", "run"]),
        ("tvm", ["import", "compile", "run"]),
        ("onnx-reference", ["import", "run"]),
        ("openvino", ["import", "compile", "run"]),
    ],
)
def test_stages_are_timed(served, name, stages):
    tool = served(name)
    assert [timing.name for timing in tool.stub.Evaluate(tool.request(NEG, X)).timings] == stages


@pytest.mark.parametrize("name", BACKENDS)
def test_external_data_is_read_from_blobs(served, parse, name):
    tool = served(name)
    data = np.array([10, 20], np.float32).tobytes()
    digest = blobs.digest_of(data)
    for chunk in blobs.chunks(digest, data):
        tool.stub.PutBlob(pb.PutBlobRequest(chunk=chunk))
    model = parse("g (float[2] x) => (float[2] y) { y = Add(x, w) }")
    weights = model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[2])
    weights.data_location = onnx.TensorProto.EXTERNAL
    weights.external_data.add(key="location", value=digest)
    assert tool.outputs(model, X, digests=[digest])[0].tolist() == [11, 18]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, "bfloat16") for name in BACKENDS),
        *((name, "float8_e4m3fn") for name in BACKENDS),
        *((name, "int4") for name in BACKENDS if name != "tvm"),
    ],
)
def test_types_that_numpy_lacks_go_in_and_out(served, name, dtype):
    array = np.array([1, -2, 4], getattr(ml_dtypes, dtype))
    code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    text = onnx.TensorProto.DataType.Name(code).lower()
    model = f"""g ({text}[3] x, float[3] f) => (float[3] wide, {text}[3] narrow) {{
        wide = Cast<to=1>(x)  narrow = Cast<to={code}>(f) }}"""
    wide = array.astype(np.float32)
    assert_same(served(name).outputs(model, {"x": array, "f": wide}, opset=21), [wide, array])


@pytest.mark.parametrize("name", ["onnxruntime", "onnx-reference"])
def test_strings_go_in_and_out(served, name):
    model = "g (string[2] x) => (string[2] y) { y = Identity(x) }"
    assert served(name).outputs(model, {"x": np.array(["a", "ü"])})[0].tolist() == ["a", "ü"]


@pytest.mark.parametrize("name", ["onnxruntime", "tvm", "onnx-reference"])
def test_a_sequence_is_a_nested_list(served, name):
    model = "g (float[2] x) => (seq(float[2]) s) { y = Neg(x)  s = SequenceConstruct(x, y) }"
    (sequence,) = served(name).outputs(model, X)
    assert_same(sequence, [X["x"], -X["x"]])


def test_overlays_are_described(served):
    tvm, ort = served("tvm").describe(), served("onnxruntime").describe()
    assert dict(tvm.screening) == {"mode": "screen"}
    assert [dict(overlay.settings) for overlay in tvm.alternatives] == [{"fuse": "on"}]
    assert (dict(ort.screening), dict(ort.plainest), ort.threads) == ({}, {"opt": "off"}, 1)


def test_switching_off_a_pass_cures_its_bug(served):
    model = """g (int32[2] x) => (int32[2] y) <int32 low = {1}> {
        r = Relu(x)  y = Clip(r, low) }"""
    tool, feeds = served("onnxruntime"), {"x": np.array([-1, 2], np.int32)}
    verdict, failure = tool.failure(model, feeds)
    assert (verdict, failure.origin) == ("error", "relu_clip_fusion.cc:FuseReluClip::Apply")
    for cure in ({"disable": "FuseReluClip"}, {"opt": "off"}):
        assert tool.outputs(model, feeds, **cure)[0].tolist() == [1, 2]


def test_an_unknown_pass_is_refused(served):
    with pytest.raises(grpc.RpcError) as caught:
        served("onnxruntime").outputs(NEG, X, disable="LayerNormFusion")
    assert caught.value.details() == "onnxruntime has no pass 'LayerNormFusion' to disable"


def test_tvm_runs_every_pass_that_it_offers_and_skips_the_disabled(served, parse):
    import tvm

    def passes_run(disable):
        names = set()

        @tvm.instrument.pass_instrument
        class Recorder:
            def run_before_pass(self, mod, info):
                names.add(str(info.name))

        source = served("tvm").describe(fuse="on", disable=disable).reproducer.source
        namespace = {"recorder": Recorder()}
        exec(re.sub(r"PassContext\(", r"\g<0>instruments=[recorder], ", source), namespace)
        namespace["run"](parse(NEG), X)
        return names.intersection(Tvm.passes)

    assert passes_run("FuseOps") == set(Tvm.passes) - {"FuseOps"}
    assert passes_run("+".join(set(Tvm.passes) - {"FuseOps"})) == {"FuseOps"}


def test_outputs_too_large_to_send_are_called_our_limit(served, monkeypatch):
    monkeypatch.setattr("diffbench.backends.supervisor.MAX_TENSOR_BYTES", 7)
    verdict, failure = served("onnxruntime").failure(NEG, X)
    assert verdict == "unsupported" and failure.message.startswith("diffbench's own limit")


class Overwritten:
    """A tensor of TVM's after MaxUnpool with pads has written over its header."""

    @property
    def dtype(self):
        raise ValueError("Function dtype.get_custom_type_name not found")

    def numpy(self):
        return np.empty(2, self.dtype)


@pytest.mark.parametrize(("declared", "outcome"), [("float", StageFailed), ("uint4", Unsupported)])
def test_tvm_is_blamed_for_an_unreadable_output_of_an_ordinary_type(parse, declared, outcome):
    (output,) = parse(NEG.replace("float", declared)).graph.output
    with pytest.raises(outcome):
        _to_numpy(Overwritten(), output)


def test_a_map_output_is_called_our_limit(served, parse):
    model = parse("""g (float[2] x) => (seq(map(int64, float)) y) {
        y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(x) }""")
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    verdict, failure = served("onnxruntime").failure(model, X)
    assert verdict == "unsupported" and failure.message.startswith("diffbench's own limit")
