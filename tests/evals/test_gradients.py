import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from conftest import Cli
from diffbench.cli.commands import fuzz
from diffbench.evals.backend import Backend, Observation
from diffbench.evals.findings.incident import Incident
from diffbench.evals.findings.reproducer import reproducer
from diffbench.evals.findings.signature import signatures
from diffbench.graphs.ir import Node
from diffbench.graphs.judge import GradientJudge, TangentJudge, judge_node
from diffbench.intermediary.launcher import local_bench
from diffbench.sdk.identity import short_id
from diffbench.sdk.verdicts import Verdict
from diffbench.v1.tool_pb2 import DescribeResponse

TOOL = "misderived:mode=compiled"
SMALL = ["--max-nodes", 3, "--max-rank", 2, "--max-length", 3, "--jobs", 1, "--seed", 1]


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    with local_bench(["check", "gradients"], ["misderived", "onnx-reference", "tvm"]) as client:
        yield Cli(tmp_path_factory.mktemp("gradients"), "--remote", client.address)


def test_each_wrong_rule_is_one_small_finding_that_replays(cli):
    operators = ["--ops", "Cos,Tanh,Max,Sin", "--count", 14]
    document = cli.json("fuzz", "--gradients", "--tool", TOOL, *operators, *SMALL, status=1)
    assert document["decided"] > 0.9 and document["nonzero"] > 0.3
    found = {(*f["operators"], f["stage"], f["nodes"]): f for f in document["findings"]}
    rules = {(op, "gradient", 1) for op in ("Cos", "Tanh", "Max")}
    assert found.keys() == {*rules, ("Sin", "run", 1)}
    assert "broadcast" in found["Max", "gradient", 1]["title"]

    folder = cli.folder / found["Cos", "gradient", 1]["path"]
    x, y, seed, gradient = (
        numpy_helper.to_array(onnx.load_tensor(folder / "test_data_set_0" / f"{part}_0.pb"))
        for part in ("input", "output", "cotangent", "gradient")
    )
    np.testing.assert_allclose([y, gradient], [np.cos(x), -np.sin(x) * seed], rtol=1e-6)
    assert "## Cotangents" in (folder / "report.md").read_text()
    assert "diffbench" not in (folder / "repro.py").read_text()
    for variables, status in (({}, 1), ({"PLANTED_FIXED": "1"}, 0)):
        command = [sys.executable, folder / "repro.py"]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr

    # The model's own outputs are right, so only a replay of the gradient can still fail.
    (replayed,) = cli.json("recheck", folder, status=1)["findings"]
    assert (replayed["status"], replayed["verdict"]) == ("failing", "wrong-result")
    # On other settings it is still the gradient that is replayed, and still the same bug.
    eager = cli.json("recheck", folder, "--tool", "misderived:mode=eager", status=1)
    assert eager["findings"][0]["status"] == "failing"
    compared = cli.json("compare", "--eval", "check", "--tool", "misderived", status=0)
    assert compared["counts"] == {"still-failing": 1}


def test_a_campaign_that_compares_nothing_on_one_tool_does_not_pass(cli):
    tools = ["--tool", TOOL, "--tool", "tvm"]
    done = cli("fuzz", "--gradients", *tools, "--ops", "Atan", "--count", 2, *SMALL)
    assert done.returncode == 2 and "no operator was compared on tvm" in done.stderr


def test_the_default_tools_that_are_skipped_are_named(cli, monkeypatch, capsys):
    done = cli("fuzz", "--gradients", "--ops", "Neg", "--count", 1, *SMALL)
    assert "Skipping jax and pytorch, not served by that bench\n" in done.stderr

    for package in ("jax", "torch"):
        monkeypatch.setitem(sys.modules, package, None)
    assert fuzz._autodiff_tools(SimpleNamespace(remote=None)) == ["tvm"]
    assert capsys.readouterr().err.endswith(": pip install 'diffbench[jax,pytorch]'\n")


def test_the_reproducer_of_a_hang_waits_as_long_as_the_campaign_did():
    tool = SimpleNamespace(describe=lambda overlay, **case: DescribeResponse())
    judge = GradientJudge.like(judge_node(Node("Neg", ("x",), ("y",)), 18, [np.ones(1)]))
    seen = Observation(0, 120.2, Verdict.TIMEOUT, function="gradient")
    assert "TIMEOUT_SECONDS = 120\n" in reproducer(Incident(Backend(tool), judge, seen))


def test_scalars_of_a_wrong_dtype_are_one_bug_and_keep_their_ids():
    tool = SimpleNamespace(description=DescribeResponse(id="464c0af7-befe-4181-bba0-eb7e5c30788b"))

    def ids(op, shape, dtype=np.float64):
        judge = judge_node(Node(op, ("x",), ("y",)), 28, [np.ones(shape, np.float32)])
        outputs = [judge.values["y"].astype(dtype)]
        seen = Observation(0, 0, Verdict.WRONG_DTYPE, outputs, stage="tangent", function="tangent")
        incident = Incident(Backend(tool), TangentJudge.like(judge), seen)
        return list(map(short_id, signatures(incident, (), is_minimal=True)))

    (selu, alias), (shrink, same) = ids("Selu", ()), ids("Shrink", ())
    assert (selu, shrink, alias) == ("68bd686c54eb", "08c412192a75", same)
    assert alias not in ids("Selu", (2,)) + ids("Det", (1, 1)) + ids("Selu", (), np.float16)


def test_a_tool_without_derivatives_is_refused(cli):
    line = cli.refusal("fuzz", "--gradients", "--tool", "onnx-reference", "--jobs", 1)
    assert "needs GRADIENT, which tool onnx-reference lacks" in line
