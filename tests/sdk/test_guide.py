"""The code in the guides runs as it stands. tests/examples has what needs grpcurl or cargo."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import planted
from diffbench.intermediary.launcher import local_bench
from examples.listings import listings

GUIDE = Path(__file__).parents[2] / "docs" / "writing-a-tool.md"


def test_the_guides_tool_eval_and_client_work_together(cli):
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", GUIDE.read_text(), re.DOTALL):
        (cli.folder / name).write_text(code)
    points = {
        "diffbench.tools": {"finite": "finite:Finite"},
        "diffbench.evals": {"negative": "negative:Negative"},
    }
    planted.package(cli.folder, "guide", points)
    path = {"PYTHONPATH": str(cli.folder)}
    assert cli("run", "--eval", "hello", "--tool", "finite", **path).returncode == 0
    timed = ["--eval", "lse", "--tool", "finite", "--", "-n", 5, "--quick", "--min-runs", 3]
    (run,) = cli.json("run", *timed, status=0, **path)["runs"]
    assert {(round_["runs"], round_["verdict"]) for round_ in run["rounds"]} == {(3, "ok")}
    script = [sys.executable, cli.folder / "drive.py"]
    assert subprocess.check_output(script, env=os.environ | path, text=True) == "success 1\n"


def test_the_python_client_and_plain_stubs_call_a_bench_with_a_token(tmp_path, monkeypatch):
    monkeypatch.setenv("DIFFBENCH_TOKEN", "a-secret")
    (tmp_path / "protos").symlink_to(GUIDE.parents[1] / "protos")
    (client,) = listings("clients.md", "The Python client")
    generate, stubs = listings("clients.md", "Generated stubs")
    with local_bench(["hello"], ["manual"], address="127.0.0.1:0") as bench:
        monkeypatch.setenv("BENCH", bench.address)
        client.check(tmp_path, sys.executable, "-c")
        generate.check(tmp_path, "bash", "-ec")
        # Without `site`, the libraries can be imported and an editable diffbench cannot.
        monkeypatch.setenv("PYTHONPATH", f"stubs:{sysconfig.get_path('purelib')}")
        stubs.check(tmp_path, sys.executable, "-S", "-c")
