"""Real runs, each through an intermediary in a process of its own."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from diffbench.history import series
from diffbench.history.store import Store
from diffbench.sdk.client import Client
from diffbench.sdk.errors import BadInput, BenchFailure
from diffbench.sdk.eval import Eval, Options
from diffbench.sdk.serving import serve_eval, serve_tool
from diffbench.sdk.tool import Functions, Tool
from diffbench.sdk.verdicts import Verdict
from diffbench.v1.history_pb2 import SeriesFilter
from diffbench.v1.tool_pb2 import Module
from history.made_up import case

LOCAL = "127.0.0.1:0"
INTERMEDIARY = f"""
import sys
from diffbench.intermediary.hosting import calm_collector
from diffbench.intermediary.registry import Registry
from diffbench.intermediary.service import serve_intermediary

registry = Registry({{"e": [sys.argv[1]]}}, {{"t": sys.argv[2]}})
with serve_intermediary(registry, sys.argv[3], "{LOCAL}") as address:
    calm_collector()
    print(address, flush=True)
    sys.stdin.read()
"""


class Echo(Tool):
    name, id, version = "echo", "echo-id", "1"

    def define(self, module, call):
        return Functions(echo=lambda x: x)


class CountOptions(Options):
    count: int
    digest: str = "aa"


class Count(Eval[CountOptions]):
    name, id, options_type = "count", "count-id", CountOptions

    def cases(self):
        first = case("case 0")
        first.contents["model_id"] = self.options.digest
        return [first]

    def run(self, session):
        (tool,) = session.tools
        handle = tool.define(Module(name="m")).handle
        for number in range(self.options.count):
            answer = tool.evaluate(handle, "echo", number)
            session.analyse(answer.round_id, case(f"case {number}"), Verdict.OK, "a\0b\udcff")
            session.progress({"done": number + 1})


@pytest.fixture
def start(location):
    """Starts intermediaries on one store, all at once, and returns each with its client."""
    with ExitStack() as stack:
        services = [
            stack.enter_context(s) for s in (serve_eval(Count, LOCAL), serve_tool(Echo(), LOCAL))
        ]
        command = [sys.executable, "-c", INTERMEDIARY, *services, location]

        def start(count):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            processes = [
                stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(count)
            ]
            return [
                (p, stack.enter_context(Client(p.stdout.readline().strip()))) for p in processes
            ]

        yield start


def test_kill_9_loses_no_finished_result(start, location):
    ((process, client),) = start(1)
    run, heard, look = client.run("e", ["t"], {"count": 10**9}, label="\udcff"), [], 0
    with pytest.raises(BenchFailure):
        for event in run:
            if event.HasField("analysis"):
                heard.append(event.analysis.benchmark.name)
            if len(heard) >= 100 and process.returncode is None and time.monotonic() > look:
                look = time.monotonic() + 0.2
                if client.runs()[0].counters:
                    process.kill()
                    process.wait()
    with closing(Store(location)) as store:
        results = store.results(run.id)
        (stored,) = store.runs(10, unfinished=True)
    assert [result.benchmark.name for result in results[: len(heard)]] == heard
    assert (results[0].message, stored.label) == ("a␀b\\udcff", "\\udcff")
    assert 0 < stored.counters["done"] <= len(results)


def test_four_runs_writing_at_once_lose_nothing(start, location):
    clients = [client for _, client in start(4)]
    runs = [client.run("e", ["t"], {"count": 60}) for client in clients]
    with ThreadPoolExecutor(4) as pool:
        assert [finished.message for finished in pool.map(lambda r: r.wait(), runs)] == [""] * 4
    with pytest.raises(BadInput, match="case 'case 0': the bytes behind model_id"):
        clients[0].run("e", ["t"], {"count": 1, "digest": "bb"}).wait()
    with closing(Store(location)) as store:
        assert [len(store.results(run.id)) for run in store.runs(10)] == [60] * 4
        assert series.search(store, SeriesFilter()).total == 60
