import numpy as np
import onnx
import pytest
from onnx import numpy_helper

CHAIN = """g (float[n,8] x) => (float[n,8] y) {
    a = Sin(x)
    b = Exp(a)
    c = Relu(b)
    y = Add(c, x)
}"""
# The judge has no reading of ONNX Runtime's own operators.
FOREIGN = "g (float[8] x) => (float[8] y) { a = com.microsoft.FastGelu(x) y = Relu(a) }"
ALL = ["--tool", "tvm", "--tool", "onnxruntime", "--tool", "onnx-reference"]


def check(cli, *arguments, status):
    (case,) = cli.json("check", *arguments, status=status)["cases"]
    return case


def verdicts(case):
    return [tool["verdict"] for tool in case["tools"].values()]


def save_tensor(path, array):
    path.parent.mkdir(exist_ok=True)
    onnx.save_tensor(numpy_helper.from_array(np.float32(array)), path)


def test_a_right_model_is_cleared_on_every_backend(remote, write_model):
    case = check(remote, write_model(CHAIN, "my modèle.onnx"), *ALL, "--dim", "n=5", status=0)
    assert (case["decided"], case["disagree"], verdicts(case)) == (1, False, ["ok"] * 3)
    assert case["made_up_inputs"] == {"x": [5, 8]}


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        ("wrong-value", "wrong-result"),
        ("one-percent", "wrong-result"),
        ("wrong-shape", "wrong-shape"),
        ("wrong-dtype", "wrong-dtype"),
        ("exception", "error"),
        ("segfault", "crash"),
        ("hang", "timeout"),
    ],
)
def test_a_planted_fault_accuses_its_tool_alone(remote, write_model, fault, verdict):
    label = f"planted:fault={fault}"
    limit = ["--timeout", 4] if fault == "hang" else []
    case = check(remote, write_model(CHAIN), "--tool", label, *ALL[2:4], *limit, status=1)
    assert verdicts(case) == [verdict, "ok"]
    if verdict.startswith("wrong"):
        assert case["tools"][label]["node"] == "the Relu that computes c"


def test_tools_that_differ_where_the_judge_is_blind_only_disagree(remote, write_model):
    model = write_model(FOREIGN)
    same = check(remote, model, "--tool", "planted", *ALL[2:4], status=0)
    assert (same["decided"], same["disagree"], verdicts(same)) == (0, False, ["undecided"] * 2)
    case = check(remote, model, "--tool", "planted:fault=wrong-value", *ALL[2:4], status=1)
    assert (case["disagree"], verdicts(case)) == (True, ["undecided"] * 2)
    assert case["unknown_operators"] == ["com.microsoft.FastGelu"]


def test_a_refusal_accuses_nobody(remote, write_model):
    case = check(remote, write_model(FOREIGN), "--tool", "onnx-reference", status=0)
    assert verdicts(case) == ["unsupported"]


@pytest.mark.parametrize(("expected", "verdict"), [(20, "ok"), (21, "wrong-result")])
def test_supplied_outputs_decide_what_the_judge_cannot(remote, write_model, expected, verdict):
    folder = write_model(FOREIGN, "case/model.onnx").parent
    save_tensor(folder / "test_data_set_0/input_0.pb", [20] * 8)
    save_tensor(folder / "test_data_set_0/output_0.pb", [expected] * 8)
    assert verdicts(check(remote, folder, *ALL[2:4], status=int(verdict != "ok"))) == [verdict]


def test_wrong_supplied_outputs_fail_the_check_but_accuse_no_tool(remote, write_model):
    folder = write_model("g (float[2] x) => (float[2] y) { y = Relu(x) }", "a/model.onnx").parent
    for number, output in enumerate([[0, 1], [-1, 1]]):
        save_tensor(folder / f"test_data_set_{number}/input_0.pb", [-1, 1])
        save_tensor(folder / f"test_data_set_{number}/output_0.pb", output)
    case = check(remote, folder, *ALL[2:4], status=1)
    assert verdicts(case) == ["ok"]
    assert "supplied outputs are wrong" in case["differences"][0]


