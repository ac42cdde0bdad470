import tomllib

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from diffbench.evals.latency import Latency
from diffbench.sdk.serving import serve_tool
from diffbench.sdk.tool import Functions, Tool
from diffbench.v1.tool_pb2 import CAPABILITY_ONNX

QUICK = ["--trials", 2, "--min-seconds", 0]
RELU = "g (float[n,8] x) => (float[n,8] y) { a = Sin(x) y = Relu(a) }"
SINE = "g (float[2] x) => (float[2] y) { y = Sin(x) }"
# The judge has no reading of ONNX Runtime's own operators.
FOREIGN = "g (float[2] x) => (float[2] y) { y = com.microsoft.FastGelu(x) }"


@pytest.fixture
def scaffold(cli, write_model):
    def scaffold(*flags, **models):
        paths = [write_model(text, f"{name}.onnx") for name, text in models.items()]
        done = cli("scaffold", *paths, *flags)
        assert done.returncode == 0, done.stderr
        return cli.folder / "suite.toml"

    return scaffold


def tools(*labels):
    return [word for label in labels for word in ("--tool", label)]


def verdicts(report):
    return {c["name"]: [tool["verdict"] for tool in c["tools"].values()] for c in report["cases"]}


class Plain(Tool):
    """Knows nothing of repetitions. From its second call on, it adds `drift` to its answers."""

    name, id, version = "plain", "0d0c8a55-51a6-4bd5-a0c3-3c5a8f1b7f10", "1"

    def __init__(self, drift):
        self._errors = iter([0, drift, drift])

    def describe(self, settings):
        description = super().describe(settings)
        description.capabilities.append(CAPABILITY_ONNX)
        return description

    def define(self, module, call):
        evaluator = ReferenceEvaluator(module.onnx.content.read_bytes())
        return Functions(run=lambda feeds: [evaluator.run(None, feeds)[0] + next(self._errors)])


def test_the_built_in_suite_keeps_its_bytes():
    """If this fails, every user's store would refuse the suite: give the changed part a new ID."""
    digests = {
        c.name: [c.contents[key][:8] for key in sorted(c.contents)] for c in Latency({}).cases()
    }
    assert digests == {
        "mlp": ["f1609bbf", "10cfa6e7"],
        "cnn": ["701cf607", "d5d36c9a"],
        "attention": ["f1609bbf", "9d6407cf"],
        "elementwise": ["03602228", "947d2243"],
    }


def test_the_built_in_suite_is_timed_in_interleaved_trials(remote, bench):
    labels = ["onnxruntime", "onnxruntime:opt=off"]
    report = remote.json("latency", *tools(*labels), *QUICK, "--min-runs", 4, status=0)
    names = ["mlp", "cnn", "attention", "elementwise"]
    assert verdicts(report) == {name: ["ok", "ok"] for name in names}
    assert all(case["decided"] > 0.99 for case in report["cases"])
    mlp = report["cases"][0]["tools"]["onnxruntime"]
    assert {name: t["count"] for name, t in mlp["timings"].items()} == {"compile": 2, "run": 8}
    # Its weights alone take 2 MiB, and the process that it was forked from over 40.
    assert 2 << 20 < mlp["peak_memory_bytes"] < 20 << 20
    stored = [(r.benchmark.name, r.tool) for r in bench.results(report["run"])]
    assert stored == [(name, label) for name in names for label in labels] * 2


def test_faults_are_stored_once_and_the_rest_goes_on(remote, bench, scaffold, cli):
    suite = scaffold(relu=RELU, sine=SINE)
    faults = [f"planted:fault={fault}" for fault in ("segfault", "exception", "one-percent")]
    command = ["latency", suite, *tools(*faults, "onnxruntime"), *QUICK]
    report = remote.json(*command, status=1)
    assert verdicts(report) == {
        "relu": ["crash", "error", "wrong-result", "ok"],
        "sine": ["ok"] * 4,
    }
    assert len(bench.results(report["run"])) == 3 + 2 * 5
    accused = [report["cases"][0]["tools"][label] for label in faults]
    assert not any(tool["timings"] for tool in accused)
    checked = remote.json("check", "relu.onnx", *tools(faults[0]), status=1)
    for run, expected in [(report, accused), (checked, accused[:1])]:
        compared = {d.id for d in bench.compare("", run["run"]).differences}
        assert compared >= {tool["id"] for tool in expected}
    assert cli("mark", *(tool["id"] for tool in accused)).returncode == 0
    done = remote(*command)
    assert done.returncode == 0 and f"crash (known, ID {accused[0]['id']})" in done.stdout


