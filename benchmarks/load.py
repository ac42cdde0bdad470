"""Many clients at once on one served bench: its errors, its memory, and what ran beside a timing.

With --weights, one client checks one very large model through `--remote` instead.
"""

import argparse
import itertools
import json
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import psutil
from benchmarks.command import COMMAND
from benchmarks.memory import own_mib, resident_mib
from onnx import helper

from diffbench.sdk.client import Client
from diffbench.sdk.errors import BadInput, BenchFailure
from diffbench.sdk.model_files import read_model
from diffbench.sdk.values import decode_struct
from diffbench.v1.intermediary_pb2 import Event

BACKENDS = ["tvm", "onnxruntime"]
TIMED_TOOL = "manual"
CPU_SECONDS, MEMORY_SECONDS = 0.1, 1
PERIOD_SECONDS = 60
WORKERS = "'s workers"
# A process is charged in ticks of 10 ms, and each service wakes for its timers.
IDLE_CORES = 0.03


class Span(NamedTuple):
    start: float
    end: float


class Sample(NamedTuple):
    span: Span
    by_service: dict[str, float]


class Monitor(threading.Thread):
    """A service's CPU time includes that of all processes below it, dead ones too."""

    def __init__(self, root: psutil.Process) -> None:
        super().__init__(daemon=True)
        self.cpu: list[Sample] = []
        self.memory: list[Sample] = []
        self.stopping = threading.Event()
        self._services = {child: _kind(child) for child in root.children()}
        self._root = root

    def run(self) -> None:
        due = 0.0
        while not self.stopping.wait(CPU_SECONDS):
            # A worker may end while it is read, and its time then moves to its parent.
            with suppress(psutil.NoSuchProcess, KeyError):
                self.cpu.append(self._cpu_seconds())
            if time.time() > due:
                self.memory.append(self._mib())
                due = time.time() + MEMORY_SECONDS

    def _cpu_seconds(self) -> Sample:
        start, totals = time.time(), defaultdict[str, float](float)
        owners = {child.pid: name for child, name in self._services.items()}
        owners[self._root.pid] = "launcher"
        # Parents come before their children.
        for process in (self._root, *self._root.children(recursive=True)):
            name = owners[process.pid] = owners.get(process.pid) or owners[process.ppid()]
            totals[name] += sum(process.cpu_times()[:4])
        return Sample(Span(start, time.time()), totals)

    def _mib(self) -> Sample:
        start, totals = time.time(), defaultdict(float, launcher=own_mib(self._root))
        for service, name in self._services.items():
            totals[name] += own_mib(service)
            for zygote in service.children():
                with suppress(psutil.NoSuchProcess):
                    totals[name + WORKERS] += resident_mib(zygote)
        return Sample(Span(start, time.time()), totals)

    def cores(self, spans: Sequence[Span], counts: Callable[[str], bool]) -> tuple[float, float]:
        """The mean use by some services, and the seconds of `spans` that samples enclose."""
        used = seconds = 0.0
        for span in spans:
            inside = [s for s in self.cpu if span.start < s.span.start and s.span.end < span.end]
            if inside[1:]:
                first, last = inside[0], inside[-1]
                names = filter(counts, last.by_service)
                used += sum(last.by_service[name] - first.by_service[name] for name in names)
                seconds += last.span.start - first.span.start
        return used / seconds if seconds else float("nan"), seconds


def _kind(service: psutil.Process) -> str:
    title: str = service.cmdline()[-2]
    return "evals" if title.startswith("eval") else title