@pytest.mark.parametrize("given", [["both.npz"], ["b=two.npy", "one.pb"], ["one.pb", "two.npy"]])
def test_inputs_come_from_any_format(remote, write_model, given):
    model = write_model("g (float[1] a, float[2] b) => (float[2] y) { y = Sub(a, b) }")
    np.savez(remote.folder / "both.npz", b=np.float32([2, 3]), a=np.float32([1]))
    np.save(remote.folder / "two.npy", np.float32([2, 3]))
    save_tensor(remote.folder / "one.pb", [1])
    inputs = [word for name in given for word in ("--input", name)]
    case = check(remote, model, *ALL[2:4], *inputs, status=0)
    assert (case["made_up_inputs"], verdicts(case)) == ({}, ["ok"])


def test_external_data_travels_in_chunks(remote, write_model):
    path = write_model("g (int64[1,4] ids) => (float[1,4,256] y) { y = Gather(table, ids) }")
    model = onnx.load(path)
    table = np.random.default_rng(0).standard_normal((5000, 256), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(table, "table"))
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    case = check(remote, path, *ALL, status=0)
    assert (case["decided"], verdicts(case)) == (1, ["ok"] * 3)


def test_one_bad_file_does_not_stop_the_others(remote, write_model):
    document = remote.json("check", "absent.onnx", write_model(CHAIN), *ALL[2:4], status=2)
    assert [verdicts(case) for case in document["cases"]] == [["ok"]]


def test_a_fault_marked_as_known_passes(cli, remote, write_model):
    arguments = [write_model(CHAIN), "--tool", "planted:fault=wrong-shape"]
    (tool,) = check(remote, *arguments, status=1)["tools"].values()
    assert "diffbench reduce" in remote("check", *arguments).stdout
    assert cli("mark", tool["id"]).returncode == 0
    said = remote("check", *arguments).stdout
    assert "known" in said and "diffbench reduce" not in said
    assert verdicts(check(remote, *arguments, status=0)) == ["wrong-shape"]


def folder_with(write_model, text, inputs, outputs):
    folder = write_model(text, "case/model.onnx").parent
    (folder / "test_data_set_0").mkdir()
    for part, arrays in (("input", inputs), ("output", outputs)):
        for number, array in enumerate(arrays):
            path = folder / f"test_data_set_0/{part}_{number}.pb"
            onnx.save_tensor(numpy_helper.from_array(array), path)
    return folder


def branching(op, outputs="float[2] y", rest=""):
    return f"""g (float[2] x) => ({outputs}) <bool c = {{1}}> {{ {rest} y = If(c) <
        then_branch = a () => (float[2] p) {{ p = {op}(x) }},
        else_branch = b () => (float[2] q) {{ q = Neg(x) }}> }}"""


def test_where_rounding_decides_nothing_garbage_still_disagrees(remote, write_model):
    text = """g (float16[4,64] x, float16[64,4] w) => (float16[4,4] y) {
        t = MatMul(x, w) y = Softmax(t) }"""
    done = remote("check", write_model(text), *ALL[2:])
    assert done.returncode == 0
    assert "rounding alone" in done.stdout
    assert "Between onnxruntime and onnx-reference, y " in done.stdout
    x = np.float16(np.random.default_rng(0).standard_normal((4, 64)))
    garbage = np.full((4, 4), 1000, np.float16)
    folder = folder_with(write_model, text, [x, x.reshape(64, 4)], [garbage])
    case = check(remote, folder, *ALL[2:4], status=1)
    assert (case["disagree"], verdicts(case)) == (True, ["undecided"])


def test_a_tool_that_strays_beyond_rounding_disagrees(remote, write_model):
    model = write_model("""g (float[1] x) => (float[1] y) <float[1] k = {1e-3}> {
        s = Sqrt(x) p = Mul(s, s) f = Floor(p) m = Mul(f, k) y = Relu(m) }""")
    np.save(remote.folder / "x.npy", np.float32([4]))
    tools = ["--tool", "planted:fault=wrong-value", *ALL[2:4]]
    (difference,) = check(remote, model, *tools, "--input", "x.npy", status=1)["differences"]
    assert difference.startswith("planted:fault=wrong-value and the judge's estimate disagree")


