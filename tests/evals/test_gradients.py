import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from conftest import Cli
from diffbench.intermediary.launcher import local_bench

TOOL = "misderived:mode=compiled"
SMALL = ["--max-nodes", 3, "--max-rank", 2, "--max-length", 3, "--jobs", 1, "--seed", 1]


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    with local_bench(["check", "gradients"], ["misderived", "onnx-reference"]) as client:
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


def test_a_tool_without_derivatives_is_refused(cli):
    line = cli.refusal("fuzz", "--gradients", "--tool", "onnx-reference", "--jobs", 1)
    assert "needs GRADIENT, which tool onnx-reference lacks" in line
