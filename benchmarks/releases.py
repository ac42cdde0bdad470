"""Real comparisons, through the command line: of unchanged code, and of two ONNX Runtime releases.

python -m venv old && old/bin/pip install onnxruntime==1.20.1 onnx
python -m benchmarks.releases --old old/bin/python
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.command import COMMAND

RUNS_A_SIDE = 3


def diffbench(store, *words):
    command = [COMMAND, *map(str, words), "--db", store]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode > (words[0] == "compare"):
        sys.exit(f"diffbench {words[0]} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done


def unchanged(run, suites, tools, comparisons):
    """Each run against the one before it, as in a nightly job."""
    flags = [word for tool in tools for word in ("--tool", tool)]
    alarms = 0
    for night in range(comparisons + 1):
        run("latency", *suites, *flags, "--label", f"night-{night}")
        if night:
            done = run("compare", f"night-{night - 1}", f"night-{night}", "--json")
            counts = json.loads(done.stdout)["counts"]
            # Nothing has changed, so good news is as false as bad.
            alarms += bool(done.returncode or "faster" in counts)
            print(f"comparison {night}: {counts}", flush=True)
    print(f"{alarms} of {comparisons} comparisons of unchanged code raised an alarm.\n")
    return alarms


def releases(run, suites, python):
    for _ in range(RUNS_A_SIDE):
        run("latency", *suites, "--tool", f"onnxruntime:python={python}", "--label", "old")
        run("latency", *suites, "--tool", "onnxruntime", "--label", "new")
    print(f"$ diffbench compare old new --all\n{run('compare', 'old', 'new', '--all').stdout}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="*", help="default: the built-in suite")
    parser.add_argument("--old", metavar="PYTHON", help="an interpreter with another release")
    parser.add_argument("--tool", action="append", help="of unchanged code (default: onnxruntime)")
    parser.add_argument("--comparisons", type=int, default=10)
    arguments = parser.parse_args()
    tools, alarms = arguments.tool or ["onnxruntime"], 0
    with tempfile.TemporaryDirectory() as folder:
        if arguments.comparisons:
            run = partial(diffbench, f"{folder}/unchanged.db")
            alarms = unchanged(run, arguments.suites, tools, arguments.comparisons)
        if arguments.old:
            releases(partial(diffbench, f"{folder}/releases.db"), arguments.suites, arguments.old)
    return int(alarms > 0)


if __name__ == "__main__":
    sys.exit(main())
