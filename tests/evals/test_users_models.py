"""What exporters write, through the real commands."""

import numpy as np
import onnx
import pytest

ORT = ["--tool", "onnxruntime"]


def verdicts(case):
    return [tool["verdict"] for tool in case["tools"].values()]


def test_a_derived_length_accuses_nobody(remote, write_model):
    path = write_model("""g (float[n] x, float[m] z) => (float[?] y) {
        a = Neg(x) b = Neg(z) y = Concat<axis=0>(a, b) }""")
    model = onnx.load(path)
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "2*n"
    onnx.save(model, path)
    (case,) = remote.json("check", path, "--tool", "tvm", "--dim", "n=3", status=0)["cases"]
    assert (verdicts(case), case["made_up_inputs"]) == (["ok"], {"x": [3], "z": [6]})
    broken = [path, "--tool", "tvm", "--dim", "n=3", "--dim", "2*n=5"]
    for command in ("check", "reduce"):
        done = remote(command, *broken)
        assert done.returncode == 0 and "2*n should be 6, not 5" in done.stdout


def test_a_fault_that_needs_the_file_itself_is_not_excused_by_design(remote):
    """The planted fault strikes by a node's name, which the rebuilt graph lacks."""
    text = """<ir_version: 9, opset_import: ["": 18]>
        g (float[2] x) => (float[2] y) { [struck] y = Neg(x) }"""
    onnx.save(onnx.parser.parse_model(text), remote.folder / "m.onnx")
    tool = "planted:fault=wrong-value,node=struck"
    (case,) = remote.json("check", "m.onnx", "--tool", tool, status=1)["cases"]
    assert verdicts(case) == ["wrong-result"]


def test_what_could_not_be_checked_is_said(remote, write_model):
    branch = """g (float[2] x, bool c) => (float[2] y) { y = If(c) <
        then_branch = a () => (float[2] p) { p = Relu(absent) },
        else_branch = b () => (float[2] q) { q = Neg(x) }> }"""
    traced = "g (float[1,seq] x) => (float[5] y) <int64[1] s = {5}> { y = Reshape(x, s) }"
    old = "g (float[2] x) => (float[3] y) { y = Upsample<scales=[1.5]>(x) }"
    custom = "g (float[2] x) => (float[2] y) { y = com.microsoft.Odd(x) }"
    causes = {
        write_model(branch, "branch.onnx"): "If reads 'absent' before anything computes it",
        write_model(traced, "traced.onnx"): "with the made-up x [1, 16] (pass --input or --dim)",
        write_model(old, "old.onnx", opset=7): "has opset 7; export it with 11 or later",
        write_model(custom, "custom.onnx"): "No tool ran the model",
    }
    done = remote("check", *causes, *ORT)
    assert done.returncode == 2
    for cause in causes.values():
        assert cause in done.stdout + done.stderr


@pytest.mark.parametrize("command", ["check", "reduce"])
def test_a_fault_is_located_beside_a_subgraph_with_external_weights(remote, write_model, command):
    path = write_model("""g (float[2] x, bool c) => (float[2] y, float[2] i) {
        i = If(c) <then_branch = a () => (float[2] p) { p = Add(x, k) },
                   else_branch = b () => (float[2] q) { q = Mul(x, k) }>
        y = Relu(x) }""")
    model = onnx.load(path)
    for branch in model.graph.node[0].attribute:
        branch.g.initializer.append(onnx.numpy_helper.from_array(np.float32([2, 3]), "k"))
    onnx.save(model, path, save_as_external_data=True, location="w", size_threshold=0)
    done = remote(command, path, "--tool", "planted:fault=wrong-value")
    assert done.returncode == 1, done.stderr
    assert "Relu" in done.stdout


def test_behind_an_unknown_operator_a_finding_needs_given_inputs_and_then_stays(
    remote, write_model
):
    model = write_model("g (float[2] x) => (float[2] y) { y = com.microsoft.FastGelu(x) }")
    tool = ["--tool", "planted:fault=exception,op=FastGelu"]
    assert remote.json("reduce", model, *tool, status=0)["findings"] == []
    np.save(remote.folder / "x.npy", np.float32([1, 2]))
    assert len(remote.json("reduce", model, *tool, "--input", "x.npy", status=1)["findings"]) == 1
    (replayed,) = remote.json("recheck", status=1)["findings"]
    assert replayed["status"] == "failing"


def test_reduce_names_a_model_that_is_too_large_for_the_judge(remote, write_model):
    path = write_model("""g (float[1] x) => (float[?,?] y) <int64[2] s = {200000000,200000000}> {
        y = Expand(x, s) }""")
    assert "too large for the judge" in remote.refusal("reduce", path, *ORT)


def test_a_fault_in_an_old_model_is_located_and_reduced(remote, write_model):
    text = """g (float[1,4] x) => (float[1,2] y, float[1,4] mask) {
        a, mask = Dropout(x) b = Slice<starts=[1], ends=[3], axes=[1]>(a) c = Relu(b)
        y = Clip<max=60.0>(c) }"""
    path, tool = write_model(text, opset=9), "planted:fault=wrong-value"
    (case,) = remote.json("check", path, "--tool", tool, *ORT, status=1)["cases"]
    assert verdicts(case) == ["wrong-result", "ok"] and "Relu" in case["tools"][tool]["node"]
    (finding,) = remote.json("reduce", path, "--tool", tool, status=1)["findings"]
    assert finding["operators"] == ["Relu"]


def test_a_title_names_one_revision_that_an_old_node_predates(remote, write_model):
    text = """g (float[4] x) => (float[2] y) { y = Slice<starts=[1], ends=[3]>(x) }"""
    path = write_model(text, opset=9)
    (finding,) = remote.json("reduce", path, "--tool", "tvm", status=1)["findings"]
    assert finding["title"].count("before opset") == 1