def test_a_skipped_random_output_is_not_said_to_match(remote, write_model):
    text = branching("Relu", "float[2] y, float[2] r", "r = RandomNormalLike(x)")
    x = np.float32([1, 2])
    case = check(remote, folder_with(write_model, text, [x], [x, x]), *ALL[2:4], status=0)
    assert verdicts(case) == ["undecided"]
    assert case["tools"]["onnxruntime"]["message"] == "It matches the supplied y. Undecided: r."


@pytest.mark.parametrize(
    ("op", "output", "status"),
    [
        ("RandomNormalLike", np.float32([1, 2]), 0),
        ("Relu", np.float64([1, 2]), 1),
        ("Relu", np.float32([1, 2, 3]), 1),
    ],
)
def test_unfit_supplied_outputs_accuse_nobody(remote, write_model, op, output, status):
    folder = folder_with(write_model, branching(op), [np.float32([1, 2])], [output])
    assert verdicts(check(remote, folder, *ALL[2:4], status=status)) == ["undecided"]


def test_supplied_outputs_need_their_inputs(remote, write_model):
    folder = folder_with(write_model, branching("Relu"), [], [np.float32([1, 2])])
    assert "not the input 'x'" in remote.refusal("check", folder, *ALL[2:4])


def test_a_stale_annotation_is_not_the_tools_fault(remote, write_model):
    model = write_model("g (float[2] x) => (float[2] y) <float16[2] t> { t = Relu(x) y = Neg(t) }")
    assert verdicts(check(remote, model, *ALL[2:], status=0)) == ["undecided", "ok"]


@pytest.mark.parametrize("fault", ["exception", "segfault"])
def test_a_failure_on_unvalidated_inputs_only_disagrees(remote, write_model, fault):
    arguments = [write_model(FOREIGN), "--tool", f"planted:fault={fault}"]
    assert verdicts(check(remote, *arguments, status=0)) == ["undecided"]
    case = check(remote, *arguments, *ALL[2:4], status=1)
    assert (case["disagree"], verdicts(case)) == (True, ["undecided"] * 2)


def test_a_function_keeps_its_own_opset(remote):
    text = """<ir_version: 8, opset_import: ["local": 1]>
        g (float[2,3,4] x) => (float[2,3,4] y) { y = local.f(x) }
        <domain: "local", opset_import: ["": 17]> f (a) => (b) { b = Softmax(a) }"""
    onnx.save(onnx.parser.parse_model(text), remote.folder / "f.onnx")
    case = check(remote, "f.onnx", *ALL[2:4], status=0)
    assert (case["decided"], verdicts(case)) == (1, ["ok"])


def test_an_initializer_can_be_fed_or_the_limit_is_called_ours(remote, write_model):
    model = write_model("g (float[1] w) => (float[1] y) <float[1] w = {1}> { y = Neg(w) }")
    np.save(remote.folder / "w.npy", np.float32([5]))
    case = check(remote, model, *ALL[2:], "--input", "w=w.npy", status=0)
    assert verdicts(case) == ["ok", "unsupported"]
    assert case["tools"]["onnx-reference"]["message"].startswith("diffbench")


def test_a_documented_approximation_accuses_nobody(remote, write_model):
    model = write_model("""g (float[64] x) => (float[64] y)
        <float s = {0.0971}, float t = {0.0173}, int8 z = {0}> {
        a = QuantizeLinear(x, s, z)
        b = DequantizeLinear(a, s, z)
        c = QuantizeLinear(b, t, z)
        y = DequantizeLinear(c, t, z)
    }""")
    (tool,) = check(remote, model, "--tool", "onnxruntime", status=0)["tools"].values()
    assert tool["verdict"] == "undecided" and "DoubleQDQPairsRemover" in tool["message"]
