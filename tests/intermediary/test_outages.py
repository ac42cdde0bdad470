"""Tools and evals that die, freeze or are cut off, and replicas that stand in for them."""

import asyncio
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import trustme

from diffbench.intermediary import replica, replicas
from diffbench.sdk import access, machine, values, wire
from diffbench.sdk.client import Client
from diffbench.sdk.errors import BadInput, BenchFailure
from diffbench.sdk.serving import serve_eval, serve_tool
from diffbench.sdk.tool import Functions, Tool
from diffbench.sdk.verdicts import Verdict
from diffbench.v1 import tool_pb2
from diffbench.v1.eval_pb2 import MODE_CAMPAIGN, MODE_TIMED
from diffbench.v1.history_pb2 import CHANGE_BROKEN, Machine
from diffbench.v1.result_pb2 import Finding
from history.made_up import case
from intermediary.proxy import Proxy
from intermediary.rig import LOCAL, Bare, Squarer, ending, eval_of, serving_bare

MODULE = tool_pb2.Module(name="m")
PROCESS = """
import ctypes, signal, sys
from diffbench.sdk.serving import serve_tool
from diffbench.sdk.tool import Functions, Tool, ToolFailure
from diffbench.sdk.verdicts import Verdict

frozen = []

def freeze(_):
    if not frozen:
        frozen.append(signal.raise_signal(signal.SIGSTOP))
        raise ToolFailure(Verdict.TIMEOUT, "as a supervisor would say on waking")
    return "thawed"

class Real(Tool):
    name, id, version = "real", "real-id", "1"

    def define(self, module, call):
        model = module.onnx and module.onnx.content.read_bytes()
        # PyDLL keeps the interpreter's lock, so no other call is answered meanwhile.
        return Functions(read=lambda _: model, freeze=freeze, hog=ctypes.PyDLL(None).sleep)

with serve_tool(Real(), sys.argv[1]) as address:
    print(address, flush=True)
    sys.stdin.read()
"""


class Named(Tool):
    name, id = "named", "named-id"

    def __init__(self, who, version="1"):
        self.who, self.version = who, version

    def define(self, module, call):
        return Functions(who=lambda _: self.who, wait=lambda _: self.wait())


class Scripted(Bare):
    """Its Evaluate does each of `steps` in turn, and it has one thread."""

    def __init__(self, *steps):
        super().__init__()
        self.steps = list(steps)

    def Evaluate(self, request, context):
        self.steps.pop(0)()
        return tool_pb2.EvaluateResponse(output=values.encode("done"))


def answers_of(start, tool, ask, mode=MODE_CAMPAIGN, **terms):
    """Runs `ask` as an eval. Returns what it returned, the run's notes and its ending."""
    found, notes = [], []
    client = start(eval_of(lambda session: found.append(ask(session.tools[0])), mode), tool)
    ended = ending(client.run("e", ["t"], on_note=notes.append, **terms))
    return found and found[0], notes, ended


@pytest.fixture
def launch(stack, tmp_path):
    def launch(address):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = ["env", f"TMPDIR={tmp_path}", sys.executable, "-c", PROCESS, address]
        process = stack.enter_context(subprocess.Popen(command, **pipes))
        stack.callback(process.kill)
        return process

    return launch


@pytest.mark.parametrize(("function", "verdict"), [("hog", Verdict.TIMEOUT), ("freeze", None)])
def test_on_a_unix_socket_too_a_frozen_service_is_no_timeout(
    start, stack, launch, monkeypatch, function, verdict
):
    def ask(tool):
        return tool.evaluate(MODULE, function, 60, timeout_seconds=0.1).failure.verdict

    monkeypatch.setattr(replica, "ADMIN_SECONDS", 3)
    folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
    address = launch(f"unix:{folder}/tool").stdout.readline().strip()
    answer, _, (_, message) = answers_of(start, address, ask)
    assert answer == verdict.wire if verdict else message.startswith("tool t is unreachable")


@pytest.mark.parametrize("seconds", [2.6, 4], ids=["within the grace", "after it"])
def test_a_round_is_repeated_if_its_local_service_froze_and_thawed(start, stack, launch, seconds):
    def ask(tool):
        threading.Timer(seconds, process.send_signal, [signal.SIGCONT]).start()
        return tool.evaluate(MODULE, "freeze", 0, timeout_seconds=0.5)

    folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
    process = launch(f"unix:{folder}/tool")
    answer, _, ended = answers_of(start, process.stdout.readline().strip(), ask)
    assert (answer.failure, answer.output, ended) == (None, "thawed", ("success", ""))