@contextmanager
def served(folder: Path) -> Iterator[tuple[str, Monitor]]:
    os.environ["DIFFBENCH_TOKEN"] = secrets.token_hex()
    command = [COMMAND, "serve", "bench", "--listen", "127.0.0.1:0", "--db", str(folder / "db")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            address = next(line for line in server.stdout if "Listening" in line).split()[-1]
            monitor = Monitor(psutil.Process(server.pid))
            monitor.start()
            yield address, monitor
            monitor.stopping.set()
            monitor.join()
        finally:
            server.terminate()


def write_model(path: Path, width: int, layers: int, seed: int) -> None:
    """The sum of `x` times each of some square matrices, which lie in one external file."""
    rng, size, weights = np.random.default_rng(seed), 4 * width**2, []
    with path.with_suffix(".data").open("wb") as data:
        for layer in range(layers):
            data.write(rng.random((width, width), np.float32).tobytes())
            tensor = onnx.TensorProto(name=f"w{layer}", data_type=1, dims=[width, width])
            tensor.data_location = tensor.EXTERNAL
            place = {"location": Path(data.name).name, "offset": layer * size, "length": size}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            weights.append(tensor)
    nodes = [helper.make_node("MatMul", ["x", w.name], [f"x{w.name}"]) for w in weights]
    total = nodes[0].output[0]
    for product in [node.output[0] for node in nodes[1:]]:
        nodes.append(helper.make_node("Add", [total, product], [total := f"to {product}"]))
    x, y = (helper.make_tensor_value_info(name, 1, [1, width]) for name in ("x", total))
    graph = helper.make_graph(nodes, "products", [x], [y], weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    path.write_bytes(model.SerializeToString())


@dataclass
class Crowd:
    address: str
    folder: Path
    done: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    runs: list[Span] = field(default_factory=list)
    timed_runs: list[Span] = field(default_factory=list)
    timed_rounds: list[Span] = field(default_factory=list)
    seeds: Iterator[int] = field(default_factory=itertools.count)

    def act(self, number: int, until: float) -> None:
        """Of eight clients, one fuzzes, one times, two check and four ask."""
        task = [self.fuzz, self.timed, *[self.check] * 2, *[self.query] * 4][number % 8]
        while time.time() < until:
            try:
                with Client(self.address) as client:
                    task(client, next(self.seeds))
                self.done.append(task.__name__)
            except (BadInput, BenchFailure) as error:
                self.errors.append(f"{task.__name__}: {error}")

    def fuzz(self, client: Client, seed: int) -> None:
        options = {"seconds": 2, "reduce": False, "recipe": {"seed": seed}}
        self._follow(client, "fuzz", BACKENDS, options)

    def check(self, client: Client, seed: int) -> None:
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            write_model(path := Path(folder, "model.onnx"), 512, 2, seed)
            options = {"models": [client.upload_model(read_model(path))]}
        events = self._follow(client, "check", BACKENDS, options)
        (report,) = (decode_struct(event.report) for event in events if event.HasField("report"))
        if {tool["verdict"] for tool in report.get("tools", {}).values()} != {"ok"}:
            raise BenchFailure(f"a sound model did not pass: {report}")

    def timed(self, client: Client, seed: int) -> None:
        events = self._follow(client, "lse", [TIMED_TOOL], {"n": [2500], "min_seconds": 1})
        self.timed_runs.append(span_of(events))
        for event in events:
            if event.round.function:
                end = span_of(events).start + event.elapsed_nanoseconds / 1e9
                self.timed_rounds.append(Span(end - event.round.nanoseconds / 1e9, end))

    def query(self, client: Client, seed: int) -> None:
        for run in client.runs(2):
            client.log(run.id)
            client.results(run.id)
            client.findings(run.id)
        client.timelines(one.id for one in client.series(limit=3).series)
        time.sleep(1)

    def _follow(
        self, client: Client, name: str, tools: Sequence[str], options: Mapping[str, object]
    ) -> list[Event]:
        events = list(client.run(name, tools, options))
        self.runs.append(span_of(events))
        if message := events[-1].finished.message:
            raise BenchFailure(message)
        return events


def span_of(events: Sequence[Event]) -> Span:
    start = datetime.fromisoformat(events[0].started.started_at).timestamp()
    return Span(start, start + events[-1].elapsed_nanoseconds / 1e9)


def kinds_of(samples: Sequence[Sample]) -> list[str]:
    return sorted({name for sample in samples for name in sample.by_service})


def show_memory(samples: Sequence[Sample], span: Span) -> None:
    """The floor is what stays when the workers of a burst have gone."""
    minutes = defaultdict(list)
    for sample in samples:
        if span.start <= sample.span.start < span.end:
            minute = int((sample.span.start - span.start) // PERIOD_SECONDS) + 1
            minutes[minute].append(sample.by_service)
    rows: dict[str, Sequence[float]] = {"Median MiB in minute": list(minutes)}
    for name in kinds_of(samples):
        rows[name] = [statistics.median(s.get(name, 0) for s in m) for m in minutes.values()]
    for name, summary in (("floor", min), ("median", statistics.median), ("peak", max)):
        rows[f"all, {name}"] = [summary([sum(s.values()) for s in m]) for m in minutes.values()]
    for name, figures in rows.items():
        print(f"{name:28}", *(f"{figure:6,.0f}" for figure in figures))


def crowd_it(folder: Path, clients: int, seconds: float) -> bool:
    with served(folder) as (address, monitor), ThreadPoolExecutor(clients) as pool:
        crowd, start = Crowd(address, folder), time.time()
        list(pool.map(crowd.act, range(clients), [start + seconds] * clients))
    whole = Span(start, time.time())
    print(f"{clients} clients, {whole.end - start:.0f} s: {dict(Counter(crowd.done))}")
    print(f"Errors: {len(crowd.errors)}", *Counter(crowd.errors), sep="\n  ")
    show_memory(monitor.memory, Span(start, start + seconds))
    overlaps = sum(
        other != timed and other.start < timed.end and timed.start < other.end
        for timed, other in itertools.product(crowd.timed_runs, crowd.runs)
    )
    print(f"Runs that overlap one of {len(crowd.timed_runs)} timed runs: {overlaps}")
    is_quiet = not overlaps
    for who, when, spans, counts in (
        ("The backends", "runs", crowd.timed_runs, lambda name: name.split()[-1] in BACKENDS),
        ("All but the timed tool", "rounds", crowd.timed_rounds, lambda n: TIMED_TOOL not in n),
    ):
        (inside, covered), (overall, _) = (monitor.cores(s, counts) for s in (spans, [whole]))
        print(f"{who}: {inside:.3f} cores in {covered:.0f} s of timed {when}, {overall:.2f} in all")
        is_quiet &= inside < IDLE_CORES
    return is_quiet and not crowd.errors


def check_large(folder: Path, gib: float) -> bool:
    width = 4096
    write_model(path := folder / "model.onnx", width, round(gib * 2**30 / (4 * width**2)), 0)
    with served(folder) as (address, monitor):
        start = time.time()
        command = [COMMAND, "check", str(path), "--remote", address, "--json"]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        seconds = time.time() - start
    print(f"{path.with_suffix('.data').stat().st_size / 2**30:.2f} GiB of weights: {seconds:.0f} s")
    for case in json.loads(done.stdout or "{}").get("cases", ()):
        print(f"Decided: {case['decided']:.0%}")
        for label, tool in case["tools"].items():
            print(f"{label}: {tool['verdict']} {tool['message']}")
    for name in kinds_of(monitor.memory):
        print(f"{max(s.by_service.get(name, 0) for s in monitor.memory) / 1024:5.1f} GiB  {name}")
    peak = max(sum(sample.by_service.values()) for sample in monitor.memory)
    print(f"{peak / 1024:5.1f} GiB  the whole bench, at its peak")
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--weights", type=float, metavar="GIB", help="such as 2.25")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.weights:
            return not check_large(Path(folder), arguments.weights)
        return not crowd_it(Path(folder), arguments.clients, arguments.seconds)


if __name__ == "__main__":
    sys.exit(main())
