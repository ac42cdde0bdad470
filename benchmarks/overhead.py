"""What a round costs beside the tool's own timings: ours, and GradBench's in the same run.

The overhead of a round is the time from the analysis before it to its own, less every timing that
the tool reports. It covers encoding, transport, the relay, the log, the store and validation.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.command import COMMAND

ONCE = ["--min-runs", "1", "--min-seconds", "0"]
LARGE = ["-n", "1280000", *ONCE]
SMALL = ["-n", *map(str, range(2, 502)), *ONCE]
HELLO_RUNS = 10
SOURCES = "python/gradbench/gradbench"


def overheads(rounds: Iterable[tuple[int, int]]) -> list[float]:
    """Takes when each analysis came and what its tool had timed. Returns milliseconds."""
    ends, inside = zip(*rounds, strict=True)
    return [(ends[i] - ends[i - 1] - inside[i]) / 1e6 for i in range(1, len(ends))]


def our_rounds(folder: Path, eval_: str, tool: str, flags: list[str]) -> Iterator[tuple[int, int]]:
    log = folder / "ours.jsonl"
    command = [COMMAND, "run", "--eval", eval_, "--tool", tool, "-o", log, "--db", folder / "db"]
    subprocess.run([*command, "--", *flags], check=True, capture_output=True)
    inside = 0
    for event in map(json.loads, log.read_text().splitlines()):
        if "round" in event:
            timings = event["round"].get("timings", ())
            inside = sum(int(sample) for timing in timings for sample in timing["nanoseconds"])
        elif "analysis" in event:
            yield int(event["elapsed_nanoseconds"]), inside


def upstream_rounds(
    folder: Path, checkout: Path, tool: str, flags: list[str]
) -> Iterator[tuple[int, int]]:
    log = folder / "upstream.jsonl"
    command = [checkout / "target/release/gradbench", "run", "-o", log]
    command += ["--eval", shlex.join([sys.executable, f"{SOURCES}/evals/lse/run.py", *flags])]
    command += ["--tool", shlex.join([sys.executable, f"{SOURCES}/tools/{tool}/run.py"])]
    paths = [str(checkout / "python/gradbench"), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": ""}
    subprocess.run(command, cwd=checkout, env=environment, check=True, capture_output=True)
    inside = 0
    for entry in map(json.loads, log.read_text().splitlines()):
        if timings := entry.get("response", {}).get("timings"):
            inside = sum(timing["nanoseconds"] for timing in timings)
        elif entry.get("message", {}).get("kind") == "analysis":
            yield entry["elapsed"]["nanoseconds"], inside


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    about = "of GradBench, with its CLI and its manual tool built, and its imports installed"
    parser.add_argument("checkout", type=Path, nargs="?", help=about)
    parser.add_argument("--tool", choices=["jax", "pytorch"], default="pytorch")
    parser.add_argument("--repetitions", type=int, default=3)
    arguments = parser.parse_args()
    tool, checkout = arguments.tool, arguments.checkout

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for eval_, flags, runs in (("hello", [], HELLO_RUNS), ("lse", SMALL, 1)):
            each = (overheads(our_rounds(folder, eval_, "manual", flags)) for _ in range(runs))
            small = [overhead for run in each for overhead in run]
            # Quick rounds are stored in batches, whose cost shows only in the mean.
            median, mean = statistics.median(small), statistics.mean(small)
            print(f"{len(small)} small rounds of {eval_}: median {median:.2f} ms, mean {mean:.2f}")
        ours, theirs = [], []
        for _ in range(arguments.repetitions):
            ours += overheads(our_rounds(folder, "lse", tool, LARGE))
            if checkout:
                theirs += overheads(upstream_rounds(folder, checkout.absolute(), tool, LARGE))
        sizes = {log.stem: log.stat().st_size for log in folder.glob("*.jsonl")}
    print(f"gradient at n=1,280,000: {statistics.median(ours):.0f} ms, log {sizes['ours']:,} bytes")
    if checkout:
        print(
            f"GradBench: {statistics.median(theirs):.0f} ms, log {sizes['upstream']:,} bytes; "
            f"{statistics.median(theirs) / statistics.median(ours):.0f} times ours"
        )


if __name__ == "__main__":
    main()
