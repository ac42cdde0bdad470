"""diffbench works when it is installed outside the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_campaign_runs_from_an_installed_copy(tmp_path, source):
    def run(*command, **options):
        return subprocess.run(command, cwd=tmp_path, **{"check": True} | options)

    requirement = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", CHECKOUT)
        (requirement,) = tmp_path.glob("dist/*.whl")
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "-q", "-c", CHECKOUT / "constraints.txt", requirement)
    done = run(
        *("venv/bin/diffbench", "fuzz", "--seconds", "20", "--seed", "1", "--json"),
        check=False,
        stdout=subprocess.PIPE,
    )
    assert done.returncode == 1
    assert json.loads(done.stdout)["operators_compared"] > 0
    extra = run(
        "venv/bin/diffbench", "fuzz", "--tool", "openvino", check=False, stderr=subprocess.PIPE
    )
    assert extra.returncode == 2 and b"diffbench[openvino]" in extra.stderr
