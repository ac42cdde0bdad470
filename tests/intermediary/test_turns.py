"""What may run beside a timed run, and what a long-lived bench refuses to pile up."""

import socket
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor, wait

import grpc
import pytest

from diffbench.intermediary import feed, patience, service
from diffbench.sdk import blobs, tool_service, wire
from diffbench.sdk.client import Client
from diffbench.sdk.errors import BenchFailure
from diffbench.sdk.serving import serve_tool
from diffbench.v1 import tool_pb2
from diffbench.v1.eval_pb2 import MODE_CAMPAIGN, MODE_TIMED
from diffbench.v1.intermediary_pb2 import Event
from diffbench.v1.tool_pb2_grpc import ToolServiceStub
from intermediary.rig import LOCAL, Squarer, ending, eval_of

MODULE = tool_pb2.Module(name="m")
NO_PROXY = urllib.request.ProxyHandler({})
OTHER_BENCH = """
import asyncio, sys
from diffbench.intermediary.gate import HostLock

asyncio.run(HostLock(sys.argv[1]).acquire(is_alone=False))
print(flush=True)
sys.stdin.read()
"""


def test_queries_uploads_and_pages_wait_for_a_timed_round_but_not_for_its_run(start, stack):
    def body(session):
        session.tools[0].evaluate(MODULE, "square", 0)
        session.stopping.wait()

    timing, done = threading.Event(), threading.Event()
    listener = socket.create_server(("127.0.0.1", 0))
    page = f"http://127.0.0.1:{listener.getsockname()[1]}/runs.html"
    tool = Squarer(lambda x: (timing.set(), done.wait()))
    client = start(eval_of(body, MODE_TIMED), tool, dashboard=listener.detach())
    pool = stack.enter_context(ThreadPoolExecutor())
    stack.callback(done.set)
    next(iter(run := client.run("e", ["t"])))
    timing.wait()
    chores = [
        pool.submit(client.runs),
        pool.submit(client.upload, b"model"),
        pool.submit(lambda: next(client.report())),
        pool.submit(lambda: urllib.request.build_opener(NO_PROXY).open(page).read()),
    ]
    Client(client.address).close()
    assert not wait(chores, 0.5).done
    done.set()
    assert all(chore.result(60) for chore in chores)
    assert not client.runs()[0].outcome
    run.stop()


def test_a_timed_run_says_that_it_waits_for_another_bench_of_its_store(
    start, tmp_path, monkeypatch
):
    def release(note):
        notes.append(note)
        other.kill()

    monkeypatch.setattr(patience, "_REMARK_SECONDS", 0.2)
    command, notes = [sys.executable, "-c", OTHER_BENCH, (tmp_path / "db").resolve()], []
    timed = eval_of(lambda session: notes.append("ran"), MODE_TIMED)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        start(eval_of(print), Squarer()).run("e", ["t"]).wait()
        start(timed, Squarer(), str(tmp_path / "another")).run("e", ["t"]).wait()
        start(timed, Squarer()).run("e", ["t"], on_note=release).wait()
    assert notes[:2] == ["ran", "Waiting for other runs to end, since this one is timed."]
    assert notes[-1] == "ran"


def test_a_client_that_stops_reading_loses_its_run_and_not_its_results(start, monkeypatch):
    def body(session):
        for _ in range(24):
            session.report({"padding": bytes(1 << 20)})
        session.stopping.wait()

    monkeypatch.setattr(feed, "MAX_BACKLOG_BYTES", 1 << 20)
    monkeypatch.setenv("DIFFBENCH_OUTAGE_SECONDS", "0.2")
    client = start(eval_of(body, MODE_CAMPAIGN), Squarer())
    next(iter(run := client.run("e", ["t"])))
    while not client.runs()[0].outcome:
        time.sleep(0.05)
    assert ending(run) == ("error", "the client has read no event for 0.2 s")
    assert any(event.HasField("report") for event in client.log(run.id))


def test_too_many_runs_and_too_large_an_import_are_refused(start, monkeypatch):
    monkeypatch.setattr(service, "MAX_RUNS", 1)
    monkeypatch.setattr(service, "MAX_IMPORT_BYTES", 100)
    client = start(eval_of(lambda session: session.stopping.wait()), Squarer())
    next(iter(run := client.run("e", ["t"])))
    with pytest.raises(BenchFailure, match="1 runs are in progress"):
        client.run("e", ["t"]).wait()
    with pytest.raises(BenchFailure, match="imports in progress may hold"):
        client.import_run([Event(elapsed_nanoseconds=1)] * 100, [])
    run.stop()


def test_a_full_blob_store_drops_the_oldest_that_no_run_needs_or_else_refuses(monkeypatch):
    def put(content):
        (chunk,) = blobs.chunks(blobs.digest_of(content), content)
        store.put(chunk)
        return chunk.digest

    monkeypatch.setenv("DIFFBENCH_BLOB_GIB", str(3 / 1024))
    with blobs.BlobStore() as store:
        needed, _, newest = (put(bytes([byte]) * 2**20) for byte in range(3))
        with pytest.raises(BenchFailure, match=r"no room .* DIFFBENCH_BLOB_GIB"):
            put(b"more")
        monkeypatch.setattr(blobs, "_RECENT_SECONDS", 0)
        with store.keeping(f"a{needed}2".encode()):
            more = put(b"more")
        assert {path.name for path in store.directory.iterdir()} == {needed, newest, more}


def test_a_full_tool_takes_back_the_modules_that_were_abandoned(monkeypatch):
    monkeypatch.setattr(tool_service, "MAX_LIVE_MODULES", 1)
    request = tool_pb2.DefineRequest(module=MODULE)
    with serve_tool(Squarer(), LOCAL) as address, wire.channel(address) as channel:
        ToolServiceStub(channel).Define(request)
        with pytest.raises(grpc.RpcError, match="live already"):
            ToolServiceStub(channel).Define(request)
        monkeypatch.setattr(tool_service, "_ABANDONED_SECONDS", 0)
        assert ToolServiceStub(channel).Define(request).handle
