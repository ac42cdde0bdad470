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
from typing import NamedTuple

import psutil
from benchmarks.command import COMMAND
from benchmarks.speed import timed

# Given no address, Dask listens on every interface and asks the network which is its own.
LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
# As in docs/scale-out.md.
UNWATCHED = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
    "DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "2s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "5s",
}
# The generator and the judge set the pace of the first, and the compiler that of the second. That
# one is run for three seeds: the two sides draw different models, and a model that hangs TVM costs
# the side that meets it more than all of Dask's overhead.
CAMPAIGNS = (
    (["--tool", "onnxruntime"], 5000, 1),
    (["--no-reduce"], 1000, 3),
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


class Timing(NamedTuple):
    seconds: float
    # A model hung, or may have: one that is only slow on screening stays unconfirmed.
    stalled: bool


def campaign(options: list[object], count: int, cluster: Cluster | None = None) -> Timing:
    """Also prints where the time went."""

    def idle_seconds() -> float:
        cores = psutil.cpu_times(percpu=True)
        return sum(cores[core].idle for core in os.sched_getaffinity(0))

    def dask_seconds() -> float:
        """Of the scheduler, the nannies and their workers, and not of the workers' benches."""
        started = [psutil.Process(process.pid) for process in cluster.processes] if cluster else []
        family = [*started, *(child for parent in started for child in parent.children())]
        return sum(times.user + times.system for times in (p.cpu_times() for p in family))

    where = ["--scheduler", cluster.address] if cluster else ["--jobs", "2"]
    idle, dask = idle_seconds(), dask_seconds()
    with tempfile.TemporaryDirectory() as name:
        command = [COMMAND, "fuzz", "--json", "--count", count, *options, *where]
        output, spent = timed(command, 2, Path(name))
    idle, dask = idle_seconds() - idle, dask_seconds() - dask
    totals = json.loads(output)
    if (totals["tested"], totals["models"]) != ([[0, count]], count):
        sys.exit(f"tested {totals['tested']} in {totals['models']} models, not 0 to {count}")
    hangs = sum(finding["verdict"] == "timeout" for finding in totals["findings"])
    print(
        f"  {'Dask ' if cluster else 'local'} {spent:5.1f} s,"
        f" {spent - totals['seconds']:.1f} to start and stop;"
        f" core-seconds: {idle:.1f} idle, {dask:.1f} in Dask;"
        f" {totals['operators_compared']} operators compared, {len(totals['findings'])} findings,"
        f" {hangs} hangs, {totals['unconfirmed']} unconfirmed",
        flush=True,
    )
    return Timing(spent, bool(hangs or totals["unconfirmed"]))


def both_ways(options: list[object], count: int) -> tuple[Timing, Timing]:
    # Imported late: the tests load this module for its cluster.
    from distributed import Client

    local = campaign(options, count)
    # Started afterwards, since even an idle cluster would slow the local run.
    with tempfile.TemporaryDirectory() as name, running(Path(name), **UNWATCHED) as cluster:
        for _ in range(2):
            cluster.add_worker()
        with Client(cluster.address) as client:
            client.wait_for_workers(2, timeout=60)
        return local, campaign(options, count, cluster)


def share(pairs: list[tuple[Timing, Timing]]) -> str:
    local, spread = (sum(timing.seconds for timing in side) for side in zip(*pairs, strict=True))
    return f"the workers ran at {local / spread:.0%} of the local speed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first of each campaign's")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the counts of models")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])

    for options, usual, repeats in CAMPAIGNS:
        count, pairs = round(usual * arguments.scale), []
        for seed in range(arguments.seed, arguments.seed + repeats):
            print(f"{' '.join(options)} --count {count} --seed {seed}", flush=True)
            pairs.append(both_ways([*options, "--seed", seed], count))
            print(f"  {share(pairs[-1:])}", flush=True)
        if repeats > 1:
            print(f"On all {repeats} seeds, {share(pairs)}")
            if calm := [pair for pair in pairs if not any(side.stalled for side in pair)]:
                print(f"On the {len(calm)} with no stall on either side, {share(calm)}")


if __name__ == "__main__":
    main()
