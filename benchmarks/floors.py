"""How long people wait: for a first finding, a cold check, and commands that start no service.

Each figure is the median of wall-clock times. Use a Linux machine that is otherwise idle.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median

import numpy as np
import onnx
from benchmarks import specimens
from benchmarks.command import COMMAND
from benchmarks.interfaces import cli

from diffbench.graphs.ir import Case
from diffbench.graphs.judge import Judge
from diffbench.graphs.serde import from_model

# What a user would write to run a model on both backends, with no comparison.
BACKENDS_ALONE = """
import os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["torch"] = None  # TVM would import it where it is installed, which ours does not
import numpy as np, onnx, onnxruntime, tvm
from tvm.relax.frontend.onnx import from_onnx

x = np.ones((4, 1000), "float32")
onnxruntime.InferenceSession(sys.argv[1]).run(None, {"x0": x})
executable = tvm.compile(from_onnx(onnx.load(sys.argv[1])), target="llvm")
tvm.relax.VirtualMachine(executable, tvm.cpu())["main"](tvm.runtime.tensor(x))
"""


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def until_first_finding(seed: int) -> float:
    out = Path(f"findings{seed}")
    command = [COMMAND, "fuzz", "--seed", str(seed), "--out", out]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as fuzz:

        def wait() -> None:
            while not any(out.glob("*/repro.py")) and fuzz.poll() is None:
                time.sleep(0.05)

        waited = seconds(wait)
        fuzz.terminate()
    return waited


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repetitions", type=int, default=5)
    parser.add_argument("--seed", type=int, default=4100, help="of the first campaign")
    arguments = parser.parse_args()
    turns, fresh = range(arguments.repetitions), count()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["DIFFBENCH_DB"] = "store.db"
        specimens.one_node(Path("small.onnx"))
        heavy = specimens.perceptron(Path("heavy.onnx"), 25, 1000)
        waits = [until_first_finding(arguments.seed + turn) for turn in turns]
        print(f"first finding: {median(waits):.1f} s, at most {max(waits):.1f} s")
        for line in (
            "check small.onnx",
            "--help",
            "generate --count 1",
            "metrics small.onnx",
            "scaffold small.onnx --suite {}.toml",
            f"mark findings{arguments.seed} --known {{}}.txt",
        ):
            times = [seconds(partial(cli, line.format(next(fresh)))) for _ in turns]
            print(f"{line}: {median(times):.2f} s")
        case = Case(from_model(onnx.load(heavy)), {"x0": np.ones((4, 1000), "float32")})
        calls = (
            partial(cli, f"check {heavy}"),
            partial(subprocess.run, [sys.executable, "-c", BACKENDS_ALONE, heavy], check=True),
            lambda: Judge(case).decided,
        )
        whole, alone, judge = map(median, zip(*(map(seconds, calls) for _ in turns), strict=True))
        print(
            f"check of 100 MB: {whole:.2f} s, {whole / alone:.2f} times the backends alone "
            f"({alone:.2f} s). Without the judge's {judge:.2f} s, {(whole - judge) / alone:.2f}."
        )


if __name__ == "__main__":
    main()
