"""Two Dask workers of one thread against `fuzz --jobs 2`, on the same seeds and the same two cores.

Every time is wall-clock, from the start of the command to its end, so it includes the start of the
workers' benches. The scheduler and the client share the two cores. Use an idle Linux machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from benchmarks.speed import COMMAND, timed

# Given no address, Dask listens on every interface and asks the network which is its own.
LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
# As in docs/scale-out.md.
UNWATCHED = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
}
# The generator and the judge set the pace of the first, and the compiler that of the second.
CAMPAIGNS = (
    (["--tool", "onnxruntime"], 5000),
    (["--no-reduce"], 1000),
)


class Cluster:
    """Dask's own commands, on loopback. Each process writes its log in `folder`."""

    def __init__(self, folder: Path, environment: Mapping[str, str]) -> None:
        self.processes: list[subprocess.Popen[bytes]] = []
        self.address = ""
        self._folder = folder
        self._environment = {**os.environ, "DASK_TEMPORARY_DIRECTORY": str(folder), **environment}

    def add_scheduler(self, protocol: str) -> None:
        file = self._folder / "scheduler.json"
        options = ["--protocol", protocol, "--port", "0", "--scheduler-file", str(file)]
        scheduler = self._start(["scheduler", *options], {})
        while not (file.exists() and file.read_text().endswith("}")):
            if scheduler.poll() is not None:
                raise RuntimeError((self._folder / "0.log").read_text())
            time.sleep(0.05)
        self.address = json.loads(file.read_text())["address"]

    def add_worker(self, *options: str, **variables: str) -> subprocess.Popen[bytes]:
        return self._start(["worker", self.address, "--nthreads", "1", *options], variables)

    def _start(self, words: list[str], variables: Mapping[str, str]) -> subprocess.Popen[bytes]:
        with (self._folder / f"{len(self.processes)}.log").open("w") as log:
            process = subprocess.Popen(
                [Path(sys.executable).with_name("dask"), *words, *LOOPBACK],
                env={**self._environment, **variables},
                stdout=log,
                stderr=log,
            )
        self.processes.append(process)
        return process


@contextmanager
def running(folder: Path, protocol: str = "tcp", **environment: str) -> Iterator[Cluster]:
    """A scheduler with no workers yet."""
    cluster = Cluster(folder, environment)
    try:
        cluster.add_scheduler(protocol)
        yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()


def main() -> None:
    # Imported late: the tests load this module for its cluster.
    from distributed import Client

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the counts of models")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])

    def campaign(options: list[str], count: int, *where: object) -> float:
        with tempfile.TemporaryDirectory() as name:
            limits = ["--count", count, "--seed", arguments.seed]
            output, spent = timed(
                [COMMAND, "fuzz", "--json", *limits, *options, *where], 2, Path(name)
            )
        totals = json.loads(output)
        if (totals["tested"], totals["models"]) != ([[0, count]], count):
            sys.exit(f"tested {totals['tested']} in {totals['models']} models, not 0 to {count}")
        findings, operators = len(totals["findings"]), totals["operators_compared"]
        print(f"  {where[0]}: {spent:.1f} s, {operators} operators compared, {findings} findings")
        return spent

    for options, usual in CAMPAIGNS:
        count = round(usual * arguments.scale)
        print(f"{' '.join(options)}, seeds 0 to {count - 1}", flush=True)
        local = campaign(options, count, "--jobs", 2)
        # Started afterwards, since even an idle cluster would slow the local run.
        with tempfile.TemporaryDirectory() as name, running(Path(name), **UNWATCHED) as cluster:
            for _ in range(2):
                cluster.add_worker()
            with Client(cluster.address) as client:
                client.wait_for_workers(2, timeout=60)
            spread = campaign(options, count, "--scheduler", cluster.address)
        print(f"  the workers ran at {local / spread:.0%} of the local speed", flush=True)


if __name__ == "__main__":
    main()