@pytest.mark.parametrize("direction", ["in", "out"])
def test_a_large_message_on_a_slow_link_is_neither_an_outage_nor_a_timeout(start, stack, direction):
    def ask(tool):
        network.bytes_per_second = 1e6
        if direction == "in":
            return tool.evaluate(MODULE, "square", bytes(size), timeout_seconds=1).output
        return len(tool.evaluate(MODULE, "square", size).output)

    size = 5_000_000
    served = stack.enter_context(serve_tool(Squarer(len if direction == "in" else bytes), LOCAL))
    network = stack.enter_context(Proxy(served))
    answer, _, ended = answers_of(start, network.address, ask, MODE_TIMED)
    assert (answer, ended) == (size, ("success", ""))


def test_a_link_too_slow_for_a_round_is_no_timeout(start, stack):
    def ask(tool):
        network.bytes_per_second = 1e5
        return tool.evaluate(MODULE, "square", bytes(900_000), timeout_seconds=0.1)

    network = stack.enter_context(Proxy(stack.enter_context(serve_tool(Squarer(len), LOCAL))))
    _, _, (outcome, message) = answers_of(start, network.address, ask, MODE_TIMED)
    assert outcome == "error" and message.endswith("its connection is stuck or too slow")


def test_a_round_outlives_a_kill_and_a_freeze_but_a_hang_is_a_timeout(start, launch):
    def body(session):
        (tool,) = session.tools
        handle = tool.define(tool_pb2.Module(onnx=tool_pb2.OnnxModel(digest=digest))).handle
        processes[0].kill()
        processes[0].wait()
        processes.append(launch(address))
        seen.append(tool.evaluate(handle, "read", None).output)
        seen.append(tool.evaluate(handle, "freeze", None).output)
        seen.append(tool.evaluate(handle, "hog", 60, timeout_seconds=0.5).failure.verdict)
        processes[1].kill()

    def thaw(note):
        if note.startswith("Lost") and seen:
            processes[1].send_signal(signal.SIGCONT)

    processes, seen = [launch(LOCAL)], []
    address = processes[0].stdout.readline().strip()
    client = start(eval_of(body), address)
    digest = client.upload(b"")
    assert ending(client.run("e", ["t"], on_note=thaw)) == ("success", "")
    assert seen == [b"", "thawed", Verdict.TIMEOUT.wire]


def test_a_silence_that_ends_just_after_the_deadline_is_no_timeout(start, stack):
    tool = Scripted(lambda: network.silence(3.7), lambda: None)
    label, _ = stack.enter_context(serving_bare(tool))
    network = stack.enter_context(Proxy(label.removeprefix("grpc://")))
    answer, notes, ended = answers_of(
        start, network.address, lambda t: t.evaluate(MODULE, "f", 0), timeout_seconds=1
    )
    assert (answer.output, ended) == ("done", ("success", ""))
    assert answer.nanoseconds < 2e9
    assert [note.split()[0] for note in notes if "tool t" in note] == ["Lost", "Reached"]


def test_a_bare_tool_that_hangs_with_its_only_thread_gets_a_timeout(start, stack):
    done = threading.Event()
    label, _ = stack.enter_context(serving_bare(Scripted(done.wait)))
    stack.callback(done.set)

    def ask(tool):
        answer = tool.evaluate(tool.define(MODULE).handle, "f", 0, timeout_seconds=0.3)
        done.set()
        return answer

    answer, _, _ = answers_of(start, label.removeprefix("grpc://"), ask)
    assert answer.failure.verdict == Verdict.TIMEOUT.wire


def test_a_bare_tools_timed_round_is_repeated_if_it_held_a_silence(start, stack):
    tool = Scripted(lambda: network.silence(3), lambda: None)
    label, _ = stack.enter_context(serving_bare(tool))
    network = stack.enter_context(Proxy(label.removeprefix("grpc://")))
    answer, _, _ = answers_of(
        start, network.address, lambda t: t.evaluate(MODULE, "f", 0), MODE_TIMED
    )
    assert answer.output == "done" and answer.nanoseconds < 2e9 and not tool.steps