def test_a_refusal_accuses_nobody(remote, scaffold):
    suite = scaffold(foreign=FOREIGN)
    report = remote.json(
        "latency", suite, *tools("onnx-reference", "onnxruntime"), *QUICK, status=0
    )
    assert verdicts(report) == {"foreign": ["unsupported", "undecided"]}


def test_a_hang_is_a_fault_and_the_other_cases_go_on(remote, scaffold):
    suite = scaffold(relu=RELU, sine=SINE)
    report = remote.json("latency", suite, *tools("planted:fault=hang"), "--timeout", 2, status=1)
    assert verdicts(report) == {"sine": ["ok"], "relu": ["timeout"]}


@pytest.mark.parametrize(
    ("drift", "status", "words"), [(0, 0, "one call a trial"), (1, 1, "wrong-result")]
)
def test_a_tool_that_ignores_repetitions_is_timed_and_checked_in_every_trial(
    remote, scaffold, drift, status, words
):
    with serve_tool(Plain(drift), "127.0.0.1:0") as address:
        done = remote("latency", scaffold(sine=SINE), *tools(f"grpc://{address}"), *QUICK)
    assert done.returncode == status and words in done.stdout, done.stderr


def test_a_case_runs_only_on_its_devices(remote, scaffold):
    suite = scaffold("--device", "cuda", sine=SINE)
    assert "nothing to run" in remote.refusal("latency", suite, *tools("onnxruntime"))
    scaffold("--device", "cpu", relu=RELU)
    report = remote.json("latency", suite, *tools("onnxruntime"), *QUICK, status=0)
    assert verdicts(report) == {"sine": [], "relu": ["ok"]}
    assert report["notes"] == ["Not run: no tool has a device of case 'sine'."]


def test_a_bad_case_is_named_and_the_others_are_timed(remote, scaffold):
    suite = scaffold("--dim", "n=3", relu=RELU)
    suite.write_text(suite.read_text().replace("n = 3", "m = 3"))
    scaffold(sine=SINE)
    done = remote("latency", suite, *tools("onnxruntime"), *QUICK)
    assert done.returncode == 2 and "case 'relu': the model has no dimension 'm'" in done.stderr
    assert done.stdout.splitlines()[1].split()[:3] == ["sine", "onnxruntime", "ok"]
    suite.write_text(suite.read_text().replace("m = 3", "n = 3"))
    assert remote("latency", suite, *tools("onnxruntime"), *QUICK).returncode == 0


def test_other_bytes_under_the_same_id_are_refused(remote, scaffold, write_model):
    command = ["latency", scaffold(sine=SINE), *tools("onnxruntime"), *QUICK]
    assert remote(*command).returncode == 0
    write_model(SINE.replace("Sin", "Cos"), "sine.onnx")
    assert "model_id" in remote.refusal(*command)


def test_a_test_folder_becomes_cases_whose_outputs_decide(cli, remote, write_model):
    folder = write_model(FOREIGN, "gelu/model.onnx").parent
    for index, y in enumerate(([0, 10], [0, 11])):
        (data_set := folder / f"test_data_set_{index}").mkdir()
        for file, array in (("input_0.pb", [0, 10]), ("output_0.pb", y)):
            onnx.save_tensor(onnx.numpy_helper.from_array(np.float32(array)), data_set / file)
    (cli.folder / "suites").mkdir()
    assert cli("scaffold", "gelu", "--suite", "suites/s.toml").returncode == 0
    report = remote.json("latency", "suites/s.toml", *tools("onnxruntime"), *QUICK, status=1)
    assert verdicts(report) == {
        "gelu/test_data_set_0": ["ok"],
        "gelu/test_data_set_1": ["wrong-result"],
    }


def test_scaffold_only_appends_and_a_refusal_changes_nothing(cli, scaffold):
    suite = scaffold(relu=RELU)
    mine = b"\xef\xbb\xbf" + suite.read_bytes().replace(b"\n", b"\r\n") + b"# my remark"
    suite.write_bytes(mine)
    assert "named 'relu' already" in cli.refusal("scaffold", "relu.onnx")
    assert "no dimension 'm'" in cli.refusal("scaffold", "relu.onnx", "--name", "b", "--dim", "m=2")
    assert suite.read_bytes() == mine
    np.save(cli.folder / "in.npy", np.zeros((2, 8), np.float32))
    scaffold("--name", 'a "wide" one', "--input", "x=in.npy", relu=RELU)
    assert suite.read_bytes().startswith(mine)
    first, second = tomllib.loads(suite.read_text("utf-8-sig"))["case"]
    assert first["model"] == second["model"] and first["input"]["id"] != second["input"]["id"]
    assert (second["name"], second["input"]["files"]) == ('a "wide" one', {"x": "in.npy"})
