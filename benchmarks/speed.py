"""A campaign's speed, as ratios measured in one run. Use a Linux machine that is otherwise idle.

Every time is wall-clock, from the start of a process to its end.
"""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.command import COMMAND
from benchmarks.refusals import open_quickest, verdict

from diffbench.evals.fuzz.refusals import known_refusals
from diffbench.graphs.judge import Judge
from diffbench.graphs.recipe import Recipe
from diffbench.graphs.serde import to_model

# More than the stock loop gets through in a second.
STOCK_MODELS_PER_SECOND = 4

# Some models make TVM corrupt its heap. The loop then goes on in another fork, at no cost to it.
STOCK_LOOP = """
import multiprocessing, pickle, sys, time
deadline = time.monotonic() + float(sys.argv[2])
import onnx, tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

models = pickle.load(open(sys.argv[1], "rb"))
forks = multiprocessing.get_context("fork")
begun, operators = forks.RawValue("i"), forks.RawValue("i")

def loop():
    while time.monotonic() < deadline and begun.value < len(models):
        serialized, feeds = models[begun.value]
        begun.value += 1
        model = onnx.load_from_string(serialized)
        try:
            executable = tvm.compile(from_onnx(model), target="llvm")
            relax.VirtualMachine(executable, tvm.cpu())["main"](*map(tvm.runtime.tensor, feeds))
            operators.value += len(model.graph.node)
        except Exception:
            pass

while time.monotonic() < deadline:
    if begun.value == len(models):
        sys.exit("ran out of models")
    (process := forks.Process(target=loop)).start()
    process.join()
print(operators.value)
"""


def timed(command: list[object], cores: int, folder: Path) -> tuple[str, float]:
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    start = time.monotonic()
    done = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=os.environ | {"DIFFBENCH_DB": str(folder / "store.db")},
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        capture_output=True,
        text=True,
    )
    if done.returncode not in (0, 1) or not done.stdout:
        sys.exit(done.stderr[-2000:])
    return done.stdout, time.monotonic() - start


def write_stock_models(path: Path, seed: int, count: int) -> None:
    """Only models that TVM runs, so that the stock loop loses no time on failures."""
    with open_quickest("tvm") as (tvm, settings), open_quickest("onnxruntime") as (ort, _):
        rules = [
            rule for tool in (tvm, ort) for rule in known_refusals(tool.describe({}), "run", ())
        ]
        strategy = Recipe(seed=seed).start(lambda traits: any(r.traits <= traits for r in rules))
        models = [
            (to_model(case.graph).SerializeToString(), list(case.feeds.values()))
            for case in map(strategy.generate, range(count))
            if verdict(tvm, settings, Judge(case)) == "ok"
        ]
    path.write_bytes(pickle.dumps(models))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    seconds, seed = arguments.seconds, arguments.seed

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def campaign(jobs: int, *options: str) -> tuple[dict[str, float], float]:
            limits = ["--seconds", seconds, "--seed", seed, "--jobs", jobs]
            output, spent = timed([COMMAND, "fuzz", "--json", *limits, *options], jobs, folder)
            return json.loads(output), spent

        write_stock_models(folder / "models", seed, int(seconds * STOCK_MODELS_PER_SECOND))
        output, spent = timed([sys.executable, "-c", STOCK_LOOP, "models", seconds], 1, folder)
        rates = [int(output.split()[-1]) / spent]
        print(f"stock loop, 1 core: {rates[0]:.1f} operators/s", flush=True)
        for jobs, base in ((1, "the stock loop"), (2, "one job")):
            totals, spent = campaign(jobs, "--no-reduce")
            rates.append(totals["operators_compared"] / spent)
            print(
                f"--no-reduce --jobs {jobs}: {rates[-1]:.1f} operators/s, "
                f"{rates[-1] / rates[-2]:.2f} times {base}; "
                f"stock share {totals['stock_share']:.3f}",
                flush=True,
            )
        for options in (["--tool", "onnxruntime"], ["--tool", "onnxruntime", "--no-reduce"]):
            totals, spent = campaign(2, *options)
            print(f"{' '.join(options)}, 2 jobs: {totals['models_compared'] / spent:.0f} models/s")


if __name__ == "__main__":
    main()