def test_a_timed_run_ends_at_an_outage_and_keeps_only_what_came_before(start, stack):
    def body(session):
        (tool,) = session.tools
        handle = tool.define(MODULE).handle
        for function in ("double", "square"):
            answer = tool.evaluate(handle, function, 2)
            session.analyse(answer.round_id, case(function), Verdict.OK)

    served = stack.enter_context(serve_tool(Squarer(lambda x: network.silence()), LOCAL))
    network = stack.enter_context(Proxy(served))
    client = start(eval_of(body, MODE_TIMED), network.address)
    outcome, message = ending(run := client.run("e", ["t"]))
    assert outcome == "error" and message.startswith("tool t is unreachable")
    assert [result.benchmark.name for result in client.results(run.id)] == ["double"]
    last = client.log(run.id)[-2].round
    assert last.unanswered and not last.nanoseconds and not last.HasField("failure")
    # Beside a run that went well, nothing counts as broken.
    network.upstream = stack.enter_context(serve_tool(Squarer(), LOCAL))
    network.restore()
    sound = client.run("e", ["t"])
    assert ending(sound) == ("success", "")
    changes = {one.change for one in client.compare(sound.id, run.id).differences}
    assert changes and CHANGE_BROKEN not in changes


@pytest.mark.parametrize(
    ("successor", "reason"),
    [(None, "unreachable: .* not back in"), (Named("b", "2"), "version 2 at .* with 1")],
    ids=["nobody", "another version"],
)
def test_a_tool_that_does_not_return_as_it_was_ends_the_run(
    start, stack, monkeypatch, successor, reason
):
    def ask(tool):
        first.close()
        if successor:
            stack.enter_context(serve_tool(successor, address))
        return tool.evaluate(MODULE, "who", 0)

    monkeypatch.setenv("DIFFBENCH_OUTAGE_SECONDS", "30" if successor else "0.2")
    first = stack.enter_context(ExitStack())
    address = first.enter_context(serve_tool(Named("a"), LOCAL))
    answer, _, (outcome, message) = answers_of(start, address, ask)
    assert not answer and outcome == "error"
    assert re.match(f"tool t .*{reason}", message)


def test_a_lost_eval_is_named_and_its_findings_stay(start, stack):
    def body(session):
        session.add_finding(Finding(id="f", count=1))
        session.stopping.wait()

    served = stack.enter_context(serve_eval(eval_of(body, MODE_CAMPAIGN), LOCAL))
    network = stack.enter_context(Proxy(served))
    client = start(network.address, Squarer())
    run = client.run("e", ["t"])
    next(event for event in run if event.HasField("finding"))
    network.drop()
    outcome, message = ending(run)
    assert outcome == "error" and message.startswith("eval e failed")
    assert [finding.id for finding in client.findings(run.id)] == ["f"]


def test_a_client_gives_up_on_an_intermediary_that_has_vanished(start, stack, monkeypatch):
    address = start(eval_of(lambda session: session.stopping.wait()), Squarer()).address
    network = stack.enter_context(Proxy(address))
    monkeypatch.setattr(wire, "KEEPALIVE", wire.keepalive(0.2, 1.5))
    run = stack.enter_context(Client(network.address)).run("e", ["t"])
    next(iter(run))
    network.silence()
    with pytest.raises(BenchFailure, match="the intermediary failed"):
        run.wait()


@pytest.fixture
def pair(stack):
    """Two replicas. Each has a `stop`, and the first an `address` that lists both."""
    tools = Named("a"), Named("b")
    for tool in tools:
        own = stack.enter_context(ExitStack())
        tool.address, tool.stop = own.enter_context(serve_tool(tool, LOCAL)), own.close
    tools[0].address += f",{tools[1].address}"
    return tools


