"""Each feature through each interface, on a small input and on one ten times the usual size.

A command starts its own services. The Python client, plain gRPC and the dashboard use a bench that
is running, and plain gRPC finds its models uploaded. Memory is the highest sampled proportional set
size of the command's processes, or of the bench's. Use a Linux machine that is otherwise idle.
"""

import argparse
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import chdir, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import grpc
import psutil
from benchmarks import specimens
from benchmarks.command import COMMAND
from benchmarks.memory import resident_mib
from benchmarks.store import fill

from diffbench.history.store import Store
from diffbench.intermediary.launcher import local_bench
from diffbench.sdk.client import Client
from diffbench.sdk.model_files import read_model
from diffbench.sdk.suites import read_suites
from diffbench.sdk.values import encode_struct
from diffbench.sdk.verdicts import CUT_SHORT
from diffbench.v1 import history_pb2, intermediary_pb2
from diffbench.v1.intermediary_pb2_grpc import IntermediaryServiceStub

BACKENDS = ("tvm", "onnxruntime")
COLUMNS = ("CLI", "Python", "gRPC", "JSON bridge", "Dashboard")
# Tuning used other seeds and shapes.
SEED = 61_803
# A sample takes tens of milliseconds, so the sampler rests this many times as long.
REST = 20

Row = tuple[str, dict[str, Callable[[], object]]]


class Job(NamedTuple):
    title: str
    command: str
    tools: tuple[str, ...]
    options: Callable[[Client], dict[str, object]]
    eval: str = ""


def cli(line: str) -> None:
    done = subprocess.run([COMMAND, *shlex.split(line)], capture_output=True, text=True)
    if done.returncode not in (0, 1) or (done.returncode and line.startswith("run")):
        sys.exit(f"diffbench {line}: {done.stderr[-2000:]}")


def measure(call: Callable[[], object], is_command: bool) -> str:
    me, peaks, over = psutil.Process(), [0.0], threading.Event()
    bench = me.children()

    def sample() -> None:
        while True:
            start = time.perf_counter()
            roots = [child for child in me.children() if (child in bench) != is_command]
            peaks.append(sum(map(resident_mib, roots)))
            if over.wait(max(REST * (time.perf_counter() - start), 0.03)):
                return

    (sampler := threading.Thread(target=sample)).start()
    start = time.perf_counter()
    try:
        call()
        seconds = time.perf_counter() - start
    finally:
        over.set()
        sampler.join()
    return f"{seconds:.{1 if seconds >= 1 else 2}f} s, {max(peaks):,.0f} MiB"


def jobs() -> Iterator[Job]:
    def uploading(path: Path) -> Callable[[Client], dict[str, object]]:
        return lambda client: {"models": [client.upload_model(read_model(path))]}

    def given(**options: object) -> Callable[[Client], dict[str, object]]:
        return lambda client: options

    def suite(path: Path) -> Callable[[Client], dict[str, object]]:
        return lambda client: {"cases": read_suites([path]).upload(client)}

    small, heavy = Path("small.onnx"), Path("heavy.onnx")
    deep = specimens.perceptron(Path("deep.onnx"), 500, 8)
    for title, path in (("1 node", small), ("100 MB", heavy), ("1,000 nodes", deep)):
        yield Job(f"check, {title}", f"check {path}", BACKENDS, uploading(path))
    for nodes in (6, 600):
        path = specimens.buried_bug(Path(f"bug{nodes}.onnx"), nodes)
        yield Job(f"reduce, {nodes} nodes", f"reduce {path}", ("onnxruntime",), uploading(path))
    for count, nodes in ((4, 30), (4, 300)):
        flags = f"--count {count} --seed {SEED} --min-nodes {nodes} --max-nodes {nodes}"
        options = given(count=count, recipe={"seed": SEED, "min_nodes": nodes, "max_nodes": nodes})
        yield Job(f"fuzz, {count} models of {nodes} nodes", f"fuzz {flags}", BACKENDS, options)
    for title, match in (("one operator", "test_tanh"), ("all", "test")):
        command = f"conformance --match {match}"
        yield Job(f"conformance, {title}", command, ("onnxruntime",), given(match=match))
    for title, path in (("1 node", small), ("100 MB", heavy)):
        cli(f"scaffold {path} --suite {path.stem}.toml")
        command, options = f"latency {path.stem}.toml", suite(Path(f"{path.stem}.toml"))
        yield Job(f"latency, {title}", command, ("onnxruntime",), options)
    for n in (3000, 12_800_000):
        command, options = f"run --eval 'lse -n {n} --min-seconds 0'", given(n=[n], min_seconds=0)
        yield Job(f"run lse, n={n:,}", command, ("manual",), options, "lse")


