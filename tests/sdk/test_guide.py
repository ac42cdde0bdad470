"""The code in the guide to writing a tool runs as it stands."""

import os
import re
import subprocess
import sys
from pathlib import Path

GUIDE = Path(__file__).parents[2] / "docs" / "writing-a-tool.md"


def test_the_guides_tool_eval_and_client_work_together(cli):
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", GUIDE.read_text(), re.DOTALL):
        (cli.folder / name).write_text(code)
    package = cli.folder / "guide-0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: guide\nVersion: 0\n")
    (package / "entry_points.txt").write_text(
        "[diffbench.tools]\nfinite = finite:Finite\n"
        "[diffbench.evals]\nnegative = negative:Negative\n"
    )
    path = {"PYTHONPATH": str(cli.folder)}
    assert cli("run", "--eval", "hello", "--tool", "finite", **path).returncode == 0
    script = [sys.executable, cli.folder / "drive.py"]
    assert subprocess.check_output(script, env=os.environ | path, text=True) == "success 1\n"