def test_replicas_share_the_work_and_none_queues_behind_a_slow_round(start, pair):
    def ask(tool):
        idle = Counter(tool.evaluate(MODULE, "who", 0).output for _ in range(6))
        with ThreadPoolExecutor(1) as pool:
            slow = pool.submit(tool.evaluate, MODULE, "wait", 0)
            meeting.wait()
            meanwhile = {tool.evaluate(MODULE, "who", 0).output for _ in range(4)}
            meeting.wait()
        return idle, meanwhile, slow.result().output

    meeting = threading.Barrier(2, timeout=60)
    for tool in pair:
        tool.wait = lambda who=tool.who: (meeting.wait(), meeting.wait(), who)[-1]
    (idle, meanwhile, slow), _, _ = answers_of(start, pair[0].address, ask)
    assert idle == {"a": 3, "b": 3} and meanwhile == {"a", "b"} - {slow}


def test_a_module_stays_on_its_replica_and_moves_when_that_is_lost(start, pair):
    def ask(tool):
        handle = tool.define(MODULE).handle
        (home,) = {tool.evaluate(handle, "who", 0).output for _ in range(3)}
        pair["ab".index(home)].stop()
        return home, tool.evaluate(handle, "who", 0).output

    homes, _, ended = answers_of(start, pair[0].address, ask)
    assert sorted(homes) == ["a", "b"] and ended == ("success", "")


def test_a_timed_run_stays_on_the_first_replica(start, pair):
    def ask(tool):
        return {tool.evaluate(MODULE, "who", 0).output for _ in range(4)}

    assert answers_of(start, pair[0].address, ask, MODE_TIMED)[0] == {"a"}


def test_replicas_of_two_versions_are_refused(start, pair):
    pair[1].version = "2"
    client = start(eval_of(print), Squarer())
    with pytest.raises(BadInput, match=r"version [12] at .* [12] at"):
        client.run("e", [f"grpc://{pair[0].address}"]).wait()


def test_each_record_of_a_name_is_a_replica_whose_certificate_bears_that_name(
    start, stack, monkeypatch, tmp_path
):
    async def records(name):
        return addresses if name == "pool.test:1" else await real(name)

    ca = trustme.CA()
    issued = ca.issue_cert("pool.test").private_key_and_cert_chain_pem
    issued.write_to_path(tmp_path / "pool.pem")
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "own.pem")
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv(access.AUTHORITY, str(tmp_path / "ca.pem"))
    for variable in (access.CERTIFICATE, access.KEY):
        monkeypatch.setenv(variable, str(tmp_path / "pool.pem"))
    addresses = [stack.enter_context(serve_tool(Named(who), LOCAL)) for who in "ab"]
    for variable in (access.CERTIFICATE, access.KEY):
        monkeypatch.setenv(variable, str(tmp_path / "own.pem"))
    real = replicas._records
    assert "127.0.0.1:1" in asyncio.run(real("localhost:1"))
    monkeypatch.setattr(replicas, "_records", records)

    def ask(tool):
        return {tool.evaluate(MODULE, "who", 0).output for _ in range(2)}

    assert answers_of(start, wire.host_target("pool.test:1"), ask)[0] == {"a", "b"}


def test_a_closed_bench_calls_no_address_but_its_own_and_says_how_to_start_those(start, stack):
    with serve_tool(Squarer(), LOCAL) as address:
        client = start(eval_of(print), address, open_addresses=False, advice={"t": "start it"})
        assert client.tools == ["t"]
        with pytest.raises(BadInput, match="has no tool 'grpc://"):
            client.run("e", [f"grpc://{address}"]).wait()
    assert stack.enter_context(Client(client.address)).tools == []
    with pytest.raises(BadInput, match=r"cannot use tool t: .*; start it$"):
        client.run("e", ["t"]).wait()


def test_timings_are_filed_under_the_tools_machine_unless_it_shares_our_host(start, stack):
    def served_on(host_id):
        host = tool_pb2.Host(id=host_id, machine=Machine(name="far").SerializeToString())
        tool = Bare()
        tool.Describe = lambda request, context: tool_pb2.DescribeResponse(host=host)
        return stack.enter_context(serving_bare(tool))[0]

    far, container = served_on("another kernel"), served_on(machine.host().id)
    client = start(eval_of(print, MODE_TIMED), Squarer())
    for tools in ([far], [container, "t"]):
        client.run("e", tools).wait()
    near, remote = (run.machine for run in client.runs())
    assert (remote.name, near.name, near.cpu) == ("far", "", machine.describe().cpu)
    with pytest.raises(BadInput, match="on unlike machines"):
        client.run("e", [far, "t"]).wait()