def runs(client: Client, stub: IntermediaryServiceStub) -> Iterator[Row]:
    def by_client(name: str, job: Job) -> None:
        assert client.run(name, job.tools, job.options(client)).wait().outcome not in CUT_SHORT

    def by_stub(name: str, job: Job) -> None:
        options = encode_struct(job.options(client))
        *_, last = stub.Run(
            intermediary_pb2.RunRequest(eval=name, tools=job.tools, options=options)
        )
        assert last.event.finished.outcome not in CUT_SHORT

    for job in jobs():
        name = job.eval or job.command.split()[0]
        calls = {
            "CLI": partial(cli, " --tool ".join([job.command, *job.tools])),
            "Python": partial(by_client, name, job),
            "gRPC": partial(by_stub, name, job),
        }
        if job.eval:
            calls["JSON bridge"] = partial(
                cli, f"{job.command} --tool '{COMMAND} stdio tool manual'"
            )
        yield job.title, calls


def alone() -> Iterator[Row]:
    """Those that have one interface."""
    yield "--help", {"CLI": partial(cli, "--help")}
    for count in (1, 10_000):
        command = f"generate --count {count} --seed {SEED} --out models{count}"
        yield f"generate {count:,}", {"CLI": partial(cli, command)}
        yield f"metrics of {count:,}", {"CLI": partial(cli, f"metrics models{count}")}
    for title, stem in (("1 node", "small"), ("100 MB", "heavy")):
        yield f"scaffold, {title}", {"CLI": partial(cli, f"scaffold {stem}.onnx")}
    for rounds, length in ((2, 100), (16, 1_280_000)):
        path = specimens.log_of_lse(Path(f"{rounds}.jsonl"), rounds, length)
        title = f"import, {path.stat().st_size / 1e6:,.2f} MB"
        yield title, {"JSON bridge": partial(cli, f"import {path}")}


def queries(results: int) -> Iterator[Row]:
    database = f"results{results}.db"
    with closing(Store(database)) as store:
        fill(store, results)
    listener = socket.create_server(("127.0.0.1", 0))
    home = f"http://127.0.0.1:{listener.getsockname()[1]}"
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with (
        local_bench(database=database, dashboard=listener) as client,
        grpc.insecure_channel(client.address) as channel,
    ):
        stub, key = IntermediaryServiceStub(channel), client.series("eval3 n=7").series[0].id
        one, listing = history_pb2.ReadSeriesRequest(series_ids=[key]), {"limit": 50}
        rows = {
            "list series": (
                "history --limit 50",
                partial(client.series, **listing),
                partial(stub.ListSeries, history_pb2.ListSeriesRequest(**listing)),
                "series.html",
            ),
            "one series": (
                f"history {key}",
                partial(client.timelines, [key]),
                lambda: list(stub.ReadSeries(one)),
                f"series/{key}.html",
            ),
            "compare": (
                "compare",
                client.compare,
                partial(stub.Compare, history_pb2.CompareRequest()),
                "changes.html",
            ),
            "report": (
                f"report --out site{results}",
                lambda: sum(1 for _ in client.report()),
                lambda: sum(1 for _ in stub.RenderReport(intermediary_pb2.RenderReportRequest())),
                "index.html",
            ),
        }
        for title, (command, python, plain, page) in rows.items():
            calls = {"CLI": partial(cli, f"{command} --db {database}"), "Python": python}
            calls |= {"gRPC": plain, "Dashboard": partial(browser.open, f"{home}/{page}")}
            yield f"{title}, {results:,} results", calls


def table(rows: Iterator[Row], only: str) -> None:
    for title, calls in rows:
        if re.search(only, title):
            cells = [
                measure(calls[column], column in ("CLI", "JSON bridge")) if column in calls else ""
                for column in COLUMNS
            ]
            print("", title, *cells, "", sep=" | ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the rows")
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["DIFFBENCH_DB"] = "store.db"
        specimens.one_node(Path("small.onnx"))
        specimens.perceptron(Path("heavy.onnx"), 6, 2048)
        print("", "", *COLUMNS, "", sep=" | ")
        table(alone(), only)
        evals = ["check", "reduce", "fuzz", "fuzz", "conformance", "latency", "lse"]
        with (
            local_bench(evals, [*BACKENDS, "manual"]) as client,
            grpc.insecure_channel(client.address) as channel,
        ):
            table(runs(client, IntermediaryServiceStub(channel)), only)
        for results in (2000, 100_000):
            table(queries(results), only)


if __name__ == "__main__":
    main()
